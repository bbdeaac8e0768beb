"""The joint of every shift, and its gradient, as plain sums or through torch's Fourier transforms.

For the transforms, images are cut into overlapping tiles, so the spectra stay small in images of
any size. A transform's error is a share of the largest entry, which in float32 would swamp the
small entries whose logarithms the loss takes. So the joints are found in float64, and the gradients
in float32.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fuzzykernels.backends import native
from fuzzykernels.losses.joint import ieee_products

# Lengths that transform quickly.
_SIZES = (16, 32, 48, 64, 84, 96, 128, 192, 256)
# Of a product in the forward pass with its two in the backward one, in nanoseconds with AVX-512.
_PRODUCT_TIME = 0.03


def without_noise(joints: Tensor, scale: Tensor) -> Tensor:
    """Joints from a Fourier transform, whose error is a share of ``scale``, the views' mass.

    A shift that pairs no pixels holds that error alone, which normalising would blow up.
    """
    is_empty = joints.sum((-2, -1), keepdim=True) < 4096 * torch.finfo(joints.dtype).eps * scale
    # Raised to 0 as a constant, since an entry near 0 still has its gradient.
    return (joints - joints.detach().clamp(max=0)).masked_fill(is_empty, 0)


class _Axis(NamedTuple):
    """``tiles`` of ``size`` pixels, ``step`` apart, cover a ``length`` with its margins."""

    length: int
    size: int
    step: int
    tiles: int

    @classmethod
    def of(cls, length: int, radius: int, classes: int) -> "_Axis":
        """The tiling with the least work, for a batch of four so that memory does not follow it.

        A tile's cost goes by its area, and the joints' spectra cost about classes / 2 tiles.
        """
        steps = {size: size - 2 * radius for size in _SIZES if size > 2 * radius}
        axes = [cls(length, size, step, -(-length // step)) for size, step in steps.items()]
        return min(axes, key=lambda axis: axis.size**2 * (4 * axis.tiles**2 + classes / 2))


class _Sums:
    """As ``_Transforms``, on the CPU's kernels. csrc/cpu/kernels.h describes the layout."""

    _RUN = 96

    def __init__(self, like: Tensor, radius: int) -> None:
        self.radius, (self.classes, self.height, self.width) = radius, like.shape[1:]
        pitch = self.width + radius
        self.margin, self.length = (
            -(-size // self._RUN) * self._RUN
            for size in (radius * (pitch + 1), self.height * pitch)
        )
        self.layout = self.margin, self.length, pitch, radius

    def _pixels(self, flat: Tensor) -> Tensor:
        rows = flat[..., : self.height * self.layout[2]].unflatten(-1, (self.height, -1))
        return rows[..., : self.width]

    def _padded(self, planes: Tensor) -> Tensor:
        flat = planes.new_zeros((*planes.shape[:-2], 2 * self.margin + self.length + 16))
        self._pixels(flat[..., self.margin :]).copy_(planes)
        return flat

    def joints(self, pieces: Iterable[Tensor]) -> Tensor:
        shape = (2 * self.radius + 1) ** 2, self.classes, self.classes
        total = torch.zeros(shape, dtype=torch.float64, device="cpu")
        for p, q in map(self._padded, pieces):
            native.cpu_module.add_shifted_joints(q, self.layout, p, total)
        return total

    def prepared(self, couplings: Tensor) -> Tensor:
        return couplings

    def pull(self, partner: Tensor, couplings: Tensor, ahead: bool) -> Tensor:
        out = partner.new_empty((*partner.shape[:2], self.length))
        couplings = couplings if ahead else couplings.flip(0)
        native.cpu_module.pull_shifted(self._padded(partner), self.layout, couplings, out)
        return self._pixels(out).contiguous()


class _Transforms:
    """For images like ``like``, which is ``(images, classes, height, width)``."""

    def __init__(self, like: Tensor, radius: int, backend: str) -> None:
        self.radius, self.classes, self.is_native = radius, like.shape[1], backend == "cpu"
        self.down, self.across = (_Axis.of(side, radius, self.classes) for side in like.shape[2:])
        self.size = self.down.size, self.across.size
        self._buffers: dict[tuple[int, bool], tuple[Tensor, Tensor]] = {}

    def joints(self, pieces: Iterable[Tensor]) -> Tensor:
        """``(shifts, classes, classes)`` from pairs of p and q."""
        total, masses = None, []
        for piece in pieces:
            p, q = piece
            own = self._spectra(p, torch.float64, has_margin=False).transpose(0, 1)
            total = self._product(own, self._spectra(q, torch.float64), True, total)
            masses.append(piece.flatten(1).sum(1))
        assert total is not None
        side = 2 * self.radius + 1
        # One axis at a time, since only `side` rows of the first transform are needed.
        rows = torch.fft.ifft(total.unflatten(2, (self.size[0], -1)), dim=2)[:, :, :side]
        joints = torch.fft.irfft(rows, self.size[1])[..., :side]
        scale = torch.stack(masses).sum(0).sqrt().prod()
        return without_noise(joints.flatten(2).permute(2, 0, 1), scale)

    def prepared(self, couplings: Tensor) -> Tensor:
        """The spectra of ``(shifts, classes, classes)``, with the shift of 0 at the origin.

        They hold the inverse transform's scale, which saves ``pull`` a pass.
        """
        radius, side = self.radius, 2 * self.radius + 1
        spectra = couplings.permute(1, 2, 0).unflatten(2, (side, side)) / math.prod(self.size)
        spectra = torch.fft.rfft(functional.pad(spectra, (0, self.size[1] - side)).roll(-radius, 3))
        spectra = functional.pad(spectra, (0, 0, 0, self.size[0] - side)).roll(-radius, 2)
        return torch.fft.fft(spectra, dim=2).flatten(2).contiguous()

    def pull(self, partner: Tensor, couplings: Tensor, ahead: bool) -> Tensor:
        """Σ over u of the coupling of u times the partner at pixel + u, or else at pixel − u."""
        down, across, radius = self.down, self.across, self.radius
        spectra = self._spectra(partner, torch.float32).transpose(0, 1)
        spectra = self._product(couplings, spectra, ahead, None)
        # One axis at a time, so that the margins' rows are dropped before the second.
        rows = torch.fft.ifft(spectra.unflatten(2, (down.size, -1)), dim=2, norm="forward")
        tiles = torch.fft.irfft(
            rows[:, :, radius : radius + down.step], across.size, norm="forward"
        )
        tiles = tiles[..., radius : radius + across.step]
        tiles = tiles.unflatten(1, (-1, down.tiles, across.tiles)).permute(1, 0, 2, 4, 3, 5)
        planes = tiles.flatten(4).flatten(2, 3)
        return planes[..., : down.length, : across.length].contiguous()

    def _spectra(self, planes: Tensor, dtype: torch.dtype, has_margin: bool = True) -> Tensor:
        """``(tiles, classes, frequencies)``. A tile without its margin ends in zeros."""
        margin, (down, across) = self.radius * has_margin, (self.down, self.across)
        key = len(planes), has_margin
        if key not in self._buffers:
            # Kept, so that their zeros are written once.
            sides = [axis.tiles * axis.step + 2 * margin for axis in (down, across)]
            shape = len(planes), down.tiles, across.tiles, self.classes, *self.size
            self._buffers[key] = (
                planes.new_zeros((*planes.shape[:2], *sides)),
                (planes.new_empty if has_margin else planes.new_zeros)(shape, dtype=dtype),
            )
        cut, tiles = self._buffers[key]
        cut[..., margin : margin + down.length, margin : margin + across.length] = planes
        for dim, axis in ((2, down), (3, across)):
            cut = cut.unfold(dim, axis.step + 2 * margin, axis.step)
        tiles[..., : cut.shape[4], : cut.shape[5]] = cut.permute(0, 2, 3, 1, 4, 5)
        return torch.fft.rfft2(tiles.flatten(0, 2)).flatten(2).contiguous()

    def _product(
        self, left: Tensor, right: Tensor, conjugate: bool, total: Tensor | None
    ) -> Tensor:
        """Of matrices whose entries are spectra. It is added to ``total`` if there is one."""
        if self.is_native:
            shape = len(left), *right.shape[1:]
            out = left.new_empty(shape) if total is None else total
            native.cpu_module.multiply_spectra(left, right, out, conjugate, total is not None)
            return out
        with ieee_products(left):
            out = torch.einsum("ijf,jkf->ikf", left.conj() if conjugate else left, right)
        return out if total is None else total.add_(out)


def correlations_for(like: Tensor, radius: int, backend: str) -> _Sums | _Transforms:
    """The quicker way for these images, by times in nanoseconds that were fitted on two cores."""
    images, classes, height, width = like.shape
    products = (2 * radius + 1) ** 2 * images * height * (width + radius) * classes**2
    transforms = 40 * like.numel() + 100_000 * classes**2 + 2e6
    products *= 1 if backend == "cpu" and native.cpu_module.level() == "avx512" else 2
    if backend == "cpu" and _PRODUCT_TIME * products < transforms:
        return _Sums(like, radius)
    return _Transforms(like, radius, backend)
