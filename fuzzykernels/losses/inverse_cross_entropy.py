"""Inverse cross-entropy: pushes two predictions apart."""

from torch import Tensor

from fuzzykernels.backends import reference
from fuzzykernels.backends.distributed import Group
from fuzzykernels.backends.interface import Losses
from fuzzykernels.backends.kinds import Inputs, Kind, Options
from fuzzykernels.losses import checks
from fuzzykernels.losses.dispatch import Loss, dispatch


def _check(inputs: Inputs, options: Options) -> tuple[Inputs, Options]:
    p, q = checks.views(("p", "q"), (inputs.anchor, inputs.negative), options.class_dim)
    mask = checks.mask(inputs.mask, "p", p, options.class_dim)
    checks.reduction(options.reduction)
    return Inputs(p, negative=q, mask=mask), options


def _equation(inputs: Inputs, options: Options, group: Group) -> Losses:
    assert inputs.negative is not None
    loss = reference.inverse_cross_entropy(
        inputs.anchor, inputs.negative, inputs.mask, options.reduction, group, options.from_logits
    )
    return (loss,)


_LOSS = Loss("inverse_cross_entropy", Kind.INVERSE_CROSS_ENTROPY, _check, _equation)


def inverse_cross_entropy(
    p: Tensor,
    q: Tensor,
    *,
    mask: Tensor | None = None,
    reduction: str = "mean",
    class_dim: int = -1,
    group: Group = None,
    from_logits: bool = True,
    backend: str = "auto",
) -> Tensor:
    """CE⁻¹(p, q) = −Σ p·ln(1 − q), exact however confident ``q`` is.

    Args:
        p, q: Logits, ``(batch, classes)`` or ``(batch, heads, classes)``. Both get gradients.
        mask: Boolean ``(batch,)``, the rows that count. Other rows may hold anything.
        reduction: "mean" over counted rows and heads, "sum", or "none" for ``(batch[, heads])``.
        class_dim: 1 for ``(batch, classes, *positions)``, where each position is a row.
        group: A process group whose rows form one batch.
        from_logits: False if ``p`` and ``q`` are already probabilities.
        backend: "auto", or a name from ``available_backends``.

    >>> inverse_cross_entropy(torch.zeros(1, 2), torch.tensor([[40.0, 0.0]]))
    tensor(20.)
    """
    options = Options(reduction=reduction, from_logits=bool(from_logits), class_dim=class_dim)
    return dispatch(_LOSS, Inputs(p, negative=q, mask=mask), options, group, backend)[0]
