"""How near a cube is to the truth."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from snapcube.sim.kernels.jit import Array, in_parallel, kernel

_WINDOW, _SIGMA = 11, 1.5  # of SSIM
_C1, _C2 = 0.01**2, 0.03**2
_MOST_PSNR = 120.0  # of an exact plane, so that means stay finite


@dataclass(frozen=True)
class Scores:
    psnr_db: float
    ssim: float | None  # None for a picture smaller than the window
    spectral_angle_deg: float | None  # None for video
    planes: dict[str, list[float | None]]  # the first two, for each plane


SCORES = ("psnr_db", "ssim", "spectral_angle_deg")


def convention(peak: str) -> str:
    return (
        f"PSNR and SSIM are means over planes, with peak {peak}; the result is clipped to the "
        f"peak and not rounded. SSIM uses a Gaussian window of {_WINDOW} pixels, sigma {_SIGMA}. "
        "The spectral angle is the mean over pixels where the truth is not black."
    )


def score_texts(scores: Mapping[str, Any]) -> dict[str, str]:
    """The scores that exist, for people to read."""
    forms = {
        "psnr_db": ("PSNR", "{:.2f} dB"),
        "ssim": ("SSIM", "{:.4f}"),
        "spectral_angle_deg": ("Spectral angle", "{:.2f} degrees"),
    }
    known = [(*forms[key], scores[key]) for key in forms if scores.get(key) is not None]
    return {name: form.format(value) for name, form, value in known}


def score(cube: Array, truth: Array, peak: float, *, spectral: bool) -> Scores:
    """Compare two ``(plane, y, x)`` arrays, a plane at a time. NaN in the truth is left out."""
    rows, columns = truth.shape[1:]
    taps = np.exp(-0.5 * ((np.arange(_WINDOW) - _WINDOW // 2) / _SIGMA) ** 2)
    psnrs: dict[int, float] = {}
    ssims: dict[int, float] = {}
    products, pair = np.zeros((3, rows, columns)), np.empty((2, rows, columns))
    for index, planes in enumerate(zip(cube, truth, strict=True)):
        found, true = (np.require(each, np.float32, ["C", "W"]) for each in planes)
        known, sums = np.isfinite(true), np.zeros((2, rows))
        if not known.any():
            continue
        least = float(true.min(initial=0, where=known)) / peak
        given = found, true, known, float(peak), least, pair, products, sums[0]
        in_parallel(_compare, rows, 4 * true.size, *given)
        error = sums[0].sum() / np.count_nonzero(known)
        psnrs[index] = float(-10 * np.log10(max(error, 10 ** (-_MOST_PSNR / 10))))
        if count := np.count_nonzero(known[(slice(_WINDOW // 2, -(_WINDOW // 2)),) * 2]):
            windows = pair, known, taps / taps.sum(), sums[1]
            in_parallel(_similarity, rows - _WINDOW + 1, 10 * true.size, *windows)
            ssims[index] = float(sums[1].sum() / count)
    angle = None
    if spectral and (lit := products[2] > 0).any():
        both, found, true = products[:, lit]
        cosines = (both / np.sqrt(found * true).clip(1e-300)).clip(-1, 1)
        angle = float(np.degrees(np.arccos(cosines).mean()))
    listed = {"psnr_db": psnrs, "ssim": ssims}
    of_planes = {key: [*map(found_for.get, range(len(truth)))] for key, found_for in listed.items()}
    return Scores(fmean(psnrs.values()), fmean(ssims.values()) if ssims else None, angle, of_planes)


@kernel
def _compare(
    found: Array,
    true: Array,
    known: Array,
    peak: float,
    least: float,
    pair: Array,
    products: Array,
    errors: Array,
    start: int,
    stop: int,
) -> None:
    """Scale and clip both into ``pair``, and sum their squared difference and their products."""
    for y in range(start, stop):
        ones, others, error = pair[0, y], pair[1, y], 0.0
        for x in range(len(ones)):
            a = ones[x] = min(max(found[y, x] / peak, least), 1.0) if known[y, x] else 0.0
            b = others[x] = true[y, x] / peak if known[y, x] else 0.0
            error += (a - b) * (a - b)
            products[0, y, x] += a * b
            products[1, y, x] += a * a
            products[2, y, x] += b * b
        errors[y] = error


@kernel
def _similarity(pair: Array, known: Array, taps: Array, sums: Array, start: int, stop: int) -> None:
    """Each row's sum of SSIM (Wang et al. 2004), over whole windows whose middle is known."""
    columns, middle = pair.shape[2], _WINDOW // 2
    tall, means = np.empty((4, columns)), np.empty((4, columns - _WINDOW + 1))
    for y in range(start, stop):
        tall[:] = 0
        one, other, both, squares = tall[0], tall[1], tall[2], tall[3]
        for down in range(_WINDOW):
            tap, a, b = taps[down], pair[0, y + down], pair[1, y + down]
            for x in range(columns):
                one[x] += tap * a[x]
                other[x] += tap * b[x]
            for x in range(columns):
                both[x] += tap * a[x] * b[x]
                squares[x] += tap * (a[x] * a[x] + b[x] * b[x])
        for index in range(4):
            line, mean = tall[index], means[index]
            for x in range(len(mean)):
                total = 0.0
                for right in range(_WINDOW):
                    total += taps[right] * line[x + right]
                mean[x] = total
        total, counted = 0.0, known[y + middle, middle:]
        for x in range(means.shape[1]):
            cross, power = means[0, x] * means[1, x], means[0, x] ** 2 + means[1, x] ** 2
            above = (2 * cross + _C1) * (2 * (means[2, x] - cross) + _C2)
            total += counted[x] * above / ((power + _C1) * (means[3, x] - power + _C2))
        sums[y] = total
