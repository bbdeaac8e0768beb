import errno
import os
import shutil
import subprocess
import sys
import time

import pytest
import torch
from PIL import Image

from fuzzykernels.data import cache, sources
from fuzzykernels.errors import UserError


@pytest.fixture(autouse=True)
def kept(tmp_path, monkeypatch):
    """Lists the files in a cache of this test's own."""
    monkeypatch.setenv("FUZZYKERNELS_CACHE", str(tmp_path / "cache"))
    return lambda: sorted((tmp_path / "cache" / "images").iterdir())


@pytest.fixture
def decoded(monkeypatch):
    names, decode = [], cache.decode
    monkeypatch.setattr(
        cache, "decode", lambda path, *how: names.append(path.name) or decode(path, *how)
    )
    return names


def load(folder):
    return sources.read_new_images(folder, (3, 8, 8), print).images


def greys(store):
    return store[torch.arange(len(store))][:, 0, 0, 0].tolist()


def test_only_changed_and_added_files_are_decoded_again(make_images, decoded, kept):
    folder = make_images(["a.png", "b.png", "c.png"])
    first = load(folder)
    assert greys(load(folder)) == [0, 10, 20] and len(decoded) == 3

    (folder / "a.png").unlink()
    Image.new("L", (9, 9), 77).save(folder / "b.png")
    Image.new("L", (9, 9), 88).save(folder / "d.png")
    assert greys(load(folder)) == [77, 20, 88] and sorted(decoded[3:]) == ["b.png", "d.png"]
    assert greys(first) == [0, 10, 20]
    assert len(kept()) == 1
    assert sorted(path.name for path in folder.iterdir()) == ["b.png", "c.png", "d.png"]


def test_a_change_that_keeps_size_and_date_is_noticed(tmp_path):
    path = tmp_path / "a.bmp"
    for grey in (1, 2):
        Image.new("L", (8, 8), grey).save(path)
        os.utime(path, (0, 0))
        assert greys(load(tmp_path)) == [grey]
        time.sleep(0.02)


def test_threads_keep_the_order(make_images, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    monkeypatch.setattr(cache, "_THREADED_FILE_BYTES", 0)
    folder = make_images([f"{number:03d}.png" for number in range(300)])
    assert greys(load(folder)) == [number * 10 % 256 for number in range(300)]


def test_an_unreadable_file_is_named_every_time_and_costs_no_other_its_place(make_images, decoded):
    folder = make_images(["a.png", "b.png"])
    (folder / "b.png").write_bytes(b"")
    (folder / "c.png").symlink_to("nowhere")
    for _ in range(2):
        with pytest.raises(UserError, match=r"b.png: it is empty.*\n.*c.png: it is a broken link"):
            load(folder)
    assert decoded.count("a.png") == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: b"",
        lambda whole: whole[:-3],
        lambda whole: whole[:300] + whole[400:],
        lambda whole: whole.replace(b'"format": 5', b'"format": 0'),
    ],
)
def test_a_damaged_or_outdated_cache_is_rebuilt(make_images, decoded, kept, damage):
    folder = make_images(["a.png", "b.png"])
    load(folder)
    kept()[0].write_bytes(damage(kept()[0].read_bytes()))
    assert greys(load(folder)) == [0, 10] and len(decoded) == 4 and len(kept()) == 1


def test_a_full_disk_is_named_and_leaves_nothing(make_images, monkeypatch, kept):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UserError, match=r"No space left.*FUZZYKERNELS_CACHE"):
        load(make_images(["a.png"]))
    assert kept() == []


def test_what_cannot_fit_on_the_disk_is_refused_before_decoding(make_images, monkeypatch, decoded):
    usage = shutil.disk_usage(".")._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(UserError, match="No space left"):
        load(make_images(["a.png"]))
    assert decoded == []


def test_a_run_that_starts_during_another_leaves_both_whole(make_images, monkeypatch, kept):
    folder, decode, inner = make_images(["a.png", "b.png"]), cache.decode, []

    def interrupt(path, *how):
        monkeypatch.setattr(cache, "decode", decode)
        if path.name == "a.png":
            inner.append(load(folder))
        return decode(path, *how)

    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    monkeypatch.setattr(cache, "decode", interrupt)
    assert greys(load(folder)) == greys(inner[0]) == [0, 10] and len(kept()) == 1


@pytest.mark.spawns
def test_what_a_killed_run_leaves_is_removed(make_images, kept):
    folder = make_images(["a.png", "b.png"])
    code = (
        "import os, sys; from fuzzykernels.data import cache, sources\n"
        "cache.decode = lambda *_: os.kill(os.getpid(), 9)\n"
        "sources.read_new_images(sys.argv[1], (3, 8, 8), print)"
    )
    assert subprocess.run([sys.executable, "-c", code, folder]).returncode == -9
    assert [path.suffix for path in kept()] == [".partial"]
    assert greys(load(folder)) == [0, 10]
    assert [path.suffix for path in kept()] == [".images"]


def test_copies_of_vanished_or_long_unused_folders_are_removed(make_images, tmp_path, kept):
    load(make_images(["a.png"], tmp_path / "unused"))
    os.utime(kept()[0], (0, 0))
    load(make_images(["a.png"], tmp_path / "gone"))
    shutil.rmtree(tmp_path / "gone")
    load(make_images(["a.png"]))
    assert len(kept()) == 1


def test_changed_pixels_are_decoded_again(make_images, kept):
    folder = make_images(["a.png", "b.png"])
    expected = greys(load(folder))
    content = bytearray(kept()[0].read_bytes())
    start = content.index(b"\n") + 1
    content[start : start + 192] = b"\x55" * 192
    kept()[0].write_bytes(content)
    assert greys(load(folder)) == expected
