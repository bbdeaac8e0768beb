"""The settings of a run: what was asked for, and what its recipe fills in."""
