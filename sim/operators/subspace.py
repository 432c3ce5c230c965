"""Operators that act on the coefficients of a spectral basis, which are fewer than the planes."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional

from snapcube.sim.kernels.banded import banded_solver
from snapcube.sim.kernels.coded_sum import subspace_spread, subspace_sum
from snapcube.sim.kernels.jit import Array, array, blank, in_parallel, linear, suits_kernels
from snapcube.sim.operators.base import bearable
from snapcube.sim.operators.linalg import Map

if TYPE_CHECKING:
    from snapcube.sim.operators.coded_sum import CodedSum


def expand(basis: Tensor, coefficients: Tensor) -> Tensor:
    """The cube whose plane p is ``sum_k basis[p, k] * coefficients[k]``."""
    if suits_kernels(basis, coefficients):
        out = blank((len(basis), *coefficients.shape[1:]), coefficients)
        multiply = torch.mul if len(coefficients) == 1 else torch.mm
        multiply(basis, coefficients.flatten(1), out=out.flatten(1))
        return out
    return torch.tensordot(basis, coefficients, 1)  # type: ignore[no-any-return]


@dataclass(frozen=True, eq=False)
class InSubspace:
    """A single disperser after a ``(plane, k)`` basis. It never builds the cube."""

    operator: CodedSum
    basis: Tensor

    @cached_property
    def gram(self) -> Tensor:
        """What HH' does to the first coefficient where it is smooth."""
        return self.operator.gram * self.basis[:, 0].square().sum()

    def gram_solver(self, seen: Tensor, ridge: Tensor) -> Map:
        least = bearable(ridge, self.gram)
        masks, places = self.operator.masks, self.operator.places
        solve = banded_solver(masks, places, self.basis @ self.basis.T, seen, least)
        if not masks.requires_grad:
            return solve

        def traced(residual: Tensor) -> Tensor:
            """A correction that is zero, but whose gradient is that of the inverse."""
            answer = solve(residual.detach())
            return answer + solve(residual - self.forward(self.adjoint(answer)) - least * answer)

        return traced

    def forward(self, cube: Tensor) -> Tensor:
        if not suits_kernels(self.basis, self.operator.masks, linear_in=cube):
            return self.operator.forward(expand(self.basis, cube))
        return linear(self._sum, self.adjoint, cube)

    def _sum(self, cube: Tensor) -> Tensor:
        out = blank(self.operator.snapshot_shape, cube)
        in_parallel(subspace_sum, len(out), self._work, array(cube), *self._arrays, out.numpy())
        return out

    def adjoint(self, snapshot: Tensor, onto: Tensor | None = None) -> Tensor:
        if onto is not None and suits_kernels(snapshot, onto, self.basis, self.operator.masks):
            return self._spread(snapshot, onto)
        if suits_kernels(self.basis, self.operator.masks, linear_in=snapshot):
            spread = linear(self._spread, self.forward, snapshot)
        else:
            spread = expand(self.basis.T, self.operator.adjoint(snapshot))
        return spread if onto is None else onto + spread

    def _spread(self, snapshot: Tensor, onto: Tensor | None = None) -> Tensor:
        if onto is None:
            onto = snapshot.new_zeros(self.basis.shape[1], *self.operator.scene_shape)
        out = blank(onto.shape, onto)
        arguments = array(snapshot), *self._arrays, array(onto), out.numpy()
        in_parallel(subspace_spread, out.shape[1], self._work, *arguments)
        return out

    @cached_property
    def _arrays(self) -> tuple[Array, Array, Array]:
        planes, count = self.basis.shape
        basis = functional.pad(self.basis, (0, -count % 4, 0, -planes % 4))
        return array(basis), array(self.operator.masks), self.operator.places

    @property
    def _work(self) -> int:
        planes, rows, columns = self.operator.cube_shape
        return planes * rows * columns


def cosines(planes: int, count: int) -> torch.Tensor:
    """``(plane, count)``: the slowest orthonormal cosines, the constant first."""
    angles = torch.outer(torch.arange(planes) + 0.5, torch.arange(min(count, planes)) / planes)
    return torch.nn.functional.normalize(torch.cos(torch.pi * angles), dim=0)
