"""The losses of SCAN's three steps. No shape in them depends on the data.

``rows`` counts the images of the whole batch, of which the logits are a ``shard``.
"""

import torch
from torch import Tensor
from torch.nn import functional

from fuzzykernels.train.distributed.shard import BatchShard

_TEMPERATURE = 0.1
_ENTROPY_WEIGHT = 5.0
_THRESHOLD = 0.99


def contrastive(projections: Tensor) -> dict[str, Tensor]:
    """SimCLR's: each row must pick out its other view, which lies half the rows away."""
    unit = functional.normalize(projections)
    own = torch.arange(len(unit), device=unit.device)
    similarity = (unit @ unit.T / _TEMPERATURE).masked_fill(own[:, None] == own, -torch.inf)
    loss = functional.cross_entropy(similarity, own.roll(len(unit) // 2))
    return {"loss": loss, "contrastive": loss}


def clustering(
    anchor: Tensor, neighbour: Tensor, shard: BatchShard, rows: int
) -> dict[str, Tensor]:
    """−mean ln⟨p, p′⟩ − 5 · H(mean p), from the logits of images and of their neighbours."""
    log_anchor = anchor.log_softmax(1)
    consistency = -shard.mean((log_anchor + neighbour.log_softmax(1)).logsumexp(1), rows)
    log_sums = shard.gathered(log_anchor.logsumexp(0, keepdim=True), shard.size).logsumexp(0)
    log_shares = log_sums.log_softmax(0)  # Finite even for an unused cluster.
    entropy = -(log_shares.exp() * log_shares).sum()
    return {
        "loss": consistency - _ENTROPY_WEIGHT * entropy,
        "consistency": consistency,
        "entropy": entropy,
    }


def self_labelling(weak: Tensor, strong: Tensor, shard: BatchShard, rows: int) -> dict[str, Tensor]:
    """Cross-entropy to the confident rows' clusters, each of which weighs the same. 0 for none."""
    confidence, guesses = weak.detach().softmax(1).max(1)
    confident = (confidence > _THRESHOLD).float()
    sizes = shard.total(weak.new_zeros(weak.shape[1]).index_add_(0, guesses, confident))
    weights = confident / sizes[guesses].clamp(min=1)
    losses = functional.cross_entropy(strong, guesses, reduction="none")
    loss = shard.total((weights * losses).sum()) / shard.total(weights.sum()).clamp(min=1)
    return {"loss": loss, "pseudo_cross_entropy": loss, "confident_share": sizes.sum() / rows}
