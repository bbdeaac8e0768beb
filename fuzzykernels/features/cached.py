"""A frozen backbone's features, computed once and kept in files that find an image by its pixels.

A file is ``(images, views, width)`` floats, each image's hash, and a CRC-32 of both.
"""

import hashlib
import json
import os
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

from fuzzykernels import files
from fuzzykernels.errors import UserError
from fuzzykernels.features.computed import Features, fits_on
from fuzzykernels.features.settings import FeatureSettings
from fuzzykernels.progress import Progress
from fuzzykernels.seeds import seeded

_STRONG_FORMAT = 1  # Raise this with any change to the strong views.
_FEWEST_VIEWS, _STRONG_VIEWS = 2, 2
_READ_ROWS = 256
_FORMAT = 4  # Raise this with any change to the layout, the views or how a backbone is read.
_KEPT_FILES = 3  # in each folder
_NAMES = r"[0-9a-f]{32}[-\w]*\.features"
_HASH_BYTES = 32


class CachedFeatures(Features):
    """The fixed views of every image, and a random one if there is only one of those.

    ``--views 1`` spares that one, except for a method that ``compares`` two. With ``strong``, a
    second file has two strong views. With ``keep``, the files stay in the cache folder for other
    runs with the same weights.
    """

    def __init__(
        self,
        source: Features,
        settings: FeatureSettings,
        progress: Progress,
        keep: bool,
        strong: bool = False,
        compares: bool = False,
    ) -> None:
        super().__init__(source.network, source.images)
        _, self._fixed_views, width = source.fixed_of_pixels(torch.arange(1)).shape
        varies = self.network.architecture.augmentation != "none"
        views = _FEWEST_VIEWS if varies and (compares or settings.views > 1) else 1
        views = max(views, self._fixed_views)
        # Views that only train can bear rounding that a prediction must not have.
        exact, rough = (getattr(torch, p) for p in (settings.feature_precision, settings.precision))
        how = [repr(self.augmentation), self._fixed_views, repr(exact)]
        how += [repr(rough)] * (views > self._fixed_views)
        rows = torch.arange(len(self.images.store))

        def ordinary(rows: Tensor) -> Tensor:
            extra = (
                source.random_of_pixels(rows, rough)[:, None]
                for _ in range(views - self._fixed_views)
            )
            return torch.cat([source.fixed_of_pixels(rows, exact), *extra], dim=1)

        def strongly_changed(rows: Tensor) -> Tensor:
            each = [source.random_of_pixels(rows[:0], rough, rows) for _ in range(_STRONG_VIEWS)]
            return torch.stack(each, dim=1)

        kept, shape = how if keep else None, (views, width)
        self._table = self._strong = Table(
            "features", kept, rows, shape, ordinary, source, progress
        )
        self.identity = object()  # which copies for other networks share
        if strong:
            # In a folder of their own, they push out no file that every method reads.
            kept, shape = (
                kept and [*kept, _STRONG_FORMAT, settings.precision],
                (_STRONG_VIEWS, width),
            )
            kind = "strong-features"
            self._strong = Table(kind, kept, rows, shape, strongly_changed, source, progress)

    @property
    def is_resident(self) -> bool:
        return self._table.is_resident and self._strong.is_resident

    def random_of_pixels(
        self, rows: Tensor, precision: torch.dtype, strong: Tensor | None = None
    ) -> Tensor:
        features = self._table.draw(rows)
        return features if strong is None else torch.cat([features, self._strong.draw(strong)])

    def fixed_of_pixels(self, rows: Tensor, precision: torch.dtype = torch.float32) -> Tensor:
        return self._table.read(rows[:, None], torch.arange(self._fixed_views, device=rows.device))

    def in_chunks(self, rows: Tensor) -> Iterator[Tensor]:
        return map(self.fixed, rows.split(_READ_ROWS))


