import dataclasses
import json

import pytest
import torch

from fuzzykernels.bench import bench, cases, table, timing
from fuzzykernels.bench.training.plain import PlainTrainer
from fuzzykernels.bench.training.recipes import RECIPES, Trainer
from fuzzykernels.cli import main

CPU = torch.device("cpu")


def test_the_table_and_the_json_hold_every_loss(tmp_path, capsys):
    path = tmp_path / "results.json"
    files = ["--json", str(path), "--plot", str(tmp_path / "rooflines.svg")]
    assert main(["bench", "--quick", "--device", "cpu", *files]) == 0
    assert "Memory roofline" in (tmp_path / "rooflines.svg").read_text()
    report, printed = json.loads(path.read_text()), capsys.readouterr().out
    assert report["format"] == 1
    assert sorted(row["loss"] for row in report["results"]) == sorted(cases.LOSSES)
    for row in report["results"]:
        assert f"| {row['loss']} " in printed
        assert list(row["contenders"])[:2] == ["cpu", "eager"]
        ours = row["contenders"]["cpu"]
        assert 0 < ours["quartiles_us"][0] <= ours["median_us"] <= ours["quartiles_us"][1]
        assert ours["peak_bytes"] >= row["gradient_bytes"]


def test_a_shape_and_a_type_of_ones_own(capsys):
    flags = ["--shape", "32x1x21", "--shape", "2×3×8×8", "--dtype", "bfloat16"]
    losses = ["--loss", "consistency_loss", "--loss", "temporal_ensembling_loss"]
    assert main(["bench", "--quick", "--device", "cpu", *flags, *losses]) == 0
    printed = capsys.readouterr().out
    shapes = [line.split("|")[2].strip() for line in printed.splitlines()[4:8]]
    assert shapes == ["32×1×21", "32×21", "2×3×8×8", "2×3×8×8"]
    assert "bfloat16" in printed


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--shape 32x0", "positive sizes"),
        ("--shape many", "positive sizes"),
        ("--shape 65536x65536", "at most"),
        ("--shape 2x2x2x2x2", "5 sizes"),
        ("--shape 32x1 --loss consistency_loss", "at least 2 classes"),
        ("--shape 2x20000 --loss mutual_information_loss", "its joint"),
        ("--shape 32x5x21 --loss TemporalEnsemble", "takes BATCHxCLASSES"),
        ("--shape 2x21x4x4x9000x9000", "at most"),
        ("--shape 2x21x4x4 --loss cross_entropy-bilinear", "takes BATCHxCLASSESxHxWxHEIGHTxWIDTH"),
        ("--shape 99999x8x99999 --loss linear_distillation_loss", "at most"),
        ("--shape 32x21 --loss linear_distillation_loss", "takes ROWSxDIMxCLASSES"),
        ("--dtype int8", "--dtype"),
        ("--dtype float16 --suite sweeps", "for the suite"),
    ],
)
def test_a_case_that_cannot_be_timed(capsys, flags, message):
    assert main(["bench", "--quick", "--device", "cpu", *flags.split()]) != 0
    assert message in capsys.readouterr().err


def test_sweeps_follow_each_axis_and_are_drawn(tmp_path, capsys):
    picture = tmp_path / "sweeps.svg"
    flags = ["--suite", "sweeps", "--loss", "classification_loss", "--plot", str(picture)]
    assert main(["bench", "--quick", "--device", "cpu", *flags]) == 0
    axes = [line.split("|")[-2].strip() for line in capsys.readouterr().out.splitlines()[4:10]]
    assert axes == ["batch", "batch", "heads", "heads", "classes", "classes"]
    assert "times as fast as eager" in picture.read_text()


def test_whole_steps_are_split_into_their_parts(tmp_path):
    report = bench("cpu", quick=True, suite="training", plot=tmp_path / "steps.svg")
    assert [row["recipe"] for row in report["results"]] == list(RECIPES)
    for row in report["results"]:
        assert (row["caching_us_per_image"] > 0) == ("frozen" in row["recipe"])
        assert row["recipe"] in table.markdown(report)
        assert row["recipe"] in (tmp_path / "steps.svg").read_text()
        for result in row["contenders"].values():
            assert min(result["shares"].values()) > 0
            assert sum(result["shares"].values()) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("name", RECIPES)
def test_the_plain_trainer_has_the_same_network_and_loss(name):
    ours = Trainer.of(RECIPES[name], CPU, quick=True)
    ours.start()
    method, network, peer = ours.state.method, ours.state.network.eval(), PlainTrainer(ours, 1)
    images = ours.images[torch.arange(len(ours.images.store))] / 255
    normalised = (images - network.mean) / network.deviation
    batch, seen = method.draw(method.batches(ours.epoch)[0], ours.epoch), []

    def forward(rows):
        seen.append(rows)
        return network.logits(network.features(images[rows]))

    for _ in range(2):  # The second time, an ensemble has targets.
        loss = method.loss(forward, batch, ours.epoch, 0)["loss"]
        plain_loss = peer.loss(peer.network.eval()(normalised[seen[0]]), seen[0])
        torch.testing.assert_close(plain_loss, loss, rtol=1e-4, atol=0)
        images, normalised = images.flip(0), normalised.flip(0)
    assert len(next(peer._batches())) == len(seen[0])


def test_a_contender_that_disagrees_is_not_timed(monkeypatch):
    loss = cases.LOSSES["inverse_cross_entropy"]
    wrong = dataclasses.replace(loss, batched=lambda p, q: loss.batched(q, p))
    monkeypatch.setitem(cases.LOSSES, "inverse_cross_entropy", wrong)
    with pytest.raises(RuntimeError, match=r"eager is .* from the reference"):
        bench("cpu", losses=["inverse_cross_entropy"], quick=True)


def test_peak_memory_counts_what_is_held_at_once():
    def step():
        first = torch.empty(1000)
        del first
        return torch.empty(600), torch.empty(600)

    assert timing.peak_bytes(step, CPU) == 4800


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--device", "tpu"], "--device is 'tpu'"),
        (["--loss", "hinge"], "'hinge' is not a loss"),
        (["--suite", "all"], "--suite is 'all'"),
        (["--suite", "training", "--loss", "ema_update"], "--loss is for"),
        (["--plot", "picture.doc"], "--plot is 'picture.doc'"),
        (["--json", "no/such/folder.json"], "a folder that exists"),
    ],
)
def test_a_mistake_ends_in_one_message(flags, message, capsys):
    assert main(["bench", *flags]) == 1
    assert message in capsys.readouterr().err
