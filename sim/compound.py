"""The operator of any instrument that is more than a plain coded sum."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from snapcube.sim.folded import fold
from snapcube.sim.iterative import Map
from snapcube.sim.operator import LEAST_RIDGE, CodedSum, Operator, checked
from snapcube.sim.optical import Optical


@dataclass(frozen=True, eq=False)
class Compound:
    """Exposures of one scene, and perhaps an uncoded camera with ``(channel, plane)`` responses.

    If there is more than one picture, a snapshot stacks them: the shots, then the side camera's
    channels, which have the scene's size and are padded with zeros.
    """

    shots: tuple[CodedSum | Optical, ...]
    side: Tensor | None = None
    basis: Tensor | None = None

    @property
    def nominal(self) -> CodedSum:
        first = self.shots[0]
        return first if isinstance(first, CodedSum) else first.nominal

    @property
    def cube_shape(self) -> tuple[int, int, int]:
        return self.nominal.cube_shape

    @property
    def scene_shape(self) -> tuple[int, int]:
        return self.nominal.scene_shape

    @property
    def snapshot_shape(self) -> tuple[int, int]:
        """Of one shot."""
        return self.shots[0].snapshot_shape

    @property
    def pictures(self) -> int:
        return len(self.shots) + (0 if self.side is None else len(self.side))

    @property
    def bleed(self) -> tuple[int, int]:
        return self.shots[0].bleed if isinstance(self.shots[0], Optical) else (0, 0)

    @property
    def gram(self) -> Tensor:
        """Of the first shot."""
        return self._parts[0].gram

    @cached_property
    def flat(self) -> Tensor:
        return self.response(self.nominal.masks.new_ones(self.cube_shape[0]))

    def response(self, spectrum: Tensor) -> Tensor:
        """The first shot's picture of a scene that has this spectrum everywhere."""
        return self.shots[0].response(spectrum)

    @cached_property
    def exposures(self) -> "list[CodedSum | Compound]":
        """Each shot, as an instrument by itself."""
        return [shot if isinstance(shot, CodedSum) else Compound((shot,)) for shot in self.shots]

    def folded(self, basis: Tensor) -> "Compound":
        return replace(self, basis=basis)

    def forward(self, cube: Tensor) -> Tensor:
        cube = checked(cube, self.cube_shape, "cube") if self.basis is None else cube
        pictures = [part.forward(cube) for part in self._parts]
        if self.pictures == 1:
            return pictures[0]
        return self._stacked(pictures, None if self.side is None else self._seen_by_side(cube))

    def adjoint(self, snapshot: Tensor, onto: Tensor | None = None) -> Tensor:
        shape = self.snapshot_shape if self.pictures == 1 else (self.pictures, *self.snapshot_shape)
        pictures, side = self._split(checked(snapshot, shape, "snapshot"))
        for part, picture in zip(self._parts, pictures, strict=True):
            onto = part.adjoint(picture, onto)
        assert onto is not None
        return onto if side is None else onto + self._from_side(side)

    def gram_solver(self, seen: Tensor, ridge: Tensor) -> Map:
        """One symmetric Gauss-Seidel sweep over the pictures, which stays below the true inverse.

        The side camera, which must have no missing pixels, is eliminated exactly: each shot is
        solved for what that camera leaves unknown.
        """
        usable, parts = self._split(seen)[0], self._parts
        if self.pictures == 1:
            return parts[0].gram_solver(seen, ridge)
        solved, inverse = parts, None
        if self.side is not None:
            mixing, least = (
                self._mixing.double(),
                max(float(ridge), LEAST_RIDGE * float(self.gram.mean())),
            )
            inverse = torch.linalg.inv(
                mixing @ mixing.T + least * torch.eye(len(mixing)).to(mixing)
            )
            if self.basis is not None:
                left = torch.eye(mixing.shape[1]).to(mixing) - mixing.T @ inverse @ mixing
                values, vectors = torch.linalg.eigh(left)
                root = (vectors * values.clamp(min=0).sqrt()).flip(1).to(self.basis)
                solved, ridge = self.folded(self.basis @ root)._parts, torch.tensor(least)
        solvers = [part.gram_solver(each, ridge) for part, each in zip(solved, usable, strict=True)]

        def by_side(values: Tensor) -> Tensor:
            assert inverse is not None
            return torch.tensordot(inverse.to(values), values, 1)  # type: ignore[no-any-return]

        def solve(residual: Tensor) -> Tensor:
            targets, side = self._split(residual)
            if side is not None:
                known = self._from_side(by_side(side))
                targets = [t - part.forward(known) for t, part in zip(targets, parts, strict=True)]
            answers = [torch.zeros_like(target) for target in targets]
            order, change = [*range(len(parts)), *range(len(parts) - 2, -1, -1)], None
            for turn, n in enumerate(order, 1):
                rest = targets[n] - ridge * answers[n]
                step = solvers[n](rest if change is None else rest - solved[n].forward(change))
                answers[n] = answers[n] + step
                if turn < len(order):
                    change = solved[n].adjoint(step, change)
            if side is not None:
                spread = sum(part.adjoint(a) for part, a in zip(parts, answers, strict=True))
                side = by_side(side - self._seen_by_side(torch.as_tensor(spread)))
            return self._stacked(answers, side)

        return solve

    def cropped(self, rows: slice, columns: slice) -> "Compound":
        if (rows.stop - rows.start, columns.stop - columns.start) == self.scene_shape:
            return self
        return replace(self, shots=tuple(shot.cropped(rows, columns) for shot in self.shots))

    def to(self, device: torch.device) -> "Compound":
        if self.nominal.masks.device == device:
            return self
        side = None if self.side is None else self.side.to(device)
        return Compound(tuple(shot.to(device) for shot in self.shots), side)

    @cached_property
    def _parts(self) -> list[Operator]:
        if self.basis is None:
            return list(self.shots)
        return [folded(shot, self.basis) for shot in self.shots]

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
        if self.pictures == 1:
            return [snapshot], None
        count, (rows, columns) = len(self.shots), self.scene_shape
        side = None if self.side is None else snapshot[..., count:, :rows, :columns]
        return list(snapshot[..., :count, :, :].unbind(-3)), side


Camera = CodedSum | Compound


def folded(operator: CodedSum | Optical | Compound, basis: Tensor) -> Operator:
    """``coefficients -> H expand(basis, coefficients)``, for a ``(plane, k)`` basis."""
    return fold(operator, basis) if isinstance(operator, CodedSum) else operator.folded(basis)


@dataclass(frozen=True, eq=False)
class Mosaicked:
    """A video camera behind a Bayer filter. It takes ``(frame, channel, y, x)``."""

    grey: Camera
    sites: Tensor  # (channel, y, x)

    def forward(self, cube: Tensor) -> Tensor:
        frames, rows, columns = self.grey.cube_shape
        channels = checked(cube, (frames, 3, rows, columns), "cube").unbind(-3)
        parts = [
            self.grey.forward(c) * site.to(c) for c, site in zip(channels, self.sites, strict=True)
        ]
        return parts[0] + parts[1] + parts[2]  # type: ignore[no-any-return]

    def adjoint(self, snapshot: Tensor) -> Tensor:
        snapshot = checked(snapshot, self.grey.snapshot_shape, "snapshot")
        return torch.stack(
            [self.grey.adjoint(snapshot * site.to(snapshot)) for site in self.sites], -3
        )
