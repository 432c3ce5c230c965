"""From a snapshot to data terms whose cube lies in about [0, 1].

The snapshot itself shows its scale, its noise, any dark level and its hot pixels.
"""

from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np
import torch

from snapcube.cubes.errors import InputError
from snapcube.recon.data import DataTerm, least_squares_estimate
from snapcube.recon.filling import filled
from snapcube.sim.kernels.jit import Array, kernel
from snapcube.sim.operators.base import Operator
from snapcube.sim.operators.subspace import cosines

_DIM = 0.15  # of the mean of R. A pixel below it is dropped if its noise, in the cube, passes this:
_MOST_NOISE = 0.04
_SIDE = 8  # of a block, in pixels
_BLOCKS_A_SIDE = 16
_QUIET = 0.15  # the share of blocks taken to hold nothing but noise


@dataclass(frozen=True)
class Levels:
    """What is estimated from a whole snapshot, once any declared detector has been undone.

    Attributes
    ----------
    peak
        The scene's brightest parts, averaged over the planes.
    dark, noise
        An undeclared dark level, and the noise's standard deviation, both in units of Hx.
    signed
        Whether much of the snapshot is negative, so that the cube is not clipped at zero.
    exposure
        The factor by which the scene was brightened, which the cube is divided by.
    """

    peak: float
    dark: float
    noise: float
    signed: bool
    exposure: float = 1.0


def estimate_levels(light: Array, operator: Operator, *, dark: bool = True) -> Levels:
    """The levels of ``light``, which is Hx plus flaws, with NaN at missing pixels."""
    if not operator.is_coded and np.isfinite(light).any():
        data = _data_term(light, operator, Levels(1, 0, 0, False), False)[0]
        cube = least_squares_estimate(data).numpy()
        signed = bool(np.abs(cube).sum() > 2 * cube.sum())
        return Levels(float(np.quantile(np.abs(cube).mean(0), 0.999)), 0, 0, signed)
    greys = operator.greys(light)
    found = [_levels(each if each.ndim == 2 else each[0], grey, dark) for grey, each in greys]
    return replace(min(found, key=lambda each: each.noise), peak=max(each.peak for each in found))


def data_terms(
    light: Array, operator: Operator, levels: Levels, drop_hot_pixels: bool
) -> tuple[list[DataTerm[Operator]], Array]:
    """One term for each grey capture, at unit scale, and the hot pixels that they leave out."""
    make = _data_term if operator.pictures == 1 else _stacked_term
    despeckle = drop_hot_pixels and operator.is_coded
    pairs = [make(each, grey, levels, despeckle) for grey, each in operator.greys(light)]
    hot = operator.joined([torch.from_numpy(each) for _, each in pairs])
    return [term for term, _ in pairs], hot.bool().numpy()


def _levels(light: Array, operator: Operator, dark: bool) -> Levels:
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
    offset = offset if dark else 0.0
    signed = bool(np.abs(light).sum() > 2 * light.sum())
    light = np.abs(light) if signed else (light - np.float32(offset)) * seen if offset else light
    return Levels(peak(light, flat, seen) * size, offset * size, noise * size, signed)


def _data_term(
    light: Array, operator: Operator, levels: Levels, despeckle: bool
) -> tuple[DataTerm[Operator], Array]:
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
    light: Array, operator: Operator, levels: Levels, despeckle: bool
) -> tuple[DataTerm[Operator], Array]:
    """A side camera is scaled to weigh as much as a shot, and its gaps are filled in."""
    shots = zip(light, operator.shots, strict=False)
    terms, hot = zip(*(_data_term(*shot, levels, despeckle) for shot in shots), strict=True)
    snapshot, seen = torch.zeros(2, *light.shape)
    for index, term in enumerate(terms):
        snapshot[index], seen[index] = term.snapshot, term.seen
    if operator.side is not None:
        gain = float(terms[0].mean_gram / operator.side.square().sum(1).mean()) ** 0.5
        own = (slice(len(terms), None), *map(slice, operator.scene_shape))
        snapshot[own] = filled(torch.from_numpy(light[own])) * gain / (levels.peak or 1.0)
        seen[own], operator = 1, operator.with_side_gain(gain)
    return DataTerm(operator, snapshot, seen, terms[0].noise), hot[0]


@dataclass(frozen=True)
class _Probe:
    """Blocks spread over the detector, and what a locally smooth scene can look like in each."""

    pixels: Array  # (block, pixel): flat indices
    model: Array  # (block, pixel, term): orthonormal columns
    dark: Array  # (block, pixel): the part of a constant that no such scene explains


_PROBES: WeakKeyDictionary[Operator, _Probe] = WeakKeyDictionary()


def peak(snapshot: Array, flat: Array, seen: Array) -> float:
    """How bright the scene's brightest parts are, averaged over the planes."""
    stride, step = 1 + snapshot.size // 20_000 * 2, min(snapshot.shape[1] + 1, snapshot.size - 1)
    pairs = slice(0, snapshot.size - step, stride), slice(step, None, stride)
    light, response, usable = (
        np.stack([a.ravel()[part] for part in pairs]) for a in (snapshot, flat, seen)
    )
    lit = usable & (response > 0.25 * response.max())
    # The dimmer of two neighbours, so that hot pixels do not count.
    levels = np.where(lit, light / np.where(lit, response, 1), np.inf).min(axis=0)[lit.all(axis=0)]
    rank = int(0.999 * len(levels))
    level = float(np.partition(levels, rank)[rank]) if len(levels) else 0.0
    brightest = float(np.abs(snapshot).max() / flat.max())
    return level if level > 0.02 * brightest else brightest


