"""Step 1: what a case is made of, how it is named, and which cases a profile holds."""
