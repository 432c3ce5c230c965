"""Share the host program's process: its torch devices, torch's defaults, and its memory.

snapcube works in float32 whatever default type the host has given torch, and changes no setting.
"""

import ctypes
import itertools
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from snapcube.cubes.errors import InputError

_CAPTURES_A_GPU = 4
_TURNS, _THREAD = itertools.count(), threading.local()
_TRIM = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
_LARGE = 300_000  # pixels. Below it, faulting memory in again would cost more than it is worth.


def most_threads(device: torch.device) -> int | None:
    """Each GPU that the name stands for has one worker, with a thread for each capture."""
    if device.type == "cpu":
        return None
    return _CAPTURES_A_GPU * (torch.cuda.device_count() if device == torch.device("cuda") else 1)


def this_threads(device: torch.device) -> torch.device:
    """Worker threads take the GPUs in turn, unless one was named."""
    if device != torch.device("cuda") or threading.current_thread() is threading.main_thread():
        return device
    if not hasattr(_THREAD, "turn"):
        _THREAD.turn = next(_TURNS)
    return torch.device("cuda", _THREAD.turn % torch.cuda.device_count())


def find_device(name: str | torch.device) -> torch.device:
    """The device called ``name``, once it has been seen to work."""
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0].partition(". ")[0]
        raise InputError(
            f"the device '{name}' is not available ({cause}). Use 'cpu', or install a build of "
            "torch that supports it."
        ) from error
    return device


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


def release_blocks(pixels: int) -> None:
    """Hand back what is kept. The next step asks for other sizes, which would pile on top."""
    if _TRIM and pixels > _LARGE:
        _TRIM(0)
