"""How each kind of instrument lays its mask over the planes of a scene."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from torch import Tensor

from snapcube.cubes.errors import InputError, size_text
from snapcube.sim.kernels.jit import Array
from snapcube.sim.operators.coded_sum import CodedSum

Size = tuple[int, int]


@dataclass(frozen=True)
class Geometry:
    """Plane ``p`` is displaced by ``p * step`` pixels along ``axis``.

    With ``shears``, the coded plane moves on the detector, as behind a single disperser.
    Otherwise it stays, and the window of the mask that codes it moves: a dual disperser, or a
    mask that slides during the exposure.
    """

    planes: int
    axis: Literal["x", "y"] = "x"
    step: int = 0
    shears: bool = False
    uneven: tuple[int, ...] | None = None  # the displacements, if not multiples of the step
    room: int | None = None  # the length that is set aside for them, if not the greatest

    @property
    def offsets(self) -> Array:
        along = np.arange(self.planes) * self.step
        return along - along.min() if self.uneven is None else np.array(self.uneven)

    @property
    def extent(self) -> int:
        return abs(self.step) * (self.planes - 1) if self.room is None else self.room

    @property
    def shifts(self) -> Array:
        """``(plane, 2)``: rows and columns of displacement."""
        return np.outer(self.offsets, (self.axis == "y", self.axis == "x"))

    def widened(self, size: Size, sign: int = 1) -> Size:
        """``size`` with the whole displacement added, or for a negative sign taken away."""
        extra = sign * self.extent
        return size[0] + extra * (self.axis == "y"), size[1] + extra * (self.axis == "x")

    def mask_size(self, scene: Size) -> Size:
        """The size of the 2-D mask for a scene."""
        return scene if self.shears else self.widened(scene)

    def scene_size(self, snapshot: Size) -> Size:
        return self.narrowed(snapshot, "snapshot") if self.shears else snapshot

    def narrowed(self, size: Size, name: str) -> Size:
        scene = self.widened(size, -1)
        if min(scene) < 1:
            raise InputError(
                f"the {name} is {size_text(size)}, but {self.planes} planes spread over "
                f"{self.extent} pixels need at least {size_text(self.widened((1, 1)))}. Check "
                "the axis and the step."
            )
        return scene

    def operator(self, mask: Tensor) -> CodedSum:
        """The operator for a 2-D mask, or for one code a plane in scene coordinates."""
        places = np.zeros((self.planes, 5), np.int64)
        size = (mask.shape[-2], mask.shape[-1])
        if self.shears:
            places[:, 3:] = self.shifts
        if mask.ndim > 2:
            places[:, 0] = np.arange(self.planes)
            return CodedSum(mask.contiguous(), places, size)
        if not self.shears:
            places[:, 1:3], size = self.shifts, self.narrowed(size, "mask")
        return CodedSum(mask[None].contiguous(), places, size)
