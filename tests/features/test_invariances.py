import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from fuzzykernels.errors import UserError
from fuzzykernels.features.invariances import safest_views
from fuzzykernels.train import export, load, predict
from fuzzykernels.trainer.run_folder import RunFolder

PIXELS_AS_FEATURES = {"backbone": nn.Flatten(), "pretrained": True}
HOOK = np.pad([[1, 1, 1], [1, 0, 0], [1, 0, 0], [1, 0, 0], [1, 0, 0]], [(1, 2), (2, 3)])
TOP = np.pad(np.ones((3, 8)), [(0, 5), (0, 0)])
DRAWN = {  # an image of class 0 or 1, given a random number of turns
    "any-orientation": lambda kind, turns: np.rot90(TOP * (0.4 + kind), turns),
    "any-turn": lambda kind, turns: np.rot90(HOOK[:, :: 1 - 2 * kind], turns),
    "mirror": lambda kind, turns: np.rot90(TOP, 2 * kind),
    "upright": lambda kind, turns: np.rot90(TOP, 1 + 2 * kind),
}


def save(folder, draw, count=60, side=lambda kind, random: 8):
    random = np.random.RandomState(0)
    for number in range(count):
        kind = number % 2
        pixels = random.randint(0, 40, (8, 8, 3)) + 120 * draw(kind, random.randint(4))[..., None]
        (folder / str(kind)).mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(pixels.astype(np.uint8))
        image.resize((side(kind, random),) * 2, 0).save(folder / str(kind) / f"{number}.png")
    return folder


def stored(run):
    return RunFolder(run).read_settings().request.given


@pytest.mark.parametrize("backbone", [PIXELS_AS_FEATURES, {}], ids=["frozen", "scratch"])
@pytest.mark.parametrize("expected", DRAWN)
def test_the_labels_decide_turns_and_mirrors(quick, tmp_path, capsys, expected, backbone):
    quick(
        "foc-light", tmp_path / "run", save(tmp_path / "data", DRAWN[expected]), steps=1, **backbone
    )
    described = RunFolder(tmp_path / "run").read_weights()[1]
    assert stored(tmp_path / "run")["augmentation"] == described.augmentation == expected
    reason = "survive" if expected == "any-orientation" else "look like"
    assert reason in capsys.readouterr().err.partition(f"Augmentation {expected}:")[2]
    assert not described.original_size


def test_two_mirrored_classes_among_forty_are_kept():
    torch.manual_seed(0)
    labels, centres = torch.arange(160) % 40, torch.randn(40, 200)
    twins = labels.where(labels > 1, 1 - labels)
    seen = [centres[twins if 4 <= view < 8 else labels] for view in range(9)]
    views, names = torch.stack(seen, 1) + torch.randn(160, 9, 200), tuple(map(str, range(40)))
    assert safest_views(views, labels, names) == (
        "any-turn",
        "any-orientation would make '1' look like '0'",
    )
    assert safest_views(views[labels > 1], labels[labels > 1], names)[0] == "any-orientation"


def test_labels_that_show_nothing_leave_images_upright(quick, tmp_path):
    data = save(tmp_path / "data", DRAWN["any-orientation"], count=4)
    quick("supervised", tmp_path / "few", data, steps=1)
    assert stored(tmp_path / "few")["augmentation"] == "upright"
    alike = torch.ones(40, 9, 5) + torch.arange(20).repeat_interleave(2)[:, None, None]
    assert safest_views(alike, torch.arange(40) % 2, ("a", "b"))[0] == "upright"


def test_the_next_round_decides_again_unless_the_user_did(quick, tmp_path):
    first, second = (save(tmp_path / name, DRAWN[name]) for name in ("any-orientation", "upright"))
    for given, expected in ((None, "upright"), ("any-orientation", "any-orientation")):
        quick("supervised", tmp_path / f"{given}-1", first, steps=1, augmentation=given)
        quick(
            "supervised",
            tmp_path / f"{given}-2",
            second,
            steps=1,
            start_from=tmp_path / f"{given}-1",
        )
        assert stored(tmp_path / f"{given}-2")["augmentation"] == expected


@pytest.mark.parametrize("backbone", [PIXELS_AS_FEATURES, {}], ids=["frozen", "scratch"])
def test_a_size_that_tells_the_class_reaches_every_prediction(quick, tmp_path, backbone):
    def side(kind, random):
        return 8 * random.randint(2, 4) * (1 + 2 * kind)

    data, run = save(tmp_path / "data", lambda *_: TOP, side=side), tmp_path / "run"
    quick("supervised", run, data, steps=20, **backbone)
    module = backbone.get("backbone")
    table = predict(run, data, backbone=module, probabilities=True)
    assert table["predicted"] == [name[0] for name in table["image"]]
    model, last = load(run, backbone=module), data / table["image"][-1]
    image, expected = model.preprocess(last)[None], table["p:1"][-1]
    assert model(image).softmax(1)[0, 1].item() == pytest.approx(expected, abs=1e-4)
    assert predict(run, last, backbone=module)["confidence"] == pytest.approx([expected], abs=1e-4)
    with pytest.raises(UserError, match="batch, 4, 8, 8"):
        model(image[:, :3])
    if module is not None:
        assert export(run, tmp_path / "model.onnx", backbone=module) < 1e-4


def test_a_size_that_tells_nothing_is_left_out(quick, tmp_path):
    data = save(tmp_path / "data", DRAWN["mirror"], side=lambda _, random: 8 * random.randint(1, 9))
    quick("supervised", tmp_path / "run", data, steps=1)
    assert not stored(tmp_path / "run")["original_size"]
