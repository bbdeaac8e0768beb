"""From a survey's images to figures that can be published. ``score`` and ``count`` are public."""

from pathlib import Path
from typing import Any

from torch import nn

from fuzzykernels.data.options import OF_READING_LABELS
from fuzzykernels.data.packages import require, require_extra
from fuzzykernels.files import expand_data, expanded
from fuzzykernels.options import check_names

__all__ = ["count", "score"]


def score(run: str | Path, checked: str | Path, **reading: Any) -> dict[str, Any]:
    """How right a finished run is on its collection, from a random sample that a person checked.

    The result has the numbers of `checks` and of `images` that they stand for, and `accuracy`,
    `macro_f1` and the share of `unknown` classes, each in percent with its 95% range in
    `intervals`. `classes` has each class's `precision` and `recall` in the same form. ``reading``
    are the flags that say how to read the file ``checked``.

    Example::

        select("my-images", 200, "checks.csv", labels="labels.csv", random=True)  # Fill it in.
        print(score("runs/first", "checks.csv")["intervals"]["macro_f1"])
    """
    require_extra()
    check_names(reading, OF_READING_LABELS)
    from fuzzykernels.survey.scoring import score_run

    return score_run(Path(run).expanduser(), Path(checked).expanduser(), reading)


def count(
    run: str | Path,
    images: str | Path | None = None,
    out: str | Path | None = None,
    *,
    groups: str,
    checked: str | Path | None = None,
    labels: str | Path | None = None,
    device: str = "auto",
    backbone: nn.Module | None = None,
    skip_unreadable: bool = False,
    **reading: Any,
) -> dict[str, Any]:
    """Each class's count in each sample of a run's own images, or of other ``images``.

    ``groups`` tells the samples apart: a pattern in an image's path, or a column of ``labels`` or
    of the run's label file. With the file ``checked``, counts are corrected and have 95% intervals.
    The result has the `counts`, as the columns `group`, `class`, `count`, `low` and `high`, and
    `check_next`, the samples where a check narrows them most. ``out`` gets the counts as a CSV
    file, with a picture beside it.

    Example::

        found = count("runs/first", groups="^[^/]+", checked="checks.csv")
        table = pandas.DataFrame(found["counts"])
    """
    require_extra()
    check_names(reading, OF_READING_LABELS)
    if out is not None:
        require("the picture of `count`", "matplotlib")
    from fuzzykernels.survey.collection import Collection
    from fuzzykernels.survey.counting import check_outputs, count_groups

    check_outputs(table := expanded(out))
    own = Collection.of_run(Path(run).expanduser())
    if images is not None:
        own = own.with_images(expand_data(images), device, backbone, skip_unreadable)
    return count_groups(own, groups, expanded(labels), expanded(checked), reading, table)
