import errno
import fcntl
import gzip
import hashlib
import io
import json
import os
import re
import socket
import struct
import subprocess
import sys
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from fuzzykernels.cli import main
from fuzzykernels.data import sources
from fuzzykernels.data.options import DataOptions
from fuzzykernels.data.published import download, idx
from fuzzykernels.data.published.binaries import CIFAR10
from fuzzykernels.data.published.download import RemoteFile
from fuzzykernels.data.published.origins import ORIGINS, Origin
from fuzzykernels.errors import UserError

RANDOM = np.random.default_rng(0)
FIRST, SECOND, *_ = IDX_NAMES = [file.name for file in ORIGINS["mnist"].files]
IMAGES = b"\0\0\x08\x03" + struct.pack(">3I", 10, 4, 4) + RANDOM.bytes(160)
LABELS = b"\0\0\x08\x01" + struct.pack(">I", 10) + bytes([0, 1] * 5)
IDX = {name: gzip.compress(IMAGES if "images" in name else LABELS) for name in IDX_NAMES}
CIFAR = {f"cifar-10-batches-bin/{name}": b"\1" + RANDOM.bytes(3072) for name in CIFAR10.image_files}
STL = {
    **{
        f"stl10_binary/{split}_X.bin": bytes(3 * 96 * 96)
        for split in ("train", "unlabeled", "test")
    },
    **{f"stl10_binary/{split}_y.bin": b"\1" for split in ("train", "test")},
}


