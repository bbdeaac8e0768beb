import gzip
import struct

import numpy as np
import pytest

from fuzzykernels.data import check, sources
from fuzzykernels.data.image_set import UNKNOWN
from fuzzykernels.data.options import DataOptions
from fuzzykernels.errors import UserError

IMAGES = np.arange(4 * 2 * 3, dtype=np.uint8).reshape(4, 2, 3)
LABELS = np.array([7, 1, 7, 26], np.uint8)


def idx(array, shape=None):
    shape = shape or array.shape
    return bytes([0, 0, 8, len(shape)]) + struct.pack(f">{len(shape)}I", *shape) + array.tobytes()


def write(folder, pack=bytes, suffix=""):
    for prefix, rows in (("train", slice(4)), ("t10k", slice(2))):
        (folder / f"{prefix}-images-idx3-ubyte{suffix}").write_bytes(pack(idx(IMAGES[rows])))
        (folder / f"{prefix}-labels-idx1-ubyte{suffix}").write_bytes(pack(idx(LABELS[rows])))


@pytest.mark.parametrize(("pack", "suffix"), [(bytes, ""), (gzip.compress, ".gz"), (bytes, ".gz")])
def test_reads_plain_gzipped_and_misnamed_files(tmp_path, pack, suffix, pixels):
    write(tmp_path, pack, suffix)
    data = sources.read(tmp_path, DataOptions(), print)
    assert np.array_equal(pixels(data.images)[:4, 0], IMAGES)
    assert data.classes == ("1", "7", "26")
    assert data.truth.tolist() == [1, 0, 1, 2, 1, 0]
    assert data.labels.tolist() == [1, 0, 1, 2, UNKNOWN, UNKNOWN]
    assert data.names[3:5] == ("train/00003", "test/00000")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (idx(IMAGES)[:-1], "does not hold the 24 bytes"),
        (idx(IMAGES) + b"x", "does not hold the 24 bytes"),
        (idx(IMAGES)[:9], "cut short"),
        (gzip.compress(idx(IMAGES))[:-12], "cut short"),
        (b"<html>", "not an IDX file"),
        (idx(IMAGES[:3]), "3 train images but 4 labels"),
        (idx(IMAGES[:0]), "holds no images"),
        (idx(IMAGES, (4, 3, 2)), "same size"),
        (idx(IMAGES, (2**31, 28, 28)), "the limit is 4 GiB"),
    ],
    ids=range(9),
)
def test_bad_file_is_refused_with_its_cause(tmp_path, content, message):
    write(tmp_path)
    (tmp_path / "train-images-idx3-ubyte").write_bytes(content)
    with pytest.raises(UserError, match=message):
        sources.read(tmp_path, DataOptions(), print)


@pytest.mark.parametrize("name", ["t10k-labels-idx1-ubyte", "train-images-idx3-ubyte"])
def test_missing_half_of_a_pair_is_named(tmp_path, name):
    write(tmp_path)
    (tmp_path / name).unlink()
    with pytest.raises(UserError, match=f"lacks {name}"):
        sources.read(tmp_path, DataOptions(), print)


@pytest.mark.parametrize(("prefix", "other"), [("train", "t10k"), ("t10k", "train")])
def test_a_lone_pair_trains_with_a_note_and_keeps_its_names(tmp_path, prefix, other):
    (tmp_path / f"{prefix}-images-idx3-ubyte").write_bytes(
        idx(np.arange(120, dtype=np.uint8).reshape(20, 2, 3))
    )
    (tmp_path / f"{prefix}-labels-idx1-ubyte").write_bytes(idx(LABELS.repeat(5)))
    notes = []
    data = sources.read(tmp_path, DataOptions(), notes.append)
    assert data.labels.tolist() == np.repeat([1, 0, 1, 2], 5).tolist()
    assert data.names == sources.read_new_images(tmp_path, (1, 2, 3), print).names
    assert data.names[0] == {"train": "train/00000", "t10k": "test/00000"}[prefix]
    assert "no separate test set" in notes[0] and f"add {other}-images-idx3-ubyte" in notes[0]
    report = check(tmp_path, scoring="hold-out")
    assert report["ready"] and report["scored"] == "holdout"
    assert report["splits"] == {"train": 14, "val": 3, "holdout": 3}


@pytest.mark.parametrize("name", ["mnist", "kmnist", "fashion-mnist"])
def test_a_name_reads_its_folder_in_the_cache_and_needs_all_files(tmp_path, monkeypatch, name):
    monkeypatch.setenv("FUZZYKERNELS_CACHE", str(tmp_path))
    (tmp_path / name).mkdir()
    write(tmp_path / name)
    by_name, by_folder = (sources.read(d, DataOptions(), print) for d in (name, tmp_path / name))
    assert sources.identify(name) is sources.Source.IDX
    assert (by_name.fingerprint(), by_name.names) == (by_folder.fingerprint(), by_folder.names)
    for path in (tmp_path / name).glob("train-*"):
        path.unlink()
    with pytest.raises(UserError, match="train-labels-idx1-ubyte"):
        sources.read(name, DataOptions(), print)


def test_class_that_only_the_test_split_has_is_refused(tmp_path):
    write(tmp_path)
    (tmp_path / "t10k-labels-idx1-ubyte").write_bytes(idx(np.array([7, 3], np.uint8)))
    with pytest.raises(UserError, match="class 3, which has no training images"):
        sources.read(tmp_path, DataOptions(), print)


def test_new_images_need_no_labels_and_take_the_shape_asked_for(tmp_path, pixels):
    (tmp_path / "t10k-images-idx3-ubyte").write_bytes(idx(IMAGES))
    data = sources.read_new_images(tmp_path, (3, 2, 3), print)
    assert data.names == tuple(f"test/0000{row}" for row in range(4))
    assert np.array_equal(pixels(data.images), IMAGES[:, None].repeat(3, 1))


def test_a_table_labels_idx_images_by_their_names(tmp_path):
    write(tmp_path)
    (tmp_path / "votes.csv").write_text("image,label\ntrain/00001,x\ntest/00000,y\n")
    data = sources.read(tmp_path, DataOptions(labels=str(tmp_path / "votes.csv")), print)
    assert data.classes == ("x", "y") and data.labels.tolist() == [-1, 0, -1, -1, -1, -1]
    assert data.truth[4:].tolist() == [1, -1]  # of the test split


def test_folder_wins_over_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "syn-ce-real").mkdir()
    write(tmp_path / "syn-ce-real")
    assert sources.read("syn-ce-real", DataOptions(), print).classes == ("1", "7", "26")
