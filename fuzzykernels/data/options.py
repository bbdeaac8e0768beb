"""What a user may say about their data. These are flags of both ``train`` and ``check``."""

import codecs
import io
from dataclasses import dataclass

from fuzzykernels.data.labels.formats import FORMATS
from fuzzykernels.data.pixels.intensity import Scaling, parse_range
from fuzzykernels.errors import UserError
from fuzzykernels.options import check_value, option, options_of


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
    certain: float = option(
        float,
        "share of its votes that must agree for an image to be certain, as 0.9 or 2/3",
        1.0,
        metavar="FRACTION",
    )
    encoding: str = option(str, "text encoding of the label file, as latin-1", "utf-8")
    classes: str | None = option(
        str,
        "names of a count matrix's columns, or the class columns to read from a table of counts",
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
    class_level: int = option(
        int, "which level of folders holds the classes, below any split's", 1, limits=(1, 32)
    )
    skip_unreadable: bool = option(bool, "leave out image files that cannot be read", False)
    intensity_range: str | None = option(
        str,
        "the values that are black and white in 16-bit and float images (default: measured)",
        None,
        metavar="LOW,HIGH",
    )
    image_reader: int = option(
        int,
        "1 is that of runs stored with no such setting: no WebP, and a range for each image",
        2,
        limits=(1, 2),
    )
    # For a run that stored no record: its label file gave no splits, and every label was a vote.
    before_records: bool = False

    def scaling(self) -> Scaling:
        """How images of more than 8 bits are read."""
        within = None if self.intensity_range is None else parse_range(self.intensity_range)
        return Scaling(within, self.image_reader == 1)

    def __post_init__(self) -> None:
        for name, declared in options_of(self).items():
            check_value(declared, getattr(self, name))
        self.scaling()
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
