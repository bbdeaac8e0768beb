"""A step under ``DistributedDataParallel``, with each process on its shard of one batch."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules._functions import SyncBatchNorm
from torch.nn.parallel import DistributedDataParallel
from torch.overrides import TorchFunctionMode

from fuzzykernels.backends.distributed import Group
from fuzzykernels.features.backbones import CUSTOM
from fuzzykernels.features.computed import Features
from fuzzykernels.seeds import seeded
from fuzzykernels.trainer.methods.base import Epoch, Phase
from fuzzykernels.trainer.steps.eager import Step
from fuzzykernels.trainer.steps.state import State


class _Loss(nn.ParameterList):
    """A method's loss as the one forward pass that DDP expects. It has no buffers to overwrite."""

    __call__ = nn.Module.__call__

    def forward(self, compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        return {name: term if name == "loss" else term.detach() for name, term in compute().items()}


class DdpStep(Step):
    """All draw the batch from the epoch's stream. Views and dropout come from one of their own."""

    def __init__(self, state: State, features: Features, phase: Phase) -> None:
        super().__init__(state, features)
        self._shard = shard = state.method.shard
        self.forward = replace(self.forward, context=SyncBatchNormMode(shard.group))
        # A caller's module may take a branch for one shard and not for another.
        may_branch = state.method.settings.backbone == CUSTOM and not phase.frozen
        self._ddp = DistributedDataParallel(
            _Loss(each for each in state.changing(phase).parameters() if each.requires_grad),
            init_sync=False,
            process_group=shard.gradient_group,
            find_unused_parameters=may_branch,
            static_graph=not may_branch,
        )

    def start(self, epoch: Epoch) -> None:
        super().start(epoch)
        seed, device = self.state.method.settings.seed, self.features.images.device
        self._stream = seeded(device, seed, "epoch", epoch.in_run, "process", self._shard.rank)

    def _loss(self, batch: Tensor, number: int) -> dict[str, Tensor]:
        with self._stream:
            return self._ddp(partial(super()._loss, self._shard.of(batch), number))


class SyncBatchNormMode(TorchFunctionMode):
    """A mode in which ``functional.batch_norm`` sees the whole batch.

    GPUs run torch's ``SyncBatchNorm``, which refuses CPU tensors.
    Replacing the function, and not the modules, covers subclasses such as timm's, which add an
    activation, and leaves every state dict as it is.
    """

    def __init__(self, group: Group) -> None:
        super().__init__()
        self._group = group

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is functional.batch_norm and kwargs["training"]:
            return self._normalise(*args, **kwargs)
        return func(*args, **kwargs or {})

    def _normalise(
        self,
        values: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        *,
        weight: Tensor | None,
        bias: Tensor | None,
        training: bool,
        momentum: float,
        eps: float,
    ) -> Tensor:
        if values.is_cuda:
            state = weight, bias, running_mean, running_var
            processes = dist.get_world_size(self._group)
            return SyncBatchNorm.apply(values, *state, eps, momentum, self._group, processes)
        with torch.no_grad():
            count, mean, variance = _statistics(values.float(), self._group)
            if running_mean is not None and running_var is not None:
                running_mean.lerp_(mean, momentum)
                running_var.lerp_(variance * (count / (count - 1)), momentum)
        return _Normalise.apply(values, weight, bias, mean, variance, count, eps, self._group)


def _across(values: Tensor) -> list[int]:
    return [0, *range(2, values.dim())]


def _by_channel(vector: Tensor, like: Tensor) -> Tensor:
    return vector.view(-1, *[1] * (like.dim() - 2))


def _statistics(values: Tensor, group: Group) -> tuple[Tensor, Tensor, Tensor]:
    """The count, and each channel's mean and variance. float64 lets them cross as plain sums."""
    mean = values.mean(_across(values))
    variance = (values - _by_channel(mean, values)).square_().mean(_across(values))
    mean = mean.double()
    sums = torch.cat([mean.new_ones(1), mean, variance + mean.square()])
    dist.all_reduce(sums.mul_(values.numel() // len(mean)), group=group)
    mean, square = (sums[1:] / sums[0]).chunk(2)
    return sums[0].float(), mean.float(), (square - mean.square()).clamp_(min=0).float()


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        values: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        mean: Tensor,
        variance: Tensor,
        count: Tensor,
        eps: float,
        group: Group,
    ) -> Tensor:
        ctx.save_for_backward(values, weight, mean, (variance + eps).rsqrt(), count)
        ctx.group = group
        return functional.batch_norm(values, mean, variance, weight, bias, eps=eps)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        """dx = w/σ · (dy − mean dy − x̂ · mean(dy x̂)), with the means over the whole batch."""
        values, weight, mean, scale, count = ctx.saved_tensors
        upstream, across = upstream.float(), _across(values)
        standard = (values - _by_channel(mean, values)).mul_(_by_channel(scale, values))
        own = torch.stack([(upstream * standard).sum(across), upstream.sum(across)])
        gradients: list[Tensor | None] = [None, *own, *[None] * 5]
        if ctx.needs_input_grad[0]:
            means = own / count
            dist.all_reduce(means, group=ctx.group)
            slope, shift = (_by_channel(each, values) for each in means)
            gain = _by_channel(scale if weight is None else scale * weight, values)
            gradients[0] = (upstream - standard.mul_(slope).add_(shift)).mul_(gain).to(values.dtype)
        pairs = zip(gradients, ctx.needs_input_grad, strict=True)
        return tuple(gradient if is_needed else None for gradient, is_needed in pairs)
