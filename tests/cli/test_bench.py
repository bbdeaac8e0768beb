import dataclasses
import json

import pytest
import torch

from fuzzykernels.bench import bench, cases, timing
from fuzzykernels.cli import main

CPU = torch.device("cpu")


def test_the_table_and_the_json_hold_every_loss(tmp_path, capsys):
    path = tmp_path / "results.json"
    assert main(["bench", "--quick", "--device", "cpu", "--json", str(path)]) == 0
    report, table = json.loads(path.read_text()), capsys.readouterr().out
    assert report["format"] == 1
    assert [row["loss"] for row in report["results"]] == list(cases.LOSSES)
    for row in report["results"]:
        assert f"| {row['loss']} " in table
        assert list(row["contenders"])[:2] == ["cpu", "eager"]
        ours = row["contenders"]["cpu"]
        assert 0 < ours["quartiles_us"][0] <= ours["median_us"] <= ours["quartiles_us"][1]
        assert ours["peak_bytes"] >= row["gradient_bytes"]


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
        (["--json", "no/such/folder.json"], "a folder that exists"),
    ],
)
def test_a_mistake_ends_in_one_message(flags, message, capsys):
    assert main(["bench", *flags]) == 1
    assert message in capsys.readouterr().err
