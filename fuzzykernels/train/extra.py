"""The packages of the ``train`` extra."""

from importlib.util import find_spec

from fuzzykernels.errors import UserError

_EXTRA_PACKAGES = {
    "faiss-cpu": "faiss",
    "imagecodecs": "imagecodecs",
    "jinja2": "jinja2",
    "openpyxl": "openpyxl",
    "pillow": "PIL",
    "rich": "rich",
    "safetensors": "safetensors",
    "scikit-learn": "sklearn",
    "scipy": "scipy",
    "tensorboard": "tensorboard",
    "tifffile": "tifffile",
    "timm": "timm",
}


def require_extra(*others: str) -> None:
    """Say what to install, before an import would fail. Few commands need the ``others``."""
    packages = _EXTRA_PACKAGES | {name: name for name in others}
    if missing := [name for name, module in packages.items() if not find_spec(module)]:
        raise UserError(
            f"this needs {', '.join(missing)}; "
            'in your clone of fuzzykernels, run: pip install ".[train]"'
        )
