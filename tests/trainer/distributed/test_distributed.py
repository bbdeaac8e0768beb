"""Two gloo processes on loopback against one. This file is also the program that they run."""

import contextlib
import io
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn

from fuzzykernels import formats, machine, tables
from fuzzykernels.data.image_set import Source
from fuzzykernels.errors import UserError
from fuzzykernels.features.layers import Dropout
from fuzzykernels.train import train
from fuzzykernels.trainer import assemble, loop, run_data
from fuzzykernels.trainer.distributed.shard import BatchShard
from fuzzykernels.trainer.methods import METHODS, parse_request
from fuzzykernels.trainer.methods.supervised import Supervised
from fuzzykernels.trainer.run_folder import RunFolder
from fuzzykernels.trainer.steps.eager import Step

pytestmark = pytest.mark.spawns

SMALL = {"backbone": "small-cnn", "image_size": 16, "epochs": 2, "steps": 2, "batch_size": 13}
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
# `make gpu-check` runs these on two GPUs, over nccl.
DEVICE = os.environ.get("FUZZYKERNELS_TEST_PAIR", "cpu")
SMALL |= {"device": DEVICE, "precision": "float32"}
CASES = {
    **{name: {"method": name} for name in METHODS},
    "phases": {"method": "foc", "warm_up": True, "alternate": True, "neighbours": 2},
    "reference": {"method": "foc", "backend": "reference", "inverse_on_unlabeled": True},
    "aligned": {"method": "temporal-ensembling", "align": "uniform", "steps": 4},
    "frozen": {"method": "mean-teacher", "backbone": "patches", "pretrained": True},
    # One process has the labelled row, and the other the unlabelled one.
    **{
        f"lone {name}": {"method": name, "backbone": "own", "batch_size": 2}
        for name in ("pi", "pseudo-label", "fixmatch")
    },
}


class Own(nn.Module):
    """With timm's batch norm, an unused weight, and one that only some shares reach."""

    def __init__(self):
        from timm.layers import BatchNormAct2d

        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, 6, 3, bias=False), BatchNormAct2d(6))
        self.for_red, self.unused = nn.Parameter(torch.ones(())), nn.Parameter(torch.ones(()))

    def forward(self, images):
        maps, is_red = self.layers(images), images[:, 0].amax((1, 2)) > 0.6
        return maps + self.for_red * is_red.view(-1, 1, 1, 1) if is_red.any() else maps


def without_chance(patch, rank):
    """No random view or dropout. What rounding could change is wrong in all but the leader."""

    def points(describe, rows):
        generator = torch.Generator().manual_seed(rank)
        return nn.functional.normalize(torch.randn(len(rows), 4, generator=generator))

    patch.setattr("fuzzykernels.graph.neighbours.whitened_points", points)
    patch.setattr("fuzzykernels.features.computed.strong_views", lambda _, images: images / 300)
    patch.setattr(
        "fuzzykernels.features.cached.Table.draw",
        lambda table, rows: table.read(rows, torch.zeros_like(rows)),
    )
    patch.setattr(Dropout, "forward", lambda self, values: values)
    for name in ("fixmatch", "scan"):  # so that some rows of a new network pass
        patch.setattr(f"fuzzykernels.trainer.methods.{name}._THRESHOLD", 0.4)
    patch.setattr(torch.backends.cudnn, "enabled", False)  # Its rounding follows the batch's size.
    # With its usual epsilon, Adam turns the rounding in a tiny gradient into a full step.
    adam = torch.optim.Adam
    patch.setattr(torch.optim, "Adam", lambda *given, **more: adam(*given, eps=0.1, **more))


def observed(data, out, rank=0, chance=False, **settings):
    """Train, and return what each step and the whole run did in this process."""
    seen = {"gradients": [], "bytes": [], "batches": [], "draws": []}
    settings = SMALL | ({} if chance else {"augmentation": "none"}) | settings
    torch.manual_seed(rank)  # A caller's module starts from other weights in each process.
    if settings["backbone"] == "own":
        settings["backbone"] = Own()
    elif settings["backbone"] == "patches":
        settings["backbone"] = nn.Sequential(nn.Conv2d(3, 4, 8, 8), nn.Flatten())
    work, loss, run, sent = Step._work, Step._loss, loop.Loop.run, []

    def watched_work(step, rows, number):
        sent.clear()
        names = work(step, rows, number)
        pairs = step.state._trained().items()
        seen["gradients"].append(
            {name: each.grad.cpu() for name, each in pairs if each.grad is not None}
        )
        seen["bytes"].append(sum(sent))
        return names

    def watched_loss(step, batch, number):
        seen["batches"].append(batch.cpu())
        if chance:
            seen["draws"].append(torch.rand((), device=batch.device).item())
        return loss(step, batch, number)

    def watched_run(self):
        run(self)
        parts = nn.ModuleList([self.state.network, self.state.method])
        seen["state"] = {name: each.cpu().clone() for name, each in parts.state_dict().items()}
        seen["history"] = self.state.history

    def counted(collective, position):
        def call(*given, **more):
            sent.append(given[position].nbytes)
            return collective(*given, **more)

        return call

    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stderr(io.StringIO()) as log:
        if not chance:
            without_chance(patch, rank)
        patch.setattr(loop, "graphs_on", lambda device: None)
        patch.setattr(Step, "_work", watched_work)
        patch.setattr(Step, "_loss", watched_loss)
        patch.setattr(loop.Loop, "run", watched_run)
        patch.setattr("fuzzykernels.report.page.run_page.write_report", lambda *run: "")
        for name, position in {"all_reduce": 0, "broadcast": 0, "all_gather": 1}.items():
            patch.setattr(dist, name, counted(getattr(dist, name), position))
        try:
            seen["metrics"] = train(data=data, out=out, distributed=True, **settings)
        except (UserError, OSError) as error:
            seen["error"] = str(error)
    return seen | {"log": log.getvalue()}


