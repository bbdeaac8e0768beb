"""What the labels say of turns, mirrors and original sizes: which keep a class, and which tell it.

Each test is a ridge regression on frozen features that predicts an image from the others.
"""

import math
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fuzzykernels.data.image_set import ImageSet, Source
from fuzzykernels.features.backbones import GIVEN, is_timm
from fuzzykernels.features.cached import Table
from fuzzykernels.features.computed import Descriptors, Features, Images
from fuzzykernels.features.encoder import Encoder, Encoding, Standardiser, with_sizes
from fuzzykernels.features.settings import FeatureSettings, feature_defaults
from fuzzykernels.options import options_of
from fuzzykernels.progress import Progress
from fuzzykernels.seeds import seeded

# Degrees, and whether it is mirrored. The last tells a plus from a cross, and is not averaged.
_VIEWS = [*((turn, is_mirrored) for is_mirrored in (0, 1) for turn in (0, 90, 180, 270)), (45, 0)]
_UNDOING, _DIAGONAL = [0, 3, 2, 1, 4, 5, 6, 7, 8], 8
_CHOICES = {  # The views that each makes alike, the boldest first.
    "any-orientation": list(range(9)),
    "any-turn": [0, 1, 2, 3, 8],
    "mirror": [0, 4],
    "upright": [0],
}
_SAMPLE, _FEWEST_A_CLASS, _MOST = 100, 4, 2000  # labelled images
_FEWEST = 6  # labelled images, and of those that two classes swap
_SWAPPED_SHARE, _KEPT_SHARE = 0.7, 0.65  # of their images that were right before
_STANDARD_ERRORS = 2.5
# Descriptors see less than the network that is to train, so a hint of harm is enough. Turning a
# thumbnail also loses where things lie in it, so that must show a gain.
_FOR_DESCRIPTORS, _FOR_THUMBNAILS = 0.5, -1.0


