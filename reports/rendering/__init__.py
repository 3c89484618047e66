"""The page, the Markdown, the badge, the CSV and the terminal summary."""
