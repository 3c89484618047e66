"""The process that forks the ranks, watches them and signals them."""
