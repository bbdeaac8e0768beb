"""A NumPy file of vote counts, images by classes, whose rows are in the data set's order."""

import re
from pathlib import Path

import numpy as np
import torch

from fuzzykernels.data.image_set import ImageSet, Split
from fuzzykernels.data.labels.ballots import empty_votes
from fuzzykernels.data.labels.label_file import LabelFile, LabelFormat
from fuzzykernels.data.own_features import open_matrix
from fuzzykernels.data.record import Record, Votes
from fuzzykernels.errors import UserError


def _read(file: LabelFile) -> tuple[str, Record]:
    """The counts. Image files go by their paths; other data may have rows for one split alone."""
    path, data, problems = file.path, file.data, file.problems
    classes, counts = file.listed("classes"), _load(path)
    if file.flags.no_label is not None:
        raise UserError(f"--no-label is for tables; leave that column out of {path}")
    rows = _file_rows(file, counts) if file.folder else _packed_rows(data, len(counts))
    if len(rows) != len(counts):
        raise UserError(
            f"{path} has {len(counts):,} rows, but there are {len(rows):,} images; a count matrix "
            "needs one row for each. To label only some, use a table with an image column"
        )
    width = counts.shape[1]
    if not classes:
        classes = list(data.classes if len(data.classes) == width else map(str, range(width)))
    if len(classes) != width:
        raise UserError(f"--classes has {len(classes)} names, but {path} has {width} columns")
    votes = empty_votes(len(data.names), width)
    valid = ((counts >= 0) & (counts < np.finfo(np.float32).max)).all(1)
    for row in np.flatnonzero(~valid):
        problems.error(
            "Rows of the count matrix, counted from 0, with a negative, NaN or infinite count; "
            "mend them",
            f"row {row}: {data.names[rows[row]]}",
        )
    votes[rows[valid]] = counts[valid]
    return "count-matrix", Record(tuple(classes), Votes.anonymous(torch.from_numpy(votes)), {})


def _load(path: Path) -> np.ndarray:
    counts = open_matrix(path)
    if counts.ndim != 2 or counts.shape[1] < 2 or counts.dtype.kind not in "biuf":
        raise UserError(
            f"{path} holds {counts.dtype} of shape {counts.shape}, but a count matrix is numbers "
            "of shape (images, classes); put one label an image in a table of image,label"
        )
    return counts


def _file_rows(file: LabelFile, counts: np.ndarray) -> np.ndarray:
    """Nothing in a matrix shows whether its maker sorted as Python or as a file manager does."""
    names, order = file.data.names, "text" if file.flags.before_records else file.flags.row_order
    keys = [re.sub(r"\d+", lambda d: d[0].zfill(20), name).lower().split("/") for name in names]
    text = np.array(sorted(range(len(names)), key=names.__getitem__))
    natural = np.array(sorted(text.tolist(), key=keys.__getitem__))
    if order is None and len(counts) == len(names) and (text != natural).any():
        counts_differ = (counts[text.argsort()] != counts[natural.argsort()]).any()
        if counts_differ:
            at = (text != natural).argmax()
            raise UserError(
                f"{file.path} is ambiguous: its rows follow the sorted paths, and row {at} is "
                f"{names[text[at]]} by characters, as Python's sorted() has them, or "
                f"{names[natural[at]]} by numbers and without case, as a file manager does. "
                "Add --row-order text or --row-order natural"
            )
    return natural if order == "natural" else text


def _packed_rows(data: ImageSet, count: int) -> np.ndarray:
    fitting = [split for split in Split if count and len(data.rows(split)) == count]
    if len(fitting) > 1:
        raise UserError(
            f"a count matrix of {count:,} rows fits both the {fitting[0]} and the {fitting[1]} "
            f"images; give a row for all {len(data.names):,} images, with zeros for no votes"
        )
    return data.rows(*fitting).numpy() if fitting else np.arange(len(data.names))


FORMAT = LabelFormat(("count-matrix",), _read, suffixes=(".npy",))
