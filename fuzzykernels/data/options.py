"""What a user may say about their data. These are flags of both ``train`` and ``check``."""

import codecs
import io
from dataclasses import dataclass, field
from typing import Any

from fuzzykernels.errors import UserError

LABEL_FORMATS = (
    "plain",
    "long",
    "wide-counts",
    "wide-annotators",
    "count-matrix",
    "dcic",
    "ecotaxa",
)
IMAGE_SIZES = (8, 1024)


def _option(default: Any, kind: type, metavar: str, help: str, **rules: Any) -> Any:
    metadata = {"kind": kind, "metavar": metavar, "help": help, **rules}
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class DataOptions:
    """Each field's metadata has its flag's ``kind``, ``metavar`` and ``help``."""

    image_size: int | None = _option(
        None, int, "N", "side in pixels that image files are scaled to", limits=IMAGE_SIZES
    )
    labels: str | None = _option(
        None, str, "FILE", "a file of labels or votes; folder names then mean nothing"
    )
    label_format: str | None = _option(
        None, str, "NAME", "the shape of the label file (default: detected)", choices=LABEL_FORMATS
    )
    certain: float = _option(
        1.0, float, "FRACTION", "share of its votes that must agree for an image to be certain"
    )
    encoding: str = _option("utf-8", str, "NAME", "text encoding of the label file, as latin-1")
    classes: str | None = _option(
        None,
        str,
        "A,B,...",
        "names of a count matrix's columns, or the class columns to read from a table of counts",
    )
    groups: str | None = _option(
        None,
        str,
        "COLUMN|REGEX",
        "keep groups in one split: a column of the label file, or a pattern in an image's path",
    )
    fuzzy_labels: bool = _option(
        False, bool, "", "train on fuzzy images too, labelled with their top class"
    )

    def __post_init__(self) -> None:
        self._check_types()
        low, high = IMAGE_SIZES
        if self.image_size is not None and not low <= self.image_size <= high:
            raise UserError(f"--image-size is {self.image_size}, but must lie in {low} to {high:,}")
        if not 0 < self.certain <= 1:
            raise UserError(
                f"--certain is {self.certain:g}, but must be a share above 0 and up to 1, as 0.9"
            )
        if self.label_format not in (None, *LABEL_FORMATS):
            raise UserError(
                f"--label-format is {self.label_format!r}; choose from {', '.join(LABEL_FORMATS)}"
            )
        try:
            io.TextIOWrapper(io.BytesIO(), codecs.lookup(self.encoding).name)
        except (LookupError, ValueError):
            raise UserError(
                f"--encoding is {self.encoding!r}, which is no text encoding; "
                "the usual ones are utf-8, latin-1, cp1252 and utf-16"
            ) from None

    def _check_types(self) -> None:
        for name, option in self.__dataclass_fields__.items():
            value, kind = getattr(self, name), option.metadata["kind"]
            allowed = (int, float) if kind is float else (kind,)
            if value is not option.default and type(value) not in allowed:
                raise UserError(
                    f"--{name.replace('_', '-')} is {value!r}, but must be of type {kind.__name__}"
                )
