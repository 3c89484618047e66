"""`collconf soak`: checked and timed calls for a set time, and who is to blame for what goes wrong."""
