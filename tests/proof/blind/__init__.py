"""Mutants written from public bug reports, by someone who had not seen the suite."""