class Witness:
    """Looks at labelled images through a run's pretrained backbone, or else through descriptors."""

    def __init__(
        self, data: ImageSet, images: Images, given: dict[str, Any], source: Source
    ) -> None:
        self._data, self._images, self._given = data, images, given
        own = {name: given[name] for name in given.keys() & options_of(FeatureSettings)}
        usual = feature_defaults(given, source, data, spends_spare_time=False)
        self._settings = replace(FeatureSettings(**usual | own), original_size=False)
        self._encoder: Encoder | None = None

    def decisions(
        self,
        progress: Progress,
        custom: nn.Module | None = None,
        weights: dict[str, Tensor] | None = None,
    ) -> dict[str, Any]:
        """The settings that were left to the labels. ``weights`` stand in for pretrained ones."""
        data, settings, rows = self._data, self._settings, self._sample
        sizes, labels = data.images.sizes[rows], data.labels[rows]
        asks_size = "original_size" not in self._given and len(sizes.unique()) > 1
        if settings.backbone == GIVEN or not (settings.chose_augmentation or asks_size):
            return {}
        name, reason = "upright", "there are too few labels to show that turns or mirrors are safe"
        found: dict[str, Any] = {}
        if len(rows) >= _FEWEST:
            views = self._views(progress, custom, weights)
            margin = _FOR_THUMBNAILS if settings.augmentation == "centred" else _FOR_DESCRIPTORS
            margin = _STANDARD_ERRORS if settings.pretrained else margin
            name, reason = safest_views(views, labels, data.classes, margin)
            if asks_size and size_helps(_averaged(views, name), sizes, labels):
                found["original_size"] = True
                progress.note(
                    "The model gets each image's original size, as it tells classes apart"
                )
        if settings.chose_augmentation:
            # Thumbnails that have an up keep their recipe's own, which neither turns nor mirrors.
            if settings.augmentation == "centred" and not name.startswith("any"):
                name = "with no turns or mirrors"
            else:
                found |= {"augmentation": name, "chose_augmentation": True}
            progress.note(f"Augmentation {name}: {reason}")
        return found

    def backbone_for(self, settings: FeatureSettings) -> nn.Module | None:
        """The one that has been built here, if ``settings`` ask for the same."""
        own = self._settings
        is_same = (own.backbone, own.input_size) == (settings.backbone, settings.input_size)
        return self._encoder.backbone if self._encoder is not None and is_same else None

    @cached_property
    def _sample(self) -> Tensor:
        """As many of each class, chosen by their pixels, so that new images hardly change it."""
        data, by_class = self._data, dict[int, list[int]]()
        distinct = {data.images.hashes[row]: row for row in data.labelled_rows().tolist()}
        for _, row in sorted(distinct.items()):
            by_class.setdefault(int(data.labels[row]), []).append(row)
        count = max(_SAMPLE // max(len(by_class), 1), _FEWEST_A_CLASS)
        rows = [row for each in by_class.values() if len(each) > 1 for row in each[:count]]
        return torch.tensor(rows[:_MOST]).long()

    @torch.no_grad()
    def _views(
        self, progress: Progress, custom: nn.Module | None, weights: dict[str, Tensor] | None
    ) -> Tensor:
        """``(sample, views, width)``."""
        images, settings, rows = self._images, self._settings, self._sample
        if not settings.pretrained:
            with seeded(images.device, "descriptors"):
                describe = Descriptors(images).of_view
            each = (map(describe, _turned(images[some])) for some in images.chunks(rows))
            return torch.cat([torch.stack(list(views), 1).cpu() for views in each])
        with seeded(images.device, settings.seed, "network"):
            encoder = Encoder(Encoding.of(self._data, settings), weights is None, custom)
        with suppress(RuntimeError):  # If they do not fit, the run is about to say so.
            encoder.load_state_dict(weights or {}, strict=False)
        self._encoder = encoder.to(images.device).eval()
        features, precision = Features(encoder, images), getattr(torch, settings.precision)

        def compute(some: Tensor) -> Tensor:
            return torch.stack([features.of_view(v, precision) for v in _turned(images[some])], 1)

        how = [_VIEWS, settings.precision] if is_timm(settings.backbone) else None
        shape = len(_VIEWS), encoder.width
        table = Table("turned-features", how, rows, shape, compute, features, progress)
        return table.read(rows[:, None], torch.arange(len(_VIEWS), device=images.device)).cpu()


def safest_views(
    views: Tensor, labels: Tensor, classes: tuple[str, ...], margin: float = _STANDARD_ERRORS
) -> tuple[str, str]:
    """The boldest augmentation that the labels bear out, and why it is no bolder.

    It may be worse than unturned images by ``margin`` standard errors.
    """
    fits = {name: _Ridge(_averaged(views, name), labels) for name in _CHOICES}
    was_right = fits["upright"].classes(views[:, 0]) == labels
    swaps = _swaps(fits["upright"], views, labels, was_right)
    reason = "the classes survive turns and mirrors"
    commonest = float(labels.bincount().max()) / len(labels)
    chance = commonest + _STANDARD_ERRORS * math.sqrt(commonest * (1 - commonest) / len(labels))
    for name, alike in list(_CHOICES.items())[:-1]:
        fit, erased = fits[name], None
        is_right = fit.classes(_averaged(views, name)) == labels
        for view, pair in (each for each in swaps if each[0] in alike):
            # With few labels a swap may be chance. Then the two stay apart among all these views.
            kept = fit.classes(views[:, view]) == labels if view == _DIAGONAL else is_right
            of_pair = torch.isin(labels, pair) & was_right
            erased = pair if kept[of_pair].float().mean() < _KEPT_SHARE else erased
        tamer = (fits[other] for other in _CHOICES if set(_CHOICES[other]) < set(alike))
        unturned = (fits[other] for other in ("mirror", "upright") if other != name)
        if erased is not None:
            reason = f"{name} would make {classes[erased[0]]!r} look like {classes[erased[1]]!r}"
        elif any(each.beats(fit) for each in tamer) or any(
            each.beats(fit, margin) for each in unturned
        ):
            reason = f"{name} would blur the classes"
        elif is_right.float().mean() <= chance:
            reason = f"the labels do not show that {name} is safe"
        else:
            return name, reason
    return "upright", reason


def size_helps(features: Tensor, sizes: Tensor, labels: Tensor) -> bool:
    """Whether they beat the features alone, and the same sizes on the wrong images."""
    waves = with_sizes(features[:, :0], sizes.float())
    shuffled = waves[torch.randperm(len(waves), generator=torch.Generator().manual_seed(0))]
    sized, *controls = (_Ridge(features, labels, each) for each in (waves, shuffled, None))
    return all(map(sized.beats, controls))


class _Ridge:
    """Regression of the classes on standardised features, and on any ``more`` beside them."""

    def __init__(self, features: Tensor, labels: Tensor, more: Tensor | None = None) -> None:
        self._standardised, self._width = Standardiser.of(features), features.shape[1]
        points = self._points = self._standardised(features).double()
        points = points if more is None else torch.cat([points, Standardiser.of(more)(more)], 1)
        gram = points @ points.T / self._width
        self._inverse = (gram + 1 + torch.eye(len(labels))).inverse()
        self._weights = self._inverse @ functional.one_hot(labels).double()
        self._residuals = self._weights / self._inverse.diagonal()[:, None]  # each image left out

    def classes(self, others: Tensor) -> Tensor:
        """Of another view of each image, under the fit that leaves that image out."""
        kernel = self._standardised(others).double() @ self._points.T / self._width + 1
        own = (kernel * self._inverse).sum(1, keepdim=True) * self._residuals
        return (kernel @ self._weights - own).argmax(1)

    def beats(self, other: "_Ridge", margin: float = _STANDARD_ERRORS) -> bool:
        """Whether its squared error is clearly the lower, image by image."""
        gains = other._residuals.square().sum(1) - self._residuals.square().sum(1)
        return bool(gains.mean() > margin * gains.std() / len(gains) ** 0.5 + 1e-6)


def _averaged(views: Tensor, name: str) -> Tensor:
    return views[:, [view for view in _CHOICES[name] if view != _DIAGONAL]].mean(1)


def _swaps(
    upright: _Ridge, views: Tensor, labels: Tensor, is_right: Tensor
) -> list[tuple[int, Tensor]]:
    """Each view with two classes that it mostly turns into each other, which a mean would hide."""
    count = int(labels.max()) + 1
    right = labels[is_right].bincount(minlength=count)
    needed = (_SWAPPED_SHARE * (right + right[:, None])).clamp(min=_FEWEST).fill_diagonal_(math.inf)
    cells = ((labels * count + upright.classes(each))[is_right] for each in views.unbind(1))
    taken = [each.bincount(minlength=count**2).view(count, count) for each in cells]
    both_ways = ((taken[view], taken[undoing].T) for view, undoing in enumerate(_UNDOING))
    return [
        (view, pair)
        for view, (there, back) in enumerate(both_ways)
        for pair in ((there + back >= needed) & (there * back > 0)).nonzero()
    ]


def _turned(images: Tensor) -> list[Tensor]:
    """Each of ``_VIEWS``, as floats."""
    views, floats = [], images / 255
    for degrees, is_mirrored in _VIEWS:
        cos, sin, x = (
            math.cos(math.radians(degrees)),
            math.sin(math.radians(degrees)),
            1 - 2 * is_mirrored,
        )
        matrix = floats.new_tensor([[x * cos, -sin, 0], [x * sin, cos, 0]]).expand(
            len(images), 2, 3
        )
        grid = functional.affine_grid(matrix, list(images.shape), align_corners=False)
        views.append(
            functional.grid_sample(floats, grid, padding_mode="border", align_corners=False)
        )
    return views
