"""What each study writes: Markdown, CSV files and figures."""
