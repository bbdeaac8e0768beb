"""A workbook to label in: a row and a thumbnail for each image."""

import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image

from fuzzykernels.files import atomic

SIDE = 160  # pixels


def write_sheet(
    path: Path, names: Sequence[str], pictures: Iterable[Image.Image | None], classes: Sequence[str]
) -> None:
    """``label`` offers the classes, and takes a new one too. Once filled in, it is a label file."""
    import openpyxl
    from openpyxl.drawing.image import Image as Drawing
    from openpyxl.worksheet.datavalidation import DataValidation

    book = openpyxl.Workbook()
    sheet, choices = book.active, book.create_sheet("classes")
    sheet.append(["image", "label"])
    for column, width in zip("ABC", (40, 28, SIDE / 6.5), strict=True):
        sheet.column_dimensions[column].width = width
    for target, texts, first in ((sheet, names, 2), (choices, classes, 1)):
        for row, text in enumerate(texts, first):
            # Else a name that starts with = would be a formula.
            target.cell(row, 1, _legal(text)).data_type = "s"
    for row, picture in enumerate(pictures, 2):
        if picture is not None:
            scale = SIDE / max(picture.size)
            size = max(round(picture.width * scale), 1), max(round(picture.height * scale), 1)
            picture.resize(size).save(content := io.BytesIO(), "JPEG", quality=90)
            sheet.add_image(Drawing(content), f"C{row}")
            sheet.row_dimensions[row].height = 0.78 * SIDE  # in points
    if classes:
        offer = DataValidation(type="list", formula1=f"classes!$A$1:$A${len(classes)}")
        offer.add(f"B2:B{len(names) + 1}")
        sheet.add_data_validation(offer)
    sheet.freeze_panes = "A2"
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic(path) as file:
        book.save(file)


def _legal(text: str) -> str:
    """XML has no control characters, and no stray bytes of a file's name."""
    return re.sub("[\x00-\x1f\ud800-\udfff]", "?", text)
