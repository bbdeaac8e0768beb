"""A frozen backbone's features, computed once and memory-mapped."""

import hashlib
import json
import os
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np
import torch
from torch import Tensor

from fuzzykernels import files
from fuzzykernels.data.cache import cache_folder
from fuzzykernels.errors import UserError
from fuzzykernels.train.config.settings import Settings
from fuzzykernels.train.features.computed import Features, fits_on
from fuzzykernels.train.progress import Progress
from fuzzykernels.train.seeds import seeded

_FORMAT = 3  # Raise this with any change to the layout, the views or how a backbone is read.
_STRONG_FORMAT = 1  # And this with any change to the strong views.
_FEWEST_VIEWS, _STRONG_VIEWS = 2, 2
_KEPT_FILES = 3  # in each folder
_ABANDONED_SECONDS = 24 * 3600  # for a partial file, which its writer touches with every chunk
_READ_ROWS = 256


class CachedFeatures(Features):
    """The fixed views of every image, and a random one if there is only one of those.

    ``--views 1`` spares that one, except for a method that ``compares`` two. With ``strong``, a
    second file has two strong views. With ``keep``, the files stay in the cache folder for other
    runs on the same images and weights.
    """

    def __init__(
        self,
        source: Features,
        settings: Settings,
        progress: Progress,
        keep: bool,
        strong: bool = False,
        compares: bool = False,
    ) -> None:
        super().__init__(source.network, source.images)
        _, self._fixed_views, width = source.fixed(torch.arange(1)).shape
        varies = self.network.architecture.augmentation != "none"
        views = _FEWEST_VIEWS if varies and (compares or settings.views > 1) else 1
        views = max(views, self._fixed_views)
        # Views that only train can bear rounding that a prediction must not have.
        exact, rough = (getattr(torch, p) for p in (settings.feature_precision, settings.precision))
        shape = (len(self.images.store), views, width)
        precisions = [exact, rough] if views > self._fixed_views else [exact]
        key = self._key(shape, precisions) if keep else None

        def ordinary(rows: Tensor) -> Tensor:
            extra = (source.random(rows, rough)[:, None] for _ in range(views - self._fixed_views))
            return torch.cat([source.fixed(rows, exact), *extra], dim=1)

        def strongly_changed(rows: Tensor) -> Tensor:
            each = [source.random(rows[:0], rough, rows) for _ in range(_STRONG_VIEWS)]
            return torch.stack(each, dim=1)

        self._table = _Table("features", key, shape, ordinary, source, progress)
        self._strong = self._table
        self.identity = object()  # which copies for other networks share
        if strong:
            # In a folder of their own, they push out no file that every method reads.
            key = key and f"{key}-{_STRONG_FORMAT}-{settings.precision}"
            shape = (shape[0], _STRONG_VIEWS, width)
            self._strong = _Table("strong-features", key, shape, strongly_changed, source, progress)

    @property
    def is_resident(self) -> bool:
        return self._table.is_resident and self._strong.is_resident

    def random(
        self, rows: Tensor, precision: torch.dtype = torch.float32, strong: Tensor | None = None
    ) -> Tensor:
        features = self._table.draw(rows)
        return features if strong is None else torch.cat([features, self._strong.draw(strong)])

    def fixed(self, rows: Tensor, precision: torch.dtype = torch.float32) -> Tensor:
        return self._table.read(rows[:, None], torch.arange(self._fixed_views, device=rows.device))

    def in_chunks(self, rows: Tensor) -> Iterator[Tensor]:
        return map(self.fixed, rows.split(_READ_ROWS))

    def _key(self, shape: tuple[int, int, int], precisions: list[torch.dtype]) -> str:
        """A digest of all that the features depend on."""
        described, device, store = self.network.architecture, self.images.device, self.images.store
        content = store.reordered(store.by_content().tolist()).digest
        facts = [_FORMAT, torch.__version__, device.type, shape, store.shape, content]
        facts += [described.backbone, described.mean, described.deviation, repr(self.augmentation)]
        facts += [described.input_size, described.timm_configs, self._fixed_views, repr(precisions)]
        if device.type == "cuda":  # The caller may have turned TF32 on for matrix products.
            facts.append(torch.backends.cuda.matmul.fp32_precision == "tf32")
        digest = hashlib.sha256(json.dumps(facts).encode())
        for tensor in self.network.backbone.state_dict().values():
            digest.update(tensor.cpu().contiguous().numpy().tobytes())
        return digest.hexdigest()[:32]


