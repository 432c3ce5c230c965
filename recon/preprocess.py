"""From a snapshot to data terms whose cube lies in about [0, 1].

The snapshot itself shows its scale, any dark level and its hot pixels, and its noise if that is
not stated.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike

from snapcube.cubes.errors import InputError, size_text
from snapcube.recon.data import DataTerm, least_squares_estimate, usual_gram
from snapcube.recon.filling import filled
from snapcube.recon.hot_pixels import hot_pixels
from snapcube.recon.noise import noise_and_dark
from snapcube.sim.kernels.jit import Array
from snapcube.sim.operators.base import Operator

_DIM = 0.15  # of the mean of R. A pixel below it is dropped if its noise, in the cube, passes this:
_MOST_NOISE = 0.04
_LEAST_VARIANCE = 0.1  # of the mean: no pixel is trusted more, since the mask is never exact
_ODD = 2  # so many pixels of a scene or a mask may be of any brightness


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
    noise_is_known
        Whether the noise was stated, or the snapshot has readings that no scene gives: a dark
        level, hot pixels or negative ones. Otherwise the estimate may be the scene's fine grain.
    roughness
        What a locally smooth scene with smooth spectra leaves unexplained, noise included.
    """

    peak: float
    dark: float
    noise: float
    signed: bool
    exposure: float = 1.0
    noise_is_known: bool = False
    roughness: float = 0.0


class Readings(NamedTuple):
    """A snapshot, and what is known of each pixel. All three have its shape."""

    light: Array  # Hx plus flaws, and NaN at missing pixels
    saturated: Array  # true where the light was at least that
    noise: Array | None = None  # its standard deviation

    @classmethod
    def of(
        cls, light: Array, saturated: ArrayLike | None = None, noise: ArrayLike | None = None
    ) -> Readings:
        """``saturated`` and ``noise`` may be anything that broadcasts to the snapshot."""
        try:
            clipped = np.broadcast_to(
                np.asarray(False if saturated is None else saturated, bool), light.shape
            )
            stated = (
                None
                if noise is None
                else np.broadcast_to(np.asarray(noise, np.float32), light.shape)
            )
        except (TypeError, ValueError) as error:
            raise InputError(
                "noise and saturated are each one value, or one for each pixel of the "
                f"{size_text(light.shape)} snapshot. Give them so."
            ) from error
        if (
            stated is not None
            and not (np.isfinite(stated) & (stated >= 0))[np.isfinite(light)].all()
        ):
            raise InputError("the noise is a standard deviation. Give a number of zero or more.")
        return cls(light, clipped & np.isfinite(light), stated)

    def usable(self, operator: Operator) -> Array:
        """True where a pixel gets light, and measured it."""
        return np.asarray(np.isfinite(self.light) & ~self.saturated & (operator.flat.numpy() > 0))

    def mapped(self, change: Callable[[Array], Array]) -> Readings:
        """With each array cut or reshaped in the same way."""
        noise = None if self.noise is None else change(self.noise)
        return Readings(change(self.light), change(self.saturated) == 1, noise)

    def shots(self, operator: Operator) -> list[tuple[Operator, Readings]]:
        """Those of each exposure."""
        if operator.pictures == 1:
            return [(operator, self)]
        return [(shot, self.mapped(itemgetter(n))) for n, shot in enumerate(operator.shots)]

    def greys(self, operator: Operator) -> list[tuple[Operator, Readings]]:
        """Those of each grey capture that the snapshot consists of."""
        return [
            (grey, self.mapped(lambda values, n=n: operator.greys(values)[n][1]))  # type: ignore[misc]
            for n, (grey, _) in enumerate(operator.greys(self.light))
        ]


