"""A timm backbone, with random weights in place of the download."""

import pytest
import timm
import torch

from fuzzykernels.errors import UserError
from fuzzykernels.train.run_folder import RunFolder

BACKBONE = "test_resnet"


@pytest.fixture
def downloaded(monkeypatch):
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
    network, _ = RunFolder(tmp_path).read_weights()
    (initial,) = downloaded  # Reading stored weights downloads nothing.
    final = network.backbone.state_dict()
    assert all(torch.equal(final[key], initial[key]) for key in initial) != finetune


def test_failed_download_names_the_way_out(quick, tmp_path, monkeypatch):
    def offline(*arguments, **options):
        raise ConnectionError("no route")

    monkeypatch.setattr(timm, "create_model", offline)
    with pytest.raises(UserError, match=r"no route.*--backbone small-cnn"):
        quick("foc", tmp_path, backbone=BACKBONE)
