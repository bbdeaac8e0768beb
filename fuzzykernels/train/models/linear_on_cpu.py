"""A faster route for a large backbone's linear layers on a CPU."""

from collections.abc import Callable
from typing import Any

from torch.nn import functional
from torch.overrides import TorchFunctionMode


class linear_as_convolution(TorchFunctionMode):
    """A context in which linear layers run as 1×1 convolutions, with the same values.

    torch gives matrix products to MKL and convolutions to oneDNN, which is half again as fast on
    AMD's processors.
    """

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        if function is not functional.linear or keywords or len(arguments) != 3:
            return function(*arguments, **(keywords or {}))
        inputs, weight, bias = arguments
        pixels = inputs.reshape(1, -1, 1, inputs.shape[-1]).permute(0, 3, 1, 2)
        outputs = functional.conv2d(pixels, weight[:, :, None, None], bias)
        return outputs.permute(0, 2, 3, 1).reshape(*inputs.shape[:-1], len(weight))
