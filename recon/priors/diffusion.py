"""Explicit steps down a rounded, anisotropic total variation.

One step equals one sweep of ``tv`` from a zero dual. Having no dual to store, it runs about five
times as fast, and a solver whose prior is a few such steps scores above one with the exact prox.
"""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from snapcube.cubes.settings import Amount, Positive, Whole
from snapcube.recon.priors.spec import PriorSpec, Traits
from snapcube.recon.solvers import Prior
from snapcube.sim.kernels.jit import Array, array, blank, in_parallel, kernel, suits_kernels

_RUN = 2048  # values of a plane that are taken at once


class Diffusion(PriorSpec):
    """Explicit steps down a rounded TV, several times as fast as ``tv``.

    Each step is ``x += div(clip(rate * grad(x), sigma))``.

    Attributes
    ----------
    repeats
        The steps in each call.
    step
        The rate, as a share of the fastest stable one.
    across
        The weight of differences between planes.
    shared
        This share of the mean over the planes is set aside first, which spares their common detail.
    """

    repeats: Annotated[Whole, Field(ge=1, le=1000)] = 4
    step: Annotated[Positive, Field(le=1)] = 0.95
    across: Amount = 0.0
    shared: Annotated[Amount, Field(le=1)] = 0.0

    def make(self) -> Prior:
        return self

    @property
    def traits(self) -> Traits:
        return Traits(copies=1, joins_planes=bool(self.across or self.shared))

    def __call__(self, cube: Tensor, sigma: float) -> Tensor:
        rate = self.step / (4 + 2 * self.across**2)
        if not suits_kernels(cube):
            for _ in range(self.repeats):
                cube = self._on_torch(cube, sigma, rate)
            return cube
        numbers = np.array([sigma / rate, rate, self.across, self.shared], array(cube).dtype)
        if not (self.across or self.shared):
            out = blank(cube.shape, cube)
            given = array(cube), numbers, self.repeats, out.numpy()
            in_parallel(_each_plane, len(cube), cube.numel() * self.repeats // 2, *given)
            return out
        for _ in range(self.repeats):
            values, cube = array(cube), blank(cube.shape, cube)
            in_parallel(_all_planes, cube.shape[1], cube.numel(), values, numbers, cube.numpy())
        return cube

    def _on_torch(self, cube: Tensor, sigma: float, rate: float) -> Tensor:
        own = cube - self.shared * cube.mean(0)
        for axis, weight in ((2, 1.0), (1, 1.0), (0, self.across)):
            slope = own.diff(dim=axis, append=own.narrow(axis, -1, 1))
            flow = weight * torch.clamp(rate * weight * slope, -sigma, sigma)
            cube = cube + flow - flow.roll(1, axis)
        return cube


@kernel
def _clip(value: float, bound: float) -> float:
    return min(max(value, -bound), bound)


@kernel
def _spread(
    own: Array, at: int, columns: int, bound: float, rate: float, base: Array, out: Array
) -> None:
    """``out = base +`` the flow into the whole rows of a flat plane that start at ``own[at]``.

    They are its first row, its last, or rows between. They are taken as one line, and what that
    does across their ends is undone.
    """
    size, here = len(out), own[at:]
    above = own[at - columns :] if at else here
    below = own[at + columns :] if at + size < len(own) else here
    left, x, right = here, here[1:], here[2:]
    up, down, under, z = above[1:], below[1:], base[1:], out[1:]
    for i in range(size - 2):
        flow = _clip(left[i] - x[i], bound) + _clip(right[i] - x[i], bound)
        z[i] = under[i] + rate * (flow + _clip(up[i] - x[i], bound) + _clip(down[i] - x[i], bound))
    for i, inner in ((0, min(1, size - 1)), (size - 1, max(size - 2, 0))):
        flow = _clip(here[inner] - here[i], bound) + _clip(above[i] - here[i], bound)
        out[i] = base[i] + rate * (flow + _clip(below[i] - here[i], bound))
    for i in range(columns, size, columns):
        leak = rate * _clip(here[i] - here[i - 1], bound)
        out[i - 1], out[i] = out[i - 1] - leak, out[i] + leak


@kernel
def _each_plane(
    cube: Array, numbers: Array, repeats: int, out: Array, start: int, stop: int
) -> None:
    """All the repeats on one plane, while it is in the cache."""
    _, rows, columns = cube.shape
    size, spare = rows * columns, np.empty(rows * columns, cube.dtype)
    bound, rate = numbers[0], numbers[1]
    edges = (0, columns, max(size - columns, columns), size)
    for plane in range(start, stop):
        source, result = cube[plane].ravel(), out[plane].ravel()
        for repeat in range(repeats):
            target = result if (repeats - repeat) % 2 else spare
            for part in range(3):
                at, end = edges[part], edges[part + 1]
                if at < end:
                    _spread(source, at, columns, bound, rate, source[at:], target[at:end])
            source = target


@kernel
def _all_planes(cube: Array, numbers: Array, out: Array, start: int, stop: int) -> None:
    planes, rows, columns = cube.shape
    bound, rate, across, share = numbers[0], numbers[1], numbers[2], numbers[3] / np.float32(planes)
    flat, result = cube.reshape(planes, -1), out.reshape(planes, -1)
    far, pull = bound / across if across else bound, rate * across * across
    run, row = 1 + _RUN // columns, start
    scratch = np.empty((3, (run + 2) * columns), cube.dtype)
    common, own, base = scratch[0], scratch[1], scratch[2]
    while row < stop:
        end = min(row + run, stop, rows - 1) if 0 < row < rows - 1 else row + 1
        at, size = row * columns, (end - row) * columns
        up = columns if row else 0
        span = up + size + (columns if end < rows else 0)
        common[:] = 0
        for plane in range(planes):
            wide = flat[plane, at - up :]
            for i in range(span):
                common[i] += share * wide[i]
        for plane in range(planes):
            wide, x = flat[plane, at - up :], flat[plane, at:]
            before, after = flat[max(plane - 1, 0), at:], flat[min(plane + 1, planes - 1), at:]
            for i in range(span):
                own[i] = wide[i] - common[i]
            for i in range(size):
                base[i] = x[i] + pull * (_clip(before[i] - x[i], far) + _clip(after[i] - x[i], far))
            _spread(own[:span], up, columns, bound, rate, base, result[plane, at : at + size])
        row = end
