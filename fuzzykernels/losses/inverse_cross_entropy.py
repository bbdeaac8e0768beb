"""Inverse cross-entropy: pushes two predictions apart."""

from torch import Tensor

from fuzzykernels import backends
from fuzzykernels.backends import reference
from fuzzykernels.backends.distributed import Group
from fuzzykernels.backends.interface import Pair, Weights
from fuzzykernels.losses import checks
from fuzzykernels.losses.fused import at_once
from fuzzykernels.losses.fused.pair import Request, check_probabilities, fused_pair

_NO_WEIGHTS = Weights()


def inverse_cross_entropy(
    p: Tensor,
    q: Tensor,
    *,
    mask: Tensor | None = None,
    reduction: str = "mean",
    group: Group = None,
    from_logits: bool = True,
    backend: str = "auto",
) -> Tensor:
    """CE⁻¹(p, q) = −Σ p·ln(1 − q), exact however confident ``q`` is.

    Args:
        p, q: Logits, ``(batch, classes)`` or ``(batch, heads, classes)``. Both get gradients.
        mask: Boolean ``(batch,)``, the rows that count. Other rows may hold anything.
        reduction: "mean" over counted rows and heads, "sum", or "none" for ``(batch[, heads])``.
        group: A process group whose rows form one batch.
        from_logits: False if ``p`` and ``q`` are already probabilities.
        backend: "auto", or a name from ``available_backends``.

    >>> inverse_cross_entropy(torch.zeros(1, 2), torch.tensor([[40.0, 0.0]]))
    tensor(20.)
    """
    inputs = p, None, q, None, mask
    if from_logits and (
        losses := at_once.of_pair(at_once.INVERSE, inputs, _NO_WEIGHTS, reduction, group, backend)
    ):
        return losses[0]
    p, q = checks.views(("p", "q"), (p, q))
    mask = checks.mask(mask, "p", p)
    checks.reduction(reduction)
    checks.group(group)
    backend = backends.choose(backend, "inverse_cross_entropy", p, p.shape[-1])
    pair = Pair(p, None, q, None, mask, bool(from_logits))
    if backend != "reference":
        return fused_pair(pair, _NO_WEIGHTS, Request("inverse", reduction, backend, group))[0]
    check_probabilities(pair, "inverse")
    return reference.inverse_cross_entropy(p, q, mask, reduction, group, from_logits)
