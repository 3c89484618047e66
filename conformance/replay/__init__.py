"""Running one case again: verbosely, or as a script that needs no harness."""
