"""Pretrained weights from a stand-in for the hub on loopback, which may be down or silent."""

import socket
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import timm
import torch
from huggingface_hub import constants
from timm.models._hub import save_for_hf

from fuzzykernels.cli import main
from fuzzykernels.data.published import download
from fuzzykernels.features.backbones import build_backbone
from fuzzykernels.features.timm_models import DEFAULT


@pytest.fixture
def use_hub(monkeypatch, tmp_path):
    def use(port):
        address = f"http://127.0.0.1:{port}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)

    def on_loopback(host, *rest, resolve=socket.getaddrinfo, **options):
        if host != "127.0.0.1":
            pytest.fail(f"it asked for {host}")
        return resolve(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", on_loopback)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(download, "PATIENCE_SECONDS", 0.2)
    monkeypatch.setenv("no_proxy", "*")
    return use


@pytest.fixture(params=["refusing", "silent"])
def dead_port(request):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        if request.param == "silent":
            dead.listen()
        yield dead.getsockname()[1]


class Hub(SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("ETag", self.path.rpartition(".")[2])
        super().end_headers()


@pytest.mark.parametrize("command", ["train foc", "audit", "select --budget 3"])
def test_a_default_run_names_the_cure_before_it_reads_images(
    squares, tmp_path, use_hub, dead_port, monkeypatch, capsys, command
):
    use_hub(dead_port)
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.5)
    monkeypatch.setenv("FUZZYKERNELS_CACHE", str(tmp_path / "cache"))
    started = time.monotonic()
    assert main([*command.split(), str(squares), "--out", str(tmp_path / "out")]) == 1
    assert time.monotonic() - started < 10
    *notes, error = capsys.readouterr().err.splitlines()
    assert f"cannot download {timm.get_pretrained_cfg(DEFAULT).hf_hub_id} " in error
    assert notes or "timed out" not in error
    assert all("--backbone local-dir:FOLDER" in line for line in (*notes, error))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("prefix", ["", "hf-hub:timm/"])
def test_downloaded_weights_serve_offline(tmp_path, use_hub, dead_port, prefix):
    name, site = "test_resnet.r160_in1k", tmp_path / "site"
    model = timm.create_model(name)
    save_for_hf(model, site / "timm" / name / "resolve" / "main", safe_serialization=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Hub, directory=site)) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        use_hub(server.server_port)
        online = build_backbone(prefix + name, 3, True, False)
        server.shutdown()
    use_hub(dead_port)
    started = time.monotonic()
    offline = build_backbone(prefix + name, 3, True, False)
    assert time.monotonic() - started < 10 and not constants.HF_HUB_OFFLINE
    for backbone in (online, offline):
        assert torch.equal(backbone.model.layer1[0].conv1.weight, model.layer1[0].conv1.weight)
