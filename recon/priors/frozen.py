"""A damped symmetric filter whose weights a guide sets once. It provably contracts."""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from snapcube.cubes.errors import InputError
from snapcube.cubes.settings import Amount, Positive, Whole
from snapcube.recon.priors.spec import PriorSpec, Traits
from snapcube.recon.solvers import Prior
from snapcube.sim.kernels.jit import Array, array, blank, in_parallel, kernel, linear, suits_kernels

Share = Annotated[Amount, Field(le=1)]


class FrozenSpec(PriorSpec):
    """A symmetric linear filter whose weights are set once, from a guide. It provably contracts.

    Attributes
    ----------
    guide
        The recipe whose result sets the weights.
    edge, floor
        Neighbours that differ by d in the guide are tied by ``floor + (1 - floor) / (1 + (d /
        edge)^2)``.
    joint
        The share of d that is taken over all planes, and not in the voxel's own.
    across
        Multiplies the ties between planes.
    first
        Multiplies the ties in the first plane.
    damping
        The filter is multiplied by one less this, which is its Lipschitz constant.
    repeats
        How often it is applied in each call.
    """

    guide: str = "fast"
    edge: Positive = 0.02
    floor: Share = 0.02
    joint: Share = 0.0
    across: Share = 0.0
    first: Share = 1.0
    damping: Annotated[Positive, Field(le=1)] = 1e-3
    repeats: Annotated[Whole, Field(ge=1, le=100)] = 2

    def make(self) -> Prior:
        raise InputError(
            "the prior 'frozen' takes its guide from a snapshot. Name it as a stage's own prior."
        )

    def guided_by(self, guide: Tensor) -> Prior:
        ties = []
        for axis in (2, 1, 0):
            squares = guide.diff(dim=axis, append=guide.narrow(axis, -1, 1)).square()
            squares = squares.lerp(squares.mean(0), self.joint)
            tie = self.floor + (1 - self.floor) / (1 + squares / self.edge**2)
            tie.narrow(axis, -1, 1).zero_()
            tie[0] *= self.first
            ties.append(tie * (1 if axis else self.across) / (4.2 + 2 * self.across))
        return SymmetricFilter(
            torch.stack(ties[: 3 if self.across else 2]), self.damping, self.repeats
        )

    @property
    def traits(self) -> Traits:
        return Traits(40, 8, guide=self.guide)


@dataclass(frozen=True)
class SymmetricFilter:
    """``(1 - damping) (I - L)^repeats``, where L is the Laplacian of the graph with these ``ties``.

    Ties are not negative, and those of a voxel sum to at most one. So I - L is symmetric with
    rows that are not negative and sum to one, and its norm is one.
    """

    ties: Tensor  # (axis, plane, y, x): to the next voxel along x, y and the planes
    damping: float
    repeats: int

    @property
    def lipschitz(self) -> float:
        return 1 - self.damping

    @property
    def firmly_nonexpansive(self) -> bool:
        return self.repeats % 2 == 0  # an even power has no negative eigenvalue

    def __call__(self, cube: Tensor, sigma: float) -> Tensor:
        if suits_kernels(self.ties, linear_in=cube):
            return linear(self._by_kernel, self._by_kernel, cube)
        for _ in range(self.repeats):
            axes = zip(self.ties, (2, 1, 0), strict=False)
            flows = [(tie * (cube.roll(-1, axis) - cube), axis) for tie, axis in axes]
            cube = cube + sum(flow - flow.roll(1, axis) for flow, axis in flows)
        return cube * self.lipschitz

    def _by_kernel(self, cube: Tensor) -> Tensor:
        ties = array(self.ties).reshape(len(self.ties), len(cube), -1)
        for left in reversed(range(self.repeats)):
            values, cube = array(cube).reshape(len(cube), -1), blank(cube.shape, cube)
            gain = values.dtype.type(1 if left else self.lipschitz)
            given = values, ties, cube.shape[2], gain, cube.numpy().reshape(len(cube), -1)
            in_parallel(_filter, len(cube), 2 * cube.numel(), *given)
        return cube


@kernel
def _filter(
    planes: Array, ties: Array, columns: int, gain: float, out: Array, start: int, stop: int
) -> None:
    """On flat planes. A tie that would cross an edge is zero."""
    count, size = planes.shape
    for plane in range(start, stop):
        x, z = planes[plane], out[plane]
        z[:] = 0
        for axis, offset in ((0, 1), (1, columns)):
            tie, ahead, later = ties[axis, plane], x[offset:], z[offset:]
            for i in range(size - offset):
                z[i] += tie[i] * (ahead[i] - x[i])
            for i in range(size - offset):
                later[i] += tie[i] * (x[i] - ahead[i])
        for other in (plane - 1, plane + 1):
            if len(ties) == 3 and 0 <= other < count:
                tie, beside = ties[2, min(plane, other)], planes[other]
                for i in range(size):
                    z[i] += tie[i] * (beside[i] - x[i])
        for i in range(size):
            z[i] = gain * (x[i] + z[i])
