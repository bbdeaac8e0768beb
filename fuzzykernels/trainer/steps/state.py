"""All that training changes, and its checkpoint."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fuzzykernels import formats
from fuzzykernels.errors import UserError
from fuzzykernels.trainer.distributed.context import DistributedContext
from fuzzykernels.trainer.methods.base import Method, Phase
from fuzzykernels.trainer.network import Network


@dataclass
class State:
    """A run between two epochs. Random streams follow from the seed and the epoch's number."""

    network: Network
    method: Method
    history: list[dict[str, Any]] = field(default_factory=list)
    lowest_loss_weights: dict[str, Tensor] = field(default_factory=dict)
    optimiser: torch.optim.Adam = field(init=False)
    scaler: torch.GradScaler = field(init=False)

    def __post_init__(self) -> None:
        parameters = self._trained().values()
        self.optimiser = torch.optim.Adam(parameters, betas=self.method.adam_betas, fused=True)
        # float16 has too small a range for gradients, unless the loss is scaled up.
        needs_scaling = self.method.settings.precision == "float16"
        self.scaler = torch.GradScaler(self.network.mean.device.type, enabled=needs_scaling)

    def _trained(self) -> dict[str, nn.Parameter]:
        own = self.method.named_parameters("method")
        trained = {name: parameter for name, parameter in own if parameter.requires_grad}
        return dict(self.network.named_parameters()) | trained

    def changing(self, phase: Phase) -> nn.Module:
        """The modules that a phase trains."""
        network = self.network
        parts = [network.hidden, network.heads] if phase.frozen else [network]
        return nn.ModuleList([*parts, self.method])

    def lowest_loss_epoch(self) -> int:
        """The epoch with the lowest loss, counted from 1, as in the history."""
        return min(self.history, key=lambda row: row["loss"])["epoch"]

    def save(self, path: Path) -> None:
        """Write the checkpoint."""
        groups = {
            "network": self.network.state_dict(),
            "method": self.method.state_dict(),
            "lowest_loss": self.lowest_loss_weights,
        }
        for name, parameter in self._trained().items():
            groups[f"adam:{name}"] = self.optimiser.state.get(parameter, {})
        tensors = {
            f"{group}/{key}": groups[group][key] for group in groups for key in groups[group]
        }
        description = {"history": self.history, "scaler": self.scaler.state_dict()}
        formats.write_tensors(path, tensors, description | {"backends": sorted(self.method.served)})

    def load(self, path: Path, context: DistributedContext) -> None:
        """Go back to a checkpoint, which only rank 0 reads."""
        with context.sync_errors():
            tensors, description = formats.read_tensors(path) if context.is_rank0 else ({}, {})
        tensors = context.broadcast_tensors(tensors)
        description = context.all_gather_json(description)[0]
        groups: dict[str, dict[str, Tensor]] = {}
        for name, tensor in tensors.items():
            group, _, key = name.partition("/")
            groups.setdefault(group, {})[key] = tensor
        try:
            self.network.load_state_dict(groups["network"])
            self.method.load_state_dict(groups.get("method", {}))
            self.history = description["history"]
            self.method.served.update(description.get("backends", ()))
            if description["scaler"]:  # It is empty unless the run has been in float16.
                self.scaler.load_state_dict(description["scaler"])
        except (KeyError, RuntimeError) as error:
            raise UserError(
                f"{path} is damaged, or is not a checkpoint of this run ({error})"
            ) from error
        self.lowest_loss_weights = groups.get("lowest_loss", {})
        for name, parameter in self._trained().items():
            for key, tensor in groups.get(f"adam:{name}", {}).items():
                # Fused Adam walks raw memory, so moments must be laid out like their parameter.
                like = parameter if key != "step" else tensor.to(parameter.device)
                self.optimiser.state[parameter][key] = torch.empty_like(like).copy_(tensor)
