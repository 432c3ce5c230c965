"""An operator with a spectral basis folded in, so that solvers work on a few coefficient images."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from snapcube.sim.banded import banded_solver
from snapcube.sim.coded_kernels import folded_spread, folded_sum
from snapcube.sim.geometry import Geometry
from snapcube.sim.jit import Array, array, blank, in_parallel, linear, suits_kernels
from snapcube.sim.operator import LEAST_RIDGE, CodedSum, Operator


def expand(basis: Tensor, coefficients: Tensor) -> Tensor:
    """The cube whose plane p is ``sum_k basis[p, k] * coefficients[k]``."""
    if suits_kernels(basis, coefficients):
        out = blank((len(basis), *coefficients.shape[1:]), coefficients)
        multiply = torch.mul if len(coefficients) == 1 else torch.mm
        multiply(basis, coefficients.flatten(1), out=out.flatten(1))
        return out
    return torch.tensordot(basis, coefficients, 1)  # type: ignore[no-any-return]


def fold(operator: CodedSum, basis: Tensor) -> Operator:
    """``coefficients -> H expand(basis, coefficients)``, for a ``(plane, k)`` basis."""
    folded = Folded(operator, basis)
    if operator.is_sheared:
        return folded
    # Each coefficient lights one pixel, so this is again a coded sum, with signed codes.
    codes = folded.adjoint(basis.new_ones(operator.snapshot_shape))
    return Geometry(len(codes)).operator(codes)


@dataclass(frozen=True, eq=False)
class Folded:
    operator: CodedSum
    basis: Tensor

    @cached_property
    def gram(self) -> Tensor:
        """What HH' does to the first coefficient where it is smooth."""
        return self.operator.gram * self.basis[:, 0].square().sum()

    def gram_solver(self, seen: Tensor, ridge: Tensor) -> Callable[[Tensor], Tensor]:
        least = max(float(ridge.detach()), LEAST_RIDGE * float(self.gram.detach().mean()))
        solve = banded_solver(self.operator, self.basis @ self.basis.T, seen, least)
        if not self.operator.masks.requires_grad:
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
        in_parallel(folded_sum, len(out), self._work, array(cube), *self._arrays, out.numpy())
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
        in_parallel(folded_spread, out.shape[1], self._work, *arguments)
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
