import numpy as np
import pytest
from PIL import Image
from torch import nn

from fuzzykernels.train.runs.folder import RunFolder


@pytest.mark.parametrize(
    ("differ_by", "expected"), [("side", "mirror"), ("shade", "any-orientation")]
)
def test_turns_are_dropped_where_they_change_the_class(quick, tmp_path, differ_by, expected):
    random = np.random.RandomState(0)
    for number in range(60):
        kind = number % 2
        pixels = random.randint(0, 60, (8, 8))
        pixels[:4] += 100 if differ_by == "side" else 50 + 100 * kind
        turns = 2 * kind if differ_by == "side" else random.randint(4)
        (folder := tmp_path / "data" / str(kind)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.rot90(pixels, turns).astype(np.uint8)).save(folder / f"{number}.png")
    run = RunFolder(tmp_path / "run")
    pixels_as_features = {"backbone": nn.Flatten(), "pretrained": True}
    assert quick("foc-light", run.path, tmp_path / "data", **pixels_as_features)["accuracy"] > 90
    assert run.read_settings().request.given["augmentation"] == expected
    assert run.read_network(nn.Flatten())[0].architecture.augmentation == expected