class _Table:
    """A file of ``(images, views, width)`` floats and their CRC-32. A ``key`` keeps it.

    Its order is by the pixels, so that it serves whichever way labels or folders list the images.
    """

    def __init__(
        self,
        kind: str,
        key: str | None,
        shape: tuple[int, int, int],
        compute: Callable[[Tensor], Tensor],
        source: Features,
        progress: Progress,
    ) -> None:
        self._kind, self._shape, self._images = kind, shape, source.images
        self._network, device = source.network, source.images.device
        self._order = source.images.store.by_content()
        self._places = self._order.argsort().to(device)
        folder = cache_folder() / kind
        try:
            folder.mkdir(parents=True, exist_ok=True)
            path = folder / f"{key}.features" if key else None
            mapped = self._load(path, progress) if path else None
            self._mapped = (
                self._write(compute, folder, path, progress) if mapped is None else mapped
            )
        except OSError as error:
            raise UserError(
                f"cannot write {4 * np.prod(shape) / 2**20:,.0f} MiB of features to {folder} "
                f"({error.strerror}); make room there, or set FUZZYKERNELS_CACHE to another folder"
            ) from error
        self._resident, self.is_resident = None, fits_on(device, self._mapped.nbytes)
        if self.is_resident:
            self._resident = torch.tensor(self._mapped, device=device)

    def read(self, rows: Tensor, views: Tensor) -> Tensor:
        rows = self._places[rows.to(self._places.device)]
        if self._resident is not None:
            return self._resident[rows, views]
        chosen = self._mapped[rows.cpu().numpy(), views.cpu().numpy()]
        return torch.from_numpy(chosen).to(self._images.device)

    def draw(self, rows: Tensor) -> Tensor:
        return self.read(rows, torch.randint_like(rows, self._shape[1]))

    def _map(self, file: IO[bytes]) -> np.ndarray:
        return np.asarray(np.memmap(file, np.float32, "r", shape=self._shape))

    def _load(self, path: Path, progress: Progress) -> np.ndarray | None:
        with suppress(FileNotFoundError, ValueError), path.open("rb") as file:
            mapped = self._map(file)
            file.seek(mapped.nbytes)
            if file.read() == zlib.crc32(mapped.data).to_bytes(4):  # Else it is made again.
                os.utime(path)
                progress.note(f"Reading the frozen backbone's features from {path}")
                return mapped
        return None

    @torch.no_grad()
    def _write(
        self,
        compute: Callable[[Tensor], Tensor],
        folder: Path,
        path: Path | None,
        progress: Progress,
    ) -> np.ndarray:
        count, what = self._shape[0], self._kind.replace("-", " ")
        progress.note(f"Caching the frozen backbone's {what} of {count:,} images")
        chunks = self._images.chunks(self._order, self._network)
        opened = files.atomic(path) if path else tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        # The random views do not follow the run's seed, so that every seed can share them.
        with opened as file, seeded(self._images.device, self._kind):
            checksum = 0
            for rows in progress.track(chunks, f"Caching {what}", count, len):
                # Not through a map, which would meet a full disk with SIGBUS.
                file.write(content := compute(rows).contiguous().cpu().numpy().data)
                checksum = zlib.crc32(content, checksum)
            file.write(checksum.to_bytes(4))
            mapped = self._map(file)
        _evict(folder)
        return mapped


def _evict(folder: Path) -> None:
    """Drop the files that were used longest ago, and none that another run is writing."""
    with suppress(OSError):  # Another run may be at the same work.
        ages = {file: time.time() - file.stat().st_mtime for file in folder.iterdir()}
        whole = sorted((file for file in ages if file.suffix == ".features"), key=ages.__getitem__)
        for file, age in ages.items():
            if file in whole[_KEPT_FILES:] or (file not in whole and age > _ABANDONED_SECONDS):
                file.unlink()
