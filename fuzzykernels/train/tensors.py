"""Tensors as bytes, for files and for other processes."""

import zlib

import safetensors.torch
import torch
from torch import Tensor


def to_bytes(tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    """A safetensors file of copies, since it refuses tensors that share memory, as tied ones do."""
    copies = {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    return safetensors.torch.save(copies, metadata)


def checksum(tensor: Tensor) -> int:
    """The CRC-32 of a tensor's values."""
    flat = tensor.detach().cpu().contiguous().view(-1)
    return zlib.crc32(flat.view(torch.uint8).numpy().data) if len(flat) else 0
