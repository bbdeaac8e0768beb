import numpy as np
import openpyxl
import pytest

from fuzzykernels import tables
from fuzzykernels.data import check
from fuzzykernels.errors import UserError
from fuzzykernels.train import select


def test_picks_are_disputed_or_where_labels_do_not_reach(tmp_path):
    """Two clouds have labels. Two others lie between them, apart from each other."""
    cloud, random = np.arange(200) % 4, np.random.RandomState(0)
    centres = np.array([[8, 0, 0], [-8, 0, 0], [0, 8, 0], [0, 0, 8]]) @ random.randn(3, 24)
    np.save(data := tmp_path / "x.npy", centres[cloud] + random.randn(200, 24))
    votes = [(n, "ab"[n % 4]) for n in range(40) if n % 4 < 2]
    tables.write_csv(file := tmp_path / "votes.csv", ["image", "label"], votes)
    picked = [int(name) for name in select(data, 8, labels=file)]
    assert len(set(picked) - {n for n, _ in votes}) == 8
    assert set(cloud[picked[:4]]) >= {2, 3}

    votes = [(n, "ab"[n % 2]) for n in range(200)] + [(7, "a"), (10, "b")]
    tables.write_csv(file, ["image", "label"], votes)
    assert set(select(data, 2, labels=file)) == {"7", "10"}


def test_a_filled_sheet_is_a_label_file(squares, tmp_path):
    sheet = tmp_path / "next.xlsx"
    names = select(squares, 5, sheet=sheet, backbone="small-cnn", image_size=8)
    book = openpyxl.load_workbook(sheet)
    assert [cell.value for cell in book.active["A"][1:]] == names
    assert len(book.active._images) == 5
    book.active["B2"], book.active["B4"] = "one", "two"
    book.save(sheet)
    report = check(squares, labels=sheet, image_size=8)
    assert (report["classes"], report["certain"]) == (["one", "two"], 2)
    with pytest.raises(UserError, match="may hold labels"):
        select(squares, 5, sheet=sheet)