def estimate_levels(readings: Readings, operator: Operator, *, dark: bool = True) -> Levels:
    """The levels of a snapshot. With ``dark``, a dark level is looked for."""
    if not operator.is_coded and np.isfinite(readings.light).any():
        data = _data_term(readings, operator, Levels(1, 0, 0, False), False)[0]
        cube = least_squares_estimate(data).numpy()
        signed = bool(np.abs(cube).sum() > 2 * cube.sum())
        levels = Levels(float(np.quantile(np.abs(cube).mean(0), 0.999)), 0, 0, signed)
    else:
        greys = [pair for shot, each in readings.shots(operator) for pair in each.greys(shot)]
        usable = [(grey, each) for grey, each in greys if each.usable(grey).any()]
        if not usable:
            raise InputError(
                "the snapshot has no usable pixel: all are NaN, dead, saturated or behind a closed "
                "mask. Check the file, and the detector's 'bits' and 'saturation'."
            )
        found = [_levels(each, grey, dark) for grey, each in usable]
        levels = min(found, key=lambda each: each.noise)
        levels = replace(levels, peak=max(each.peak for each in found))
    if readings.noise is None:
        return levels
    read = np.isfinite(readings.light)
    if operator.side is not None:
        read[len(operator.shots) :] = False
    noise = np.square(readings.noise[read], dtype=float).mean() ** 0.5
    floor = float(noise / operator.grey.flat.abs().max())  # the peak of a scene lost in the noise
    return replace(levels, peak=max(levels.peak, floor), noise=float(noise), noise_is_known=True)


def data_terms(
    readings: Readings, operator: Operator, levels: Levels, drop_hot_pixels: bool
) -> tuple[list[DataTerm[Operator]], Array]:
    """One term for each grey capture, at unit scale, and the hot pixels that they leave out."""
    make = _data_term if operator.pictures == 1 else _stacked_term
    despeckle = drop_hot_pixels and operator.is_coded
    pairs = [make(each, grey, levels, despeckle) for grey, each in readings.greys(operator)]
    hot = operator.joined([torch.from_numpy(each) for _, each in pairs])
    return [term for term, _ in pairs], hot.bool().numpy()


def _levels(readings: Readings, operator: Operator, dark: bool) -> Levels:
    flat = operator.flat.numpy()
    read, seen = np.isfinite(readings.light) & (flat > 0), readings.usable(operator)
    light = np.where(read, readings.light, 0)
    size = float(np.abs(light).max()) or 1.0  # so that squares stay in range, whatever the units
    light = light / np.float32(size)
    noise, roughness, offset = noise_and_dark(operator, light, seen)
    offset = offset if dark else 0.0
    stated = None if readings.noise is None else np.where(read, readings.noise / size, 0)
    signed = _is_signed(light, noise if stated is None else stated, stated is not None)
    negative = bool(light.min() < -noise)
    light = np.abs(light) if signed else (light - np.float32(offset)) * read if offset else light
    scale = peak(light, flat, read)
    # A rig that shows one undeclared flaw has others, which are as good as noise.
    flawed = bool(
        offset
        or (
            scale
            and hot_pixels(
                light / np.float32(scale), operator, seen, read & ~seen, noise / scale
            ).any()
        )
    )
    noise, known = roughness if flawed else noise, flawed or negative
    return Levels(scale * size, offset * size, noise * size, signed, 1.0, known, roughness * size)


def _is_signed(light: Array, noise: Array | float, is_stated: bool) -> bool:
    """Whether much of it is negative. Noise about a black level does not count."""
    if light.min() >= 0:
        return False
    beyond = np.sign(light) * (np.abs(light) - 6 * noise).clip(0)
    light = beyond if is_stated or beyond.any() else light
    return bool(np.abs(light).sum() > 2 * light.sum())


def without_dim_pixels(data: DataTerm[Operator], levels: Levels) -> DataTerm[Operator]:
    """Where little light falls, noise and stray light would be blown up into coloured fringes."""
    operator, least = data.operator, _DIM * float(data.mean_gram)
    if operator.shots[0].is_diagonal or not operator.is_coded:
        noise = levels.noise_is_known * levels.noise / (levels.peak or 1.0)
        least = min(least, (noise / _MOST_NOISE) ** 2)
    if not least:
        return data
    bright = torch.ones_like(data.seen)
    for picture, shot in zip(bright.view(-1, *bright.shape[-2:]), operator.shots, strict=False):
        picture.copy_(shot.gram >= least)
    return replace(data, snapshot=data.snapshot * bright, seen=data.seen * bright)


