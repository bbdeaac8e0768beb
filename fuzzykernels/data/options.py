"""What a user may say about their data. These are flags of both ``train`` and ``check``."""

import codecs
import io
from dataclasses import dataclass

from fuzzykernels.data.labels.formats import FORMATS
from fuzzykernels.data.pixels.reader import STACKS, VERSION, Reader, parse_channels, parse_range
from fuzzykernels.errors import UserError
from fuzzykernels.options import check_value, option, options_of

OF_A_LABEL_FILE = (
    *("label_format", "image_column", "label_column", "annotator_column", "count_column"),
    *("time_column", "date_order", "sheets", "row_order", "no_label"),
)
OF_READING_LABELS = (*OF_A_LABEL_FILE, "encoding", "classes")
OF_PIXELS = ("intensity_range", "stack", "channels")
# What settles a question about the files, so every command that reads them has these.
OF_READING = ("labels", *OF_READING_LABELS, *OF_PIXELS, "skip_unreadable")


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """The settings that reading a data set needs. Subclasses' fields pass the same check."""

    image_size: int | None = option(
        int, "side in pixels that image files are scaled to", None, limits=(8, 1024)
    )
    labels: str | None = option(
        str, "a file of labels or votes; folders then give only the splits", None, metavar="FILE"
    )
    label_format: str | None = option(
        str, "the shape of the label file (default: detected)", None, choices=tuple(FORMATS)
    )
    image_column: str | None = option(str, "the label file's column that names the images", None)
    label_column: str | None = option(
        str, "its column of labels; or several, as A,B, that are each an annotator's", None
    )
    annotator_column: str | None = option(str, "its column that says who gave each label", None)
    count_column: str | None = option(
        str, "its column that says how many votes a row stands for, or none", None
    )
    time_column: str | None = option(
        str, "its column that says which of an annotator's votes is the newest, or none", None
    )
    date_order: str | None = option(
        str,
        "how it writes dates such as 01/02/2024",
        None,
        choices=("day-first", "month-first", "year-first"),
    )
    sheets: str | None = option(
        str, "the sheets of a workbook to read (default: all with labels)", None, metavar="A,B,..."
    )
    row_order: str | None = option(
        str,
        "how a count matrix's rows follow the paths: 10.png before 2.png, or after it",
        None,
        choices=("text", "natural"),
    )
    no_label: str | None = option(
        str, "what the label file writes where there is no label, as NA", None, metavar="A,B,..."
    )
    certain: float = option(
        float,
        "share of its votes that must agree for an image to be certain, as 0.9 or 2/3",
        1.0,
        metavar="FRACTION",
    )
    encoding: str = option(str, "text encoding of the label file, as latin-1", "utf-8")
    classes: str | None = option(
        str,
        "names of a count matrix's columns, the class columns of a table of counts, or labels that "
        "are classes just as they are spelt",
        None,
        metavar="A,B,...",
    )
    groups: str | None = option(
        str,
        "keep groups in one split: a column of the label file, or a pattern in an image's path",
        None,
        metavar="COLUMN|REGEX",
    )
    fuzzy_labels: bool = option(
        bool, "train on fuzzy images too, labelled with their top class", False
    )
    soft_labels: bool = option(
        bool, "train on every image that has votes, with their estimated distribution", False
    )
    scoring: str | None = option(
        str,
        "where labels must also give the score and the validation: whether some are set aside, or "
        "all train (default: cross-validation, up to 20 labels a class)",
        None,
        choices=("hold-out", "cross-validation"),
    )
    class_level: int | None = option(
        int, "which level of folders holds the classes, not counting splits", None, limits=(1, 32)
    )
    skip_unreadable: bool = option(bool, "leave out image files that cannot be read", False)
    intensity_range: str | None = option(
        str,
        "the values that are black and white in 16-bit and float images (default: measured)",
        None,
        metavar="LOW,HIGH",
    )
    stack: str | None = option(
        str, "how an image's pages or frames become one picture", None, choices=STACKS
    )
    channels: str | None = option(
        str, "which to read of more than three channels, counted from 1", None, metavar="1,2,4"
    )
    image_reader: int = option(
        int, "the version that a run keeps", VERSION, limits=(1, VERSION), has_flag=False
    )
    # For a run that stored no record, which must read its files as it did when it started.
    before_records: bool = False

    def reader(self) -> Reader:
        """How image files become pixels."""
        within = None if self.intensity_range is None else parse_range(self.intensity_range)
        channels = () if self.channels is None else parse_channels(self.channels)
        return Reader(within, self.stack, channels, self.image_reader)

    def __post_init__(self) -> None:
        for name, declared in options_of(self).items():
            check_value(declared, getattr(self, name))
        self.reader()
        if not 0 < self.certain <= 1:
            raise UserError(
                f"--certain is {self.certain:g}, but must be a share above 0 and up to 1, as 0.9"
            )
        try:
            io.TextIOWrapper(io.BytesIO(), codecs.lookup(self.encoding).name)
        except (LookupError, ValueError):
            raise UserError(
                f"--encoding is {self.encoding!r}, which is no text encoding; "
                "the usual ones are utf-8, latin-1, cp1252 and utf-16"
            ) from None
