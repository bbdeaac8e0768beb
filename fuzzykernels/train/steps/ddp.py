"""A step that several processes take together, each on its share of one batch."""

from dataclasses import replace

import torch
import torch.distributed as dist
from torch import Tensor

from fuzzykernels.train.distributed.batch_norm import WholeBatchNorm
from fuzzykernels.train.features.computed import Features
from fuzzykernels.train.methods.base import Epoch
from fuzzykernels.train.models.backbones import CUSTOM
from fuzzykernels.train.seeds import seeded
from fuzzykernels.train.steps.eager import Step
from fuzzykernels.train.steps.state import State


class SharedStep(Step):
    """All draw the batch from the epoch's stream. Views and dropout come from one of their own."""

    def __init__(self, state: State, features: Features) -> None:
        super().__init__(state, features)
        self._share = state.method.share
        self.forward = replace(self.forward, context=WholeBatchNorm(self._share.group))

    def start(self, epoch: Epoch) -> None:
        super().start(epoch)
        seed, device = self.state.method.settings.seed, self.features.images.device
        self._stream = seeded(device, seed, "epoch", epoch.in_run, "process", self._share.rank)

    def _differentiate(self, batch: Tensor, number: int) -> dict[str, Tensor]:
        with self._stream:
            terms = super()._differentiate(self._share.of(batch), number)
        self._average(self._gradients())
        return terms

    def _gradients(self) -> list[Tensor]:
        """Of the parameters that the batch has reached. Adam leaves the others alone."""
        parameters = self.state.optimiser.param_groups[0]["params"]
        if self.state.method.settings.backbone == CUSTOM and not self.epoch.phase.frozen:
            # A caller's module may take a branch for one share and not for another.
            own = [parameter.grad is not None for parameter in parameters]
            reached = torch.tensor(own, dtype=torch.uint8, device=self.features.images.device)
            dist.all_reduce(reached, dist.ReduceOp.MAX, self._share.group)
            for parameter, is_reached in zip(parameters, reached.tolist(), strict=True):
                if is_reached and parameter.grad is None:
                    parameter.grad = torch.zeros_like(parameter)
        return [parameter.grad for parameter in parameters if parameter.grad is not None]

    def _average(self, gradients: list[Tensor]) -> None:
        message = torch.cat([gradient.flatten() for gradient in gradients])
        dist.all_reduce(message.div_(self._share.size), group=self._share.group)
        parts = message.split([gradient.numel() for gradient in gradients])
        for gradient, part in zip(gradients, parts, strict=True):
            gradient.copy_(part.view_as(gradient))
