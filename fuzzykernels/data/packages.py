"""Say which package of the ``train`` extra to install, before its import would fail."""

from importlib.util import find_spec

from fuzzykernels.errors import UserError

# Where the two names differ.
_MODULES = {"pillow": "PIL", "scikit-learn": "sklearn", "python-dateutil": "dateutil"}


def require(use: str, *packages: str) -> None:
    """Refuse ``use`` unless all ``packages``, by their names for pip, are installed."""
    if missing := [name for name in packages if not find_spec(_MODULES.get(name, name))]:
        raise UserError(
            f"{use} needs {', '.join(missing)}; run: pip install {' '.join(missing)} "
            '(or, in your clone of fuzzykernels: pip install ".[train]")'
        )


def require_extra() -> None:
    """A package that serves one flag or format is not listed here, but where that is used."""
    require("this command", "jinja2", "pillow", "rich", "safetensors", "scikit-learn", "scipy")
