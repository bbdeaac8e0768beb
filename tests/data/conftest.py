import argparse
import io
import re
import shlex

import numpy as np
import pytest
from PIL import Image

from fuzzykernels.cli.flags import add_flags
from fuzzykernels.data import sources
from fuzzykernels.data.options import DataOptions
from fuzzykernels.options import flags_of


@pytest.fixture
def make_images(tmp_path):
    """A folder of plain grey images, each as bright as ten times its position in ``names``."""

    def make(names, folder=tmp_path / "images"):
        for position, name in enumerate(names):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (8, 8), position * 10 % 256).save(folder / name, "PNG")
        return folder

    return make


@pytest.fixture
def read_labels(tmp_path, make_images):
    """Read ``content`` as a label file. Its notes gather in ``read_labels.notes``."""

    def read(content, images=("a.png", "b.png", "c.png", "d.png"), name="votes.csv", **options):
        path = tmp_path / name
        if isinstance(content, np.ndarray):
            np.save(path, content)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        given = DataOptions(**{"image_size": 8, "labels": str(path)} | options)
        return sources.read(make_images(images), given, note)

    def note(text):
        read.notes += text + "\n"

    read.notes = ""
    return read


@pytest.fixture
def pixels():
    """All images of a store as one array."""
    return lambda store: np.concatenate([batch.numpy() for batch in store.batches()])


@pytest.fixture
def advised():
    """The settings that an error advises with the first ``flag`` in it, as a shell reads them."""

    def settings(error, flag, occurrence=0):
        text = re.findall(rf"{flag}[ =](?:'[^']*'|[^\s']+)", str(error))[occurrence]
        add_flags(parser := argparse.ArgumentParser(), flags_of(DataOptions), "store_true")
        arguments = parser.parse_args(shlex.split(text.rstrip(",.:")))
        return {name: value for name, value in vars(arguments).items() if value}

    return settings


@pytest.fixture
def tallies():
    """The votes on each image that has any, by class."""

    def by_name(data):
        rows = zip(data.names, data.votes.tolist(), strict=True)
        found = {n: {c: v for c, v in zip(data.classes, row, strict=True) if v} for n, row in rows}
        return {name.removesuffix(".png"): votes for name, votes in found.items() if votes}

    return by_name


@pytest.fixture
def workbook():
    """The bytes of one, from each sheet's text. A name that starts with a dot is hidden."""

    def save(sheets):
        import openpyxl

        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, text in sheets.items():
            sheet = book.create_sheet(name)
            sheet.sheet_state = "hidden" if name.startswith(".") else "visible"
            for line in text.split("\n"):
                sheet.append(line.split(","))
        book.active = len(sheets) - 1
        book.save(file := io.BytesIO())
        return file.getvalue()

    return save
