import shutil

import pytest

from fuzzykernels.errors import UserError
from fuzzykernels.train import loop, train
from fuzzykernels.train.run_folder import RunFolder
from fuzzykernels.train.state import State


@pytest.fixture
def interrupt(quick, monkeypatch):
    """Start a run, and press Ctrl-C once it has saved ``after`` epochs."""
    save = State.save

    def run(method, out, after, **settings):
        def save_and_stop(state, path):
            save(state, path)
            if len(state.history) == after:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(loop, "_CHECKPOINT_SECONDS", 0)
            patch.setattr(State, "save", save_and_stop)
            quick(method, out, **settings)

    return run


@pytest.mark.parametrize(
    ("method", "stops", "settings"),
    [
        ("foc", (1, 3), {}),  # before the frozen phase, and inside the main one
        ("temporal-ensembling", (3, 6), {"epochs": 6, "backbone": "study-cnn"}),
    ],
)
def test_resumed_run_equals_one_left_alone(
    quick, interrupt, squares, tmp_path, read_csv, method, stops, settings
):
    whole, resumed = RunFolder(tmp_path / "whole"), RunFolder(tmp_path / "resumed")
    expected = quick(method, whole.path, **settings)
    for after in stops:
        interrupt(method, resumed.path, after, resume=True, **settings)
    metrics = train(method, squares, resumed.path, resume=True)  # The stored settings suffice.
    assert metrics | {"seconds": 0} == expected | {"seconds": 0}
    assert resumed.weights.read_bytes() == whole.weights.read_bytes()
    losses = [[row["loss"] for row in read_csv(run.history)] for run in (whole, resumed)]
    assert losses[0] == losses[1]


def test_resume_refuses_what_would_mix_two_runs(quick, interrupt, squares, tmp_path):
    out, method = tmp_path / "run", "temporal-ensembling"
    interrupt(method, out, after=1)
    with pytest.raises(UserError, match="add --resume"):
        quick(method, out)
    with pytest.raises(UserError, match=r"--epochs is 5, but .* started with 2"):
        quick(method, out, epochs=5, resume=True)
    changed = shutil.copytree(squares, tmp_path / "changed")
    next(changed.glob("train/*/*.png")).unlink()
    with pytest.raises(UserError, match="is not the data"):
        quick(method, out, changed, resume=True)
    relabelled = shutil.copytree(squares, tmp_path / "relabelled")
    image = next(relabelled.glob("val/=red/*.png"))
    image.rename(relabelled / "val" / "blé" / image.name)
    with pytest.raises(UserError, match="is not the data"):
        quick(method, out, relabelled, resume=True)
    checkpoint = RunFolder(out).checkpoint
    checkpoint.write_bytes(checkpoint.read_bytes()[:-9])
    with pytest.raises(UserError, match=r"checkpoint\.safetensors is damaged"):
        quick(method, out, resume=True)
