"""The mask's tile that is designed, and samples of what it and the scenes put on the detector."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from snapcube.recon.training.scenes import patch
from snapcube.sim.geometry import Geometry
from snapcube.sim.operators.subspace import cosines

Loss = Callable[[Tensor, int], Tensor]  # of the cells, at a step

_ACROSS = 16  # cells of a 2-D mask's tile, across the dispersion
_VIDEO_SIDE = 8
PATCH_SIDE = 8
_SPECTRA, _SHEARED_SPECTRA = 16, 28  # a shear turns detail in space into detail in the spectrum
_CROP = 8  # windows a side, of a crop


@dataclass(frozen=True)
class MaskTile:
    """Here the planes are displaced along x, whatever the instrument's axis."""

    geometry: Geometry
    share: float  # of the cells that are open
    cell: int  # pixels a side

    @property
    def shape(self) -> tuple[int, int, int]:
        """In layers and cells. With a period below the spread, two planes would share a code.

        Behind a single disperser a short period is confused with the scene's own, so it is longer.
        """
        geometry = self.geometry
        if not geometry.step:
            return geometry.planes, _VIDEO_SIDE, _VIDEO_SIDE
        times, spread = 1 + geometry.shears, geometry.extent + abs(geometry.step)
        return 1, times * _ACROSS, max(-(-(times * spread + times - 1) // self.cell), _ACROSS)

    def start(self, seed: int) -> Tensor:
        """Scores. A large tile moves slowly, so its cells already alternate across the shear."""
        scores = torch.randn(self.shape, generator=torch.Generator().manual_seed(seed))
        if not self.geometry.shears:
            return 0.3 * scores
        rising = (torch.pi * torch.fft.fftfreq(self.shape[1])).sin().abs()[:, None]
        for _ in range(8):
            scores = torch.fft.ifft2(torch.fft.fft2(self.binary(scores)).sgn() * rising).real
        return 1.5 * scores / scores.std()

    @property
    def shears(self) -> list[int]:
        """How far each plane moves on the detector."""
        return [int(offset) * self.geometry.shears for offset in self.geometry.offsets]

    def codes(self, cells: Tensor) -> Tensor:
        """``(plane, y, x)``: one period of each plane's code, as it lies on the detector."""
        geometry = self.geometry
        layers = cells.repeat_interleave(self.cell, 1).repeat_interleave(self.cell, 2)
        if not geometry.step:
            return layers
        sign = 1 if geometry.shears else -1
        return torch.stack([layers[0].roll(sign * int(offset), 1) for offset in geometry.offsets])

    def binary(self, scores: Tensor) -> Tensor:
        """The cells that score highest are open, as many in each layer."""
        ranks = scores.detach().flatten(1).argsort(1).argsort(1).view_as(scores)
        count = scores[0].numel()
        return (ranks >= count - max(1, round(self.share * count))).float()

    def descend(
        self, loss: Loss, scores: Tensor, steps: int, progress: Callable[[int], None]
    ) -> Tensor:
        """Lower ``loss(cells, step)``. The cells are grey at first, and harden as it goes."""
        scores = scores.clone().requires_grad_()
        optimiser = torch.optim.Adam([scores], betas=(0.9, 0.99))
        rate = 0.1 if self.geometry.shears else 0.3
        for step in range(steps):
            done = step / steps
            optimiser.param_groups[0]["lr"] = rate * (1 - done) + 0.01
            edge = scores.detach().flatten(1).quantile(1 - self.share, 1)[:, None, None]
            soft = torch.sigmoid((scores - edge) * (1 + 3 * done))
            cells = soft + min(1, 1.5 * done) * (self.binary(scores) - soft).detach()
            optimiser.zero_grad()
            loss(cells, step).backward()
            optimiser.step()
            with torch.no_grad():
                scores.sub_(edge).clamp_(-3, 3)
            progress(step + 1)
        return scores.detach()


@dataclass(frozen=True)
class PatchSampler:
    """Planes are in the detector's coordinates, and are reduced to their slowest cosines."""

    tile: MaskTile
    scenes: Sequence[Tensor]
    noise: float  # on the detector, for scenes whose peak is one
    rng: np.random.Generator

    @cached_property
    def waves(self) -> Tensor:
        geometry = self.tile.geometry
        return cosines(geometry.planes, _SHEARED_SPECTRA if geometry.shears else _SPECTRA)

    def patches(self, count: int) -> Tensor:
        """``(count, pixel, cosine)``, less each one's mean."""
        side, shears, parts = _CROP * PATCH_SIDE, self.tile.shears, []
        for _ in range(count // _CROP**2):
            scene = self.scenes[int(self.rng.integers(len(self.scenes)))]
            crop = patch(scene, side, side + max(shears), self.rng, self.rng.uniform(1, 2))
            planes = zip(crop, shears, strict=True)
            crop = torch.stack([plane[:, max(shears) - at :][:, :side] for plane, at in planes])
            cells = torch.tensordot(self.waves.T, crop, 1).view(
                -1, _CROP, PATCH_SIDE, _CROP, PATCH_SIDE
            )
            parts.append(cells.permute(1, 3, 2, 4, 0).reshape(_CROP**2, PATCH_SIDE**2, -1))
        patches = torch.cat(parts)
        patches[..., 0] -= patches[..., 0].mean(1, keepdim=True)
        return patches

    def codes(self, cells: Tensor, count: int) -> Tensor:
        """``(count, pixel, cosine)`` at random places. Its product with a patch sums to y."""
        period = torch.einsum("pyx,pk->kyx", self.tile.codes(cells), self.waves)
        return self.cut(period, count, PATCH_SIDE).flatten(2).mT

    def cut(self, period: Tensor, count: int, side: int) -> Tensor:
        """``(count, layer, y, x)``: squares at random places of a pattern that repeats."""
        starts = [(self.rng.integers(n, size=(count, 1)), n) for n in period.shape[1:]]
        y, x = (torch.from_numpy((first + np.arange(side)) % n) for first, n in starts)
        return period[:, y[:, :, None], x[:, None]].transpose(0, 1)
