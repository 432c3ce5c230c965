"""The solvers' arithmetic between kernels.

torch would wake its own threads for each of these small steps. They then spin beside ours, and
pull the arrays into another core's cache: a video solve took a fifth longer that way.
"""

import math

import numpy as np
import torch
from torch import Tensor

from snapcube.sim.kernels.jit import Array, array, blank, in_parallel, kernel, suits_kernels

_RUN = 8192  # values that are summed in their own precision


def combined(a: float, x: Tensor, b: float, y: Tensor, weight: Tensor | None = None) -> Tensor:
    """``(a * x + b * y) * weight``."""
    given = (x, y) if weight is None else (x, y, weight)
    if suits_kernels(*given) and all(t.shape == x.shape and t.dtype == x.dtype for t in given):
        out = blank(x.shape, x)
        first, second, *rest = (array(t).ravel() for t in given)
        factors = np.array([a, b], first.dtype)
        arrays = factors, first, second, rest[0] if rest else None, out.numpy().ravel()
        in_parallel(_combine, len(first), len(first), *arrays)
        return out
    total = torch.add(a * x, y, alpha=b)
    return total if weight is None else total * weight


def added(base: Tensor, change: Tensor, weight: Tensor) -> Tensor:
    """``base + change * weight``, for tensors of one shape. ``change`` may be overwritten."""
    if not (suits_kernels(base, change, weight) and change.is_contiguous()):
        return torch.addcmul(base, change, weight)
    flat = [array(each).ravel() for each in (change, weight, base)]
    in_parallel(_add_to, change.numel(), change.numel(), *flat)
    return change


def lengths(new: Tensor, old: Tensor) -> tuple[float, float]:
    """``|new|`` and ``|new - old|``."""
    new, old = new.detach(), old.detach()
    if not suits_kernels(new, old):
        return float(torch.linalg.vector_norm(new)), float(torch.dist(new, old))
    sums = np.empty((-(-new.numel() // _RUN), 2))
    in_parallel(_squares, len(sums), new.numel(), array(new).ravel(), array(old).ravel(), sums)
    length, moved = sums.sum(axis=0)
    return math.sqrt(length), math.sqrt(moved)


@kernel
def _combine(
    factors: Array, x: Array, y: Array, weight: Array | None, out: Array, start: int, stop: int
) -> None:
    a, b, x, y, out = factors[0], factors[1], x[start:], y[start:], out[start:]
    if weight is None:
        for i in range(stop - start):
            out[i] = a * x[i] + b * y[i]
    else:
        scale = weight[start:]
        for i in range(stop - start):
            out[i] = (a * x[i] + b * y[i]) * scale[i]


@kernel
def _squares(new: Array, old: Array, sums: Array, start: int, stop: int) -> None:
    for run in range(start, stop):
        a, b = new[run * _RUN : (run + 1) * _RUN], old[run * _RUN :]
        squares = differences = np.float32(0)
        for i in range(len(a)):
            squares += a[i] * a[i]
            differences += (a[i] - b[i]) * (a[i] - b[i])
        sums[run, 0], sums[run, 1] = squares, differences


@kernel
def _add_to(change: Array, weight: Array, base: Array, start: int, stop: int) -> None:
    change, weight, base = change[start:], weight[start:], base[start:]
    for i in range(stop - start):
        change[i] = base[i] + change[i] * weight[i]