def noise_and_dark(operator: Operator, snapshot: Array, seen: Array) -> tuple[float, float]:
    """The noise's standard deviation at the scene's typical brightness, and the dark level.

    Light carries the mask's pattern, and a dark level does not. So each block is fitted by a smooth
    scene plus a constant: the constants give the dark level, and the best fits give the noise.
    """
    if operator not in _PROBES:
        _PROBES[operator] = _probe(operator)
    probe = _PROBES[operator]
    usable = seen.ravel()[probe.pixels]
    values = snapshot.ravel()[probe.pixels]
    chosen = usable.mean(axis=1) >= 0.8
    if chosen.sum() < 8:
        return 0.0, 0.0
    fitted = values
    for _ in range(1 if usable.all() else 6):  # fill the unseen pixels from the fit
        fitted = (fitted[:, None] @ probe.model @ probe.model.transpose(0, 2, 1))[:, 0]
        residual, fitted = (values - fitted) * usable, np.where(usable, values, fitted)
    residual, pattern = residual[chosen].astype(float), (probe.dark * usable)[chosen]
    level, freedom = fitted[chosen].mean(axis=1), usable[chosen].sum(axis=1) - probe.model.shape[2]
    dark = _dark(residual, pattern, level, freedom)
    variance = np.square(residual - dark * pattern).sum(axis=1) / freedom
    return _noise(variance, np.maximum(level - dark, 0)), dark


def _dark(residual: Array, pattern: Array, level: Array, freedom: Array) -> float:
    """Weighted least squares for ``constant = dark + haze * level``, taken where level = dark.

    Haze is light that lost the pattern, as through a blurred mask. It belongs to the scene.
    """
    strength = np.square(pattern).sum(axis=1) + 1e-12
    constant = (residual * pattern).sum(axis=1) / strength
    variance = np.square(residual - constant[:, None] * pattern).sum(axis=1) / freedom
    weight = strength / (variance + 1e-8 * np.square(level).mean() + 1e-30)
    terms = np.stack([np.ones_like(level), level], axis=1)
    covariance = np.linalg.pinv(terms.T @ (weight[:, None] * terms), hermitian=True)
    offset, haze = covariance @ (terms.T @ (weight * constant))
    # Texture makes the blocks disagree by more than their own noise would.
    scatter = np.sqrt(np.mean(weight * np.square(constant - offset - haze * level)))
    if offset < max(4, 2.7 * scatter) * np.sqrt(covariance[0, 0]) or strength.mean() < 1e-2:
        return 0.0
    return float(np.clip(offset / (1 - np.clip(haze, 0, 0.9)), 0, max(level.min(), 0)))


def _noise(variance: Array, level: Array) -> float:
    """The larger of a floor (read noise) and a part that grows with the light (shot noise)."""
    typical = np.square(level).sum() / max(level.sum(), 1e-30)
    bright = level > 0.15 * typical
    shot = _low(variance[bright] / level[bright]) if bright.any() else 0.0
    shot *= np.sqrt(level.mean() * typical)
    return float(np.sqrt(max(_low(variance), shot)))


def _low(values: Array) -> float:
    return float(np.sort(values)[int(_QUIET * len(values))])


def _probe(operator: Operator) -> _Probe:
    rows, columns = operator.snapshot_shape
    counts = {n: min(n // _SIDE, _BLOCKS_A_SIDE) for n in (rows, columns)}
    tops, lefts = (np.linspace(0, n - _SIDE, counts[n]).astype(int) for n in (rows, columns))
    down, right = np.divmod(np.arange(_SIDE**2), _SIDE)
    pixels = np.add.outer(tops * columns, lefts).reshape(-1, 1) + down * columns + right
    flat = operator.flat.numpy().ravel()
    pixels = pixels[flat[pixels].mean(axis=1) > 0.25 * flat.mean()]
    spectra = cosines(operator.cube_shape[0], 6).T
    terms = [operator.response(spectrum).numpy().ravel()[pixels] for spectrum in spectra]
    down, right = down - _SIDE / 2, right - _SIDE / 2
    terms += [terms[0] * ramp for ramp in (down, right, down**2, right**2, down * right)]
    model = np.linalg.qr(np.stack(terms, axis=2).astype(float)).Q
    dark = 1 - (model @ model.sum(axis=1)[..., None])[..., 0]
    return _Probe(pixels, model.astype(np.float32), dark.astype(np.float32))


@kernel
def hot_pixels(snapshot: Array, flat: Array, seen: Array, margin: float) -> Array:
    """Pixels far brighter than any neighbour can account for, whatever the mask does there.

    Pixels are compared as they are, and per unit of ``flat``; a hot one stands out both ways.
    One that passes the whole scene's peak may have a hot neighbour.
    """
    rows, columns = snapshot.shape
    hot = np.zeros((rows, columns), np.bool_)
    for row in range(rows):
        line, above = snapshot[row], snapshot[row - 1 if row else min(1, rows - 1)]
        below = snapshot[row + 1 if row + 1 < rows else max(row - 1, 0)]
        for column in range(columns):
            value = line[column] - margin
            lesser, greater = min(above[column], below[column]), max(above[column], below[column])
            if (value <= greater and value - 10 * margin <= 2 * lesser) or not seen[row, column]:
                continue
            rivals, far_rivals, neighbours = 0, 0, 0
            for y in range(max(row - 1, 0), min(row + 2, rows)):
                for x in range(max(column - 1, 0), min(column + 2, columns)):
                    if seen[y, x] and flat[y, x] > 0 and (y != row or x != column):
                        neighbours += 1
                        expected = snapshot[y, x] * max(1.0, flat[row, column] / flat[y, x])
                        rivals += value <= 1.25 * expected
                        far_rivals += value - 10 * margin <= 2 * expected
            hot[row, column] = neighbours >= 3 and (rivals == 0 or far_rivals <= 1)
    return hot
