"""Step 2: real rank processes run a case through an adapter."""
