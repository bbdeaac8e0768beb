"""Each point's nearest others, by exact search."""

import torch
from torch import Tensor

_BLOCK = 256  # points whose products with all the others are held at once


def nearest(points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The dot products and positions of each unit vector's ``count`` nearest, itself left out.

    Where there are too few others, the point itself makes up the number, with a product of 0.
    """
    products = points.new_zeros(len(points), count)
    found = torch.arange(len(points), device=points.device)[:, None].repeat(1, count)
    most = min(count, len(points) - 1)
    # One buffer for all blocks: on a CPU, fresh pages add half to the time of the products.
    buffer = points.new_empty(_BLOCK, len(points))
    for start in range(0, len(points), _BLOCK):
        rows = slice(start, start + _BLOCK)
        block = torch.mm(points[rows], points.T, out=buffer[: len(points) - start])
        block.diagonal(start).fill_(-torch.inf)
        products[rows, :most], found[rows, :most] = block.topk(most)
    return products, found
