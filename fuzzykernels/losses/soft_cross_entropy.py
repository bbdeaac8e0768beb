"""Cross-entropy against a distribution over the classes, such as people's votes."""

from torch import Tensor

from fuzzykernels.backends import reference
from fuzzykernels.backends.distributed import Group
from fuzzykernels.backends.interface import Losses
from fuzzykernels.backends.kinds import Inputs, Kind, Options
from fuzzykernels.losses import checks
from fuzzykernels.losses.dispatch import Loss, dispatch


def _check(inputs: Inputs, options: Options) -> tuple[Inputs, Options]:
    logits, class_dim = inputs.anchor, options.class_dim
    checks.scores("logits", logits, class_dim=class_dim)
    targets = checks.constants("targets", inputs.targets, "logits", logits)
    expected = logits.shape if class_dim == 1 else (logits.shape[0], logits.shape[-1])
    if targets.shape != expected and targets.shape != logits.shape:
        raise ValueError(
            f"targets has shape {tuple(targets.shape)} but logits has {tuple(logits.shape)}; "
            f"expected {tuple(expected)}, with a count or a probability for every class"
        )
    checks.reduction(options.reduction)
    return Inputs(
        logits,
        targets=targets,
        mask=checks.mask(inputs.mask, "logits", logits, class_dim),
        sample_weight=checks.sample_weight(inputs.sample_weight, "logits", logits, class_dim),
        class_weight=checks.class_weight(inputs.class_weight, "logits", logits, class_dim),
    ), options


def _equation(inputs: Inputs, options: Options, group: Group) -> Losses:
    return (reference.soft_cross_entropy(inputs, options.reduction, group),)


_LOSS = Loss("soft_cross_entropy", Kind.SOFT_CROSS_ENTROPY, _check, _equation)


def soft_cross_entropy(
    logits: Tensor,
    targets: Tensor,
    *,
    class_weight: Tensor | None = None,
    sample_weight: Tensor | None = None,
    mask: Tensor | None = None,
    reduction: str = "mean",
    class_dim: int = -1,
    group: Group = None,
    backend: str = "auto",
) -> Tensor:
    """−Σ c·t·ln softmax(logits), where t is a row of ``targets`` divided by its sum.

    Args:
        logits: ``(batch, classes)`` or ``(batch, heads, classes)``.
        targets: Constant vote counts or probabilities, ``(batch, classes)``, which serve all heads.
            A row of zeros is unlabelled.
        class_weight: c, ``(classes,)``. It does not enter the mean's divisor.
        sample_weight: ``(batch,)``, a factor on each row's loss. The mean divides by their sum.
        mask: Boolean ``(batch,)``, the rows that count. Other rows may hold anything.
        reduction: "mean" over the labelled rows in ``mask`` and over heads, "sum", or "none" for
            ``(batch[, heads])``.
        class_dim: 1 for ``(batch, classes, *positions)``, where each position is a row.
        group: A process group whose rows form one batch.
        backend: "auto", or a name from ``available_backends``.

    >>> votes = torch.tensor([[3, 1], [0, 0]])
    >>> soft_cross_entropy(torch.tensor([[40.0, 0.0], [0.0, 0.0]]), votes)
    tensor(10.)
    """
    inputs = Inputs(logits, None, None, targets, None, mask, sample_weight, class_weight)
    options = Options(reduction=reduction, class_dim=class_dim)
    return dispatch(_LOSS, inputs, options, group, backend)[0]