def _data_term(
    readings: Readings, operator: Operator, levels: Levels, despeckle: bool
) -> tuple[DataTerm[Operator], Array]:
    scale, gram = levels.peak or 1.0, operator.gram.numpy()
    read = np.isfinite(readings.light) & (gram > 0)
    light = np.where(read, (readings.light - np.float32(levels.dark)) / np.float32(scale), 0)
    seen, saturated = read & ~readings.saturated, read & readings.saturated
    noise = levels.noise / scale
    hot = hot_pixels(light, operator, seen, saturated, noise) if despeckle else np.zeros_like(seen)
    mean = float(usual_gram(operator).mean())
    seen &= ~hot
    snapshot, usable = torch.from_numpy(light * seen), torch.from_numpy(seen).float()
    data = DataTerm(
        operator,
        snapshot,
        usable,
        noise / mean**0.5,
        roughness=levels.roughness / scale / mean**0.5,
    )
    if readings.noise is not None and levels.noise and any(readings.noise.strides):
        variance = np.square(np.where(seen, readings.noise / np.float32(levels.noise), 1))
        data = replace(data, variance=torch.from_numpy(variance.clip(_LEAST_VARIANCE)))
    if (saturated := saturated & ~hot).any():
        data = replace(data, at_least=torch.from_numpy(light * saturated))
    return data, hot


def _stacked_term(
    readings: Readings, operator: Operator, levels: Levels, despeckle: bool
) -> tuple[DataTerm[Operator], Array]:
    """A side camera is scaled to weigh as much as a shot, and its gaps are filled in."""
    shots = [(each, shot) for shot, each in readings.shots(operator)]
    terms, found = zip(*(_data_term(*shot, levels, despeckle) for shot in shots), strict=True)
    hot, light = np.all(found, axis=0), readings.light
    if (hot != found).any():  # a hot pixel recurs in every shot
        gone = [
            (each._replace(light=np.where(hot, np.nan, each.light)), shot) for each, shot in shots
        ]
        terms = tuple(_data_term(*shot, levels, False)[0] for shot in gone)

    def stack(name: str, rest: float) -> Any:
        pictures = torch.full(light.shape, rest)
        given = [(n, each) for n, t in enumerate(terms) if (each := getattr(t, name)) is not None]
        for index, each in given:
            pictures[index] = each
        return pictures if given else None

    snapshot, seen = stack("snapshot", 0.0), stack("seen", 0.0)
    if operator.side is not None:
        gain = float(terms[0].mean_gram / operator.side.square().sum(1).mean()) ** 0.5
        own = (slice(len(terms), None), *map(slice, operator.scene_shape))
        snapshot[own] = filled(torch.from_numpy(light[own])) * gain / (levels.peak or 1.0)
        seen[own], operator = 1, operator.with_side_gain(gain)
    maps = stack("variance", 1.0), stack("at_least", 0.0)
    return DataTerm(operator, snapshot, seen, terms[0].noise, *maps, terms[0].roughness), hot


def peak(snapshot: Array, flat: Array, seen: Array) -> float:
    """How bright the scene's brightest parts are, averaged over the planes."""
    stride, step = 1 + snapshot.size // 20_000 * 2, min(snapshot.shape[1] + 1, snapshot.size - 1)
    pairs = slice(0, snapshot.size - step, stride), slice(step, None, stride)
    light, response, usable = (
        np.stack([a.ravel()[part] for part in pairs]) for a in (snapshot, flat, seen)
    )
    full = _top(response[0], 0.999)
    lit = usable & (response > 0.25 * full)
    levels = np.where(lit, light / np.where(lit, response, 1), np.inf)
    # The dimmer of two neighbours, so that hot pixels do not count. Thin lines have more pixels.
    level = max(_top(levels.min(axis=0)[lit.all(axis=0)], 0.999), _top(levels[lit], 0.99))
    sizes = (np.abs(snapshot) / flat.clip(0.25 * (full or flat.max()))).ravel()
    brightest = _top(sizes, 1) or float(sizes.max())
    return level if level > 0.02 * brightest else brightest


def _top(values: Array, share: float) -> float:
    """The value above this share of them, and below a few odd ones."""
    rank = max(min(int(share * len(values)), len(values) - 1 - _ODD), len(values) // 2)
    return float(np.partition(values, rank)[rank]) if len(values) else 0.0
