"""Scores, and the baseline that clusters are set beside."""
