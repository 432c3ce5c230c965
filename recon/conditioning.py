"""From a raw snapshot to a data term whose cube lies in about [0, 1]."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from snapcube.cubes.errors import InputError
from snapcube.recon.data import DataTerm
from snapcube.recon.filling import filled
from snapcube.recon.statistics import hot_pixels, noise_and_dark, peak
from snapcube.sim.compound import Camera, Compound
from snapcube.sim.jit import Array

_DIM = 0.15  # of the mean of R. A pixel below it is dropped if its noise, in the cube, passes this:
_MOST_NOISE = 0.04


@dataclass(frozen=True)
class Levels:
    """What was estimated from a snapshot, once the declared detector had been undone."""

    peak: float  # the scene's brightest parts, in its own units
    dark: float  # an undeclared dark level, in units of Hx
    noise: float  # the standard deviation, likewise
    signed: bool  # whether much of the snapshot is negative, so that the cube must not be clipped


def measure(light: Array, operator: Camera, *, dark: bool = True) -> Levels:
    """The levels of ``light``, which is Hx plus flaws, with NaN at missing pixels."""
    flat = operator.flat.numpy()
    seen = np.isfinite(light) & (flat > 0)
    if not seen.any():
        raise InputError(
            "the snapshot has no usable pixel: all are NaN, dead, saturated or behind a closed "
            "mask. Check the file, and the detector's 'bits' and 'saturation'."
        )
    light = np.where(seen, light, 0)
    size = float(np.abs(light).max()) or 1.0  # so that squares stay in range, whatever the units
    light = light / np.float32(size)
    noise, offset = noise_and_dark(operator, light, seen)
    if not dark:
        offset = 0.0
    signed = bool(np.abs(light).sum() > 2 * light.sum())
    light = np.abs(light) if signed else (light - np.float32(offset)) * seen if offset else light
    return Levels(peak(light, flat, seen) * size, offset * size, noise * size, signed)


def data_term(
    light: Array, operator: Camera, levels: Levels, *, despeckle: bool = True
) -> tuple[DataTerm[Camera], Array]:
    """The data term at unit scale, and the pixels that it leaves out for being hot."""
    if isinstance(operator, Compound) and operator.pictures > 1:
        return _stacked_term(light, operator, levels, despeckle)
    flat, scale = operator.flat.numpy(), levels.peak or 1.0
    seen = np.isfinite(light) & (operator.gram.numpy() > 0)
    light = np.where(seen, (light - np.float32(levels.dark)) / np.float32(scale), 0)
    noise, hot = levels.noise / scale, np.zeros_like(seen)
    if despeckle:
        hot = hot_pixels(light, flat, seen, 0.1 * float(flat.mean()) + 4 * noise)
        seen[hot], light[hot] = False, 0
    gram = operator.gram.numpy()
    mean_gram = float(gram.mean())
    # Where little light falls, noise and stray light would be blown up into coloured fringes.
    drowned = gram < min(_DIM * mean_gram, (noise / _MOST_NOISE) ** 2)
    seen[drowned], light[drowned] = False, 0
    noise /= mean_gram**0.5
    return DataTerm(operator, torch.from_numpy(light), torch.from_numpy(seen).float(), noise), hot


def _stacked_term(
    light: Array, operator: Compound, levels: Levels, despeckle: bool
) -> tuple[DataTerm[Camera], Array]:
    """A side camera is scaled to weigh as much as a shot, and its gaps are filled in."""
    shots = zip(light, operator.exposures, strict=False)
    terms, hot = zip(
        *(data_term(*shot, levels, despeckle=despeckle) for shot in shots), strict=True
    )
    snapshot, seen = torch.zeros(2, *light.shape)
    for index, term in enumerate(terms):
        snapshot[index], seen[index] = term.snapshot, term.seen
    if operator.side is not None:
        gain = float(terms[0].mean_gram / operator.side.square().sum(1).mean()) ** 0.5
        own = (slice(len(terms), None), *map(slice, operator.scene_shape))
        snapshot[own] = filled(torch.from_numpy(light[own])) * gain / (levels.peak or 1.0)
        seen[own], operator = 1, replace(operator, side=gain * operator.side)
    return DataTerm(operator, snapshot, seen, terms[0].noise), hot[0]
