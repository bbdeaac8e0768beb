import numpy as np
import pytest
import torch

from fuzzykernels.data import sources
from fuzzykernels.data.image_set import UNKNOWN, Split
from fuzzykernels.data.options import DataOptions
from fuzzykernels.errors import UserError

RANDOM = np.random.default_rng(0)
CIFAR = RANDOM.integers(0, 256, (12, 3, 32, 32), np.uint8)
STL = RANDOM.integers(0, 256, (6, 3, 96, 96), np.uint8)


@pytest.fixture
def cifar(tmp_path):
    folder = tmp_path / "cifar10" / "cifar-10-batches-bin"
    folder.mkdir(parents=True)
    for batch, name in enumerate([*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]):
        rows = (bytes([row % 10]) + CIFAR[row].tobytes() for row in (2 * batch, 2 * batch + 1))
        (folder / f"{name}.bin").write_bytes(b"".join(rows))
    return folder


def test_cifar_10_by_folder_parent_and_name(cifar, tmp_path, monkeypatch, pixels):
    monkeypatch.setenv("FUZZYKERNELS_CACHE", str(tmp_path))
    for name in (cifar, cifar.parent, "cifar10"):
        assert sources.identify(name) is sources.Source.CIFAR10
        data = sources.read(name, DataOptions(), print)
        assert np.array_equal(pixels(data.images), CIFAR)
        assert data.labels.tolist() == [*range(10), UNKNOWN, UNKNOWN]
        assert [data.classes[c] for c in data.truth[10:]] == ["airplane", "automobile"]
    assert np.array_equal(data.images[torch.tensor([11, 0, 11, 5])], CIFAR[[11, 0, 11, 5]])


def test_a_count_matrix_may_cover_the_test_images_alone(cifar, tmp_path):
    counts = np.zeros((2, 10), int)
    counts[0, 3], counts[1, :2] = 5, (1, 4)
    np.save(tmp_path / "counts.npy", counts)
    data = sources.read(cifar, DataOptions(labels=str(tmp_path / "counts.npy")), print)
    assert data.classes[3] == "cat"
    assert data.truth.tolist() == [UNKNOWN] * 10 + [3, 1]
    assert data.rows(Split.TRAIN).tolist() == [10] and data.fuzzy.nonzero().tolist() == [[11]]


def test_stl_10_is_column_major_and_counts_its_classes_from_one(tmp_path, pixels):
    for split, rows in {"train": STL[:2], "unlabeled": STL[2:5], "test": STL[5:]}.items():
        content = b"".join(plane.tobytes("F") for image in rows for plane in image)
        (tmp_path / f"{split}_X.bin").write_bytes(content)
    (tmp_path / "train_y.bin").write_bytes(bytes([1, 10]))
    (tmp_path / "test_y.bin").write_bytes(bytes([8]))
    data = sources.read(tmp_path, DataOptions(), print)
    assert np.array_equal(pixels(data.images), STL)
    assert data.truth.tolist() == [0, 9, UNKNOWN, UNKNOWN, UNKNOWN, 7]
    assert data.classes[7] == "monkey" and data.rows(Split.UNLABELED).tolist() == [2, 3, 4]
    assert sources.read_new_images(tmp_path, (3, 96, 96), print).names == data.names


@pytest.mark.parametrize(
    ("content", "message"),
    [(bytes(3000), "cut short"), (bytes([10]) * 3073, "label 10"), (None, "lacks test_batch.bin")],
    ids=range(3),
)
def test_bad_file_is_refused_with_its_cause(cifar, content, message):
    (cifar / "test_batch.bin").unlink()
    if content:
        (cifar / "test_batch.bin").write_bytes(content)
    with pytest.raises(UserError, match=message):
        sources.read(cifar, DataOptions(), print)


def test_a_folder_that_lacks_files_says_what_to_put_where(tmp_path):
    (tmp_path / "test_X.bin").write_bytes(STL.tobytes())
    with pytest.raises(UserError, match=f"train_X.bin.*stl10/stl10_binary.tar.gz.*{tmp_path}"):
        sources.read(tmp_path, DataOptions(), print)


def test_the_pickled_cifar_10_is_not_opened(tmp_path):
    (tmp_path / "data_batch_1").write_bytes(b"")
    with pytest.raises(UserError, match="binary version"):
        sources.read(tmp_path, DataOptions(), print)
