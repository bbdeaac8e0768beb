"""Whether a step fits in memory, and what to tell a user when it does not."""

import torch
from torch import Tensor

from fuzzykernels import machine
from fuzzykernels.errors import UserError
from fuzzykernels.train.steps.state import State

CURE = "lower --batch-size or --image-size"


def is_exhausted(error: Exception) -> bool:
    """Whether an allocator raised the error. The CPU's has no type of its own."""
    is_typed = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return is_typed or "can't allocate memory" in str(error)


def check_step_fits(state: State, device: torch.device) -> None:
    """Refuse a step whose saved activations alone are too many: Linux would kill the process."""
    network, method = state.network.eval(), state.method
    weights, saved = {each.data_ptr() for each in network.state_dict().values()}, {}

    def count(tensor: Tensor) -> None:
        if (storage := tensor.untyped_storage()).data_ptr() not in weights:
            saved[storage.data_ptr()] = storage

    with torch.autograd.graph.saved_tensors_hooks(count, lambda _: torch.empty(0)):
        with torch.set_grad_enabled(not all(epoch.phase.frozen for epoch in method.plan())):
            features = network.features(network.blank_view(1))
        with torch.enable_grad():
            network.logits(features)
    rows = method.rows_per_step() // method.shard.size
    needed = rows * sum(map(len, saved.values()))
    needed //= 1 if method.settings.precision == "float32" else 2
    if needed > (available := machine.memory(device)):
        raise UserError(
            f"a step on {rows:,} views needs over {needed / 1e9:,.1f} GB, and {device} has "
            f"{available / 1e9:,.1f} GB; {CURE}"
        )
