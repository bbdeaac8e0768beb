"""The packages of the ``train`` extra."""

from importlib.util import find_spec

from fuzzykernels.errors import UserError

_EXTRA_PACKAGES = {
    "jinja2": "jinja2",
    "pillow": "PIL",
    "rich": "rich",
    "safetensors": "safetensors",
    "scikit-learn": "sklearn",
    "scipy": "scipy",
    "tensorboard": "tensorboard",
    "timm": "timm",
}


def require_extra() -> None:
    """Say what to install, before an import would fail."""
    if missing := [name for name, module in _EXTRA_PACKAGES.items() if not find_spec(module)]:
        raise UserError(
            f"this needs {', '.join(missing)}; "
            'in your clone of fuzzykernels, run: pip install ".[train]"'
        )
