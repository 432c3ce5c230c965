"""The linear part of every instrument: code each plane, shift it, and add them up."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from snapcube.sim.kernels.arithmetic import combined
from snapcube.sim.kernels.coded_sum import coded_spread, coded_sum
from snapcube.sim.kernels.jit import Array, array, blank, in_parallel, suits_kernels
from snapcube.sim.operators.base import LinearMap, Operator, checked
from snapcube.sim.operators.linalg import Map
from snapcube.sim.operators.subspace import InSubspace


@dataclass(frozen=True, eq=False)
class CodedSum(Operator):
    """``y = sum_p shift_p(code_p * x_p)``, from ``(plane, y, x)`` to ``(y, x)``.

    Each code is a window of one of ``masks``. Row ``p`` of ``places`` holds which mask, the
    window's first row and column in it, and the first row and column that the plane lights on the
    detector. Cubes, snapshots and masks may have leading batch dimensions.
    """

    masks: Tensor
    places: Array
    size: tuple[int, int]
    is_diagonal = True

    @classmethod
    def of_codes(cls, codes: Tensor) -> CodedSum:
        """The operator whose ``(plane, y, x)`` codes all fall on the same pixels."""
        places = np.outer(np.arange(len(codes)), [1, 0, 0, 0, 0])
        return cls(codes.contiguous(), places, (codes.shape[1], codes.shape[2]))

    @property
    def cube_shape(self) -> tuple[int, int, int]:
        return (len(self.places), *self.size)

    @cached_property
    def snapshot_shape(self) -> tuple[int, int]:
        down, right = self.places[:, 3:].max(axis=0).tolist()
        return self.size[0] + down, self.size[1] + right

    @cached_property
    def is_sheared(self) -> bool:
        """Whether the planes of one scene pixel land on different detector pixels."""
        return self.snapshot_shape != self.size

    @property
    def nominal(self) -> CodedSum:
        return self

    @property
    def codes(self) -> Tensor:
        """``(plane, y, x)``: the share of each voxel that reaches the detector."""
        if self.masks.shape[-3:] == self.cube_shape:
            return self.masks
        windows = [self._window(self.masks[..., m, :, :], y, x) for m, y, x, _, _ in self.places]
        return torch.stack(windows, -3)

    @cached_property
    def gram(self) -> Tensor:
        """R = HH', the sum of the squared codes. Each voxel lights one pixel, so it is diagonal."""
        gram = self.masks.new_zeros(*self.masks.shape[:-3], *self.snapshot_shape)
        for code, lit in self._landings(gram):
            lit.addcmul_(code, code)
        return gram

    def gram_solver(self, seen: Tensor, ridge: Tensor) -> Map:
        gain = seen / (self._gram_or_infinity + ridge)
        return lambda residual: combined(1, residual, 0, residual, gain)

    @cached_property
    def unlit(self) -> Array:
        """``(y, x)``: the scene's pixels that are closed in every plane."""
        if not self.is_sheared:
            return array(self.gram == 0)
        return array((self.masks == 0).all(0))

    def response(self, spectrum: Tensor) -> Tensor:
        snapshot = self.masks.new_zeros(*self.masks.shape[:-3], *self.snapshot_shape)
        for value, (code, lit) in zip(spectrum.tolist(), self._landings(snapshot), strict=True):
            lit.add_(code, alpha=value)
        return snapshot

    def forward(self, cube: Tensor) -> Tensor:
        cube = checked(cube, self.cube_shape, "cube")
        if cube.ndim == self.masks.ndim == 3 and suits_kernels(cube, self.masks):
            out = blank(self.snapshot_shape, cube)
            arguments = array(cube), array(self.masks), self.places, out.numpy()
            in_parallel(coded_sum, len(out), cube.numel(), *arguments)
            return out
        light = cube * self.codes.to(cube)
        if not self.is_sheared:
            return light.sum(-3)
        out = light.new_zeros(*light.shape[:-3], self.snapshot_shape[0] * self.snapshot_shape[1])
        out = out.index_add(-1, self._pixels.to(out.device), light.flatten(-3))
        return out.unflatten(-1, self.snapshot_shape)  # type: ignore[no-any-return]

    def adjoint(self, snapshot: Tensor, onto: Tensor | None = None) -> Tensor:
        snapshot = checked(snapshot, self.snapshot_shape, "snapshot")
        given = [snapshot] if onto is None else [snapshot, checked(onto, self.cube_shape, "cube")]
        single = snapshot.ndim == 2 and self.masks.ndim == 3 and given[-1].ndim <= 3
        if single and suits_kernels(self.masks, *given):
            out, base = blank(self.cube_shape, snapshot), None if onto is None else array(onto)
            arguments = array(snapshot), array(self.masks), self.places, base, out.numpy()
            in_parallel(coded_spread, self.size[0], out.numel(), *arguments)
            return out
        codes, seen = self.codes.to(snapshot), self.unshear(snapshot)
        return codes * seen if onto is None else torch.addcmul(onto, codes, seen)

    def unshear(self, snapshot: Tensor) -> Tensor:
        """For each voxel, the value of the pixel that it lights. It broadcasts to a cube."""
        if not self.is_sheared:
            return snapshot.unsqueeze(-3)
        if snapshot.is_cpu:
            return self._windows(snapshot)
        read = snapshot.flatten(-2).index_select(-1, self._pixels.to(snapshot.device))
        return read.unflatten(-1, self.cube_shape)  # type: ignore[no-any-return]

    def in_basis(self, basis: Tensor) -> LinearMap:
        operator = InSubspace(self, basis)
        if self.is_sheared:
            return operator
        # Each coefficient lights one pixel, so this is again a coded sum, with signed codes.
        return CodedSum.of_codes(operator.adjoint(basis.new_ones(self.snapshot_shape)))

    def cropped(self, rows: slice, columns: slice) -> CodedSum:
        size = rows.stop - rows.start, columns.stop - columns.start
        if size == self.size:
            return self
        below, beyond = self.places[:, 1:3].max(axis=0)
        masks = self.masks[
            ..., rows.start : rows.stop + below, columns.start : columns.stop + beyond
        ]
        masks = blank(masks.shape, masks).copy_(masks) if suits_kernels(masks) else masks
        return CodedSum(masks, self.places, size)

    def to(self, device: torch.device) -> Self:
        masks = self.masks.to(device)
        return self if masks is self.masks else replace(self, masks=masks)

    @cached_property
    def _gram_or_infinity(self) -> Tensor:
        return torch.where(self.gram > 0, self.gram, torch.inf)

    @cached_property
    def _pixels(self) -> Tensor:
        """The number of the pixel that each voxel lights."""
        rows, columns = self.snapshot_shape
        numbers = torch.arange(rows * columns, device=self.masks.device)
        return self._windows(numbers.view(rows, columns)).flatten()

    def _windows(self, snapshot: Tensor) -> Tensor:
        return torch.stack([self._window(snapshot, y, x) for y, x in self.places[:, 3:]], -3)

    def _landings(self, snapshot: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Each plane's code, and the part of ``snapshot`` that it lights."""
        for mask, top, left, down, right in self.places:
            code = self._window(self.masks[..., mask, :, :], top, left)
            yield code, self._window(snapshot, down, right)

    def _window(self, image: Tensor, top: int, left: int) -> Tensor:
        return image[..., top : top + self.size[0], left : left + self.size[1]]
