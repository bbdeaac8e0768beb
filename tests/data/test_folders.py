import pytest
from PIL import Image

from fuzzykernels.data import sources
from fuzzykernels.data.image_set import UNKNOWN, Split
from fuzzykernels.errors import UserError


def read(folder, names, note=print):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (20, 30)).save(folder / name, "PNG")
    return sources.read(folder, 8, note)


def table(data):
    columns = (data.splits.tolist(), data.truth.tolist(), data.labels.tolist())
    return dict(zip(data.names, zip(*columns, strict=True), strict=True))


@pytest.mark.parametrize("unlabeled", ["unlabeled", "Unlabelled"])
def test_foc_layout_shows_training_only_the_labels_under_train(tmp_path, unlabeled):
    expected = {
        "train/007/a.PNG": (Split.TRAIN, 0, 0),
        "train/Crustacé, big/day 1/b.png": (Split.TRAIN, 1, 1),
        "val/007/c.png": (Split.VAL, 0, UNKNOWN),
        "test/Crustace\u0301, big/d.png": (Split.TEST, 1, UNKNOWN),
        f"{unlabeled}/007/e.png": (Split.UNLABELED, 0, UNKNOWN),
        f"{unlabeled}/f.png": (Split.UNLABELED, UNKNOWN, UNKNOWN),
        f"{unlabeled}/cruise 4/g.png": (Split.UNLABELED, UNKNOWN, UNKNOWN),
    }
    data = read(tmp_path, expected)
    assert data.classes == ("007", "Crustacé, big")
    assert table(data) == expected


def test_class_folders_are_all_labelled_and_clutter_is_skipped(tmp_path):
    notes = []
    clutter = [".DS_Store", "a/._1.png", "a/Thumbs.db", "__MACOSX/a/1.png", "a/notes.txt"]
    data = read(tmp_path, ["a/1.png", "b/2.png", *clutter], notes.append)
    assert table(data) == {"a/1.png": (Split.TRAIN, 0, 0), "b/2.png": (Split.TRAIN, 1, 1)}
    assert len(notes) == 1 and "notes.txt" in notes[0]


def test_links_are_followed_but_not_in_circles(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "up").symlink_to(tmp_path)
    (tmp_path / "b").symlink_to(tmp_path / "a")
    assert read(tmp_path, ["a/1.png"]).names == ("a/1.png", "b/1.png")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["notes.txt"], "holds no PNG"),
        (["a/1.png"], "at least two classes"),
        (["a/1.png", "b/2.png", "3.png"], "3.png is in no class folder"),
        (["train/a/1.png", "train/b/2.png", "val/3.png"], "3.png is in no class folder"),
        (["train/a/1.png", "train/b/2.png", "old/a/3.png"], "3.png is outside train/"),
        (["train/a/1.png", "train/b/2.png", "val/c/3.png"], "'c', which has no training images"),
    ],
)
def test_bad_layout_is_refused_with_its_cause(tmp_path, names, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, names)
