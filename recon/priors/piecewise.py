"""A prior for scenes of flat patches and points, whose spectra may be anything."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from snapcube.cubes.settings import Amount, Positive, Whole
from snapcube.recon.priors.spec import PriorSpec, Traits
from snapcube.recon.solvers import Prior
from snapcube.sim.kernels.jit import Array, array, blank, in_parallel, kernel, suits_kernels

_RATE = 0.225  # nine tenths of the fastest stable one


class Piecewise(PriorSpec):
    """Steps down a TV whose edges the planes share, and which spares tall ones. It clips at zero.

    Attributes
    ----------
    repeats
        The steps in each call.
    joint
        The share of an edge's squared height that is the mean over the planes.
    knee
        An edge of this height is smoothed half as hard as under TV.
    """

    repeats: Annotated[Whole, Field(ge=1, le=1000)] = 2
    joint: Annotated[Amount, Field(le=1)] = 0.85
    knee: Positive = 0.3

    def make(self) -> Prior:
        return self

    @property
    def traits(self) -> Traits:
        return Traits(copies=1, joins_planes=bool(self.joint))

    def __call__(self, cube: Tensor, sigma: float) -> Tensor:
        numbers = [sigma / _RATE + 1e-12, self.joint, 1 / self.knee, _RATE]
        for _ in range(self.repeats):
            if suits_kernels(cube):
                values, cube = array(cube), blank(cube.shape, cube)
                given = values, np.array(numbers, values.dtype), cube.numpy()
                in_parallel(_step, cube.shape[1], 2 * cube.numel(), *given)
            else:
                cube = _step_on_torch(cube, *numbers)
        return cube


def _step_on_torch(cube: Tensor, bound: float, joint: float, bend: float, rate: float) -> Tensor:
    out = cube
    for axis in (1, 2):
        slope = cube.diff(dim=axis, append=cube.narrow(axis, -1, 1))
        height = (slope.square().lerp(slope.square().mean(0), joint) + 1e-20).sqrt()
        flow = rate * bound * slope / (height.clamp(min=bound) * (1 + bend * height))
        out = out + flow - flow.roll(1, axis)
    return torch.clamp(out, min=0)


@kernel
def _step(cube: Array, numbers: Array, out: Array, start: int, stop: int) -> None:
    planes, rows, columns = cube.shape
    bound, bend, most = numbers[0], numbers[2], numbers[0] * numbers[3]
    one, zero = np.float32(1), np.float32(0)
    own, share = one - numbers[1], numbers[1] / np.float32(planes)
    across, down = np.empty(columns, cube.dtype), np.empty(columns, cube.dtype)
    above, beside = np.zeros((planes, columns), cube.dtype), np.zeros(columns + 1, cube.dtype)
    spare = np.empty(columns, cube.dtype)
    for row in range(max(start - 1, 0), stop):  # the row before gives only the flow out of it
        across[:], down[:] = 0, 0
        for plane in range(planes):
            x, below = cube[plane, row], cube[plane, min(row + 1, rows - 1)]
            right = x[1:]
            for i in range(columns - 1):
                across[i] += share * (right[i] - x[i]) * (right[i] - x[i])
            for i in range(columns):
                down[i] += share * (below[i] - x[i]) * (below[i] - x[i])
        for plane in range(planes):
            x, below = cube[plane, row], cube[plane, min(row + 1, rows - 1)]
            right, onward, up = x[1:], beside[1:], above[plane]
            result = out[plane, row] if row >= start else spare
            for i in range(columns - 1):
                slope = right[i] - x[i]
                height = np.sqrt(own * slope * slope + across[i])
                onward[i] = most * slope / (max(height, bound) * (one + bend * height))
            for i in range(columns):
                slope = below[i] - x[i]
                height = np.sqrt(own * slope * slope + down[i])
                flow = most * slope / (max(height, bound) * (one + bend * height))
                result[i] = max(x[i] + onward[i] - beside[i] + flow - up[i], zero)
                up[i] = flow