def tar(members):
    """Bytes are a file's content, and text is the target of a link."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as packed:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            packed.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


SETS = {
    **dict.fromkeys(("mnist", "kmnist", "fashion-mnist"), IDX),
    "cifar10": {"cifar-10-binary.tar.gz": tar(CIFAR)},
    "stl10": {"stl10_binary.tar.gz": tar(STL)},
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if (content := self.server.files.get(self.path)) is None:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", str(self.server.sizes.get(self.path, len(content))))
        self.end_headers()
        self.wfile.write(content[:10])
        self.server.started.set()
        self.server.flowing.wait(20)
        self.wfile.write(content[10:])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A mirror on loopback of small stand-ins for the data sets, with an empty cache."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.requests, server.files, server.sizes = [], {}, {}
        server.started, server.flowing = threading.Event(), threading.Event()
        server.flowing.set()
        server.handle_error = lambda *arguments: None  # Some clients hang up on purpose.
        for name, contents in SETS.items():
            server.files |= {f"/{name}/{file}": content for file, content in contents.items()}
            files = [
                RemoteFile(file, len(content), hashlib.sha256(content).hexdigest())
                for file, content in contents.items()
            ]
            monkeypatch.setitem(ORIGINS, name, Origin((f"{server.url}/home",), tuple(files)))
        monkeypatch.setenv("FUZZYKERNELS_MIRROR", f"{server.url}/")
        monkeypatch.setenv("FUZZYKERNELS_CACHE", str(tmp_path))
        monkeypatch.setenv("no_proxy", "*")
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        yield server
        server.flowing.set()
        server.shutdown()


def read(name, note=print):
    return sources.read(name, DataOptions(), note)


def stored(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def place(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


@pytest.mark.parametrize("name", ORIGINS)
def test_first_use_downloads_and_the_second_makes_no_request(server, tmp_path, name):
    first = read(name)
    assert stored(tmp_path / name) == {"cifar10": CIFAR, "stl10": STL}.get(name, IDX)
    assert read(name).fingerprint() == first.fingerprint()
    assert server.requests == [f"/{name}/{file}" for file in SETS[name]]


def test_check_and_predict_download_too_with_progress_apart_from_json(server, capsys, monkeypatch):
    monkeypatch.setattr(download, "PROGRESS_SECONDS", 0)
    assert main(["check", "kmnist", "--json"]) == 0
    output = capsys.readouterr()
    assert json.loads(output.out)["images"] == 20 and f"100% of {FIRST}" in output.err
    assert sources.read_new_images("cifar10", (3, 32, 32), print).names[-1] == "test/00000"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (IDX[SECOND][::-1], "its SHA-256 is"),
        (IDX[SECOND][:15], "ended after 15 of"),
        (IDX[SECOND] * 2, "larger than the published"),
        (None, "HTTP 404"),
    ],
    ids=["checksum", "short", "long", "404"],
)
def test_a_bad_download_leaves_nothing_and_can_be_retried(server, tmp_path, content, cause):
    path = f"/mnist/{SECOND}"
    server.files[path], server.sizes[path] = content, max(len(content or b""), len(IDX[SECOND]))
    with pytest.raises(UserError, match=f"{SECOND}: .*{cause}") as error:
        read("mnist")
    assert stored(tmp_path / "mnist") == {FIRST: IDX[FIRST]} and FIRST not in str(error.value)
    server.files[path], server.sizes = IDX[SECOND], {}
    read("mnist")
    assert server.requests.count(f"/mnist/{FIRST}") == 1


@pytest.mark.parametrize("name", ["fashion-mnist", "stl10"])
def test_offline_the_error_says_which_files_to_put_where(server, tmp_path, monkeypatch, name):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("FUZZYKERNELS_MIRROR", f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(UserError, match="refused") as error:
            read(name)
    listed = str(error.value).partition(f"put these files in {tmp_path / name}:")[2]
    assert listed.split() == [f"{server.url}/home/{file}" for file in SETS[name]]
    assert not server.requests


def test_a_silent_server_times_out(server, tmp_path, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.1)
    server.flowing.clear()
    with pytest.raises(UserError, match="timed out"):
        read("mnist")
    assert not stored(tmp_path)


def test_a_server_that_does_not_answer_is_noted_before_it_times_out(server, monkeypatch):
    monkeypatch.setattr(download, "PATIENCE_SECONDS", 0.05)
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.5)
    notes = []
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("FUZZYKERNELS_MIRROR", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(UserError, match="timed out"):
            read("mnist", notes.append)
    assert "With no network" in notes[-1]


def test_without_a_mirror_the_addresses_are_tried_in_turn(server, tmp_path, monkeypatch):
    addresses = (f"{server.url}/gone", f"{server.url}/kmnist")
    monkeypatch.setitem(ORIGINS, "mnist", ORIGINS["mnist"]._replace(addresses=addresses))
    monkeypatch.delenv("FUZZYKERNELS_MIRROR")
    read("mnist")
    assert server.requests[:2] == [f"/gone/{FIRST}", f"/kmnist/{FIRST}"]
    assert stored(tmp_path / "mnist") == IDX


def test_a_mirror_may_be_a_folder_but_must_be_an_address(server, tmp_path, monkeypatch):
    place(tmp_path / "mirror" / "mnist", IDX)
    monkeypatch.setenv("FUZZYKERNELS_MIRROR", str(tmp_path / "mirror"))
    with pytest.raises(UserError, match="must start with"):
        read("mnist")
    monkeypatch.setenv("FUZZYKERNELS_MIRROR", (tmp_path / "mirror").as_uri())
    assert len(read("mnist").names) == 20 and not server.requests


def test_files_put_there_by_hand_are_kept_and_only_the_rest_is_fetched(server, tmp_path):
    own = {FIRST: gzip.compress(IMAGES, mtime=1), SECOND.removesuffix(".gz"): LABELS}
    place(tmp_path / "mnist", own)
    read("mnist")
    assert server.requests == [f"/mnist/{file}" for file in IDX_NAMES[2:]]
    assert own.items() <= stored(tmp_path / "mnist").items()
    place(tmp_path / "cifar10", {"test_batch.bin": b"\7" * 3073})
    assert read("cifar10").truth.tolist() == [1, 1, 1, 1, 1, 7]


def test_a_repacked_archive_gives_only_the_expected_files(server, tmp_path):
    extras = {"../stray": b"x", "readme.html": b"x", "link/test_batch.bin": "../readme.html"}
    own = {"cifar-10-binary.tar.gz": tar(extras | {f"../{n}": c for n, c in CIFAR.items()})}
    place(tmp_path / "cifar10", own)
    read("cifar10")
    assert stored(tmp_path) == {f"cifar10/{n}": c for n, c in (own | CIFAR).items()}
    assert not server.requests


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (tar(CIFAR)[:-4000], "damaged or cut short"),
        (tar(CIFAR)[:-8] + bytes(8), "damaged or cut short"),
        (b"<html>", "damaged or cut short"),
        (tar(dict(list(CIFAR.items())[:-1])), "lacks test_batch.bin"),
        (tar(CIFAR | {"more": bytes(2**16)}), "unpacks to more than the limit"),
    ],
    ids=["short", "crc", "html", "incomplete", "large"],
)
def test_a_bad_archive_is_refused_whole(server, tmp_path, monkeypatch, content, cause):
    monkeypatch.setattr(download, "MAX_BYTES", 2**16)
    place(tmp_path / "cifar10", own := {"cifar-10-binary.tar.gz": content})
    with pytest.raises(UserError, match=cause):
        read("cifar10")
    assert stored(tmp_path / "cifar10") == own


@pytest.mark.parametrize("name", ["mnist", "cifar10"])
def test_a_second_reader_waits_and_downloads_nothing(server, name):
    notes = []

    def note(text):
        notes.append(text)
        server.flowing.set()

    server.flowing.clear()
    with ThreadPoolExecutor(1) as pool:  # flock parts threads as it does processes.
        first = pool.submit(read, name)
        assert server.started.wait(20)
        assert read(name, note).fingerprint() == first.result().fingerprint()
    assert notes[0].startswith("Waiting") and len(server.requests) == len(SETS[name])


@pytest.mark.spawns
def test_a_killed_download_leaves_nothing_that_looks_whole(server, tmp_path):
    server.flowing.clear()
    script = "from fuzzykernels.data.published import named; named.idx_folder('mnist', len)"
    with subprocess.Popen([sys.executable, "-c", script]) as child:
        started = server.started.wait(60)
        child.kill()
    assert started and stored(tmp_path) and idx.missing_files(tmp_path / "mnist") == IDX_NAMES
    server.flowing.set()
    read("mnist")
    assert stored(tmp_path / "mnist") == IDX


def fail_with(number):
    def fail(*arguments):
        raise OSError(number, os.strerror(number))

    return fail


def test_a_file_system_without_locks_works_and_spares_other_downloads(
    server, tmp_path, monkeypatch
):
    monkeypatch.setattr(fcntl, "flock", fail_with(errno.ENOLCK))
    place(tmp_path / "mnist", other := {f".partial-other/{FIRST}": b"x"})
    read("mnist")
    assert stored(tmp_path / "mnist") == IDX | other


def test_a_full_disk_is_named(server, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", fail_with(errno.ENOSPC))
    with pytest.raises(UserError, match=f"{re.escape(str(tmp_path))}.*No space left"):
        read("stl10")
    assert not stored(tmp_path)
