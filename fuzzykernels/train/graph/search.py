"""Each point's nearest others."""

import math

import torch
from torch import Tensor

_MOST_EXACT = 30_000  # points; exact search takes time with their square
_BLOCK = 256
_PROBED_CELLS = 32


def nearest(points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The dot products and positions of each unit vector's ``count`` nearest, itself left out.

    Where too few are found, the point itself makes up the number, with a product of 0.
    """
    search = _exactly if len(points) <= _MOST_EXACT else _by_cells
    products, found = search(points, count + 1)
    own = torch.arange(len(points))[:, None]
    # Among duplicates, a point need not find itself first, or at all.
    order = products.masked_fill((found == own) | (found < 0), -2).topk(count).indices
    products, found = products.gather(1, order), found.gather(1, order)
    is_other = (found != own) & (found >= 0)
    return products.where(is_other, 0), found.where(is_other, own)


def _exactly(points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    products, found = torch.zeros(len(points), count), torch.full((len(points), count), -1)
    most = min(count, len(points))
    for start in range(0, len(points), _BLOCK):
        block = slice(start, start + _BLOCK)
        products[block, :most], found[block, :most] = (points[block] @ points.T).topk(most)
    return products, found


def _by_cells(points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    import faiss

    array, cells = points.contiguous().numpy(), math.isqrt(len(points))
    index = faiss.index_factory(array.shape[1], f"IVF{cells},Flat", faiss.METRIC_INNER_PRODUCT)
    index.train(array)
    index.add(array)
    faiss.extract_index_ivf(index).nprobe = _PROBED_CELLS
    products, found = index.search(array, count)
    return torch.from_numpy(products), torch.from_numpy(found)
