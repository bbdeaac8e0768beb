"""Images for people to look at: from their own files where there are any, and not padded."""

from contextlib import suppress
from pathlib import Path

import torch
from PIL import Image

from fuzzykernels.data.decode import Unread, open_image
from fuzzykernels.data.image_set import ImageSet, Source
from fuzzykernels.data.pixels.reader import Reader
from fuzzykernels.data.sources import identify
from fuzzykernels.errors import UserError


class Originals:
    """A data set's pictures. A user's own features have none."""

    def __init__(self, source: str | Path, data: ImageSet, reader: Reader) -> None:
        self._folder = Path(source) if identify(source) is Source.IMAGE_FOLDER else None
        self.data, self._reader = data, reader._replace(range=data.intensity_range)
        self.rows = {each: row for row, each in enumerate(data.images.hashes)}

    def picture(self, content: bytes, side: int) -> Image.Image | None:
        """By its hash, and at most ``side`` pixels a side. A small one is what training read."""
        store, row = self.data.images, self.rows.get(content)
        if row is None or not store.holds_pixels:
            return None
        image: Image.Image | Unread | None = None
        if self._folder is not None and side > max(store.shape[2:]):
            with suppress(UserError):  # Its decoder is missing, and the copy came from the cache.
                image = open_image(self._folder / self.data.names[row], self._reader)
        if not isinstance(image, Image.Image):
            pixels = store[torch.tensor([row])][0]
            image = Image.fromarray(pixels.permute(1, 2, 0).squeeze(2).numpy())
        image.thumbnail((side, side))
        image.info.clear()  # Pillow would save a comment, which may be private.
        return image
