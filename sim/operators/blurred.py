"""One exposure through real optics: motion, then the mask, then dispersion and blur."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from snapcube.sim.kernels.blur import collect, spread
from snapcube.sim.kernels.jit import Array, array, in_parallel, linear, suits_kernels
from snapcube.sim.kernels.simd import WIDTH, aligned, whole
from snapcube.sim.operators.base import Operator, checked
from snapcube.sim.operators.coded_sum import CodedSum
from snapcube.sim.operators.linalg import Map
from snapcube.sim.operators.preconditioning import approximate_solver


@dataclass(frozen=True)
class Taps:
    """For each line and plane, ``weights`` that begin ``starts`` pixels from the source."""

    starts: Array  # (line, plane)
    weights: Array  # (line, plane, tap)

    def power(self, frequencies: Tensor) -> Tensor:
        """The mean over the planes of the squared response, at a gain of one."""
        taps = torch.from_numpy(self.weights[:: 1 + len(self.weights) // 8]).flatten(0, 1)
        taps = taps[taps.sum(1) > 0]
        angles = 2 * torch.pi * torch.outer(torch.arange(taps.shape[1]), frequencies)
        taps = taps / taps.sum(1, keepdim=True)
        return ((taps @ angles.cos()) ** 2 + (taps @ angles.sin()) ** 2).mean(0).nan_to_num(1)


@dataclass(frozen=True, eq=False)
class Blurred(Operator):
    """Lines run along the dispersion, so arrays are ``turned`` if that is along y.

    ``masks`` is one for all planes, or one each. ``ideal`` is its nominal operator. With
    a ``basis``, the operator takes coefficients.
    """

    masks: Tensor
    along: Taps
    across: Taps
    extent: int  # pixels by which a line is longer on the detector
    turned: bool
    ideal: CodedSum
    motion: tuple[int, tuple[float, ...]] | None = None  # an axis of the cube, and centred taps
    basis: Tensor | None = None

    @property
    def nominal(self) -> CodedSum:
        return self.ideal

    @property
    def snapshot_shape(self) -> tuple[int, int]:
        lines, length = self.masks.shape[1], self.masks.shape[2] + self.extent
        return (length, lines) if self.turned else (lines, length)

    @cached_property
    def bleed(self) -> tuple[int, int]:
        def reach(taps: Taps, ideal: Array | int) -> int:
            ends = taps.starts + taps.weights.shape[2] - 1
            return int(max((ideal - taps.starts).max(), (ends - ideal).max()))

        places = self.nominal.places[:, 3 if self.turned else 4]
        reaches = [reach(self.across, 0), reach(self.along, places)][:: -1 if self.turned else 1]
        if self.motion:
            reaches[self.motion[0]] += len(self.motion[1]) // 2
        return reaches[0], reaches[1]

    @cached_property
    def spill(self) -> float:
        def least(taps: Taps) -> float:
            weights = np.sort(np.pad(taps.weights, [(0, 0), (0, 0), (0, 1)]))
            lit = weights[weights[..., -1] > 0]
            return float((lit[:, -2] / lit[:, -1]).min(initial=1))

        return max(least(self.across), least(self.along))

    @cached_property
    def gram(self) -> Tensor:
        """What R would be if all the light that reaches a pixel came through one cell."""
        if self.basis is not None:
            return replace(self, basis=None).gram * self.basis[:, 0].square().sum()
        gains = self.along.weights.sum(2, keepdims=True)
        along = Taps(self.along.starts, self.along.weights * gains)
        squared = replace(self, masks=self.masks.square(), along=along)
        return squared.response(self.masks.new_ones(self.along.starts.shape[1]))

    def response(self, spectrum: Tensor) -> Tensor:
        ones = self.masks.new_ones(1, *self.nominal.scene_shape)
        return replace(self, basis=spectrum[:, None].to(ones), motion=None).forward(ones)

    def in_basis(self, basis: Tensor) -> Blurred:
        return replace(self, basis=basis)

    def forward(self, cube: Tensor) -> Tensor:
        cube = checked(cube, self.cube_shape, "cube") if self.basis is None else cube
        if self._suits_kernels(cube):
            return linear(self._by_kernel, self.adjoint, cube)
        light = self.turn(self._moved(cube, False))
        if self.basis is not None:
            light = torch.einsum("pk,...kyx->...pyx", self.basis.to(cube), light)
        light, (top, left, rows, pitch) = light * self.masks.to(cube), self._frame
        lines, length = light.shape[-2:]
        out = light.new_zeros(*light.shape[:-3], rows * pitch)
        for places, shares in self._landings(cube):
            out = out.index_add(-1, places, (light * shares).flatten(-3))
        out = out.view(*out.shape[:-1], rows, pitch)
        return self.turn(out[..., top : top + lines, left : left + length + self.extent])

    def adjoint(self, snapshot: Tensor, onto: Tensor | None = None) -> Tensor:
        snapshot = checked(snapshot, self.snapshot_shape, "snapshot")
        count = self.along.starts.shape[1] if self.basis is None else self.basis.shape[1]
        if self._suits_kernels(snapshot[None]):
            cube = linear(partial(self._collected, count), self.forward, snapshot)
            return cube if onto is None else cube.add_(onto)
        (top, left, rows, pitch), (lines, length) = self._frame, self.masks.shape[-2:]
        margins = left, pitch - left - length - self.extent, top, rows - top - lines
        framed = torch.nn.functional.pad(self.turn(snapshot), margins).flatten(-2)
        light = self.masks.to(snapshot) * sum(
            framed[..., places].unflatten(-1, (-1, lines, length)) * shares
            for places, shares in self._landings(snapshot)
        )
        if self.basis is not None:
            light = torch.einsum("pk,...pyx->...kyx", self.basis.to(snapshot), light)
        cube = self._moved(self.turn(light), True)
        return cube if onto is None else cube + onto

    def _landings(self, like: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """For each tap: where each voxel lands in the flat frame, and the share that does."""
        (lines, length), pitch = self.masks.shape[-2:], self._frame[3]
        origins = (self._starts[..., 1] + np.arange(lines)[:, None]) * pitch + self._starts[..., 0]
        places = (
            torch.from_numpy(origins.T[..., None] + np.arange(length)).flatten().to(like.device)
        )
        weights = (torch.from_numpy(taps.weights).to(like) for taps in (self.along, self.across))
        along, across = (each.permute(2, 1, 0)[..., None] for each in weights)
        for down, first in enumerate(across):
            for right, second in enumerate(along):
                yield places + down * pitch + right, first * second

    def gram_solver(self, seen: Tensor, ridge: Tensor) -> Map:
        return approximate_solver(self, seen, ridge)

    def cropped(self, rows: slice, columns: slice) -> Blurred:
        lines, span = (columns, rows) if self.turned else (rows, columns)
        along, across = (Taps(t.starts[lines], t.weights[lines]) for t in (self.along, self.across))
        masks, ideal = self.masks[:, lines, span], self.ideal.cropped(rows, columns)
        return replace(self, masks=masks, along=along, across=across, ideal=ideal)

    def to(self, device: torch.device) -> Self:
        if (masks := self.masks.to(device)) is self.masks:
            return self
        return replace(self, masks=masks, ideal=self.ideal.to(device))

    def _suits_kernels(self, values: Tensor) -> bool:
        fixed = [self.masks] if self.basis is None else [self.masks, self.basis]
        plain = values.ndim == 3 and all(t.dtype == torch.float32 for t in (values, *fixed))
        return plain and suits_kernels(*fixed, linear_in=values)

    def _by_kernel(self, cube: Tensor) -> Tensor:
        values, parts = array(self.turn(self._moved(cube, False))), {}
        top, left, rows, pitch = self._frame
        lines, length = values.shape[1:]

        def work(start: int, stop: int) -> None:
            parts[start] = part = aligned(stop - start + rows - lines, pitch)
            spread(values, *self._tables, part, start, stop)

        in_parallel(work, lines, self._work)
        out = parts[0] if len(parts) == 1 else np.zeros((rows, pitch), np.float32)
        for start, part in sorted(parts.items()) if len(parts) > 1 else []:
            out[start : start + len(part)] += part
        out = out[top : top + lines, left : left + length + self.extent]
        return torch.from_numpy(np.array(out.T if self.turned else out, order="C"))

    def _collected(self, count: int, snapshot: Tensor) -> Tensor:
        (top, left, rows, pitch), (lines, length) = self._frame, self.masks.shape[1:]
        framed, out = aligned(rows, pitch), np.zeros((count, lines, length), np.float32)
        framed[top : top + lines, left : left + length + self.extent] = self.turn(snapshot).numpy()
        in_parallel(collect, lines, self._work, framed, *self._tables, out)
        return self._moved(self.turn(torch.from_numpy(out)), True).contiguous()

    def _moved(self, cube: Tensor, back: bool) -> Tensor:
        """Smear the scene, which is taken to go on as it is at its edge; or the adjoint of that."""
        if not self.motion:
            return cube
        (axis, taps), out = self.motion, torch.zeros_like(cube)
        length = cube.shape[axis - 2]
        for offset, tap in enumerate(taps, -(len(taps) // 2)):
            places = (torch.arange(length, device=cube.device) + offset).clamp(0, length - 1)
            if back:
                out = out.index_add(axis - 2, places, cube, alpha=tap)
            else:
                out = out.add(cube.index_select(axis - 2, places), alpha=tap)
        return out

    def turn(self, values: Tensor) -> Tensor:
        return values.mT if self.turned else values

    @property
    def _work(self) -> int:
        return 2 * self.along.starts.size * self.masks.shape[2]

    @cached_property
    def _frame(self) -> tuple[int, int, int, int]:
        """The detector's first line and column in an array with margins, and that array's size."""
        both = self.across, self.along
        top, left = (max(0, -int(taps.starts.min())) for taps in both)
        below, beyond = (int(t.starts.max()) + t.weights.shape[2] for t in both)
        lines, length = self.masks.shape[1:]
        pitch = whole(left + length + max(beyond, self.extent) + 3 * WIDTH)
        return top, left, top + lines + max(below, 1), pitch

    @cached_property
    def _starts(self) -> Array:
        top, left = self._frame[:2]
        return np.stack([self.along.starts + left, self.across.starts + top], 2)

    @cached_property
    def _tables(self) -> tuple[Array | None, Array, Array, Array, Array]:
        masks = aligned(*self.masks.shape[:2], whole(self.masks.shape[2]))
        masks[..., : self.masks.shape[2]] = self.masks.numpy()
        along, across = (np.ascontiguousarray(taps.weights) for taps in (self.along, self.across))
        return None if self.basis is None else array(self.basis), masks, along, across, self._starts
