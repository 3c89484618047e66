"""One adapter per library, each with its known failures."""
