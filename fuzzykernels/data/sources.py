"""Find out what a DATA argument means, and read it."""

from collections.abc import Callable
from enum import Enum, auto
from pathlib import Path

from fuzzykernels.data import syn_ce
from fuzzykernels.data.folders import read_image_folder
from fuzzykernels.data.idx import is_idx_folder, read_idx_folder
from fuzzykernels.data.image_set import ImageSet
from fuzzykernels.errors import UserError

_GENERATED = {f"syn-ce-{subset}": subset for subset in syn_ce.SUBSETS}
_FOLDER_IMAGE_SIZE = 64


class Source(Enum):
    """The kinds of data, each of which has its own default backbone and augmentation."""

    GENERATED = auto()
    IDX = auto()
    IMAGE_FOLDER = auto()


def identify(data: str | Path) -> Source:
    """A folder wins over a name, so that adding a name never changes what a command reads."""
    if data and Path(data).is_dir():
        return Source.IDX if is_idx_folder(Path(data)) else Source.IMAGE_FOLDER
    if data in _GENERATED:
        return Source.GENERATED
    raise UserError(f"{str(data)!r} is neither a folder nor one of {', '.join(_GENERATED)}")


def read(data: str | Path, image_size: int | None, note: Callable[[str], None]) -> ImageSet:
    """The images of ``data``, with the splits that it defines itself."""
    source = identify(data)
    if source is Source.IMAGE_FOLDER:
        return read_image_folder(Path(data), image_size or _FOLDER_IMAGE_SIZE, note)
    if image_size is not None:
        raise UserError(f"--image-size is for folders of image files; {data} has a size of its own")
    if source is Source.IDX:
        return read_idx_folder(Path(data))
    return syn_ce.generate(_GENERATED[str(data)])
