"""What several methods share, and the longer pieces of single ones."""
