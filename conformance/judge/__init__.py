"""Step 4: pure functions compare what the ranks saw with the reference, and name the clause broken."""
