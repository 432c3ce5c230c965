"""The end of a spectral recipe, which lets any spectrum come out and fits the cube to its snapshot.

A recipe's stages assume smooth spectra. So a rival solves the snapshot again in all its bands,
assuming only that light is positive and lies in patches. Wherever the rival explains the snapshot
better, it takes over.
"""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from snapcube.cubes.settings import Settings, Whole
from snapcube.recon.cells import cells_of, pixels_of, smoothed
from snapcube.recon.comparison import rivals_share, unmeasured
from snapcube.recon.data import DataTerm, grey_estimate, shots_of
from snapcube.recon.driver import Driver
from snapcube.recon.preprocess import Levels
from snapcube.recon.priors.piecewise import Piecewise
from snapcube.recon.solvers import Step
from snapcube.recon.stages import Needs
from snapcube.sim.kernels.arithmetic import added, combined
from snapcube.sim.operators.base import Operator
from snapcube.sim.operators.subspace import expand

_ROUND = 4  # steps, between looks at where the light is
_FIRST_SIGMA, _LAST_SIGMA = 0.04, 0.002
_RHO, _CAUTION = 1e-4, 15  # rho grows by the second times the squared noise
_DIM = 0.05  # a black voxel takes as large a share of a residual as this much light adds
_SHRINK, _RARE = 0.15, 0.01  # spectra rarer than the second lose the first share at each step
_EXACT = 0.004  # of the snapshot: what is left of the residual where the noise is not known
_OUTLIER, _ENOUGH = 3, 1.5  # a pixel's residual, and the mean square one, that noise explains
_FITS, _MOMENTUM = 60, 0.85


class Finish(Settings):
    """What ends a recipe for either disperser. See [the finish](recipes.md#the-finish).

    Attributes
    ----------
    steps
        Those of the rival. With none, the cube is only fitted to the snapshot.
    """

    steps: Annotated[Whole, Field(ge=0, le=100_000)] = 40

    def needs(self, planes: int) -> Needs:
        """What it takes, on a cube of so many planes."""
        return Needs(self.steps + _FITS, 16, 4 * (8 * planes + 20))

    def run(
        self, data: DataTerm[Operator], cube: Tensor, driver: Driver, name: str, levels: Levels
    ) -> Tensor:
        """A cube with no negative light, that misses the snapshot by no more than known noise."""
        noise = data.noise * levels.noise_is_known
        cube, driver.size = cube.clamp(min=0), data.size
        if self.steps:
            start = grey_estimate(data).clamp(min=0).repeat(len(cube), 1, 1)
            last = _LAST_SIGMA * unmeasured(data)
            sigmas = np.geomspace(_FIRST_SIGMA, last, self.steps).tolist()
            steps = _rival(data, start, sigmas, noise)
            rival = driver.run(f"{name}: rival", steps, Step(start), sigmas).estimate
            cube = cube.lerp_(rival, rivals_share(data, cube, rival, bool(levels.dark)))
            del start, rival
        fits = _fits(data, cube, noise)
        return driver.run(f"{name}: fit", fits, Step(cube), [0.0] * _FITS).estimate


def _rival(
    data: DataTerm[Operator], cube: Tensor, sigmas: list[float], noise: float
) -> Iterator[Step]:
    """GAP with momentum, in which the spectra that the scene has little of fade away."""
    previous, prior, mixing = cube, Piecewise(name="piecewise"), None
    momentum = 1 - 0.6 / len(sigmas) ** 0.5
    for index, sigma in enumerate(sigmas):
        if index % _ROUND == 0:
            cells = cells_of(cube)
            spread = _spreader(data, cells, _RHO + _CAUTION * noise**2)
            mixing = _shrinkage(cells) if 5 * index >= len(sigmas) else None
        previous, cube = cube, combined(1 + momentum, cube, -momentum, previous)
        residual = data.residual(cube)
        cube = data.lifted(spread(residual, cube))
        cube = prior(cube if mixing is None else expand(mixing, cube), sigma)
        yield Step(cube, residual=residual)


def _fits(data: DataTerm[Operator], cube: Tensor, noise: float) -> Iterator[Step]:
    """Data steps on the part of the residual that noise does not explain, until none is left."""
    least = (_EXACT * unmeasured(data)) ** 2 * data.snapshot.square().mean() + 1e-20
    variance = torch.maximum(data.ridge(noise**2), least)
    spread, residual = _spreader(data, cells_of(cube), _RHO), data.residual(cube)
    previous = cube
    for index in count():
        before, previous = previous, cube
        if index > 2:  # only blur, or the clip at zero, makes it take so long
            cube = combined(1 + _MOMENTUM, cube, -_MOMENTUM, before)
            residual = data.residual(cube)
        sizes = residual.square() / variance
        pictures = sizes.view(-1, *sizes.shape[-2:])
        local = pixels_of(smoothed(cells_of(pictures)), sizes.shape[-2:]).view_as(sizes)
        excess = residual * (1 - local.maximum(sizes / _OUTLIER**2).rsqrt()).clamp_(min=0)
        cube = data.lifted(spread(excess, cube)).clamp_(min=0)
        residual = data.residual(cube)
        yield Step(cube, residual=residual)
        squares = residual.square()
        if max((squares / variance).mean(), squares.mean() / variance.mean()) < _ENOUGH:
            return


def _spreader(
    data: DataTerm[Operator], cells: Tensor, rho: float
) -> Callable[[Tensor, Tensor], Tensor]:
    """``(residual, cube) ->`` the cube that explains it, changed most where there is light.

    Each shot is explained by itself. Several pictures take a plain data step after that.
    """
    shares = pixels_of(smoothed(cells) + _DIM, data.operator.scene_shape)
    shots, gains = shots_of(data), []
    for shot in shots:
        gram = shot.operator.forward(shot.operator.adjoint(shot.seen).mul_(shares))
        ridge = shot.ridge(rho) * gram.mean() / shot.mean_gram
        gains.append(shot.seen / (gram + ridge + 1e-20))

    def spread(residual: Tensor, cube: Tensor) -> Tensor:
        if data.operator.pictures == 1:
            return added(cube, data.operator.adjoint(residual * gains[0]), shares)
        change = torch.zeros_like(shares)
        for shot, gain, part in zip(shots, gains, residual, strict=False):
            rest = part - shot.operator.forward(change)
            change.addcmul_(shot.operator.adjoint(rest * gain), shares)
        rest = (residual - data.operator.forward(change)) * data.seen
        return data.operator.adjoint(data.gram_inverse(rho)(rest), onto=change.add_(cube))

    return spread


def _shrinkage(cells: Tensor) -> Tensor:
    """``(plane, plane)``: keeps the scene's leading spectra, and weakens the others."""
    spectra = cells.flatten(1).double()
    variances, axes = torch.linalg.eigh(spectra @ spectra.T)
    shares = variances.clamp(min=0) / (variances[-1] + 1e-30)
    kept: Tensor = axes * (1 - _SHRINK * _RARE**2 / (shares + _RARE**2))
    return kept.mm(axes.T).to(cells)
