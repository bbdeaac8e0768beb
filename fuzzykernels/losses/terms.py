"""The result of a loss that has two parts."""

from typing import NamedTuple

from torch import Tensor
from torch.utils import _pytree

from fuzzykernels.backends.kinds import Options


class LossTerms(NamedTuple):
    """Three differentiable scalars: the weighted ``total`` and its two unweighted parts."""

    total: Tensor
    supervised: Tensor
    unsupervised: Tensor


# torch.export.save needs a name for every container that a module returns.
_pytree._register_namedtuple(LossTerms, serialized_type_name="fuzzykernels.LossTerms")


def weighted(supervised: Tensor, unsupervised: Tensor, options: Options) -> tuple[Tensor, ...]:
    """The total of an equation's two parts, and the parts."""
    unsupervised = unsupervised.to(supervised.dtype)
    total = options.supervised_weight * supervised + options.unsupervised_weight * unsupervised
    return total, supervised, unsupervised
