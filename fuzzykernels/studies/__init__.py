"""Studies: sets of training runs and their tables. ``study`` is the one public name."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from fuzzykernels.data.packages import require_extra
from fuzzykernels.errors import UserError
from fuzzykernels.files import expand_data
from fuzzykernels.options import python_value
from fuzzykernels.studies.plans import SIZES, STUDY_NAMES, Request
from fuzzykernels.trainer.settings import read_config

__all__ = ["study"]


def study(
    name: str,
    out: str | Path,
    *,
    data: str | Path | Sequence[str | Path] | None = None,
    seeds: Sequence[int] | None = None,
    methods: Sequence[str] | None = None,
    size: str = "full",
    estimate: bool = False,
    **settings: Any,
) -> str:
    """Train every run of a study into ``out``, write its tables there, and return the Markdown one.

    Finished runs are skipped and unfinished ones resumed. ``settings`` go to every run, as in
    ``train``; ``epochs`` and ``labeled`` may be lists where a study has a grid of them. ``methods``
    is for ``compare``, and ``size="reduced"`` suits a CPU. With ``estimate``, nothing is trained or
    written, and the result is the line that says how long the study would take.

    Example::

        print(study("epochs", "studies/mnist", data="mnist", epochs=[100], seeds=[0, 1]))
    """
    if name not in STUDY_NAMES:
        raise UserError(f"{name!r} is not a study; choose from {', '.join(STUDY_NAMES)}")
    if size not in SIZES:
        raise UserError(f"--size is {size!r}; choose from {', '.join(SIZES)}")
    if methods is not None and name != "compare":
        raise UserError(f"--methods is for the study compare, not {name}")
    given = {key: value for key, value in settings.items() if value is not None}
    if "config" in given:
        config = Path(given.pop("config")).expanduser()
        given = read_config(config) | given
    given.pop("seed", None)
    request = Request(
        name,
        reduced=size == "reduced",
        data=[expand_data(each) for each in _listed(data, "data set")],
        methods=_listed(methods, "method"),
        labeled=_listed(given.pop("labeled", None), "number of labels"),
        epochs=_listed(given.pop("epochs", None), "number of epochs"),
        seeds=_listed(seeds, "seed"),
        settings=given,
    )
    require_extra()
    from fuzzykernels.studies.runner import run_study

    return run_study(request, Path(out).expanduser(), estimate)


def _listed(values: Any, what: str) -> list[Any]:
    """One value or several, as a list without repeats."""
    if values is None:
        return []
    many = values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    if not (listed := list(map(python_value, many))):
        raise UserError(f"a study needs at least one {what}")
    return list(dict.fromkeys(listed))
