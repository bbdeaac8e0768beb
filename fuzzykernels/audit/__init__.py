"""Which labels and annotators to doubt. ``audit`` is public, and needs the ``train`` extra."""

from pathlib import Path
from typing import Any

from fuzzykernels.data.options import OF_READING
from fuzzykernels.data.packages import require_extra
from fuzzykernels.files import expand_data

__all__ = ["audit"]

SETTINGS = (
    *(*OF_READING, "groups", "class_level", "image_size"),
    *("backbone", "augmentation", "feature_precision", "device"),
)


def audit(data: str | Path, out: str | Path, **settings: Any) -> dict[str, Any]:
    """Weigh the votes on ``data`` against its images, and write the new folder ``out``.

    ``settings`` are the flags of ``fuzzykernels audit``, spelt with underscores. Without
    ``labels``, the data's own classes are audited. The result has the numbers of ``images``,
    ``voted`` images and ``changed`` labels, the ``expected_wrong`` among the given ones, how well
    the ``image_model`` predicted, and the rows of ``annotators`` and ``confusions``.

    Example::

        found = audit("my-images", "audits/first", labels="votes.csv")
        print(found["annotators"][0])  # the least reliable
    """
    require_extra()
    from fuzzykernels.audit.run import run_audit
    from fuzzykernels.options import check_names

    check_names(settings, SETTINGS)
    return run_audit(expand_data(data), Path(out).expanduser(), settings)
