import json
import re
import subprocess
import sys

import pytest

from fuzzykernels.cli import main
from fuzzykernels.options import flag
from fuzzykernels.trainer.methods import FLAGS


def test_flags_reach_the_run_and_the_scores_are_printed(tmp_path, capsys):
    flags = "--epochs 1 --labeled 60 --clusters 12 --seed 3 --backend reference --device cpu"
    command = ["train", "foc-light", "syn-ce-fuzzy", "--out", str(tmp_path), *flags.split()]
    assert main([*command, "--inverse-on-unlabeled", "--augmentation", "none"]) == 0
    settings = json.loads((tmp_path / "settings.json").read_text())["settings"]
    assert settings["seed"] == 3 and settings["inverse_on_unlabeled"]
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["backend"] == "reference"
    scores, log = capsys.readouterr()
    assert f"{metrics['macro_f1']:.2f}" in scores and "k-means" in scores
    assert "60 labelled and 5,540 unlabelled" in log
    assert "/2.48" in log and "\x1b" not in log  # ln 12, in plain lines


def test_mistake_is_one_line_and_a_failure(tmp_path, capsys):
    assert main(["train", "fog", "syn-ce-fuzzy", "--out", str(tmp_path)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "'fog'; choose from foc" in line


def test_flags_cannot_be_abbreviated(tmp_path, capsys):
    with pytest.raises(SystemExit):
        main(["train", "foc", "syn-ce-fuzzy", "--out", str(tmp_path), "--label", "60"])
    assert "unrecognized arguments: --label" in capsys.readouterr().err


def test_without_the_extra_the_command_says_what_to_install(tmp_path):
    program = (
        "import sys\n"
        "sys.modules.update(dict.fromkeys(['PIL', 'rich', 'safetensors', 'sklearn', 'timm']))\n"
        "from fuzzykernels.cli import main\n"
        "sys.exit(main(sys.argv[1:]))"
    )
    command = [sys.executable, "-c", program, "train", "foc", "syn-ce-fuzzy", "--out", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert 'pip install ".[train]"' in result.stderr
    assert "Traceback" not in result.stderr


def test_help_starts_with_ten_flags_and_has_every_other_once(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    text = capsys.readouterr().out
    listed = re.findall(r"^  (--[a-z-]+)", text, re.MULTILINE)
    assert sorted(listed) == sorted(map(flag, {*FLAGS, "out", "resume", "config"} - {"method"}))
    first = text.partition("what most runs need:")[2].partition("\n\n")[0]
    assert len(re.findall(r"^  --", first, re.MULTILINE)) == 10
