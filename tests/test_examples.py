"""The scripts in examples/ run, and learn what they say."""

import runpy
import sys
from pathlib import Path

import pytest
from parity.processes import run_together

EXAMPLES = Path(__file__).parents[1] / "examples"


def figures(printed):
    return [float(line.rpartition(": ")[2]) for line in printed.splitlines() if ": " in line]


def test_a_plain_loop_learns_classes_and_the_blobs_within_them(capsys):
    runpy.run_path(str(EXAMPLES / "plain_loop.py"))
    accuracy, purity = figures(capsys.readouterr().out)
    assert accuracy > 0.95
    # Clusters that knew only the classes would have 0.5.
    assert purity > 0.9


def test_iic_finds_the_blobs_with_no_labels(capsys):
    runpy.run_path(str(EXAMPLES / "iic.py"))
    information, purity = figures(capsys.readouterr().out)
    assert 1.3 < information < 1.387
    assert purity > 0.95


def test_segmentation_finds_the_textures_with_no_labels(capsys, tmp_path):
    runpy.run_path(str(EXAMPLES / "segmentation.py"))["main"](tmp_path / "result.png")
    commonest, right = figures(capsys.readouterr().out)
    assert commonest < 0.35
    assert right > 0.85
    assert (tmp_path / "result.png").stat().st_size > 10_000


def test_unlabelled_images_improve_a_segmentation(capsys):
    runpy.run_path(str(EXAMPLES / "weak_and_strong.py"), run_name="__main__")
    labels_alone, with_others = figures(capsys.readouterr().out)
    assert with_others > max(labels_alone + 0.01, 0.8)


def test_self_distillation_learns_to_ignore_the_noise(capsys):
    runpy.run_path(str(EXAMPLES / "self_distillation.py"), run_name="__main__")
    before, after = figures(capsys.readouterr().out)
    assert before < 0.4
    assert after > 0.8


@pytest.mark.spawns
def test_two_processes_end_with_the_weights_of_one():
    torchrun = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
    (printed,) = run_together(
        [[*torchrun.split(), EXAMPLES / "ddp.py"]],
        GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo",
    )
    loss, difference = figures(printed)
    assert loss < -1
    assert difference < 1e-5
