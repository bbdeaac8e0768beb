import math

import pytest
import torch
from parity import strategies
from parity.cases import Recipe
from parity.losses import Loss
from parity.tolerances import assert_same
from parity.upsampling import assert_top_classes

import fuzzykernels as fk

TEACHER = Loss("pseudo_labels", ("teacher",), ("heads",))


def check(recipe, target):
    (teacher,) = recipe.build(TEACHER, target).views
    found = fk.pseudo_labels(teacher.requires_grad_(), backend=target.backend)
    assert found[0].shape == found[1].shape == teacher.shape[:-1]
    assert not found[1].requires_grad
    assert_top_classes(found, teacher.detach().cpu().double().flatten(0, -2))


def test_agrees_with_the_oracle(target):
    strategies.for_all(target, lambda recipe: check(recipe, target), recipe=strategies.recipes())


@pytest.mark.parametrize("classes", [193, 1000, 4100])
def test_long_rows(target, classes):
    for kind in ("ordinary", "tied"):
        check(Recipe(2, 2, classes, kind=kind), target)


@pytest.mark.parametrize("memory", [torch.contiguous_format, torch.channels_last])
def test_pixels(target, memory):
    teacher = torch.randn(2, 21, 5, 7, device=target.device).to(memory_format=memory)
    found = fk.pseudo_labels(teacher, class_dim=1, backend=target.backend)
    assert found[0].shape == found[1].shape == (2, 5, 7)
    assert_top_classes(found, teacher.cpu().double().movedim(1, -1).flatten(0, 2))


@pytest.mark.parametrize("classes", [3, 4100])
def test_a_row_with_no_softmax_is_never_confident(target, classes):
    teacher = torch.zeros(4, classes, device=target.device)
    teacher[0, 1], teacher[1, 1], teacher[2], teacher[3, 2] = math.nan, math.inf, -math.inf, 99
    found = fk.pseudo_labels(teacher, backend=target.backend)
    assert_same(found, (target.tensor([0, 0, 0, 2]), target.tensor([*[math.nan] * 3, 1])))


def test_probabilities_are_refused():
    with pytest.raises(ValueError, match="teacher holds probabilities"):
        fk.pseudo_labels(torch.randn(8, 5).softmax(1))
