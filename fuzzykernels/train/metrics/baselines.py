"""What the simplest methods make of a run's frozen features and labels."""

from typing import NamedTuple

import torch
from torch import Tensor

from fuzzykernels.train.graph.neighbours import Graph
from fuzzykernels.train.graph.points import FeatureFn
from fuzzykernels.train.graph.propagation import fit_logistic, propagated

_MOST_LABELS = 16_384


class Baselines(NamedTuple):
    """Probabilities for each node of a graph."""

    linear_probe: Tensor
    label_propagation: Tensor

    @classmethod
    def of(cls, features_of: FeatureFn, graph: Graph, known: Tensor) -> "Baselines":
        """``known`` has the nodes' labels, as in ``propagated``."""
        return cls(_probe(features_of, graph.rows, known), propagated(graph, known))


def _probe(features_of: FeatureFn, rows: Tensor, known: Tensor) -> Tensor:
    """Logistic regression on standardised features, with scikit-learn's default penalty."""
    labelled = known.any(1).nonzero().flatten()
    order = torch.randperm(len(labelled), generator=torch.Generator().manual_seed(0))
    labelled = labelled[order[:_MOST_LABELS]]
    inputs = torch.cat([chunk.mean(1).cpu() for chunk in features_of(rows[labelled])])
    mean, deviation = inputs.mean(0), inputs.std(0, correction=0)
    deviation = (deviation + 1e-3 * deviation.mean()).clamp(min=1e-20)
    weights, bias = fit_logistic((inputs - mean) / deviation, known[labelled], ridge=1.0)
    chunks = ((chunk.mean(1).cpu() - mean) / deviation for chunk in features_of(rows))
    return torch.cat([(chunk @ weights + bias).softmax(1) for chunk in chunks])
