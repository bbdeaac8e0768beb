"""The part of the ``train`` extra that all its commands need."""

from fuzzykernels.data.packages import require


def require_extra() -> None:
    """A package that serves one flag or format is not listed here, but where that is used."""
    require("this command", "jinja2", "pillow", "rich", "safetensors", "scikit-learn", "scipy")
