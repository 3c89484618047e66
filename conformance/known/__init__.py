"""Known failures and capability files."""
