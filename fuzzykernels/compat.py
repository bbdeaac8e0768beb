"""The call shapes of existing IIC and temporal-ensembling code, so that one import swaps them."""

import numbers
import sys

from torch import Tensor

from fuzzykernels.backends import values
from fuzzykernels.backends.kinds import LOG_FLOOR, Weight
from fuzzykernels.backends.reference import loss_type
from fuzzykernels.losses import checks
from fuzzykernels.losses.mutual_information import floored_loss
from fuzzykernels.losses.temporal_ensembling import temporal_ensembling_loss

__all__ = ["IID_loss", "temporal_loss"]

_SOFTMAX_FIRST = "IID_loss expects probabilities; apply softmax to logits first"


def IID_loss(
    x_out: Tensor, x_tf_out: Tensor, lamb: Weight = 1.0, EPS: float = LOG_FLOOR
) -> tuple[Tensor, Tensor]:
    """IIC's loss from two views' **probabilities**: with ``lamb``, and with ``lamb=1``.

    ``EPS`` is the floor inside the logarithms.

    >>> IID_loss(torch.eye(2), torch.eye(2), lamb=1.5)
    (tensor(-1.3863), tensor(-0.6931))
    """
    x_out, x_tf_out = checks.views(("x_out", "x_tf_out"), (x_out, x_tf_out))
    checks.joint_size("x_out", x_out)
    values.check_probabilities("x_out", x_out, None, _SOFTMAX_FIRST)
    values.check_probabilities("x_tf_out", x_tf_out, None, _SOFTMAX_FIRST)
    lamb = checks.weight("lamb", lamb, x_out)
    if not isinstance(EPS, numbers.Real):
        raise TypeError(f"EPS is {EPS!r}; expected a number")
    if not 0 <= EPS < 1:
        raise ValueError(f"EPS is {EPS}; expected 0 <= EPS < 1")
    log_floor = max(float(EPS), sys.float_info.min)

    def loss(weight: Weight) -> Tensor:
        return floored_loss(x_out, x_tf_out, weight, log_floor, None, "mean", None, False, "auto")

    with_lamb = loss(lamb)
    # A copy, since IIC's training loops add to each of the two in place.
    return with_lamb, with_lamb.clone() if isinstance(lamb, float) and lamb == 1 else loss(1.0)


def temporal_loss(
    out1: Tensor, out2: Tensor, w: Weight, labels: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Temporal ensembling from two sets of **logits**, of which ``out2`` is a constant.

    Returns the total, its supervised and unsupervised parts, and the number of labelled rows.

    >>> temporal_loss(torch.zeros(2, 2), torch.zeros(2, 2), 30.0, torch.tensor([1, -1]))
    (tensor(0.6931), tensor(0.6931), tensor(0.), tensor(1))
    """
    checks.scores("out1", out1, with_heads=False)
    checks.alike("out2", out2, "out1", out1)
    if isinstance(w, Tensor) and w.numel() == 1:
        w = w.reshape(())
    targets = out2.detach().softmax(-1, dtype=loss_type(out1))
    terms = temporal_ensembling_loss(out1, targets, labels, weight=checks.weight("w", w, out1))
    return *terms, (labels >= 0).sum()