def main(data, folder):
    """Each process has a folder of its own, as on two machines."""
    rank, results = machine.place().rank, {}
    torch.set_num_threads(1)

    def run(name, data=data, **settings):
        results[name] = observed(data, Path(folder, str(rank), name), rank, **settings)

    for name, settings in CASES.items():
        run(name, **settings)
    run("no data", "nowhere" if rank else data, method="pi")
    run("other flags", method="pi", seed=rank)
    run("other data", Path(folder, "fewer") if rank else data, method="pi")
    run("used folder", method="pi")
    run("chance", method="foc", chance=True, precision="float16")
    run("resumed", method="temporal-ensembling", resume=True, epochs=4)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run_data, "typical_rows", lambda data, rows, *more: rows[rank::3])
        run("typical", method="supervised", labeled=6, selection="typical")
        healthy = loop.Loop._check_finite

        def diverging(self, epoch, terms):
            healthy(self, epoch, terms | ({"loss": torch.nan} if rank and epoch.in_run else {}))

        patch.setattr(loop.Loop, "_check_finite", diverging)
        run("diverging", method="supervised")
        patch.undo()

        @torch.no_grad()
        def drift(method, network, epoch):
            network.heads.bias += 1e-6 * rank

        patch.setattr(Supervised, "end_step", drift)
        run("drifting", method="supervised")
    torch.save(results, Path(folder, f"{rank}.pt"))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def stop_after_one_epoch(data, out):
    def stop(*arguments):
        raise OSError("stopped")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RunFolder, "write_history", stop)
        assert observed(data, out, method="temporal-ensembling", epochs=4)["error"] == "stopped"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pair")


@pytest.fixture(scope="module")
def launch(squares, folder):
    """For each run, what the leader and the other process saw."""
    stop_after_one_epoch(squares, folder / "0" / "resumed")
    next(shutil.copytree(squares, folder / "fewer").glob("train/*/*.png")).unlink()
    shutil.copytree(folder / "0" / "resumed", folder / "0" / "used folder")
    job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": "2"} | LOOPBACK
    children = [
        subprocess.Popen(
            [sys.executable, __file__, squares, folder],
            env=os.environ | job | {"RANK": rank, "LOCAL_RANK": rank},
        )
        for rank in "01"
    ]
    try:
        assert [child.wait(timeout=300) for child in children] == [0, 0]
    finally:
        for child in children:
            child.kill()
    first, second = (torch.load(folder / f"{rank}.pt") for rank in "01")
    return {name: (first[name], second[name]) for name in first}


def assert_same_history(ours, alone):
    for row, expected in zip(ours["history"], alone["history"], strict=True):
        numbers = [each | {"seconds": 0.0, "phase": 0} for each in (row, expected)]
        torch.testing.assert_close(*numbers, rtol=2e-6, atol=2e-6)


@pytest.mark.parametrize("case", CASES)
def test_two_processes_train_as_one(launch, squares, tmp_path, case):
    alone, (leader, other) = observed(squares, tmp_path, **CASES[case]), launch[case]
    assert_same_history(leader, alone)
    torch.testing.assert_close(leader["gradients"], other["gradients"], rtol=0, atol=0)
    for ours, expected in zip(leader["gradients"], alone["gradients"], strict=True):
        largest = max(each.abs().max().item() for each in expected.values())
        torch.testing.assert_close(ours, expected, rtol=0, atol=2e-5 * largest + 1e-8)
    torch.testing.assert_close(leader["state"], alone["state"], rtol=1e-5, atol=2e-6)
    assert leader["metrics"] == other["metrics"]
    assert leader["metrics"].keys() == alone["metrics"].keys()


