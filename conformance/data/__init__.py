"""Input values and reference results. Ranks and the script writer use it; it imports torch."""
