"""Read a label file of any format against the images of a data set."""

from pathlib import Path

from fuzzykernels.data.image_set import ImageSet
from fuzzykernels.data.labels.ballots import Ballots
from fuzzykernels.data.labels.formats import FORMATS, LISTED
from fuzzykernels.data.labels.label_file import TABLE, Flags, LabelFile, LabelFormat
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
    if flags.sheets is not None and file.suffix != ".xlsx":
        raise UserError(f"--sheets is for an .xlsx workbook, and {path} is none; drop it")
    kind, votes = _format_of(file).read(file)
    columns = {} if isinstance(votes, Record) else votes.columns
    roles = "".join(f"; {role} from {titles}" for role, titles in columns.items())
    problems.note(f"Reading the label file as {kind}{roles}")
    for role in ("image", "label", "annotator", "count"):
        if getattr(flags, f"{role}_column") not in (None, "none") and role not in columns:
            raise UserError(f"{path} is read as {kind}, which has no --{role}-column; drop it")
    return votes if isinstance(votes, Record) else _tally(votes, file)


def _format_of(file: LabelFile) -> LabelFormat:
    if file.flags.label_format is not None:
        return FORMATS[file.flags.label_format]
    fitting = [each for each in LISTED if file.suffix in each.suffixes]
    tables = [each for each in LISTED if TABLE in each.suffixes]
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


def _tally(ballots: Ballots, file: LabelFile) -> Record:
    names, data, problems = list(ballots.names), file.data, file.problems
    is_old = file.flags.before_records
    rows, ambiguous = match(names, data.names, file.folder, converted=not is_old)
    for name, row in zip(names, rows, strict=True):
        if name in ambiguous:
            candidates = " or ".join(data.names[each] for each in ambiguous[name][:2])
            problems.error(
                "Names in the label file that fit several images; give their paths",
                f"{ballots.place_of(name)} may be {candidates}",
            )
        elif row == MISSING:
            problems.note("Skipping rows whose image is missing", ballots.place_of(name))
    if not names:
        problems.error("The label file has no row that names an image; fill it, or drop --labels")
    elif (rows == MISSING).all() and not ambiguous:
        problems.error(
            f"No row of the label file matches an image: it has names such as {names[0]!r}, and "
            f"the images such as {data.names[0]!r}; check that the two belong together"
            + (", or name another --image-column" if "image" in ballots.columns else "")
        )
    listed = file.listed("classes")
    if is_old:
        return ballots.tally(rows, data.names, ballots.whole_numbers(), [])
    spelt = ballots.classes_of_labels(rows, listed, file.listed("no_label"))
    is_all = set(listed) >= set(spelt.values()) - {""}
    return ballots.tally(rows, data.names, spelt, listed if is_all else [])
