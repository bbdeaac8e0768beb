"""A method and a label format are each one file, and one name in a list."""

import shutil
from pathlib import Path

import pytest
from parity.processes import run_code
from PIL import Image

import fuzzykernels

METHOD = """
from dataclasses import dataclass
from fuzzykernels.options import option
from fuzzykernels.train.config.settings import Settings
from fuzzykernels.train.methods.supervised import Supervised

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

FORMAT = LabelFormat(("sentences",), _read, suffix=".said")
"""
PROGRAM = """
import os, sys, fuzzykernels
from importlib.util import module_from_spec, spec_from_file_location
os.chdir({folder!r})
for folder, added in (("data/labels/formats", "sentences"), ("train/methods", "scaled")):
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
    added = {"scaled": ("train/methods", METHOD), "sentences": ("data/labels/formats", FORMAT)}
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
