"""Versioned JSON and tensor files, and CSV tables, each written whole or not at all."""

import codecs
import csv
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from fuzzykernels.errors import UserError

FORMAT = 1
PARTIAL_SUFFIX = ".partial"

# A spreadsheet runs a cell that starts with one of these. The quote is here so that taking one
# leading quote off always gives the text back.
_NEEDS_QUOTE = ("=", "+", "-", "@", "\t", "\r", "\n", "'")


def write_json(path: Path, content: dict[str, Any]) -> None:
    """``content``, after the format's version."""
    write_bytes(path, (json.dumps({"format": FORMAT, **content}, indent=2) + "\n").encode())


def read_json(path: Path) -> dict[str, Any]:
    """What ``write_json`` wrote, version included."""
    return _parse(path, path.read_bytes())


def write_tensors(path: Path, tensors: dict[str, Tensor], description: dict[str, Any]) -> None:
    """A safetensors file, with ``description`` and the format's version as JSON in its header."""
    header = {"fuzzykernels": json.dumps({"format": FORMAT, **description})}
    write_bytes(path, safetensors.torch.save(packed(tensors), header))


def packed(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Copies, since safetensors refuses tensors that share memory, as tied weights do."""
    options: dict[str, Any] = {"copy": True, "memory_format": torch.contiguous_format}
    return {name: tensor.detach().to("cpu", **options) for name, tensor in tensors.items()}


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the description that ``write_tensors`` wrote."""
    with _tensor_file(path) as (file, description):
        names = file.keys()
        return {name: file.get_tensor(name).clone() for name in names}, description


def read_description(path: Path) -> dict[str, Any]:
    """The description alone, without loading any tensor."""
    with _tensor_file(path) as (_, description):
        return description


@contextmanager
def _tensor_file(path: Path) -> Iterator[tuple[Any, dict[str, Any]]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            yield file, _parse(path, (file.metadata() or {}).get("fuzzykernels", ""))
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is damaged ({error})") from error


def write_csv(
    path: Path,
    header: Sequence[str],
    rows: Iterable[Iterable[Any]],
    separator: str = ",",
    encoding: str = "utf-8",
) -> None:
    """Text that a spreadsheet would run as a formula gets a leading quote."""
    with _whole(path) as file:
        writer = csv.writer(
            codecs.getwriter(encoding)(file, "backslashreplace"), delimiter=separator
        )
        writer.writerow(header)
        writer.writerows(map(_cell, row) for row in rows)


def read_csv(path: Path) -> list[dict[str, str]]:
    """The rows of a table that ``write_csv`` wrote, with any protecting quotes still on."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def as_cell(text: str) -> str:
    """``text`` as it reads back from a file of ``write_csv``."""
    return _cell(text).encode("utf-8", "backslashreplace").decode()


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, str) and value.lstrip(" ").startswith(_NEEDS_QUOTE):
        return "'" + value
    return value


def _parse(path: Path, text: str | bytes) -> dict[str, Any]:
    try:
        content = json.loads(text)
        version = content["format"]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise UserError(f"{path} is damaged, or is not a file of fuzzykernels") from error
    if version != FORMAT and type(version) is not int:
        raise UserError(f"{path} is damaged: its format is {version!r}, and not a whole number")
    if version != FORMAT:
        raise UserError(
            f"{path} has format {version}, and this release reads {FORMAT}; upgrade fuzzykernels"
        )
    return content


def write_bytes(path: Path, content: bytes) -> None:
    """``content`` as it is."""
    with _whole(path) as file:
        file.write(content)


@contextmanager
def _whole(path: Path) -> Iterator[BinaryIO]:
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)
