"""Read a label file of any format against the images of a data set."""

from pathlib import Path

from fuzzykernels.data.image_set import ImageSet
from fuzzykernels.data.labels.ballots import Ballots
from fuzzykernels.data.labels.formats import FORMATS, LISTED
from fuzzykernels.data.labels.label_file import Flags, LabelFile, LabelFormat
from fuzzykernels.data.labels.match import MISSING, match
from fuzzykernels.data.labels.text import check_size
from fuzzykernels.data.options import DataOptions
from fuzzykernels.data.problems import Problems
from fuzzykernels.data.record import Record
from fuzzykernels.errors import UserError

_NOT_READ = (".xls", ".ods", ".numbers", ".gz", ".npz", ".parquet", ".pkl", ".pt", ".xml")


def read_label_file(
    data: ImageSet, folder: Path | None, options: DataOptions, problems: Problems
) -> Record:
    """What it says of each image of ``data``. ``folder`` is where its files are, if it has any."""
    assert options.labels is not None
    path = Path(options.labels)
    _check_file(path)
    flags = Flags._make(getattr(options, name) for name in Flags._fields)
    file = LabelFile(path, flags, data, folder, problems)
    kind, votes = _format_of(file).read(file)
    columns = {} if isinstance(votes, Record) else votes.columns
    roles = "".join(f"; {role} from {titles}" for role, titles in columns.items())
    problems.note(f"Reading the label file as {kind}{roles}")
    for role in ("image", "label", "annotator"):
        if getattr(flags, f"{role}_column") is not None and role not in columns:
            raise UserError(f"{path} is read as {kind}, which has no --{role}-column; drop it")
    if isinstance(votes, Record):
        return votes
    if options.classes is not None and not votes.declared:
        raise UserError(f"--classes is for counts of votes, but {path} is read as {kind}; drop it")
    return _tally(votes, data, folder, problems)


def _format_of(file: LabelFile) -> LabelFormat:
    if file.flags.label_format is not None:
        return FORMATS[file.flags.label_format]
    suffix = ".zip" if file.path.is_dir() else file.suffix
    fitting = [each for each in LISTED if each.suffix == suffix]
    tables = [each for each in LISTED if each.suffix is None or each.is_also_table]
    return next(each for each in fitting or tables if each.recognises(file))


def _check_file(path: Path) -> None:
    if not (path.is_file() or path.is_dir()):
        raise UserError(f"--labels is {str(path)!r}, which is no file")
    if path.suffix.lower() in _NOT_READ:
        raise UserError(
            f"{path} is a {path.suffix} file, and {path.suffix[1:].upper()} is not read: labels "
            "come from CSV, TSV, .xlsx, JSON or .npy. Unpack it, or export or save it as CSV"
        )
    check_size(path, path.stat().st_size)


def _tally(ballots: Ballots, data: ImageSet, folder: Path | None, problems: Problems) -> Record:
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
            + (", or name another --image-column" if "image" in ballots.columns else "")
        )
    return ballots.tally(rows, data.names)
