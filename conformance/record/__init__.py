"""Step 5: a verdict meets the known failures, and becomes a line of the results file."""
