import colorsys

import pytest
import torch

from fuzzykernels.data.augment import AUGMENTATIONS, Augmentation


@pytest.fixture
def images():
    torch.manual_seed(0)
    return torch.randint(256, (1, 3, 12, 16), dtype=torch.uint8).repeat(64, 1, 1, 1)


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_each_image_gets_its_own_view_in_range(images, name):
    before = images.clone()
    views = AUGMENTATIONS[name](images)
    assert views.shape == ((64, 3, 8, 11) if name == "foc-paper" else images.shape)
    assert views.min() >= 0 and views.max() <= 1
    assert len(views.unique(dim=0)) == (1 if name == "none" else len(images))
    assert torch.equal(images, before)


def test_mirroring_alone_gives_the_image_or_its_exact_mirror(images):
    views = Augmentation(mirror=True)(images)
    same, mirrored = (
        (views - x / 255).abs().amax((1, 2, 3)) < 1e-4 for x in (images, images.flip(3))
    )
    assert (same ^ mirrored).all() and same.any() and mirrored.any()


def test_rotation_keeps_a_disc_round_in_a_wide_image():
    y, x = torch.meshgrid(torch.arange(24) - 11.5, torch.arange(48) - 23.5, indexing="ij")
    disc = (255 * (9 - x.hypot(y)).clamp(0, 4) / 4).byte().expand(16, 1, -1, -1)
    assert (Augmentation(rotation=180)(disc) - disc / 255).abs().max() < 0.1


def test_hue_stays_within_its_limit_and_grey_stays_grey():
    torch.manual_seed(0)
    pixels = torch.tensor([[80, 160, 80], [99, 99, 99]]).byte().T.view(1, 3, 1, 2)
    views = Augmentation(hue=30)(pixels.repeat(200, 1, 1, 1))[:, :, 0]
    turns = [360 * colorsys.rgb_to_hsv(*colour)[0] - 120 for colour in views[:, :, 0].tolist()]
    assert -30.1 < min(turns) < -25 and 25 < max(turns) < 30.1
    assert torch.allclose(views[:, :, 1], torch.tensor(99 / 255))


def test_fixed_views_are_the_symmetries_that_the_choice_allows(images):
    counts = {name: len(a.fixed_views(images[..., :12])) for name, a in AUGMENTATIONS.items()}
    single = {"none": 1, "upright": 1, "centred": 1, "subtle": 1}
    assert counts == single | {"mirror": 2, "any-turn": 4, "any-orientation": 4, "foc-paper": 2}


def test_a_crop_keeps_the_scale_and_a_cutout_greys_one_square():
    images = torch.randint(256, (8, 1, 12, 12), dtype=torch.uint8)
    middle = images[:, :, 2:10, 2:10] / 255
    torch.testing.assert_close(Augmentation(crop=2 / 3)(images), middle)
    torch.testing.assert_close(Augmentation(crop=2 / 3).fixed_views(images), [middle])
    grey = (Augmentation(cutout=0.25)(images * 0) == 0.5).sum((1, 2, 3))
    assert grey.min() >= 1 and grey.max() == 9
