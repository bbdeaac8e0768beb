"""``study`` under another of its public names."""

from fuzzykernels.studies import study

__all__ = ["study"]
