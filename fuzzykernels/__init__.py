"""Fused, numerically exact PyTorch losses for few labels and for labels people disagree on."""

from fuzzykernels import compat, nn
from fuzzykernels.backends import available_backends
from fuzzykernels.losses.classification import classification_loss
from fuzzykernels.losses.consistency import consistency_loss
from fuzzykernels.losses.cross_entropy import cross_entropy
from fuzzykernels.losses.distillation import linear_distillation_loss
from fuzzykernels.losses.ema import ema_update
from fuzzykernels.losses.ensemble import TemporalEnsemble
from fuzzykernels.losses.inverse_cross_entropy import inverse_cross_entropy
from fuzzykernels.losses.mutual_information import joint_distribution, mutual_information_loss
from fuzzykernels.losses.mutual_information.micro_batches import (
    micro_batched_mutual_information_loss,
)
from fuzzykernels.losses.overclustering import overclustering_loss
from fuzzykernels.losses.pseudo_labels import pseudo_labels
from fuzzykernels.losses.soft_cross_entropy import soft_cross_entropy
from fuzzykernels.losses.temporal_ensembling import temporal_ensembling_loss
from fuzzykernels.losses.terms import LossTerms

__version__ = "0.2.0"

__all__ = [
    "LossTerms",
    "TemporalEnsemble",
    "available_backends",
    "classification_loss",
    "compat",
    "consistency_loss",
    "cross_entropy",
    "ema_update",
    "inverse_cross_entropy",
    "joint_distribution",
    "linear_distillation_loss",
    "micro_batched_mutual_information_loss",
    "mutual_information_loss",
    "nn",
    "overclustering_loss",
    "pseudo_labels",
    "soft_cross_entropy",
    "temporal_ensembling_loss",
]
