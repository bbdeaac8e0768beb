import numpy as np
import pytest
import torch

from fuzzykernels.data.image_set import ImageSet
from fuzzykernels.data.store import ImageStore
from fuzzykernels.studies.tables import classes as module
from fuzzykernels.studies.tables.classes import Variability, variability


def flat_images(values, truth, side=2):
    pixels = np.array(values, np.uint8)[:, None, None, None] * np.ones((1, 3, side, side), np.uint8)
    truth = torch.tensor(truth)
    names = tuple(map(str, range(len(truth))))
    return ImageSet(ImageStore(pixels), names, ("a", "b", "c"), truth * 0, truth, truth)


@pytest.mark.parametrize(("scale", "shift", "side"), [(1, 0, 2), (10, 50, 2), (3, 0, 70)])
def test_a_worked_example_at_any_scale(scale, shift, side):
    values = np.array([0, 2, 5, 13, 20]) * scale + shift
    by_class, overall = variability(flat_images(values, [0, 0, 1, 1, -1], side))
    # The classes' variances are 1 and 16, and that of all four is 24.5. Only 5 is nearer to 2.
    assert by_class[0] == pytest.approx((2, 1 / 24.5, 0))
    assert by_class[1] == pytest.approx((2, 16 / 24.5, 50))
    assert by_class[2] == Variability(0, None, None)
    assert overall == pytest.approx((4, 8.5 / 24.5, 25))


def test_equal_images_have_no_scatter_to_share_out():
    assert variability(flat_images([7] * 4, [0, 0, 1, 1]))[1].scatter is None


def test_neighbours_are_sought_within_a_bounded_sample(monkeypatch):
    data = flat_images([20 * (n // 2) for n in range(6)], [0, 0, 1, 1, 2, 2])
    whole = variability(data)[1]
    monkeypatch.setattr(module, "SAMPLE", 3)
    sampled = variability(data)[1]
    assert whole.other_neighbour == 0 < sampled.other_neighbour
    assert sampled[:2] == whole[:2]
