"""The trainers. ``train`` is the one public name; it needs the ``train`` extra."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fuzzykernels.errors import UserError

__all__ = ["train"]

_EXTRA_PACKAGES = {
    "pillow": "PIL",
    "rich": "rich",
    "safetensors": "safetensors",
    "scikit-learn": "sklearn",
    "timm": "timm",
}


def train(
    method: str, data: str | Path, out: str | Path, *, resume: bool = False, **settings: Any
) -> dict[str, Any]:
    """Train ``method`` on ``data``, write the run folder ``out``, and return its metrics.

    ``settings`` are the flags of ``fuzzykernels train``, spelt with underscores. With ``resume``
    an unfinished run goes on from its checkpoint, and a finished one is only read. A mistake in
    the arguments or the files raises ``UserError``, a ``ValueError``.

    Example::

        metrics = train("foc-light", "syn-ce-fuzzy", "runs/first", epochs=5)
        print(metrics["macro_f1"])
    """
    if missing := [name for name, module in _EXTRA_PACKAGES.items() if not find_spec(module)]:
        raise UserError(
            f"training needs {', '.join(missing)}; "
            'in your clone of fuzzykernels, run: pip install ".[train]"'
        )
    from fuzzykernels.train.run import run

    return run(data, Path(out), {"method": method, **settings}, resume)
