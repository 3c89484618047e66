"""Step 3: faults, applied from outside the library."""
