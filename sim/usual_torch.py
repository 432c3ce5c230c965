"""Work as under torch's own defaults, whatever the host program has made them, and change nothing.

torch's default type belongs to the whole process, so it cannot be set for one call. Instead, a
value that is float64 only because of that default is brought back to float32.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


@contextmanager
def usual_defaults() -> Iterator[None]:
    """A block, or a function, in which new tensors are float32 and on the CPU, in this thread."""
    with ExitStack() as stack:
        if torch.get_default_dtype() != torch.float32:
            stack.enter_context(_Float32())
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        yield


class _Float32(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        result, default = func(*args, **(kwargs or {})), torch.get_default_dtype()
        if not isinstance(result, Tensor) or result.dtype != default or func is Tensor.double:
            return result
        return result if _has(default, [args, [*(kwargs or {}).values()]]) else result.float()


def _has(kind: torch.dtype, given: object) -> bool:
    if isinstance(given, list | tuple):
        return any(_has(kind, each) for each in given)
    if isinstance(given, np.ndarray):
        return given.dtype.kind == "f" and given.itemsize >= kind.itemsize
    return given is kind or given is float or getattr(given, "dtype", None) is kind
