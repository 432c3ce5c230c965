"""Small windows of the detector: what scenes put into them, and what a mask makes of that."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from snapcube.pipelines.design.tile import Tile
from snapcube.recon.statistics import cosines
from snapcube.recon.training.scenes import patch

SIDE = 8
_SPECTRA, _SHEARED_SPECTRA = 16, 28  # a shear turns detail in space into detail in the spectrum
_CROP = 8  # windows a side, of a crop


@dataclass(frozen=True)
class Windows:
    """Planes are in the detector's coordinates, and are reduced to their slowest cosines."""

    tile: Tile
    scenes: Sequence[Tensor]
    noise: float  # on the detector, for scenes whose peak is one
    rng: np.random.Generator

    @cached_property
    def waves(self) -> Tensor:
        geometry = self.tile.geometry
        return cosines(geometry.planes, _SHEARED_SPECTRA if geometry.shears else _SPECTRA)

    def patches(self, count: int) -> Tensor:
        """``(count, pixel, cosine)``, less each one's mean."""
        side, shears, parts = _CROP * SIDE, self.tile.shears, []
        for _ in range(count // _CROP**2):
            scene = self.scenes[int(self.rng.integers(len(self.scenes)))]
            crop = patch(scene, side, side + max(shears), self.rng, self.rng.uniform(1, 2))
            crop = torch.stack(
                [
                    plane[:, max(shears) - at :][:, :side]
                    for plane, at in zip(crop, shears, strict=True)
                ]
            )
            cells = torch.tensordot(self.waves.T, crop, 1).view(-1, _CROP, SIDE, _CROP, SIDE)
            parts.append(cells.permute(1, 3, 2, 4, 0).reshape(_CROP**2, SIDE**2, -1))
        patches = torch.cat(parts)
        patches[..., 0] -= patches[..., 0].mean(1, keepdim=True)
        return patches

    def codes(self, cells: Tensor, count: int) -> Tensor:
        """``(count, pixel, cosine)`` at random places. Its product with a patch sums to y."""
        period = torch.einsum("pyx,pk->kyx", self.tile.codes(cells), self.waves)
        return self.cut(period, count, SIDE).flatten(2).mT

    def cut(self, period: Tensor, count: int, side: int) -> Tensor:
        """``(count, layer, y, x)``: squares at random places of a pattern that repeats."""
        y, x = (
            torch.from_numpy(
                (self.rng.integers(length, size=(count, 1)) + np.arange(side)) % length
            )
            for length in period.shape[1:]
        )
        return period[:, y[:, :, None], x[:, None]].transpose(0, 1)
