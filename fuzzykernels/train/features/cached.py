"""A frozen backbone's features, computed once and memory-mapped."""

from collections.abc import Iterator

import torch
from torch import Tensor

from fuzzykernels.train.config.settings import Settings
from fuzzykernels.train.features.computed import Features
from fuzzykernels.train.features.table import Table
from fuzzykernels.train.progress import Progress

_STRONG_FORMAT = 1  # Raise this with any change to the strong views.
_FEWEST_VIEWS, _STRONG_VIEWS = 2, 2
_READ_ROWS = 256


class CachedFeatures(Features):
    """The fixed views of every image, and a random one if there is only one of those.

    ``--views 1`` spares that one, except for a method that ``compares`` two. With ``strong``, a
    second file has two strong views. With ``keep``, the files stay in the cache folder for other
    runs with the same weights.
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
        how = [repr(self.augmentation), self._fixed_views, repr(exact)]
        how += [repr(rough)] * (views > self._fixed_views)
        rows = torch.arange(len(self.images.store))

        def ordinary(rows: Tensor) -> Tensor:
            extra = (source.random(rows, rough)[:, None] for _ in range(views - self._fixed_views))
            return torch.cat([source.fixed(rows, exact), *extra], dim=1)

        def strongly_changed(rows: Tensor) -> Tensor:
            each = [source.random(rows[:0], rough, rows) for _ in range(_STRONG_VIEWS)]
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

    def random(
        self, rows: Tensor, precision: torch.dtype = torch.float32, strong: Tensor | None = None
    ) -> Tensor:
        features = self._table.draw(rows)
        return features if strong is None else torch.cat([features, self._strong.draw(strong)])

    def fixed(self, rows: Tensor, precision: torch.dtype = torch.float32) -> Tensor:
        return self._table.read(rows[:, None], torch.arange(self._fixed_views, device=rows.device))

    def in_chunks(self, rows: Tensor) -> Iterator[Tensor]:
        return map(self.fixed, rows.split(_READ_ROWS))
