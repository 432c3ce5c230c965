"""The guided filter (He, Sun and Tang 2013): colour is locally a straight line in brightness."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from snapcube.cubes.settings import Positive
from snapcube.recon.priors import guided_kernels as kernels
from snapcube.recon.priors.spec import AnyPrior, PriorSpec
from snapcube.recon.solvers import Prior
from snapcube.sim.jit import array, blank, in_parallel, suits_kernels


class Spec(PriorSpec):
    first: AnyPrior = Field("tv", validate_default=True)
    radius: Annotated[Positive, Field(le=64)] = 4.0
    flatness: Positive = 0.01
    edge: Positive = 0.01
    steepest: Positive = 1.0

    def make(self) -> Prior:
        return Guided(self.first.make(), self.radius, self.flatness, self.edge, self.steepest)

    @property
    def joins_planes(self) -> bool:
        return True

    @property
    def reach(self) -> int:
        return max(self.first.reach, int(3.5 * self.radius))


@dataclass
class Guided:
    """Denoise the first plane with ``first``, and fit the others to it, window by window.

    Each window's line is ``x = a * guide + b``, with ``a = cov / (var + flatness^2)``. A pixel
    takes the mean of the lines that cover it, each weighted by one over its squared error plus
    ``edge^2``, so that windows astride a change of colour count for little. Lines are fitted at
    half resolution (He and Sun 2015), over ``radius`` pixels each way.

    Slopes are clipped at ``steepest``. Where colour changes and brightness hardly does, a steeper
    line feeds brightness's noise back into ADMM, which then blows up.
    """

    first: Prior
    radius: float = 4.0
    flatness: float = 0.01
    edge: float = 0.01
    steepest: float = 1.0

    def __call__(self, cube: Tensor, sigma: float) -> Tensor:
        guide = self.first(cube[:1], sigma)
        if len(cube) == 1:
            return guide
        reach = max(0.0, self.radius - 1) / 2
        taps = (reach + 1 - np.abs(np.arange(-np.ceil(reach), np.ceil(reach) + 1))).clip(0, 1)
        if not suits_kernels(cube, guide):
            return self._on_torch(guide, cube[1:], torch.from_numpy(taps).to(cube))
        planes, rows, columns = cube.shape
        values, light, out = array(cube), array(guide[0]), blank(cube.shape, cube)
        taps, numbers = (
            taps.astype(values.dtype),
            np.array([self.flatness**2, self.edge**2, self.steepest], values.dtype),
        )
        cells, work = (rows + 1) // 2, 2 * cube.numel()
        one, two = blank((2, cells, 2 * planes + 2, (columns + 1) // 2), cube).numpy()
        in_parallel(kernels.moments, cells, work, light, values, one)
        in_parallel(kernels.fit_lines, cells, work, one, taps, numbers, two)
        in_parallel(kernels.blend_lines, cells, work, two, taps, one)
        in_parallel(kernels.apply_lines, rows, work, one, light, out.numpy())
        return out

    def _on_torch(self, guide: Tensor, rest: Tensor, taps: Tensor) -> Tensor:
        rows, columns = guide.shape[1:]

        def box(maps: Tensor) -> Tensor:
            down = functional.conv2d(maps[:, None], taps.view(1, 1, -1, 1), padding="same")
            return functional.conv2d(down, taps.view(1, 1, 1, -1), padding="same")[:, 0]

        def mean(maps: Tensor) -> Tensor:
            cells = functional.avg_pool2d(maps, 2, ceil_mode=True)
            return box(cells) / box(torch.ones_like(cells[:1]))

        g, x = mean(guide), mean(rest)
        variance, covariance = (
            (mean(guide * guide) - g * g).clamp(min=0),
            mean(guide * rest) - g * x,
        )
        a = (covariance / (variance + self.flatness**2)).clamp(-self.steepest, self.steepest)
        explained = (x * x + a * (2 * covariance - a * variance)).sum(0)
        error = (mean(rest.square().sum(0, keepdim=True)) - explained).clamp(min=0)
        trust = 1 / (error + self.edge**2)
        lines = box(torch.cat([a, x - a * g]) * trust) / box(trust)
        lines = functional.interpolate(lines[None], scale_factor=2, mode="bilinear")[0]
        slope, offset = lines[:, :rows, :columns].chunk(2)
        return torch.cat([guide, slope * guide + offset])
