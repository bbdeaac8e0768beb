"""Room for results. On the CPU, large ones reuse the memory of earlier ones that nobody holds.

``malloc`` hands large blocks back to the system, and touching new pages can take several times as
long as a kernel. A GPU's allocator already keeps its blocks.
"""

import sys
import threading
from itertools import compress

import torch
from torch import Tensor, UntypedStorage

# python_api/tensors.h repeats the first.
SMALLEST, MOST_BYTES, MOST_BLOCKS = 2**20, 2**29, 8

_blocks: list[UntypedStorage] = []
_taking = threading.Lock()


def _holders(blocks: list[UntypedStorage], position: int) -> tuple[int, int]:
    """Counts of the tensors and of the Python references that keep a block."""
    return torch._C._storage_Use_Count(blocks[position]._cdata), sys.getrefcount(blocks[position])


_LIST_ALONE = _holders([UntypedStorage()], 0)


def clear() -> None:
    """Forget every block, so that the next result is a new allocation."""
    _blocks.clear()


def _taken(like: Tensor, dtype: torch.dtype, size: int) -> Tensor:
    # Another process may still read a block that was shared with it.
    _blocks[:] = [block for block in _blocks if not block.is_shared()]
    is_free = [_holders(_blocks, n) == _LIST_ALONE for n in range(len(_blocks))]
    for block in compress(_blocks, is_free):
        if block.nbytes() == size:
            return like.new_empty(0, dtype=dtype).set_(block, 0, like.shape, ())
    # Free blocks of other sizes go, so that changing shapes do not pile them up.
    _blocks[:] = list(compress(_blocks, [not free for free in is_free]))[1 - MOST_BLOCKS :]
    room = like.new_empty(like.shape, dtype=dtype)
    if size + sum(block.nbytes() for block in _blocks) <= MOST_BYTES:
        _blocks.append(room.untyped_storage())
    return room


def contiguous_like(like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Uninitialised. ``empty_like`` takes a third of the time of ``new_empty``."""
    dtype = dtype or like.dtype
    # Never waiting for the lock, which a forked child may find taken for good.
    if (
        (size := like.numel() * dtype.itemsize) >= SMALLEST
        and like.is_cpu
        and type(like) in (Tensor, torch.nn.Parameter)
        and not torch._C._len_torch_dispatch_stack()
        and _taking.acquire(blocking=False)
    ):
        try:
            return _taken(like, dtype, size)
        finally:
            _taking.release()
    if like.is_contiguous() and dtype == like.dtype:
        return torch.empty_like(like)
    return like.new_empty(like.shape, dtype=dtype)
