"""A frozen backbone's features, computed once and memory-mapped."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np
import torch
from torch import Tensor

from fuzzykernels.data.cache import cache_folder
from fuzzykernels.errors import UserError
from fuzzykernels.train.features import Features, fits_on
from fuzzykernels.train.progress import Progress
from fuzzykernels.train.seeds import seeded

_FORMAT = 1  # Raise this with any change to the layout, the views or how a backbone is read.
_VIEWS = 4
_KEPT_FILES = 3
_READ_ROWS = 256


class CachedFeatures(Features):
    """Four views of every image: the fixed ones, then random ones to make up the number.

    With ``keep``, the file stays in the cache folder for other runs on the same images and weights.
    """

    def __init__(self, source: Features, progress: Progress, keep: bool) -> None:
        super().__init__(source.network, source.images)
        _, self._fixed_views, width = source.fixed(torch.arange(1)).shape
        self._views = 1 if self.network.architecture.augmentation == "none" else _VIEWS
        self._shape = (len(self.images.store), self._views, width)
        folder = cache_folder() / "features"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            path = folder / f"{self._key()}.features" if keep else None
            self._mapped = self._load(path, progress) if path else None
            if self._mapped is None:
                self._mapped = self._compute(source, folder, path, progress)
        except OSError as error:
            raise UserError(
                f"cannot write {4 * np.prod(self._shape) / 2**20:,.0f} MiB of features to {folder} "
                f"({error.strerror}); make room there, or set FUZZYKERNELS_CACHE to another folder"
            ) from error
        self._resident = None
        if fits_on(self.images.device, self._mapped.nbytes):
            self._resident = torch.tensor(self._mapped, device=self.images.device)

    def random(self, rows: Tensor, precision: torch.dtype = torch.float32) -> Tensor:
        return self._read(rows, torch.randint_like(rows, self._views))

    def fixed(self, rows: Tensor) -> Tensor:
        return self._read(rows[:, None], torch.arange(self._fixed_views, device=rows.device))

    def in_chunks(self, rows: Tensor) -> Iterator[Tensor]:
        return map(self.fixed, rows.split(_READ_ROWS))

    def _read(self, rows: Tensor, views: Tensor) -> Tensor:
        if self._resident is not None:
            return self._resident[rows, views]
        assert self._mapped is not None
        chosen = self._mapped[rows.cpu().numpy(), views.cpu().numpy()]
        return torch.from_numpy(chosen).to(self.images.device)

    def _key(self) -> str:
        """A digest of all that the features depend on."""
        described, device = self.network.architecture, self.images.device
        facts = [_FORMAT, torch.__version__, device.type, self._shape, self.images.store.shape]
        facts += [described.backbone, described.mean, described.deviation, repr(self.augmentation)]
        digest = hashlib.sha256(json.dumps(facts).encode())
        for tensor in self.network.backbone.state_dict().values():
            digest.update(tensor.cpu().contiguous().numpy().tobytes())
        for batch in self.images.store.batches():
            digest.update(batch.numpy().data)
        return digest.hexdigest()[:32]

    def _map(self, file: IO[bytes] | Path) -> np.ndarray:
        return np.asarray(np.memmap(file, np.float32, "r", shape=self._shape))

    def _load(self, path: Path, progress: Progress) -> np.ndarray | None:
        with suppress(FileNotFoundError, ValueError):  # A file that is cut short is made again.
            mapped = self._map(path)
            os.utime(path)
            progress.note(f"Reading the frozen backbone's features from {path}")
            return mapped
        return None

    @torch.no_grad()
    def _compute(
        self, source: Features, folder: Path, path: Path | None, progress: Progress
    ) -> np.ndarray:
        count, extra = self._shape[0], self._views - self._fixed_views
        progress.note(f"Caching the frozen backbone's features of {count:,} images")
        chunks = self.images.chunks(torch.arange(count))
        create = tempfile.NamedTemporaryFile if path else tempfile.TemporaryFile
        # The random views do not follow the run's seed, so that every seed can share them.
        with create(dir=folder) as file, seeded(self.images.device, "features"):
            for rows in progress.track(chunks, "Caching features", count, len):
                views = [source.fixed(rows), *(source.random(rows)[:, None] for _ in range(extra))]
                # Plain writes, as a write through a map meets a full disk with SIGBUS.
                file.write(torch.cat(views, dim=1).contiguous().cpu().numpy().data)
            file.flush()
            if path:
                os.fsync(file.fileno())
                _publish(Path(file.name), path)
            return self._map(file)


def _publish(written: Path, path: Path) -> None:
    """Give a whole file its name, and drop the files that were used longest ago."""
    path.unlink(missing_ok=True)
    # Another run may be at the same work, and some file systems have no links. Neither matters.
    with suppress(OSError):
        path.hardlink_to(written)
        files = sorted(path.parent.iterdir(), key=lambda file: -file.stat().st_mtime)
        for old in [file for file in files if file != written][_KEPT_FILES:]:
            old.unlink()
