"""Whether a snapshot carries its mask's pattern.

A solver can fit any snapshot through any mask, so a small residual proves nothing. But light is
positive, and a scene knows nothing of the mask. So wherever the mask is more open than beside it,
the snapshot is on average brighter in proportion, whatever the scene's spectra or motion.
"""

from typing import NamedTuple

import numpy as np
import torch

from snapcube.sim.kernels.jit import Array
from snapcube.sim.operators.base import Operator

_SIDE = 8  # of a block, in pixels
_SIGMAS = 3
_SAMPLE = 256  # pixels a side


class Pattern(NamedTuple):
    """``contrast`` is one if the whole pattern shows, zero if none does, and negative if inverted.

    Blur and a misplaced mask lower it. ``error`` is its standard error.
    """

    contrast: float
    error: float

    @property
    def least(self) -> float:
        return self.contrast - _SIGMAS * self.error

    @property
    def most(self) -> float:
        return self.contrast + _SIGMAS * self.error


def pattern_in(light: Array, flat: Array, blocks: int = 48) -> Pattern:
    """Regress the steps between neighbouring pixels on those of ``flat``, times the local level.

    ``flat`` is the snapshot of a scene that is one everywhere. NaN marks an unusable pixel.
    At most so many ``blocks`` a side are looked at.
    """
    light, flat = _blocks(light, blocks), _blocks(flat, blocks)
    known = np.isfinite(light)
    light, flat = np.where(known, light, 0), flat * known
    levels = light.sum((1, 2), keepdims=True) / (flat.sum((1, 2), keepdims=True) + 1e-300)
    pairs = _beside(known, np.logical_and)
    found, due = (_beside(each, np.subtract) * pairs for each in (light, levels.clip(0) * flat))
    energies = np.square(found).sum(1, keepdims=True)
    weights = 1 / (energies + energies.mean() + 1e-300)  # so that a few strong edges do not decide
    products, total = weights * found * due, float((weights * due * due).sum())
    if not 0 < total < np.inf:
        return Pattern(np.nan, np.inf)
    # Each pixel takes part in several steps, which doubles the variance.
    return Pattern(products.sum() / total, (2 * np.square(products).sum()) ** 0.5 / total)


def least_contrast(operator: Operator) -> float:
    """That of a scene with all its light in the least favourable plane. For most masks it is one.

    It is low where the planes' codes make up for each other, as a mosaic's filters do.
    """
    part = operator.cropped(*(slice(0, min(side, _SAMPLE)) for side in operator.scene_shape))
    flat, bends = part.flat, torch.zeros_like(part.flat)
    for axis in (0, 1):
        steps, length = flat.diff(dim=axis), flat.shape[axis] - 1
        bends.narrow(axis, 1, length).add_(steps)
        bends.narrow(axis, 0, length).sub_(steps)
    shown, passed = (part.adjoint(each).sum((1, 2)) for each in (bends, torch.ones_like(flat)))
    contrasts = (shown / shown.sum()) / (passed / passed.sum())
    return float(contrasts[passed > 0.01 * passed.mean()].nan_to_num(0).min())


def likeliest_shift(light: Array, flat: Array) -> tuple[int, int]:
    """The rows and columns by which ``flat`` must be moved to match the snapshot's fine detail."""
    middle = tuple(slice(max(n // 2 - _SAMPLE, 0), n // 2 + _SAMPLE) for n in light.shape)
    light, flat = light[middle].astype(float), flat[middle]
    found, due = (np.nan_to_num(each - np.roll(each, (1, 1), (0, 1))) for each in (light, flat))
    matches = np.fft.irfft2(np.fft.rfft2(found) * np.fft.rfft2(due).conj(), light.shape)
    down, right = (
        int((at + length // 2) % length - length // 2)
        for at, length in zip(
            np.unravel_index(matches.argmax(), light.shape), light.shape, strict=True
        )
    )
    return down, right


def _blocks(picture: Array, most: int) -> Array:
    """``(block, y, x)``, spread evenly over the picture."""
    sides = [min(length, _SIDE) for length in picture.shape]
    rows, columns = (
        np.linspace(0, n - side, min(n // side, most)).astype(int)[:, None] + np.arange(side)
        for n, side in zip(picture.shape, sides, strict=True)
    )
    return np.asarray(picture[rows[:, None, :, None], columns[:, None]], float).reshape(-1, *sides)


def _beside(blocks: Array, join: np.ufunc) -> Array:
    """``(block, pair)``: ``join`` of each two pixels that touch."""
    pairs = join(blocks[:, 1:], blocks[:, :-1]), join(blocks[..., 1:], blocks[..., :-1])
    return np.concatenate([each.reshape(len(blocks), -1) for each in pairs], 1)
