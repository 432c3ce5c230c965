"""A capture of several pictures: shots through different masks, and an uncoded side camera."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from snapcube.sim.operators.base import LinearMap, Operator, bearable, checked
from snapcube.sim.operators.coded_sum import CodedSum
from snapcube.sim.operators.linalg import Map

Pictures = list[Tensor]
_ShotSolver = Callable[[Pictures], Pictures]


@dataclass(frozen=True, eq=False)
class Stacked(Operator):
    """Exposures of one scene, and perhaps an uncoded camera with ``(channel, plane)`` responses.

    A snapshot stacks the shots, and then the side camera's channels. Those have the scene's size,
    and are padded with zeros. With a ``basis``, the operator takes coefficients.
    """

    exposures: tuple[Operator, ...]
    side: Tensor | None = None
    basis: Tensor | None = None

    @property
    def shots(self) -> Sequence[Operator]:
        return self.exposures

    @property
    def nominal(self) -> CodedSum:
        return self.shots[0].nominal

    @property
    def snapshot_shape(self) -> tuple[int, int]:
        return self.shots[0].snapshot_shape

    @property
    def bleed(self) -> tuple[int, int]:
        return self.shots[0].bleed

    @property
    def gram(self) -> Tensor:
        """That of the first shot."""
        return self._parts[0].gram

    def response(self, spectrum: Tensor) -> Tensor:
        return self.shots[0].response(spectrum)

    def in_basis(self, basis: Tensor) -> Stacked:
        return replace(self, basis=basis)

    def with_side_gain(self, gain: float) -> Self:
        return self if self.side is None else replace(self, side=gain * self.side)

    def forward(self, cube: Tensor) -> Tensor:
        cube = checked(cube, self.cube_shape, "cube") if self.basis is None else cube
        pictures = [part.forward(cube) for part in self._parts]
        return self._stacked(pictures, None if self.side is None else self._seen_by_side(cube))

    def adjoint(self, snapshot: Tensor, onto: Tensor | None = None) -> Tensor:
        snapshot = checked(snapshot, (self.pictures, *self.snapshot_shape), "snapshot")
        pictures, side = self._split(snapshot)
        for part, picture in zip(self._parts, pictures, strict=True):
            onto = part.adjoint(picture, onto)
        assert onto is not None
        return onto if side is None else onto + self._from_side(side)

    def gram_solver(self, seen: Tensor, ridge: Tensor) -> Map:
        """The side camera, which must have no missing pixels, is eliminated exactly.

        The shots are then solved for what that camera leaves unknown.
        """
        usable, parts, least = self._split(seen)[0], self._parts, bearable(ridge, self.gram)
        solved, inverse = parts, None
        if self.side is not None:
            mixing = self._mixing.double()
            identity = torch.eye(len(mixing)).to(mixing)
            inverse = torch.linalg.inv(mixing @ mixing.T + float(least.mean()) * identity)
            if self.basis is not None:
                left = torch.eye(mixing.shape[1]).to(mixing) - mixing.T @ inverse @ mixing
                values, vectors = torch.linalg.eigh(left)
                root = (vectors * values.clamp(min=0).sqrt()).flip(1).to(self.basis)
                solved = self.in_basis(self.basis @ root)._parts
        apart = all(shot.is_diagonal for shot in self.shots) and not self.nominal.is_sheared
        # In a subspace, an exact solve would blow up the light that lies outside it.
        method = _pixel_solver if apart and self.basis is None else _sweep_solver
        by_shots = method(solved, usable, self._split(least.expand_as(seen))[0])

        def by_side(values: Tensor) -> Tensor:
            assert inverse is not None
            return torch.tensordot(inverse.to(values), values, 1)  # type: ignore[no-any-return]

        def solve(residual: Tensor) -> Tensor:
            targets, side = self._split(residual)
            if side is not None:
                known = self._from_side(by_side(side))
                targets = [t - part.forward(known) for t, part in zip(targets, parts, strict=True)]
            answers = by_shots(targets)
            if side is not None:
                spread = sum(part.adjoint(a) for part, a in zip(parts, answers, strict=True))
                side = by_side(side - self._seen_by_side(torch.as_tensor(spread)))
            return self._stacked(answers, side)

        return solve

    def cropped(self, rows: slice, columns: slice) -> Stacked:
        return replace(self, exposures=tuple(shot.cropped(rows, columns) for shot in self.shots))

    def to(self, device: torch.device) -> Self:
        if self.nominal.masks.device == device:
            return self
        side = None if self.side is None else self.side.to(device)
        return replace(self, exposures=tuple(shot.to(device) for shot in self.shots), side=side)

    @cached_property
    def _parts(self) -> list[LinearMap]:
        if self.basis is None:
            return list(self.shots)
        return [shot.in_basis(self.basis) for shot in self.shots]

    @cached_property
    def _mixing(self) -> Tensor:
        assert self.side is not None
        return self.side if self.basis is None else self.side @ self.basis

    def _seen_by_side(self, cube: Tensor) -> Tensor:
        return torch.einsum("ck,...kyx->...cyx", self._mixing.to(cube), cube)

    def _from_side(self, side: Tensor) -> Tensor:
        return torch.einsum("ck,...cyx->...kyx", self._mixing.to(side), side).contiguous()

    def _stacked(self, pictures: list[Tensor], side: Tensor | None) -> Tensor:
        stack = torch.stack(pictures, -3)
        if side is None:
            return stack
        below, beyond = (a - b for a, b in zip(self.snapshot_shape, self.scene_shape, strict=True))
        return torch.cat([stack, functional.pad(side, (0, beyond, 0, below))], -3)

    def _split(self, snapshot: Tensor) -> tuple[list[Tensor], Tensor | None]:
        count, (rows, columns) = len(self.shots), self.scene_shape
        side = None if self.side is None else snapshot[..., count:, :rows, :columns]
        return list(snapshot[..., :count, :, :].unbind(-3)), side


def _pixel_solver(parts: list[LinearMap], seen: Pictures, ridges: Pictures) -> _ShotSolver:
    """Exact, for shots in which each scene pixel lights one detector pixel."""
    ones, usable = torch.ones_like(seen[0]), torch.stack(seen, -1)
    codes = [part.adjoint(ones) for part in parts]
    gram = torch.stack([torch.stack([part.forward(c) for part in parts], -1) for c in codes], -1)
    gram = gram * usable[..., None] * usable[..., None, :] + torch.stack(ridges, -1).diag_embed()
    inverse = torch.cat([torch.linalg.inv(rows.double()).to(gram) for rows in gram.split(16)])

    def solve(targets: Pictures) -> Pictures:
        answers = (inverse * (torch.stack(targets, -1) * usable)[..., None, :]).sum(-1)
        return list(answers.unbind(-1))

    return solve


def _sweep_solver(parts: list[LinearMap], seen: Pictures, ridges: Pictures) -> _ShotSolver:
    """One symmetric Gauss-Seidel sweep over the shots, which stays below the true inverse."""
    solvers = [part.gram_solver(*each) for part, *each in zip(parts, seen, ridges, strict=True)]

    def solve(targets: Pictures) -> Pictures:
        answers = [torch.zeros_like(target) for target in targets]
        order, change = [*range(len(parts)), *range(len(parts) - 2, -1, -1)], None
        for turn, n in enumerate(order, 1):
            rest = targets[n] - ridges[n] * answers[n]
            step = solvers[n](rest if change is None else rest - parts[n].forward(change))
            answers[n] = answers[n] + step
            if turn < len(order):
                change = parts[n].adjoint(step, change)
        return answers

    return solve
