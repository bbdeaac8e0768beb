"""A loss's declaration: its arguments, its equation and its steps.

Its checks, its operators, its module, its benchmark and its place in the parity suite follow.
"""

from collections.abc import Callable, Sequence
from dataclasses import make_dataclass
from typing import Any

import torch
from torch import Tensor

from fuzzykernels import backends
from fuzzykernels.backends import distributed
from fuzzykernels.backends.distributed import Group
from fuzzykernels.backends.interface import (
    SAVED_HEADER,
    Backward,
    Call,
    Forward,
    Gradients,
    GradOutputs,
    Losses,
)
from fuzzykernels.backends.pool import contiguous_like
from fuzzykernels.backends.reading import is_readable
from fuzzykernels.losses.dispatch import checks, operator, values
from fuzzykernels.losses.dispatch.arguments import Argument

Equation = Callable[[Call, Group], Losses]
# The losses, `saved` and `intermediate`.
Results = tuple[Losses, Tensor, Tensor | None]
# To a backward pass: `saved`, `intermediate`, the results' gradients, which views need one, any
# that the forward pass has written, and the number of processes.
Passed = tuple[Any, Tensor | None, GradOutputs, Sequence[bool], Gradients | None, int]

# Every loss, by its name and its variant's, as in "consistency_loss-kl".
DECLARED: dict[str, "Loss"] = {}


