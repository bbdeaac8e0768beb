"""Label files. Every format becomes one table of vote counts, images by classes."""
