"""Behind a Bayer filter, a capture is several grey ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from snapcube.recon.filling import interpolated_colours
from snapcube.sim.compound import Camera, Mosaicked
from snapcube.sim.geometry import Geometry
from snapcube.sim.jit import Array
from snapcube.sim.operator import CodedSum

_PHASES: list[Any] = [(..., slice(y, None, 2), slice(x, None, 2)) for y in (0, 1) for x in (0, 1)]


@dataclass(frozen=True)
class ColourVideo:
    """Each corner of the filter's cell is a video at half resolution. They are then demosaicked.

    Where optics mix the corners, each colour is a video with missing pixels instead.
    """

    operator: Mosaicked

    def split(self, light: Array) -> list[tuple[Camera, Array]]:
        grey, sites = self.operator.grey, self.operator.sites.numpy()
        if not self._by_phase:
            return [(grey, np.where(site > 0, light, np.nan)) for site in sites]
        codes = grey.nominal.codes
        return [(Geometry(len(codes)).operator(codes[at]), light[at].copy()) for at in _PHASES]

    def joined(self, videos: list[Tensor]) -> Tensor:
        """``(frame, channel, y, x)``."""
        if not self._by_phase:
            return torch.stack(videos, 1)
        mosaics = videos[0].new_empty(self.operator.grey.cube_shape)
        for at, video in zip(_PHASES, videos, strict=True):
            mosaics[at] = video
        sites = self.operator.sites.to(mosaics)
        return torch.stack([interpolated_colours(frame, sites) for frame in mosaics])

    def on_detector(self, marks: Sequence[Array]) -> Array:
        """Where any of the grey captures has a mark."""
        out = np.zeros(self.operator.grey.snapshot_shape, bool)
        places: list[Any] = _PHASES if self._by_phase else [...] * 3
        for at, marked in zip(places, marks, strict=True):
            out[at] |= marked
        return out

    @property
    def _by_phase(self) -> bool:
        return isinstance(self.operator.grey, CodedSum) and min(self.operator.grey.scene_shape) > 1
