"""The neighbour graph against dense algebra, and what spreads over it."""

import pytest
import torch
from torch.nn.functional import normalize

from fuzzykernels.graph import neighbours
from fuzzykernels.graph.clusters import eigenvectors, overclusters
from fuzzykernels.graph.neighbours import Graph
from fuzzykernels.graph.propagation import one_hot, propagated, refined


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def blobs(sizes, spread=0.5):
    truth = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    features = torch.randn(len(sizes), 16)[truth] + spread * torch.randn(len(truth), 16)
    return Graph.of(lambda rows: [features[rows, None]], torch.arange(len(truth))), truth


def first_labels(truth, count):
    place = torch.arange(len(truth)) - torch.searchsorted(truth, truth)
    return truth.where(place < count, -1)


def dense(graph):
    cosines = (graph.points @ graph.points.T).double().fill_diagonal_(-2)
    top = cosines.topk(10)
    weights = torch.zeros_like(cosines).scatter(1, top.indices, top.values.clamp(min=0) ** 3)
    weights = weights + weights.T
    return weights / weights.sum(1).sqrt().outer(weights.sum(1).sqrt())


def test_propagation_is_the_closed_form():
    graph, truth = blobs([60, 60, 60], spread=1.5)
    known = one_hot(first_labels(truth, 2), 3)
    spread = torch.linalg.solve(torch.eye(180) - 0.99 * dense(graph), known.double())
    expected = normalize(spread / spread.sum(0), p=1).float()
    torch.testing.assert_close(propagated(graph, known), expected, atol=2e-3, rtol=0)


@pytest.mark.parametrize("nodes", [100, 600])
def test_eigenvalues_are_the_largest(nodes):
    graph, _ = blobs([nodes // 2] * 2, spread=1.5)
    expected = torch.linalg.eigvalsh(dense(graph)).flip(0)[:8].float()
    torch.testing.assert_close(eigenvectors(graph, 8)[0], expected, atol=2e-3, rtol=0)


def test_a_search_in_blocks_finds_the_nearest_of_all():
    points = normalize(torch.randn(600, 16, dtype=torch.float64))
    expected = (points @ points.T).fill_diagonal_(-2).topk(10)
    torch.testing.assert_close(neighbours.nearest(points, 10), tuple(expected))


def test_a_point_is_its_own_neighbour_only_where_there_is_no_other():
    products, found = neighbours.nearest(torch.ones(3, 1), 4)
    for row in range(3):
        assert sorted(found[row, :2].tolist()) == [other for other in range(3) if other != row]
        assert found[row, 2:].tolist() == [row, row] and products[row].tolist() == [1, 1, 0, 0]


def test_refining_learns_uneven_class_sizes_and_keeps_the_labels():
    graph, truth = blobs([600, 300, 60, 60], spread=1.2)
    labels = first_labels(truth, 3)
    plain, better = (each(graph, one_hot(labels, 5)) for each in (propagated, refined))
    errors = [(each.argmax(1) != truth).sum() for each in (plain, better)]
    assert errors[1] < 0.75 * errors[0]
    assert torch.equal(better[labels >= 0], one_hot(labels[labels >= 0], 5))
    assert better[:, 4].max() < 1e-6  # No label has that class.


def test_identical_images_give_finite_answers():
    graph = Graph.of(lambda rows: [torch.ones(len(rows), 1, 4)], torch.arange(12))
    belief = refined(graph, one_hot(torch.tensor([0, 1] + [-1] * 10), 2))
    assert belief.isfinite().all()
    assert overclusters(graph, belief, 30, [0]).shape == (12, 1)
