"""The Bayer filter, which lets each pixel of a camera see only red, green or blue."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from snapcube.cubes.errors import InputError
from snapcube.sim.kernels.jit import Array
from snapcube.sim.operators.base import Operator, checked
from snapcube.sim.operators.coded_sum import CodedSum
from snapcube.sim.operators.linalg import Map

BAYER_PATTERNS = ("rggb", "bggr", "grbg", "gbrg")
_CORNERS: list[Any] = [np.s_[..., y::2, x::2] for y in (0, 1) for x in (0, 1)]


def bayer_sites(pattern: str, rows: slice, columns: slice) -> Tensor:
    """``(3, y, x)``: one where red, green and blue are measured. A pattern reads row by row."""
    if pattern.lower() not in BAYER_PATTERNS:
        raise InputError(f"unknown pattern '{pattern}'. Choose from: {', '.join(BAYER_PATTERNS)}.")
    cell = torch.tensor([[letter == colour for letter in pattern.lower()] for colour in "rgb"])
    y, x = (torch.arange(span.start, span.stop) % 2 for span in (rows, columns))
    return cell[:, 2 * y[:, None] + x].float()


@dataclass(frozen=True, eq=False)
class Bayer(Operator):
    """A video camera behind a Bayer filter. It takes ``(frame, channel, y, x)``.

    Each corner of the filter's cell is a grey video at half resolution. Where optics mix the
    corners, each colour is a grey video with missing pixels instead. Solvers work on those.
    """

    camera: Operator
    sites: Tensor = field()

    @property
    def grey(self) -> Operator:
        return self.camera

    @property
    def cube_shape(self) -> tuple[int, ...]:
        return self.camera.cube_shape[0], 3, *self.camera.scene_shape

    @property
    def snapshot_shape(self) -> tuple[int, int]:
        return self.camera.snapshot_shape

    def forward(self, cube: Tensor) -> Tensor:
        channels = checked(cube, self.cube_shape, "cube").unbind(-3)
        pairs = zip(channels, self.sites, strict=True)
        red, green, blue = (self.camera.forward(each) * site.to(each) for each, site in pairs)
        return red + green + blue  # type: ignore[no-any-return]

    def adjoint(self, snapshot: Tensor, onto: Tensor | None = None) -> Tensor:
        snapshot = checked(snapshot, self.snapshot_shape, "snapshot")
        cube = torch.stack([self.camera.adjoint(snapshot * s.to(snapshot)) for s in self.sites], -3)
        return cube if onto is None else onto + cube

    @property
    def gram(self) -> Tensor:
        return self.camera.gram

    def gram_solver(self, seen: Tensor, ridge: Tensor) -> Map:
        return self.camera.gram_solver(seen, ridge)

    def to(self, device: torch.device) -> Self:
        return replace(self, camera=self.camera.to(device), sites=self.sites.to(device))

    def greys(self, light: Array) -> list[tuple[Operator, Array]]:
        if not self._by_corner:
            return [(self.camera, np.where(site > 0, light, np.nan)) for site in self.sites.numpy()]
        codes = self.camera.nominal.codes
        return [(CodedSum.of_codes(codes[at]), light[at].copy()) for at in _CORNERS]

    def joined(self, greys: Sequence[Tensor]) -> Tensor:
        if not self._by_corner:
            pairs = zip(greys, self.sites.to(greys[0]), strict=True)
            return torch.stack([part * site for part, site in pairs]).sum(0)
        whole = greys[0].new_empty(*greys[0].shape[:-2], *self.scene_shape)
        for at, part in zip(_CORNERS, greys, strict=True):
            whole[at] = part
        return whole

    @property
    def _by_corner(self) -> bool:
        return self.camera.is_diagonal and min(self.scene_shape) > 1
