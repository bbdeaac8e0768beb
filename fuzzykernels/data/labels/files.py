"""Read a label file of any format against the images of a data set."""

from pathlib import Path

from fuzzykernels.data.image_set import ImageSet
from fuzzykernels.data.labels.ballots import Ballots, Tally
from fuzzykernels.data.labels.formats import FORMATS
from fuzzykernels.data.labels.label_file import LabelFile, LabelFormat
from fuzzykernels.data.labels.match import MISSING, match
from fuzzykernels.data.options import DataOptions
from fuzzykernels.data.problems import Problems
from fuzzykernels.errors import UserError

MAX_BYTES = 512 * 2**20

_NOT_TEXT = (".xlsx", ".xls", ".ods", ".numbers", ".zip", ".gz", ".npz", ".parquet", ".pkl", ".pt")


def read_label_file(
    data: ImageSet, folder: Path | None, options: DataOptions, problems: Problems
) -> Tally:
    """The votes on each image of ``data``. ``folder`` is where its files are, if it has any."""
    assert options.labels is not None
    path = Path(options.labels)
    _check_file(path)
    flags = options.label_format, options.encoding, options.classes, options.groups
    file = LabelFile(path, *flags, data, folder, problems)
    declared = declared_format(path, options)
    chosen = declared or next(each for each in FORMATS.values() if each.recognises(file))
    kind, votes = chosen.read(file)
    if isinstance(votes, Tally):
        return votes
    if declared is None:
        problems.note(f"Reading the label file as {kind}")
    if options.classes is not None and not votes.declared:
        raise UserError(f"--classes is for counts of votes, but {path} is read as {kind}; drop it")
    return _tally(votes, data, folder, problems)


def declared_format(path: Path, options: DataOptions) -> LabelFormat | None:
    """The format by its flag or the file's suffix. None for a table whose columns must tell."""
    if options.label_format is not None:
        return FORMATS[options.label_format]
    return next((each for each in FORMATS.values() if each.suffix == path.suffix.lower()), None)


def _check_file(path: Path) -> None:
    if not path.is_file():
        raise UserError(f"--labels is {str(path)!r}, which is no file")
    if path.suffix.lower() in _NOT_TEXT:
        raise UserError(
            f"{path} is a {path.suffix} file, and labels are read from CSV, TSV, JSON or .npy; "
            "unpack it, or save the sheet as CSV"
        )
    if (size := path.stat().st_size) > MAX_BYTES:
        raise UserError(
            f"{path} has {size / 2**20:,.0f} MiB, and the limit for a label file is "
            f"{MAX_BYTES // 2**20} MiB; drop the columns that hold no votes, or save counts"
        )


def _tally(ballots: Ballots, data: ImageSet, folder: Path | None, problems: Problems) -> Tally:
    names = list(ballots.names)
    rows, ambiguous = match(names, data.names, folder)
    for name, row in zip(names, rows, strict=True):
        if name in ambiguous:
            candidates = " or ".join(data.names[each] for each in ambiguous[name][:2])
            problems.error(
                "Names in the label file that fit several images; give their paths",
                f"{ballots.place(name)} may be {candidates}",
            )
        elif row == MISSING:
            problems.note("Skipping rows whose image is missing", ballots.place(name))
    if not names:
        problems.error("The label file has no row that names an image; fill it, or drop --labels")
    elif (rows == MISSING).all() and not ambiguous:
        problems.error(
            f"No row of the label file matches an image: it has names such as {names[0]!r}, and "
            f"the images such as {data.names[0]!r}; check that the two belong together"
        )
    return ballots.tally(rows, data.names)
