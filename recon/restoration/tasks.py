"""Each task as an operator and a first guess, and the one loop that solves them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from snapcube.recon.data import DataTerm
from snapcube.recon.driver import Driver
from snapcube.recon.filling import bent_to_fit, filled, interpolated_colours
from snapcube.recon.networks.execution import in_pieces
from snapcube.recon.networks.weights import trained
from snapcube.recon.solvers import Prior, Step, gap
from snapcube.recon.sparse.learned import Upscaler
from snapcube.sim.operators.base import LinearMap
from snapcube.sim.operators.imaging import Filtering, Weighting, bicubic_taps, enlarged

_TRUST = 0.18  # rho, where the prior's sigma equals the noise's
_LEAST_RHO = 1e-4


@dataclass(frozen=True)
class Restoration:
    """Sigma falls from the first of ``sigmas`` to the second, or to the noise if that is more."""

    data: DataTerm[LinearMap]
    start: Tensor
    sigmas: tuple[float, float]
    steps: int
    kept: tuple[slice, slice] = (slice(None), slice(None))

    def solve(self, prior: Prior, count: int | None = None) -> Tensor:
        """Half-quadratic splitting: GAP, with a rho that grows as the prior's sigma falls.

        A ``count`` below the usual steps also lowers the first sigma.
        """
        data, noise, count = self.data, self.data.noise, count or self.steps
        first, last = self.sigmas
        first = last * (first / last) ** min(1, count / self.steps) ** 0.4
        sigmas = np.geomspace(max(first, 1.5 * noise), max(last, noise), count).tolist()

        def steps() -> Iterator[Step]:
            step = Step(self.start)
            for sigma in sigmas:
                rho = max(_TRUST * (noise / sigma) ** 2, _LEAST_RHO)
                yield (step := next(gap(data, prior, step, [sigma], rho)))

        size = max(float(data.snapshot.norm()), 1.0)
        cube = Driver(size).run("gap", steps(), Step(self.start), sigmas).estimate
        if noise < sigmas[-1]:  # the prior's last sigma took more than the noise
            cube = data.prox(cube, (noise / sigmas[-1]) ** 2)
        return cube[(..., *self.kept)]


def inpainting(cube: Tensor, noise: float | Tensor) -> Restoration:
    """NaN marks what is missing. Under a map of the noise, pixels count by their precision."""
    levels, seen = torch.as_tensor(noise).to(cube), cube.isfinite().to(cube)
    usual = float(levels.median())
    weights = (usual / levels.clamp(min=0.1 * usual) if usual else 1) * torch.ones_like(cube)
    data = DataTerm(Weighting(weights), weights * cube.nan_to_num(), seen, usual)
    return Restoration(data, bent_to_fit(cube), (0.15, 0.01), 24)


def demosaicking(mosaic: Tensor, sites: Tensor, noise: float) -> Restoration:
    """``sites`` is one where each of red, green and blue was measured."""
    task = inpainting(torch.where(sites > 0, mosaic, torch.nan), noise)
    return replace(task, start=interpolated_colours(mosaic, sites), sigmas=(0.05, 0.008), steps=16)


def deblurring(cube: Tensor, psf: Tensor, noise: float) -> Restoration:
    return _filtering(cube, psf, 1, filled(cube), max(noise, 1e-3), (0.15, 0.008), 12)


def upscaling(cube: Tensor, scale: int, noise: float, upscaler: Path | None) -> Restoration:
    """The picture is taken to have been shrunk by the bicubic rule."""
    whole = filled(cube)[:, None]
    start = enlarged(whole, scale)
    if upscaler:
        model = trained(Upscaler.sized_for, upscaler, cube.device)
        detail = [
            in_pieces(partial(model, scale=scale), [p], 300**2, model.reach) for p in whole.split(1)
        ]
        start += functional.pixel_shuffle(torch.cat(detail), scale)
    taps = bicubic_taps(scale).to(cube)
    return _filtering(cube, taps, scale, start[:, 0], noise, (0.04 * scale, 0.015 * scale), 10)


def _filtering(
    cube: Tensor,
    taps: Tensor,
    stride: int,
    start: Tensor,
    noise: float,
    sigmas: tuple[float, float],
    steps: int,
) -> Restoration:
    operator = Filtering(taps, (cube.shape[1], cube.shape[2]), stride)
    (top, bottom), (left, right) = (
        ((length - stride) // 2, (length - stride + 1) // 2) for length in taps.shape
    )
    kept = slice(top, top + start.shape[1]), slice(left, left + start.shape[2])
    data = DataTerm(operator, cube.nan_to_num(), cube.isfinite().to(cube), noise)
    return Restoration(
        data, functional.pad(start, (left, right, top, bottom), "replicate"), sigmas, steps, kept
    )
