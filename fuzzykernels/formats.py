"""JSON and tensor files with a version, and the error for a damaged one."""

import csv
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from fuzzykernels.errors import UserError
from fuzzykernels.files import write_bytes

FORMAT = 1

_OF_BAD_CONTENT = (LookupError, TypeError, ValueError, AttributeError, RecursionError, csv.Error)


@contextmanager
def parsing(path: Path) -> Iterator[None]:
    """Turn the errors that unexpected content raises into a message that names the file."""
    try:
        yield
    except UserError:
        raise
    except (*_OF_BAD_CONTENT, safetensors.SafetensorError) as error:
        raise UserError(f"{path} is damaged, or is not a file of fuzzykernels ({error})") from error


def write_json(path: Path, content: dict[str, Any], indent: int | None = 2) -> None:
    """Write ``content``, after the format's version."""
    write_bytes(path, (json.dumps({"format": FORMAT, **content}, indent=indent) + "\n").encode())


def read_json(path: Path, newest: int = FORMAT) -> dict[str, Any]:
    """What ``write_json`` wrote, or a file of a format up to ``newest``; version included."""
    with parsing(path):
        return _versioned(path, path.read_bytes(), newest)


def write_tensors(path: Path, tensors: dict[str, Tensor], description: dict[str, Any]) -> None:
    """Write a safetensors file, with ``description``, the version and a checksum in its header."""
    header = {"format": FORMAT, **description}
    header["checksum"] = _checksum(tensors, header)
    write_bytes(path, to_bytes(tensors, {"fuzzykernels": json.dumps(header)}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the description that ``write_tensors`` wrote. Old files have no checksum."""
    content = path.read_bytes()  # safetensors opens only paths that are valid UTF-8.
    with parsing(path):
        tensors = safetensors.torch.load(content)
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        description = _versioned(path, header["__metadata__"]["fuzzykernels"])
    if description.pop("checksum", None) not in (None, _checksum(tensors, description)):
        raise UserError(f"{path} is damaged: its content does not match its checksum")
    return tensors, description


def _checksum(tensors: dict[str, Tensor], description: dict[str, Any]) -> int:
    facts = {name: [str(each.dtype), each.shape, checksum(each)] for name, each in tensors.items()}
    return zlib.crc32(json.dumps([description, sorted(facts.items())]).encode())


def _versioned(path: Path, text: str | bytes, newest: int = FORMAT) -> dict[str, Any]:
    content = json.loads(text)
    if (version := content["format"]) in range(1, newest + 1):
        return content
    if type(version) is not int:
        raise UserError(f"{path} is damaged: its format is {version!r}, and not a whole number")
    raise UserError(
        f"{path} has format {version}, and this release reads {newest}; upgrade fuzzykernels"
    )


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
