"""A loss as two registered operators, for torch.compile, torch.export and tensor subclasses.

Eager calls avoid them, since at the papers' sizes torch's dispatcher costs more than the kernels.
"""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from fuzzykernels.backends import distributed
from fuzzykernels.backends.distributed import Group
from fuzzykernels.backends.interface import Call, Losses
from fuzzykernels.losses.dispatch import autograd

if TYPE_CHECKING:
    from fuzzykernels.losses.dispatch.declaration import Loss

_OPTIONS = ("int", "SymInt", "float", "bool", "str")


def register(loss: "Loss") -> Any:
    """The operator of the forward pass. It returns the losses, ``saved`` and any intermediate."""
    name, count = f"fuzzykernels::{loss.label.replace('-', '_')}", len(loss.arguments)
    types = [each.role if each.role in _OPTIONS else "Tensor?" for each in loss.arguments]
    own = ", ".join(f"{types[n]} {each.name}" for n, each in enumerate(loss.arguments))
    given = "Tensor saved, Tensor? intermediate, Tensor[] grad_outputs, bool[] needed, int scale"
    views = [autograd.VIEWS.index(each.field) for each in loss.views]
    read_backward = {*range(loss.saved), *(position for position, *_ in loss.bounds)}

    def listed(losses: Losses, saved: Tensor, intermediate: Tensor | None) -> list[Tensor]:
        return [*losses, saved] if intermediate is None else [*losses, saved, intermediate]

    def forward(*arguments: Any) -> list[Tensor]:
        backend, group = arguments[count:]
        return listed(*loss.in_steps(loss.restored(arguments), backend, distributed.named(group)))

    def backward(*arguments: Any) -> list[Tensor]:
        backend, saved, intermediate, grad_outputs, needed, scale = arguments[count:]
        passed = saved.contiguous(), intermediate, tuple(grad_outputs), needed, None, scale
        return [each for each in loss.gradients(arguments, backend, passed) if each is not None]

    def fake_backward(*arguments: Any) -> list[Tensor]:
        grad_outputs, needed, _ = arguments[-3:]
        return [loss.empty_gradient(n, arguments, grad_outputs) for n in range(3) if needed[n]]

    def save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
        read = [inputs[n] if n in read_backward else None for n in range(loss.numbers)]
        saved, intermediate = (*output[loss.outputs :], None)[:2]
        ctx.save_for_backward(*read, saved, intermediate)
        ctx.mark_non_differentiable(*output[loss.outputs :])
        ctx.layouts = autograd.layouts([*read, saved, intermediate])
        *ctx.options, group = inputs[loss.numbers :]
        ctx.scale = distributed.size(distributed.named(group))

    def differentiate(ctx: Any, grad_outputs: list[Tensor]) -> tuple[Tensor | None, ...]:
        autograd.refuse_second_derivative()
        autograd.refuse_batched(tuple(grad_outputs))
        *read, saved, intermediate = autograd.unchanged(ctx.saved_tensors, ctx.layouts)
        needed = [n in views and ctx.needs_input_grad[views.index(n)] for n in range(3)]
        passed = saved, intermediate, grad_outputs[: loss.outputs], needed, ctx.scale
        found = iter(backward_operator(*read, *ctx.options, *passed))
        by_views = [next(found) if needed[n] else None for n in views]
        return *by_views, *[None] * (len(ctx.needs_input_grad) - len(views))

    def define(name: str, function: Any, rest: str) -> Any:
        schema = f"({own}, str backend, {rest}) -> Tensor[]"
        return torch.library.custom_op(name, function, mutates_args=(), schema=schema)

    forward_operator = define(name, forward, "str? group")
    backward_operator = define(f"{name}_backward", backward, given)
    forward_operator.register_fake(
        lambda *arguments: listed(
            *loss.empty_results(loss.call(*arguments[:count]), arguments[count])
        )
    )
    backward_operator.register_fake(fake_backward)
    forward_operator.register_autograd(differentiate, setup_context=save)
    return forward_operator


def call(loss: "Loss", checked: Call, backend: str, group: Group) -> Losses:
    """A loss through its operator. Numbers go as tensors, so that a schedule compiles once."""
    arguments = list(loss.values_of(checked))
    for n in range(loss.tensors, loss.numbers):
        if not isinstance(arguments[n], Tensor):
            one = torch.ones((), dtype=torch.float32, device=checked.anchor.device)
            arguments[n] = one * arguments[n]
    return tuple(loss.operator(*arguments, backend, distributed.name_of(group))[: loss.outputs])
