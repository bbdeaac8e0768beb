"""A method and a label format are each one file and a name in a list. A loss is one declaration."""

import re
import shutil
from pathlib import Path

import pytest
from parity.processes import run_code
from PIL import Image

import fuzzykernels

METHOD = """
from dataclasses import dataclass
from fuzzykernels.options import option
from fuzzykernels.trainer.settings import Settings
from fuzzykernels.trainer.methods.supervised import Supervised

@dataclass(frozen=True, kw_only=True)
class ScaledSettings(Settings):
    loss_scale: float = option(float, "what the loss is multiplied by", 1.0, limits=(0, 9))

class Scaled(Supervised, name="scaled"):
    settings_type = ScaledSettings

    def loss(self, *step):
        return {"loss": self.settings.loss_scale * super().loss(*step)["loss"]}
"""
FORMAT = """
from fuzzykernels.data.labels.ballots import Ballots
from fuzzykernels.data.labels.label_file import LabelFormat

def _read(file):
    ballots = Ballots(file.problems)
    for line, text in enumerate(file.path.read_text().splitlines(), 1):
        image, label = text.split(" is ")
        ballots.vote(ballots.image(image, line), label, line)
    return "sentences", ballots

FORMAT = LabelFormat(("sentences",), _read, suffixes=(".said",))
"""
PROGRAM = """
import os, sys, fuzzykernels
from importlib.util import module_from_spec, spec_from_file_location
os.chdir({folder!r})
for folder, added in (("data/labels/formats", "sentences"), ("trainer/methods", "scaled")):
    name = "fuzzykernels." + folder.replace("/", ".")
    paths = [added, os.path.dirname(fuzzykernels.__file__) + "/" + folder]
    spec = spec_from_file_location(name, added + "/__init__.py", submodule_search_locations=paths)
    spec.loader.exec_module(sys.modules.setdefault(name, module_from_spec(spec)))
from fuzzykernels.cli import main
flags = "--labels labels.said --backbone small-cnn --image-size 8 --epochs 1 --steps 1".split()
print(main(["train", "pi", "images", "--out", "run", "--loss-scale", "0", *flags]))
print(main(["train", "scaled", "images", "--out", "run", "--loss-scale", "0", *flags]))
"""


@pytest.mark.spawns
def test_a_new_method_trains_on_a_new_format_with_its_own_flag(tmp_path, capfd):
    package = Path(fuzzykernels.__file__).parent
    added = {"scaled": ("trainer/methods", METHOD), "sentences": ("data/labels/formats", FORMAT)}
    for name, (folder, source) in added.items():
        (tmp_path / name).mkdir()
        listing = Path(shutil.copy(package / folder / "__init__.py", tmp_path / name))
        listing.write_text(listing.read_text().replace("_FILES = (", f"_FILES = ({name!r},"))
        (tmp_path / name / f"{name}.py").write_text(source)
    (tmp_path / "images").mkdir()
    for number in range(20):
        Image.new("L", (8, 8), number).save(tmp_path / "images" / f"{number}.png")
    (tmp_path / "labels.said").write_text("\n".join(f"{n}.png is {n % 2}" for n in range(20)))
    refused, *_, trained = run_code(PROGRAM.format(folder=str(tmp_path)))
    assert (refused, trained) == ("1", "0")
    assert "--loss-scale is for scaled, not pi" in capfd.readouterr().err
    assert "\n1,main,0," in (tmp_path / "run" / "history.csv").read_text()


LOSS = """
import torch, fuzzykernels as fk
from fuzzykernels.backends import reference
from fuzzykernels.losses.dispatch import Loss, dispatch
from fuzzykernels.losses.dispatch.arguments import CLASS_DIM, MASK, REDUCTION, view

def equation(call, group):
    log_p = reference.only(call.mask, call.anchor).log_softmax(-1)
    return (reference.reduced(-(log_p.exp() * log_p).sum(-1), call.mask, call.reduction, group),)

ENTROPY = Loss("entropy", "entropy", (view("logits"), MASK, REDUCTION, CLASS_DIM), equation)

def entropy(logits, *, mask=None, reduction="mean", class_dim=-1, group=None, backend="auto"):
    return dispatch(ENTROPY, (logits, mask, reduction, class_dim), group, backend)[0]

fk.entropy = entropy
from fuzzykernels.bench.cases import LOSSES, Case
from parity.losses import ALL

print(tuple(entropy(torch.zeros(2, 3, 4, 5), class_dim=1, reduction="none").shape))
for bad in ({"mask": torch.ones(4)}, {"backend": "cpu"}, {}):
    try:
        entropy(torch.full((4, 2), 0.5), **bad)
    except (TypeError, ValueError, RuntimeError) as error:
        print(str(error)[:70])
print([each.name for each in torch.ops.fuzzykernels.entropy.default._schema.arguments])
case = Case("entropy", (6, 3), torch.device("cpu"))
print(case.least_bytes, case.fused("auto")()[0] == case.peer(case.loss.batched)()[0])
print([(each.views, each.takes) for each in ALL if each.name == "entropy"])
"""


@pytest.mark.spawns
def test_all_but_its_kernels_follow_from_the_declaration_of_a_loss():
    shape, mask, declined, probabilities, schema, timed, tested = run_code(LOSS)
    assert shape == "(2, 4, 5)"
    assert mask.startswith("mask has type") and "no kernels for this loss" in declined
    assert probabilities.startswith("logits holds probabilities")
    assert schema == str(["logits", "mask", "reduction", "class_dim", "backend", "group"])
    assert timed == "144 tensor(True)"
    assert tested == str([(("logits",), ("heads", "mask"))])


def test_the_listed_files_are_all_that_define_a_loss():
    """Of the code, only the trainers, which use the loss, may name it too."""
    root = Path(__file__).parents[1]
    section = (
        (root / "CONTRIBUTING.md").read_text("utf-8").split("## Add a loss")[1].split("\n## ")[0]
    )
    example = re.search(r"`(\w+)` is defined in", section)[1]
    listed = {root / name for name in re.findall(r"^\| `([\w/.]+)` \|", section, re.MULTILINE)}
    names = re.compile(example.replace("_", "_?"), re.IGNORECASE)
    code = [
        path
        for folder in ("fuzzykernels", "csrc", "python_api", "tests", "tools")
        for path in (root / folder).rglob("*")
        if path.suffix in (".py", ".h", ".cpp", ".cu", ".cuh", ".json")
        and "trainer" not in path.relative_to(root).parts
    ]
    naming = {path for path in {*code, *listed} if names.search(path.read_text("utf-8"))}
    assert naming - {root / "tests" / "test_recipes.py"} == listed
    assert len(listed) <= 12
