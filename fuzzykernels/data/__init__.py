"""Image sets for the trainers. ``check`` is the one public name; it needs the ``train`` extra."""

import os
from pathlib import Path
from typing import Any

from fuzzykernels.data.packages import require

__all__ = ["check"]


def check(data: str | Path, **options: Any) -> dict[str, Any]:
    """Read ``data`` as training would, and return its counts and every problem that it has.

    ``options`` are the flags of ``fuzzykernels check``, spelt with underscores, and the result is
    what ``--json`` prints. Problems of single files and rows are listed in ``problems``. Only a
    mistake that leaves nothing to count raises ``UserError``, a ``ValueError``.

    Example::

        report = check("my-images", labels="votes.csv", certain=0.8)
        print(report["certain"], report["fuzzy"], report["ready"])
    """
    require("reading images", "pillow")
    from fuzzykernels.data.dry_run import dry_run

    if isinstance(options.get("labels"), os.PathLike):
        options["labels"] = os.fspath(options["labels"])
    return dry_run(data, options)
