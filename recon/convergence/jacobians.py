"""How far a map stretches vectors near one point. It needs no gradient, but uses one if it can."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

Map = Callable[[Tensor], Tensor]  # of flat vectors

_DENSE, _DENSE_WITHOUT_GRADIENT = 600, 2500  # the most unknowns for which the matrix is built
_VALUES_IN_A_BASIS = 2**25
_NUDGE = 2e-3  # of a typical entry: far above float32's rounding, and below the priors' thresholds


class Stretch(NamedTuple):
    """``|f(first) - f(second)| / |first - second|``, which was really seen."""

    ratio: float
    first: Tensor
    second: Tensor


@dataclass(frozen=True)
class Jacobian:
    """Of ``function`` at ``point``. Products are central differences, so any map will do."""

    function: Map
    point: Tensor
    effort: int  # Krylov steps for a large problem

    def __call__(self, direction: Tensor) -> Tensor:
        if self.matrix is not None:
            return self.matrix @ direction
        return self._difference(direction)

    @cached_property
    def matrix(self) -> Tensor | None:
        size = len(self.point)
        if size > (_DENSE if self._traced else _DENSE_WITHOUT_GRADIENT):
            return None
        return self._columns(self._difference)

    def stretch(self, within: Map = lambda v: v, less_identity: bool = False) -> Stretch:
        """The pair near the point that is moved apart the most, among differences that the
        projection ``within`` keeps. Its ratio is a lower bound on the Lipschitz constant."""
        shift = float(less_identity)

        def forward(vector: Tensor) -> Tensor:
            vector = within(vector)
            return self(vector) - shift * vector

        def normal(vector: Tensor) -> Tensor:
            return within(self._transposed(image := forward(vector)) - shift * image)

        if self.matrix is not None:
            direction = torch.linalg.svd(self._columns(forward).double()).Vh[0]
        else:  # with no transpose, take the best direction in a Krylov space of the map itself
            basis, small = self._arnoldi(normal if self._traced else forward, within)
            direction = torch.linalg.svd(small).Vh[0].to(basis) @ basis
        first, second = self._pair(within(direction.to(self.point)))
        apart = first.double() - second.double()
        moved = self.function(first).double() - self.function(second).double() - shift * apart
        return Stretch(float(moved.norm() / apart.norm()) if apart.any() else 0.0, first, second)

    def radius(self, within: Map = lambda v: v) -> float:
        """The spectral radius of the Jacobian, compressed by the projection ``within``."""

        def compressed(vector: Tensor) -> Tensor:
            return within(self(within(vector)))

        if self.matrix is None:
            square = self._arnoldi(compressed, within)[1][:-1]
        else:
            square = self._columns(compressed).double()
        return float(torch.linalg.eigvals(square).abs().max())

    @cached_property
    def _traced(self) -> tuple[Tensor, Tensor] | None:
        """The function's input and output, if gradients pass from one to the other."""
        with torch.enable_grad():
            source = self.point.clone().requires_grad_()
            try:
                output = self.function(source)
                probe = self._random()
                (back,) = torch.autograd.grad(output, source, probe, retain_graph=True)
            except RuntimeError:
                return None
        # A prior that detaches its input leaves a gradient that is there, but wrong.
        length = float(back.norm())
        agrees = (
            length > 0 and abs(float(probe @ self._difference(back)) - length**2) < 0.3 * length**2
        )
        return (source, output) if agrees else None

    def _transposed(self, vector: Tensor) -> Tensor:
        assert self._traced is not None
        return torch.autograd.grad(self._traced[1], self._traced[0], vector, retain_graph=True)[0]

    def _pair(self, direction: Tensor) -> tuple[Tensor, Tensor]:
        nudge = direction * self._step(direction)
        return self.point + nudge, self.point - nudge

    def _step(self, direction: Tensor) -> float:
        """The multiple of ``direction`` whose energy-weighted typical entry is the nudge."""
        squares = direction.double().square()
        typical = float(squares.square().sum() / squares.sum().clamp(min=1e-60)) ** 0.5
        return _NUDGE * self._scale / typical if typical > 1e-20 else 0.0

    @cached_property
    def _scale(self) -> float:
        return max(1.0, float(self.point.square().mean().sqrt()))

    def _difference(self, direction: Tensor) -> Tensor:
        first, second = map(self.function, self._pair(direction))
        return ((first - second) / (2 * self._step(direction) or 1)).nan_to_num(0, 0, 0)

    def _columns(self, apply: Map) -> Tensor:
        return torch.stack([apply(each) for each in torch.eye(len(self.point)).to(self.point)], 1)

    def _random(self) -> Tensor:
        return torch.randn(len(self.point), generator=torch.Generator().manual_seed(0)).to(
            self.point
        )

    def _arnoldi(self, apply: Map, within: Map) -> tuple[Tensor, Tensor]:
        """Orthonormal rows V, and the ``(k + 1, k)`` matrix that ``apply`` is on their span."""
        size = len(self.point)
        steps = max(4, min(self.effort, _VALUES_IN_A_BASIS // size))
        basis = self.point.new_zeros(steps + 1, size)
        small = torch.zeros(steps + 1, steps, dtype=torch.float64)
        basis[0] = torch.nn.functional.normalize(within(self._random()), dim=0)
        for step in range(steps):
            vector = apply(basis[step])
            for _ in range(2):
                parts = basis[: step + 1] @ vector
                vector = vector - parts @ basis[: step + 1]
                small[: step + 1, step] += parts.cpu()
            small[step + 1, step] = length = float(vector.norm())
            if length <= 1e-3 * float(small[:, step].norm()):  # what is left is rounding
                break
            basis[step + 1] = vector / length
        return basis[: step + 1], small[: step + 2, : step + 1]
