"""Mean Teacher (Tarvainen and Valpola): agree with a moving average of the network's weights."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from fuzzykernels.graph.neighbours import FeatureFn
from fuzzykernels.trainer.methods.base import Epoch, Forward
from fuzzykernels.trainer.methods.semi_supervised import SemiSupervised, published_ramp
from fuzzykernels.trainer.network import Network

_MEMORY_SHARE = 0.05  # of the run's steps, which the average reaches back over
_LONGEST_MEMORY = 1000  # steps: the published decay of 0.999


class MeanTeacher(SemiSupervised, name="mean-teacher"):
    """Cross-entropy + w · mean((p − the teacher's p on another view)²). The teacher is kept."""

    default_weight = 30.0
    teacher: Network

    def attach(self, network: Network) -> None:
        # Cached features stand in for a frozen backbone, whose average would be itself.
        self._is_frozen = self.settings.pretrained and not self.settings.finetune
        backbone = nn.Identity() if self._is_frozen else copy.deepcopy(network.backbone)
        self.teacher = network.copy_onto(backbone).requires_grad_(False)
        for module in self.teacher.modules():
            if isinstance(module, _BatchNorm):
                module.momentum = 0.0  # Its running statistics follow the student's alone.

    def ramp(self, progress: float) -> float:
        return published_ramp(progress)

    def compares_views(self) -> bool:
        return True

    def loss(self, forward: Forward, batch: Tensor, epoch: Epoch, step: int) -> dict[str, Tensor]:
        with torch.no_grad():  # In training mode, as the teacher has noise of its own.
            teacher = forward(batch, network=self.teacher.train()).normal[:, 0]
        logits = forward(batch).normal[:, 0]
        supervised = self.cross_entropy(logits, batch)
        consistency = self.consistency(logits, teacher)
        return {
            "loss": supervised + self.weight(epoch) * consistency,
            "cross_entropy": supervised,
            "consistency": consistency,
        }

    @torch.no_grad()
    def end_step(self, network: Network, epoch: Epoch) -> None:
        memory = min(max(_MEMORY_SHARE * self.epochs * self.steps(epoch), 1), _LONGEST_MEMORY)
        torch._foreach_lerp_(self._averaged(self.teacher), self._averaged(network), 1 / memory)

    def result(self, network: Network, features_of: FeatureFn) -> Network:
        return self.teacher

    def _averaged(self, network: Network) -> list[Tensor]:
        parts = nn.ModuleList([network.hidden, network.heads]) if self._is_frozen else network
        return [
            each for each in (*parts.parameters(), *parts.buffers()) if each.is_floating_point()
        ]
