"""A timm backbone, with random weights in place of the download."""

import shutil

import pytest
import timm
import torch
from PIL import Image

from fuzzykernels.errors import UserError
from fuzzykernels.features.backbones import Sobel, build_backbone
from fuzzykernels.files import cache_folder
from fuzzykernels.trainer.run_folder import RunFolder

BACKBONE = "test_resnet"


@pytest.fixture
def downloaded(monkeypatch, answering_hub):
    """The weights that each 'download' gave."""
    create, weights = timm.create_model, []

    def create_offline(name, pretrained, **options):
        model = create(name, pretrained=False, **options)
        if pretrained:
            weights.append({key: value.clone() for key, value in model.state_dict().items()})
        return model

    monkeypatch.setattr(timm, "create_model", create_offline)
    return weights


@pytest.mark.parametrize("finetune", [False, True])
def test_backbone_changes_only_when_fine_tuned(quick, tmp_path, downloaded, finetune):
    quick("foc-light", tmp_path, backbone=BACKBONE, finetune=finetune, epochs=1)
    network, _ = RunFolder(tmp_path).read_network()
    (initial,) = downloaded  # Reading stored weights downloads nothing.
    final = network.backbone.model.state_dict()
    assert all(torch.equal(final[key], initial[key]) for key in initial) != finetune


def test_features_are_kept_for_the_same_weights_and_images_alone(
    quick, squares, tmp_path, downloaded, capsys
):
    def reads_kept_features(name, data=squares, **settings):
        quick("foc", tmp_path / name, data, backbone=BACKBONE, epochs=1, **settings)
        return "Caching" not in capsys.readouterr().err

    changed = shutil.copytree(squares, tmp_path / "changed")
    Image.new("RGB", (8, 8)).save(next(changed.glob("val/*/*.png")))
    assert not reads_kept_features("first", seed=7)
    assert reads_kept_features("again", seed=7)
    first, again = (RunFolder(tmp_path / name).weights.read_bytes() for name in ("first", "again"))
    assert first == again
    assert not reads_kept_features("images", changed, seed=7)
    assert not reads_kept_features("views", seed=7, augmentation="mirror")
    assert not reads_kept_features("weights", seed=8)  # The stand-in weights follow the seed.
    assert len(list((cache_folder() / "features").iterdir())) == 3


@pytest.mark.parametrize("name", ["test_vit", "test_convnext", "resnetv2_50", "iic-resnet34"])
@pytest.mark.parametrize("all_stages", [False, True])
def test_any_backbone_gives_a_vector_an_image(name, all_stages):
    backbone = build_backbone(name, 3, False, all_stages).eval()
    features = backbone(torch.rand(2, 3, 32, 32))
    last = 512 if name == "iic-resnet34" else backbone.model.num_features
    assert features.dim() == 2
    assert (features.shape[1] > last) == (all_stages and name != "iic-resnet34")


def test_sobel_input_has_the_two_slopes():
    ramp = torch.arange(5.0).expand(1, 3, 5, 5)
    assert Sobel()(ramp)[0, :, 2, 2].tolist() == [-8, 0]
    assert Sobel()(ramp.mT)[0, :, 2, 2].tolist() == [0, -8]


def test_nothing_is_downloaded_without_pretrained_weights(quick, tmp_path, downloaded):
    settings = {"preset": "paper", "pretrained": False, "epochs": 1, "batch_size": 4}
    quick("foc", tmp_path, backbone=BACKBONE, image_size=12, **settings)
    assert downloaded == []
    assert RunFolder(tmp_path).read_network()[0].architecture.dropout == 0.5


def test_failed_download_names_the_way_out(quick, tmp_path, monkeypatch, answering_hub):
    def offline(*arguments, **options):
        raise ConnectionError("no route")

    monkeypatch.setattr(timm, "create_model", offline)
    with pytest.raises(UserError, match=r"no route.*--backbone small-cnn"):
        quick("foc", tmp_path, backbone=BACKBONE)


def test_stored_weights_spare_the_download(quick, tmp_path, downloaded, monkeypatch):
    def stop(folder, metrics):
        raise KeyboardInterrupt

    settings = {"backbone": BACKBONE, "epochs": 1, "steps": 2}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunFolder, "finish", stop)
        quick("foc-light", tmp_path / "first", **settings)
    quick("foc-light", tmp_path / "first", resume=True, **settings)
    quick("foc-light", tmp_path / "second", start_from=tmp_path / "first", **settings)
    (initial,) = downloaded
    final = RunFolder(tmp_path / "second").read_network()[0].backbone.model.state_dict()
    torch.testing.assert_close(dict(final), initial, rtol=0, atol=0)


def test_damaged_features_are_made_again_and_unfinished_ones_spared(
    quick, tmp_path, downloaded, monkeypatch
):
    monkeypatch.setenv("FUZZYKERNELS_CACHE", str(tmp_path))
    settings = {"backbone": BACKBONE, "epochs": 1, "steps": 2}
    quick("foc-light", tmp_path / "first", **settings)
    (kept,) = (tmp_path / "features").iterdir()
    whole = kept.read_bytes()
    kept.write_bytes(whole[:100] + bytes(100) + whole[200:])
    others = [
        kept.with_name(name)
        for name in (f"{kept.name}.0123abcd.partial", *(f"{n:032}.features" for n in range(4)))
    ]
    for path in others:
        path.touch()
    quick("foc-light", tmp_path / "again", **settings)
    assert kept.read_bytes() == whole
    assert others[0].exists() and len(list(kept.parent.glob("*.features"))) == 3
