"""The linear part of every instrument: code each plane, shift it, and add them up."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

from snapcube.cubes.errors import InputError, size_text
from snapcube.sim.arithmetic import combined
from snapcube.sim.coded_kernels import coded_spread, coded_sum
from snapcube.sim.jit import Array, array, blank, in_parallel, suits_kernels

LEAST_RIDGE = 1e-5  # of the mean of R: what a float32 Cholesky factor can bear


class Operator(Protocol):
    """A linear map H from cubes to snapshots."""

    def forward(self, cube: Tensor) -> Tensor: ...

    def adjoint(self, snapshot: Tensor, onto: Tensor | None = None) -> Tensor: ...

    @property
    def gram(self) -> Tensor:
        """R, shaped as a snapshot. Its mean is the unit of rho, and it is zero at unlit pixels."""

    def gram_solver(self, seen: Tensor, ridge: Tensor) -> Callable[[Tensor], Tensor]:
        """``r -> (HH' + ridge I)^-1 r`` among the ``seen`` pixels, and zero at the others."""


@dataclass(frozen=True, eq=False)
class CodedSum:
    """``y = sum_p shift_p(code_p * x_p)``, from ``(plane, y, x)`` to ``(y, x)``.

    Each code is a window of one of ``masks``. Row ``p`` of ``places`` holds which mask, the
    window's first row and column in it, and the first row and column that the plane lights on the
    detector. Cubes, snapshots and masks may have leading batch dimensions.
    """

    masks: Tensor
    places: Array
    scene_shape: tuple[int, int]

    @property
    def cube_shape(self) -> tuple[int, int, int]:
        return (len(self.places), *self.scene_shape)

    @cached_property
    def snapshot_shape(self) -> tuple[int, int]:
        down, right = self.places[:, 3:].max(axis=0).tolist()
        return self.scene_shape[0] + down, self.scene_shape[1] + right

    @cached_property
    def is_sheared(self) -> bool:
        """Whether the planes of one scene pixel land on different detector pixels."""
        return self.snapshot_shape != self.scene_shape

    @property
    def nominal(self) -> "CodedSum":
        """The nearest plain coded sum, which for real optics is another operator."""
        return self

    @property
    def bleed(self) -> tuple[int, int]:
        """The rows and columns by which light strays beyond the nominal places."""
        return 0, 0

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

    def gram_solver(self, seen: Tensor, ridge: Tensor) -> Callable[[Tensor], Tensor]:
        gain = seen / (self._gram_or_infinity + ridge)
        return lambda residual: combined(1, residual, 0, residual, gain)

    @cached_property
    def flat(self) -> Tensor:
        """H1: the snapshot of a scene that is one everywhere."""
        return self.response(self.masks.new_ones(len(self.places)))

    @cached_property
    def unlit(self) -> Array:
        """``(y, x)``: the scene's pixels that are closed in every plane."""
        if not self.is_sheared:
            return array(self.gram == 0)
        return array((self.masks == 0).all(0))

    def response(self, spectrum: Tensor) -> Tensor:
        """The snapshot of a scene that has the same ``(plane,)`` values at every pixel."""
        snapshot = self.masks.new_zeros(*self.masks.shape[:-3], *self.snapshot_shape)
        for value, (code, lit) in zip(spectrum.tolist(), self._landings(snapshot), strict=True):
            lit.add_(code, alpha=value)
        return snapshot

    def forward(self, cube: Tensor) -> Tensor:
        """Hx, with the type and device of ``cube``."""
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
        """H'y, or ``onto + H'y`` in one pass."""
        snapshot = checked(snapshot, self.snapshot_shape, "snapshot")
        given = [snapshot] if onto is None else [snapshot, checked(onto, self.cube_shape, "cube")]
        single = snapshot.ndim == 2 and self.masks.ndim == 3 and given[-1].ndim <= 3
        if single and suits_kernels(self.masks, *given):
            out, base = blank(self.cube_shape, snapshot), None if onto is None else array(onto)
            arguments = array(snapshot), array(self.masks), self.places, base, out.numpy()
            in_parallel(coded_spread, self.scene_shape[0], out.numel(), *arguments)
            return out
        codes, seen = self.codes.to(snapshot), self.unshear(snapshot)
        return codes * seen if onto is None else torch.addcmul(onto, codes, seen)

    def unshear(self, snapshot: Tensor) -> Tensor:
        """For each voxel, the value of the pixel that it lights. It broadcasts to a cube."""
        if not self.is_sheared:
            return snapshot.unsqueeze(-3)
        return torch.stack([self._window(snapshot, y, x) for y, x in self.places[:, 3:]], -3)

    def cropped(self, rows: slice, columns: slice) -> "CodedSum":
        """The operator of a part of the scene. Its snapshot starts at that part's first pixel."""
        size = rows.stop - rows.start, columns.stop - columns.start
        if size == self.scene_shape:
            return self
        below, beyond = self.places[:, 1:3].max(axis=0)
        masks = self.masks[
            ..., rows.start : rows.stop + below, columns.start : columns.stop + beyond
        ]
        masks = blank(masks.shape, masks).copy_(masks) if suits_kernels(masks) else masks
        return CodedSum(masks, self.places, size)

    def to(self, device: torch.device) -> "CodedSum":
        masks = self.masks.to(device)
        return self if masks is self.masks else replace(self, masks=masks)

    @cached_property
    def _gram_or_infinity(self) -> Tensor:
        return torch.where(self.gram > 0, self.gram, torch.inf)

    @cached_property
    def _pixels(self) -> Tensor:
        numbers = torch.arange(self.snapshot_shape[0] * self.snapshot_shape[1])
        return self.unshear(numbers.view(self.snapshot_shape)).flatten()

    def _landings(self, snapshot: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Each plane's code, and the part of ``snapshot`` that it lights."""
        for mask, top, left, down, right in self.places:
            code = self._window(self.masks[..., mask, :, :], top, left)
            yield code, self._window(snapshot, down, right)

    def _window(self, image: Tensor, top: int, left: int) -> Tensor:
        return image[..., top : top + self.scene_shape[0], left : left + self.scene_shape[1]]


def checked(values: Tensor, shape: tuple[int, ...], name: str) -> Tensor:
    values = torch.as_tensor(values)
    if values.shape[-len(shape) :] != shape:
        raise InputError(
            f"the {name} is {size_text(values.shape)}, but the instrument takes "
            f"{size_text(shape)}. Give a {name} of that size."
        )
    return values if values.is_floating_point() else values.float()
