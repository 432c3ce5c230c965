"""What a snapshot says about itself: its scale, noise, dark level and hot pixels."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import torch

from snapcube.sim.compound import Camera
from snapcube.sim.jit import Array, kernel

_SIDE = 8  # of a block, in pixels
_BLOCKS_A_SIDE = 16
_QUIET = 0.15  # the share of blocks taken to hold nothing but noise


@dataclass(frozen=True)
class _Probe:
    """Blocks spread over the detector, and what a locally smooth scene can look like in each."""

    pixels: Array  # (block, pixel): flat indices
    model: Array  # (block, pixel, term): orthonormal columns
    dark: Array  # (block, pixel): the part of a constant that no such scene explains


_PROBES: WeakKeyDictionary[Camera, _Probe] = WeakKeyDictionary()


def cosines(planes: int, count: int) -> torch.Tensor:
    """``(plane, count)``: the slowest orthonormal cosines, the constant first."""
    angles = torch.outer(torch.arange(planes) + 0.5, torch.arange(min(count, planes)) / planes)
    return torch.nn.functional.normalize(torch.cos(torch.pi * angles), dim=0)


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


def noise_and_dark(operator: Camera, snapshot: Array, seen: Array) -> tuple[float, float]:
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
    shot = (
        _low(variance[bright] / level[bright]) * np.sqrt(level.mean() * typical)
        if bright.any()
        else 0.0
    )
    return float(np.sqrt(max(_low(variance), shot)))


def _low(values: Array) -> float:
    return float(np.sort(values)[int(_QUIET * len(values))])


def _probe(operator: Camera) -> _Probe:
    rows, columns = operator.snapshot_shape
    tops, lefts = (
        np.linspace(0, n - _SIDE, min(n // _SIDE, _BLOCKS_A_SIDE)).astype(int)
        for n in (rows, columns)
    )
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
