"""What a user may say about their data. These are flags of both ``train`` and ``check``."""

import codecs
import io
from dataclasses import dataclass

from fuzzykernels.data.labels.formats import FORMATS
from fuzzykernels.errors import UserError
from fuzzykernels.options import check_value, option, options_of


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """The settings that reading a data set needs. Subclasses' fields pass the same check."""

    image_size: int | None = option(
        int, "side in pixels that image files are scaled to", None, limits=(8, 1024)
    )
    labels: str | None = option(
        str, "a file of labels or votes; folder names then mean nothing", None, metavar="FILE"
    )
    label_format: str | None = option(
        str, "the shape of the label file (default: detected)", None, choices=tuple(FORMATS)
    )
    certain: float = option(
        float,
        "share of its votes that must agree for an image to be certain",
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

    def __post_init__(self) -> None:
        for name, declared in options_of(self).items():
            check_value(declared, getattr(self, name))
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
