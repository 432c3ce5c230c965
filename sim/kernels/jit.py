"""What the numba kernels share: how they are compiled, when they apply, and their threads.

Kernels are serial and release the GIL, since numba's own thread pools abort or deadlock beside
dask's and torch's. A kernel and its helpers live in one file: numba's cache does not notice a
change in another.
"""

import logging
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, cast

import numba
import numpy as np
import torch
from numba.core.compiler import Compiler
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd import forward_ad

Array = NDArray[Any]

log = logging.getLogger(__name__)
_LEAST_WORK_A_THREAD = 600_000  # with less, moving the data to another core costs the gain
_LINE = 64  # bytes in a cache line


class _Announced(Compiler):
    """numba's own pipeline, which runs only for a kernel that is not in the cache."""

    said = False

    def define_pipelines(self) -> Any:
        if not _Announced.said:
            _Announced.said = True
            log.info("Compiling for this processor. Later runs skip this step.")
        return super().define_pipelines()  # type: ignore[no-untyped-call]


# All of fastmath but the promise that no value is NaN or infinite: the divergence guard needs them.
_OPTIONS: dict[str, Any] = {
    "pipeline_class": _Announced,
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"afn", "arcp", "contract", "nsz", "reassoc"},
}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first use, and keep the machine code on disk if some folder is writable."""
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:
        return cast(Function, numba.njit(**_OPTIONS)(function))


def suits_kernels(*tensors: Tensor, linear_in: Tensor | None = None) -> bool:
    """Whether these are plain CPU tensors, which torch is not following in any way.

    One more, which the kernel is ``linear_in``, may need a gradient: ``linear`` gives that.
    """
    every = tensors if linear_in is None else (*tensors, linear_in)
    plain = all(t.is_cpu and t.dtype in (torch.float32, torch.float64) for t in every)
    return plain and not any(t.requires_grad for t in tensors) and not _is_followed(*every)


def _is_followed(*tensors: Tensor) -> bool:
    """Whether a trace, a transform such as ``vmap`` or a forward derivative must see each step."""
    return (
        torch._C._len_torch_dispatch_stack() > 0
        or torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or any(forward_ad.unpack_dual(t).tangent is not None for t in tensors)
    )


def array(tensor: Tensor) -> Array:
    return tensor.contiguous().numpy()


def blank(shape: tuple[int, ...], like: Tensor) -> Tensor:
    """An unset CPU tensor. NumPy asks for huge pages, so large ones fill faster than torch's."""
    memory = np.empty(math.prod(shape) * like.itemsize + _LINE, np.uint8)
    first = -memory.__array_interface__["data"][0] % _LINE  # a vector astride two lines is slow
    values = memory[first : first - _LINE].view(np.float32 if like.itemsize == 4 else np.float64)
    return torch.from_numpy(values.reshape(shape))


def in_parallel(function: Callable[..., None], count: int, work: int, *arguments: object) -> None:
    """Call ``function(*arguments, start, stop)`` on parts of ``range(count)``.

    ``work`` is about the number of values touched. torch's thread count sets the most threads.
    """
    parts = max(1, min(torch.get_num_threads(), count, work // _LEAST_WORK_A_THREAD))
    if parts == 1:
        function(*arguments, 0, count)
        return
    edges = [count * part // parts for part in range(parts + 1)]
    pool = _pool(os.getpid())
    others = [pool.submit(function, *arguments, *edges[n : n + 2]) for n in range(1, parts)]
    function(*arguments, *edges[:2])
    for other in others:
        other.result()


def linear(
    apply: Callable[[Tensor], Tensor], adjoint: Callable[[Tensor], Tensor], values: Tensor
) -> Tensor:
    """``apply(values)`` for a linear kernel, with gradients taken by its adjoint."""
    if not values.requires_grad:
        return apply(values)
    return _Linear.apply(apply, adjoint, values)  # type: ignore[no-any-return]


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, apply: Any, adjoint: Any, values: Tensor) -> Any:
        context.adjoint = adjoint
        return apply(values.detach())

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, None, Tensor]:
        return None, None, context.adjoint(gradients[0])


@cache
def _pool(_process: int) -> ThreadPoolExecutor:
    """A forked child has none of its parent's threads, so each process has its own pool."""
    return ThreadPoolExecutor(os.cpu_count(), "snapcube")