class Table:
    """What ``compute`` gives for ``rows``. It is kept for other runs if ``how`` describes it."""

    def __init__(
        self,
        kind: str,
        how: object,
        rows: Tensor,
        shape: tuple[int, int],
        compute: Callable[[Tensor], Tensor],
        source: Features,
        progress: Progress,
    ) -> None:
        self._kind, self._shape, self._compute = kind, shape, compute
        self._source, self._progress, self._device = source, progress, source.images.device
        hashes, folder = source.images.store.hashes, files.cache_folder() / kind
        wanted = dict(sorted((hashes[row], row) for row in rows.tolist()))
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._mapped, places = self._found(folder, how and self._key(how), wanted)
        except OSError as error:
            size = 4 * len(wanted) * np.prod(shape) / 2**20
            raise UserError(
                f"cannot write {size:,.0f} MiB of features to {folder} ({error.strerror}); "
                "make room there, or set FUZZYKERNELS_CACHE to another folder"
            ) from error
        self._places = torch.tensor([places.get(each, -1) for each in hashes], device=self._device)
        self.is_resident = fits_on(self._device, self._mapped.nbytes)
        self._resident = (
            torch.tensor(self._mapped, device=self._device) if self.is_resident else None
        )

    def read(self, rows: Tensor, views: Tensor) -> Tensor:
        rows = self._places[rows.to(self._places.device)]
        if self._resident is not None:
            return self._resident[rows, views]
        chosen = self._mapped[rows.cpu().numpy(), views.cpu().numpy()]
        return torch.from_numpy(chosen).to(self._device)

    def draw(self, rows: Tensor) -> Tensor:
        return self.read(rows, torch.randint_like(rows, self._shape[0]))

    def _key(self, how: object) -> str:
        """A digest of all that an image's features depend on, besides its pixels."""
        network, store = self._source.network, self._source.images.store
        described = network.architecture
        facts = [_FORMAT, torch.__version__, self._device.type, self._shape, store.shape[1:], how]
        facts += [described.mean, described.deviation, described.input_size, described.timm_configs]
        if self._device.type == "cuda":  # The caller may have turned TF32 on for matrix products.
            facts.append(torch.backends.cuda.matmul.fp32_precision == "tf32")
        digest = hashlib.sha256(json.dumps(facts).encode())
        for tensor in network.backbone.state_dict().values():
            digest.update(tensor.cpu().contiguous().numpy().tobytes())
        return digest.hexdigest()[:32]

    def _found(
        self, folder: Path, key: object, wanted: dict[bytes, int]
    ) -> tuple[np.ndarray, dict[bytes, int]]:
        """A file with every wanted image, which is made of the others' if there is none."""
        known: dict[bytes, np.ndarray] = {}
        for path in files.cached_files(folder, rf"{key}-\w+\.features") if key else ():
            with suppress(FileNotFoundError, ValueError), path.open("rb") as file:
                mapped, places = self._mapped_from(file)
                if wanted.keys() <= places.keys():
                    os.utime(path)
                    self._progress.note(f"Reading the frozen backbone's features from {path}")
                    return mapped, places
                known |= {each: mapped[places[each]] for each in wanted.keys() & places.keys()}
        path = folder / f"{key}-{hashlib.sha256(b''.join(wanted)).hexdigest()[:16]}.features"
        opened = files.atomic(path) if key else tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        with opened as file:
            self._write(
                file, known, {each: row for each, row in wanted.items() if each not in known}
            )
            found = self._mapped_from(file)
        for path in list(files.cached_files(folder, _NAMES))[_KEPT_FILES:]:
            path.unlink(missing_ok=True)
        return found

    def _mapped_from(self, file: IO[bytes]) -> tuple[np.ndarray, dict[bytes, int]]:
        content = np.asarray(np.memmap(file, np.uint8, "r"))
        if zlib.crc32(content[:-4].data) != int.from_bytes(content[-4:].data):
            raise ValueError("it is damaged")
        count = len(content) // (4 * self._shape[0] * self._shape[1] + _HASH_BYTES)
        floats, hashes = np.split(content[:-4], [-count * _HASH_BYTES])
        places = {each.tobytes(): place for place, each in enumerate(hashes.reshape(count, -1))}
        return floats.view(np.float32).reshape(count, *self._shape), places

    @torch.no_grad()
    def _write(
        self, file: IO[bytes], known: dict[bytes, np.ndarray], new: dict[bytes, int]
    ) -> None:
        what, checksum = self._kind.replace("-", " "), 0
        self._progress.note(f"Caching the frozen backbone's {what} of {len(new):,} images")
        chunks = self._source.images.chunks(torch.tensor(list(new.values())), self._source.network)
        chunks = self._progress.track(chunks, f"Caching {what}", len(new), len)
        computed = (self._compute(rows).contiguous().cpu().numpy() for rows in chunks)
        # The random views do not follow the run's seed, so that every seed can share them.
        with seeded(self._device, self._kind):
            for part in chain[Any](known.values(), computed, known, new):
                # Not through a map, which would meet a full disk with SIGBUS.
                file.write(content := memoryview(part))
                checksum = zlib.crc32(content, checksum)
        file.write(checksum.to_bytes(4))
