"""Wavelengths as users and files state them, and resampling from one set of them to another."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from snapcube.cubes.errors import InputError, about
from snapcube.cubes.io.paths import exists
from snapcube.cubes.tables import parse_list, parse_table, read_text

Wavelengths = Sequence[float] | str

# A unit's pattern, and then f and p in nm = f * value ** p.
_UNITS = {
    r"nm|nanomet(er|re)s?": (1, 1),
    r"[uµμ\ufffd]m|microns?|micromet(er|re)s?": (1e3, 1),
    r"mm|millimet(er|re)s?": (1e6, 1),
    r"cm|centimet(er|re)s?": (1e7, 1),
    r"m|met(er|re)s?": (1e9, 1),
    r"[aå]|[aå]ngstr[oö]e?ms?": (0.1, 1),
    r"wavenumbers?|1/cm|cm\^?-1": (1e7, -1),
    "thz": (299_792.458, -1),
    "ghz": (299_792_458, -1),
    "mhz": (299_792_458e3, -1),
}
# With no unit: no optical band lies below 30 nm, nor below a thousandth of a micrometre.
_MOST_MICROMETRES, _MOST_METRES = 30, 1e-3


def stated_count(given: Wavelengths) -> int | None:
    """How many planes the wavelengths imply. A span fits any number."""
    return None if _span(given) else len(_listed(given))


def in_nanometres(given: Wavelengths, planes: int) -> np.ndarray:
    """A user's wavelengths, one a plane. Their unit is told by their size."""
    span = _span(given)
    values = np.linspace(*span, planes) if span else np.asarray(_listed(given), float)
    if values.shape != (planes,) or not (np.isfinite(values) & (values > 0)).all():
        raise InputError(
            f"has {planes} planes, and {values.size} wavelengths were given. Give one positive "
            "wavelength a plane."
        )
    if values.min() < _MOST_MICROMETRES < values.max() / 10:
        raise InputError(
            f"the wavelengths run from {values.min():g} to {values.max():g}. Give them all in one "
            "unit, with no mark for thousands."
        )
    return values * _likely_factor(values)


def spectral_coords(
    dim: str, centres: ArrayLike, unit: object = None, widths: ArrayLike | None = None
) -> dict[str, xr.Variable[Any, Any]]:
    """``wavelength`` and any ``fwhm`` in nm, from a file's numbers in its ``unit``.

    Band numbers, and lists with a blank in them, give no coordinates.
    """
    values, word = np.asarray(centres, float).ravel(), str(unit or "").strip().lower()
    law = next((law for pattern, law in _UNITS.items() if re.fullmatch(pattern, word)), None)
    counting = values[0] <= 1 and np.array_equal(values, round(values[0]) + np.arange(len(values)))
    if not (np.isfinite(values) & (values > 0)).all() or word == "index" or (counting and not law):
        return {}
    factor, power = law or (_likely_factor(values), 1)
    nm = factor * values**power
    found = {"wavelength": nm}
    if widths is not None and np.size(widths) == values.size:
        found["fwhm"] = np.ravel(widths) * (factor if power == 1 else nm / values)
    return {name: xr.Variable(dim, each, {"units": "nm"}) for name, each in found.items()}


def _likely_factor(values: np.ndarray) -> float:
    return 1e9 if values.max() < _MOST_METRES else 1e3 if values.max() < _MOST_MICROMETRES else 1


def _span(given: Wavelengths) -> tuple[float, float] | None:
    found = isinstance(given, str) and re.fullmatch(
        r"\s*(\d+\.?\d*)\s*[:-]\s*(\d+\.?\d*)\s*(nm)?", given, re.I
    )
    return (float(found[1]), float(found[2])) if found else None


def _listed(given: Wavelengths) -> Sequence[float]:
    if not isinstance(given, str):
        return given
    if found := re.fullmatch(r"(\d+\.?\d*):(\d+\.?\d*):(\d{1,5})", given):
        return np.linspace(float(found[1]), float(found[2]), int(found[3])).tolist()
    if not exists(given) and not re.search(r"\.[a-z]{2,4}$", given, re.I):
        with about(f"wavelengths {given:.200}"):
            return parse_list(given)
    with about(given):
        return _column(read_text(Path(given)))


def _column(text: str) -> list[float]:
    """One wavelength a row, beside any band numbers; or all of them in one row."""
    table = parse_table(text)
    if len(table) == 1:
        return table[0].tolist()  # type: ignore[no-any-return]
    columns = [each for each in table.T if each[0] > 1 or (np.diff(each) != 1).any()]
    if len(columns) != 1:
        raise InputError(
            f"has {table.shape[1]} numbers in a row. Keep one wavelength a row, with a point for "
            "decimals."
        )
    return columns[0].tolist()  # type: ignore[no-any-return]


def resampling_matrix(source: Sequence[float], target: Sequence[float]) -> NDArray[Any]:
    """``(target, source)`` weights, each row summing to one.

    They interpolate linearly. A target band at least twice as wide as the source's bands takes
    the mean over its width instead, so that narrow lines are neither missed nor blown up. Targets
    that are all among the source's own wavelengths simply select those bands.
    """
    have, want = np.asarray(source, float), np.asarray(target, float)
    order = np.argsort(have, kind="stable")
    have = have[order]
    slack = (have[-1] - have[0]) / max(1, len(have) - 1) / 2 + 1e-6
    if want.min() < have[0] - slack or want.max() > have[-1] + slack:
        raise InputError(
            f"the scene covers {have[0]:g} to {have[-1]:g} nm, but the instrument needs "
            f"{want.min():g} to {want.max():g} nm. Narrow the instrument's wavelengths, or correct "
            "the scene's with --wavelengths."
        )
    widths = np.abs(np.gradient(want)) if len(want) > 1 else np.zeros(1)
    places = np.arange(len(have))
    matrix = np.zeros((len(want), len(have)))
    for row, (centre, width) in enumerate(zip(want, widths, strict=True)):
        edges = np.interp([centre - width / 2, centre + width / 2], have, places)
        at = np.interp([centre], have, places)
        if edges[1] - edges[0] > 1.999 and not np.isin(want, have).all():
            at = np.linspace(edges[0], edges[1], 8 * int(edges[1] - edges[0]))
        matrix[row, order] = (1 - np.abs(at[:, None] - places)).clip(0).mean(axis=0)
    return matrix.astype(np.float32)


def resample(planes: NDArray[Any], matrix: NDArray[Any]) -> NDArray[Any]:
    """``matrix @ planes``, in which a NaN spoils only the bands that draw on it."""
    out = np.zeros((len(matrix), *planes.shape[1:]), np.float32)
    for band, source in zip(*np.nonzero(matrix), strict=True):
        out[band] += matrix[band, source] * planes[source]
    return out