def test_only_the_leader_writes_and_prints(launch, folder):
    assert not (folder / "1").exists() and (folder / "0" / "foc" / "metrics.json").exists()
    assert "2 processes" in launch["foc"][0]["log"]
    assert not any(other["log"] for _, other in launch.values())


@pytest.mark.parametrize("case", ["chance", "typical", "drifting"])
def test_the_processes_stay_together(launch, case):
    leader, other = launch[case]
    torch.testing.assert_close(leader["state"], other["state"], rtol=0, atol=0)


def test_each_process_has_its_own_rows_and_random_views(launch):
    leader, other = launch["chance"]
    assert (leader["batches"][0].shape, other["batches"][0].shape) == ((3, 7), (3, 6))
    assert len({*leader["draws"], *other["draws"]}) == 8


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("no data", "'nowhere' is neither a folder"),
        ("other flags", "--seed is 0 in process 0 but 1 in process 1"),
        ("other data", "the data's fingerprint is"),
        ("used folder", "add --resume"),
        ("diverging", "diverged in epoch 2"),
    ],
)
def test_a_mistake_in_one_process_stops_both(launch, case, message):
    assert all(message in seen["error"] for seen in launch[case])


def test_two_processes_resume_the_run_of_one(launch, squares, tmp_path):
    leader, _ = launch["resumed"]
    alone = observed(squares, tmp_path, method="temporal-ensembling", epochs=4)
    assert len(leader["gradients"]) == 6
    assert_same_history(leader, alone)


@pytest.mark.parametrize("case", ["foc", "temporal-ensembling", "iic", "scan", "supervised"])
def test_the_traffic_is_what_the_manual_says(launch, case):
    """DDP sends the gradients from C++, where they are not counted."""
    leader, _ = launch[case]
    batch_norm = sum(24 * channels + 8 for channels in (16, 32, 64, 64))
    separation, hidden_layer = 32 + 4 * 3 * 5 * 30, 24 * 128 + 8
    losses = {
        "foc": (32 + 8 * 5 * 3**2) + (32 + 8 * 5 * 30**2) + separation + hidden_layer,
        "temporal-ensembling": 32 + 16 * 2 + 9 * (4 * 3 + 8),  # 13 + 4 rows, so 9 at most
        "iic": (32 + 8 * 5 * 3**2) + (32 + 8 * 5 * 21**2),
        "scan": 1024 * 13,
        "supervised": 4,
    }
    assert leader["bytes"][0] == batch_norm + losses[case]


def test_more_processes_than_rows_are_refused(squares):
    given = parse_request(
        SMALL | {"method": "foc", "alternate": True, "batch_size": 4, "device": "cpu"}
    )
    data = run_data.load_data(squares, given, print)
    settings = given.completed(Source.IMAGE_FOLDER, data)
    with pytest.raises(UserError, match="3 processes cannot share a step of 2 images"):
        assemble.initial_state(
            data, settings, torch.device("cpu"), None, shard=BatchShard(None, 0, 3)
        )


def test_each_process_takes_its_own_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert [str(machine.choose_device(name, 1)) for name in ("auto", "cuda")] == ["cuda:1"] * 2
    with pytest.raises(UserError, match="this machine has 2"):
        machine.choose_device("auto", 2)


@contextlib.contextmanager
def torchrun(*arguments):
    job = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {free_port()}"
    command = [sys.executable, "-m", "torch.distributed.run", *job.split(), "-m", "fuzzykernels"]
    with subprocess.Popen(
        [*command, "train", *arguments],
        env=os.environ | LOOPBACK,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as launcher:
        try:
            yield launcher
        finally:
            launcher.terminate()  # It ends its workers.


@pytest.mark.skipif(sys.platform != "linux", reason="finds the workers in /proc")
def test_killing_a_process_ends_the_job_and_the_run_resumes(squares, tmp_path):
    flags = f"--backbone small-cnn --image-size 8 --epochs 20 --steps 3 --device {DEVICE}"
    command = ["temporal-ensembling", squares, "--out", tmp_path, *flags.split(), "--resume"]
    with torchrun(*command) as launcher:
        next(line for line in launcher.stdout if " loss " in line)
        workers = Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text().split()
        os.kill(int(workers[-1]), signal.SIGKILL)
        output = launcher.communicate(timeout=60)[0]
    assert launcher.returncode and "go on with --resume" in output
    assert "[rank" not in output  # the prefix of a worker's traceback
    folder = RunFolder(tmp_path)
    saved = len(formats.read_tensors(folder.checkpoint)[1]["history"])
    assert train("temporal-ensembling", squares, tmp_path, resume=True)["macro_f1"] > 90
    assert saved < len(tables.read_csv(folder.history)) == 20


if __name__ == "__main__":
    main(*sys.argv[1:])
