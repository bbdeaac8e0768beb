import errno
import os

import pytest

from fuzzykernels import formats, tables
from fuzzykernels.errors import UserError


def test_text_never_becomes_a_formula(tmp_path, read_csv):
    texts = ["=1+1", "+a", "-a", "@a", " =a", "'a", 'a"b,c', "007"]
    tables.write_csv(tmp_path / "t.csv", ["text", "number"], [[text, -0.5] for text in texts])
    rows = read_csv(tmp_path / "t.csv")
    assert [row["text"] for row in rows] == ["'" + text for text in texts[:6]] + texts[6:]
    assert rows[0]["number"] == "-0.5"


def test_full_disk_leaves_the_old_file_whole(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "a.json"
    formats.write_json(path, {"value": 1})
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*a\.json"):
        formats.write_json(path, {"value": 2})
    assert formats.read_json(path)["value"] == 1
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("text", "message"), [('{"format": 2}', "upgrade"), ("[]", "damaged"), ('{"for', "damaged")]
)
def test_unreadable_file_is_refused(tmp_path, text, message):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(UserError, match=message):
        formats.read_json(tmp_path / "a.json")
