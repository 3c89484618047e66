"""Turning verdicts into the lines of results.jsonl."""
