"""A step under ``DistributedDataParallel``, with each process on its shard of one batch."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from fuzzykernels.train.distributed.batch_norm import SyncBatchNormMode
from fuzzykernels.train.features.computed import Features
from fuzzykernels.train.methods.base import Epoch, Phase
from fuzzykernels.train.models.backbones import CUSTOM
from fuzzykernels.train.seeds import seeded
from fuzzykernels.train.steps.eager import Step
from fuzzykernels.train.steps.state import State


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