class Loss:
    """A loss whose steps are its backend's. A subclass adds steps of its own.

    Args:
        name: That of the public function or module.
        kind: That of its kernels. A backend that has none of this kind declines the loss.
        arguments: In the order of their roles, in which ``dispatch`` takes their values.
        equation: The reference, in PyTorch.
        has_total: Whether it returns a total and its two terms, or else one term.
        has_heads: Whether its views may be ``(batch, heads, classes)``.
        variant: The option of the public function that selects this declaration, if it has several.
    """

    has_joint = False
    has_rows = True
    """Whether it makes a loss of rows of scores. If not, it brings its own tests and benchmark."""
    is_average = True
    """Whether the mean of the processes' losses stands for the loss of their whole batch."""
    outputs = 1
    saved_roles: tuple[str, ...] = ("view", "scores", "rows", "classes")
    """Of the arguments that autograd keeps for the backward pass."""

    def __init__(
        self,
        name: str,
        kind: str,
        arguments: Sequence[Argument],
        equation: Equation,
        *,
        has_total: bool = False,
        has_heads: bool = True,
        variant: dict[str, str] | None = None,
    ) -> None:
        self.name, self.kind, self.equation, self.variant = name, kind, equation, variant or {}
        self.has_total, self.has_heads = has_total, has_heads
        self.outputs = 3 if has_total else self.outputs
        self.arguments = [each._replace(field=each.field or each.name) for each in arguments]
        self.fields = tuple(each.field for each in self.arguments)
        self.views = [each for each in self.arguments if each.role == "view"]
        self._contiguous = [
            each.field for each in self.arguments if each.role in ("rows", "classes", "state")
        ]
        roles: list[str] = [each.role for each in self.arguments]
        # Where the saved tensors end, the other tensors, and the numbers.
        self.saved = sum(map(roles.count, self.saved_roles))
        self.tensors = sum(map(roles.count, (*Loss.saved_roles, "state")))
        self.numbers = self.tensors + roles.count("number")
        self.bounds = [(n, *each.bounds) for n, each in enumerate(arguments) if each.bounds]
        constants = {
            "name": name,
            "kind": kind,
            "fields": self.fields,
            "has_total": has_total,
            "has_joint": self.has_joint,
            "is_upsampled": kind.startswith("upsampled"),
        }
        fields = [(field, Any, getattr(Call, field, None)) for field in self.fields]
        # From the values of its arguments. Those left out at the end have their defaults.
        self.call: Callable[..., Call] = make_dataclass(
            Call.__name__, fields, bases=(Call,), namespace=constants, eq=False
        )
        self._has_looked = False
        self.label = "-".join([name, *self.variant.values()])
        self.operator = operator.register(self)
        DECLARED[self.label] = self

    def restored(self, arguments: Sequence[Any]) -> Call:
        """``call`` for checked arguments whose strides a hook or a compiler may have changed."""
        call = self.call(*arguments[: len(self.fields)])
        for field in self._contiguous:
            if (tensor := getattr(call, field)) is not None:
                setattr(call, field, tensor.contiguous())
        return call

    def values_of(self, call: Call) -> tuple[Any, ...]:
        """The inverse of ``call``."""
        return tuple([getattr(call, field) for field in self.fields])

    def check(self, call: Call) -> None:
        """Refuse bad arguments by their public names, and leave them as the kernels take them."""
        class_dim = checks.class_dim(call.class_dim) if "class_dim" in self.fields else None
        given = [getattr(call, each.field) for each in self.views]
        views = checks.views([each.name for each in self.views], given, class_dim, self.has_heads)
        for argument, view in zip(self.views, views, strict=True):
            setattr(call, argument.field, view)
        self.check_others(call)

    def check_others(self, call: Call) -> None:
        """``check`` for the arguments after the views."""
        first = self.views[0].name
        for each in self.arguments[len(self.views) :]:
            setattr(call, each.field, each.check(each.name, getattr(call, each.field), call, first))

    def check_values(self, call: Call) -> None:
        """Reading a GPU's values makes the host wait, so there one look at a batch must do."""
        is_free = call.anchor.is_cpu
        if not is_free and (self._has_looked or not values.can_tell(call)):
            return
        if is_readable(call.anchor):
            for each in self.arguments:
                if each.check_values and isinstance(given := getattr(call, each.field), Tensor):
                    each.check_values(each.name, given, call)
            self._has_looked |= not is_free

    def trains(self, call: Call, with_gradients: bool) -> bool:
        """Whether the call is a step of training, in which all processes take part."""
        return with_gradients

    def at_once(self, call: Call, backend: str) -> Forward | None:
        """The forward pass in one call of the kernels, or None to leave it to ``in_steps``."""
        # The CPU's kernels notice doubtful logits and weights as they go, and then answer None.
        if backend != "cpu" or not call.from_logits:
            self.check_values(call)
        return backends.kernels(backend).forward(call, torch.is_grad_enabled())

    def in_steps(self, call: Call, backend: str, group: Group) -> Results:
        """The forward pass, with the processes' sums added up between its steps."""
        self.check_values(call)
        losses, intermediate = call.empty_losses(), self.empty_intermediate(call, backend)
        rows = losses[0] if call.has_row_losses else None
        tallies, joints = self.sums(call, backend, rows, intermediate)
        if group is not None and rows is None:
            tallies, joints = distributed.sum_parts(tallies, joints, group)
        return *self.finish(call, backend, tallies, joints, losses), intermediate

    def sums(self, call: Call, backend: str, *out: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """As ``Kernels.sums``."""
        return backends.kernels(backend).sums(call, *out)

    def finish(
        self, call: Call, backend: str, tallies: Tensor, joints: Tensor | None, losses: Losses
    ) -> tuple[Losses, Tensor]:
        """The losses and ``saved``."""
        return losses, backends.kernels(backend).finish(call, tallies, joints, losses)

    def traced(self, call: Call, backend: str, group: Group) -> Losses:
        """The losses through its registered operator."""
        return operator.call(self, call, backend, group)

    def gradients(self, arguments: Sequence[Any], backend: str, passed: Passed) -> Gradients:
        """The backward pass, in which the arguments that were not saved are None."""
        saved, intermediate, grad_outputs, needed, precomputed, scale = passed
        call = self.restored(arguments)
        intermediate = None if intermediate is None else intermediate.contiguous()
        room = precomputed or tuple([contiguous_like(call.anchor) if n else None for n in needed])
        given = Backward(saved, intermediate, grad_outputs, room, precomputed is not None, scale)
        self.backward(call, backend, given)
        return room

    def backward(self, call: Call, backend: str, given: Backward) -> None:
        """Fill ``given.gradients``."""
        backends.kernels(backend).backward(call, given)

    def empty_intermediate(self, call: Call, backend: str) -> Tensor | None:
        """Room for what the backward pass needs besides the arguments and ``saved``."""
        return None

    def empty_results(self, call: Call, backend: str) -> Results:
        """Tensors like those of ``in_steps``, for a tracer."""
        saved = call.anchor.new_empty(SAVED_HEADER, dtype=torch.float32)
        return call.empty_losses(), saved, self.empty_intermediate(call, backend)

    def empty_gradient(self, view: int, arguments: Sequence[Any], upstream: list[Tensor]) -> Tensor:
        """A tensor like one of ``gradients``, for a tracer."""
        return contiguous_like(arguments[0])
