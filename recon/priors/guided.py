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
from snapcube.recon.priors.spec import AnyPrior, PriorSpec, Traits
from snapcube.recon.solvers import Prior
from snapcube.sim.kernels.jit import array, blank, in_parallel, suits_kernels


class GuidedSpec(PriorSpec):
    """The guided filter (He, Sun and Tang), for a subspace: colour is locally linear in
    brightness.

    The first plane is denoised, and the others are fitted to it by a line in each window, at half
    resolution. A pixel takes a weighted mean of the lines that cover it.

    Attributes
    ----------
    first
        The prior for the first plane.
    radius
        Of a window, in pixels.
    flatness
        The slope is ``cov / (var + flatness^2)``.
    edge
        A line weighs one over its squared error plus ``edge^2``, so one astride an edge counts
        little.
    steepest
        Slopes are clipped here. Steeper ones feed the first plane's noise back into ADMM.
    """

    first: AnyPrior = Field("tv", validate_default=True)
    radius: Annotated[Positive, Field(le=64)] = 4.0
    flatness: Positive = 0.01
    edge: Positive = 0.01
    steepest: Positive = 1.0

    def make(self) -> Prior:
        return Guided(self, self.first.make())

    @property
    def traits(self) -> Traits:
        return Traits(max(self.first.traits.reach, int(3.5 * self.radius)), joins_planes=True)


@dataclass
class Guided:
    spec: GuidedSpec
    first: Prior

    def __call__(self, cube: Tensor, sigma: float) -> Tensor:
        spec, guide = self.spec, self.first(cube[:1], sigma)
        if len(cube) == 1:
            return guide
        reach = max(0.0, spec.radius - 1) / 2
        taps = (reach + 1 - np.abs(np.arange(-np.ceil(reach), np.ceil(reach) + 1))).clip(0, 1)
        if not suits_kernels(cube, guide):
            return self._on_torch(guide, cube[1:], torch.from_numpy(taps).to(cube))
        planes, rows, columns = cube.shape
        values, light, out = array(cube), array(guide[0]), blank(cube.shape, cube)
        numbers = np.array([spec.flatness**2, spec.edge**2, spec.steepest], values.dtype)
        taps = taps.astype(values.dtype)
        cells, work = (rows + 1) // 2, 2 * cube.numel()
        one, two = blank((2, cells, 2 * planes + 2, (columns + 1) // 2), cube).numpy()
        in_parallel(kernels.moments, cells, work, light, values, one)
        in_parallel(kernels.fit_lines, cells, work, one, taps, numbers, two)
        in_parallel(kernels.blend_lines, cells, work, two, taps, one)
        in_parallel(kernels.apply_lines, rows, work, one, light, out.numpy())
        return out

    def _on_torch(self, guide: Tensor, rest: Tensor, taps: Tensor) -> Tensor:
        spec, (rows, columns) = self.spec, guide.shape[1:]

        def box(maps: Tensor) -> Tensor:
            down = functional.conv2d(maps[:, None], taps.view(1, 1, -1, 1), padding="same")
            return functional.conv2d(down, taps.view(1, 1, 1, -1), padding="same")[:, 0]

        def mean(maps: Tensor) -> Tensor:
            cells = functional.avg_pool2d(maps, 2, ceil_mode=True)
            return box(cells) / box(torch.ones_like(cells[:1]))

        g, x = mean(guide), mean(rest)
        variance = (mean(guide * guide) - g * g).clamp(min=0)
        covariance = mean(guide * rest) - g * x
        a = (covariance / (variance + spec.flatness**2)).clamp(-spec.steepest, spec.steepest)
        explained = (x * x + a * (2 * covariance - a * variance)).sum(0)
        error = (mean(rest.square().sum(0, keepdim=True)) - explained).clamp(min=0)
        trust = 1 / (error + spec.edge**2)
        lines = box(torch.cat([a, x - a * g]) * trust) / box(trust)
        lines = functional.interpolate(lines[None], scale_factor=2, mode="bilinear")[0]
        slope, offset = lines[:, :rows, :columns].chunk(2)
        return torch.cat([guide, slope * guide + offset])
