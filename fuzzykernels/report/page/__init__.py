"""The HTML pages, each one file with its own pictures, style and script."""
