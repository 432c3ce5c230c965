"""Wavelengths as users give them (a span, a list or a text file), and as files state them."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from snapcube.cubes.errors import InputError, about
from snapcube.cubes.locations import exists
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
) -> dict[str, xr.Variable]:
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
        return np.linspace(float(found[1]), float(found[2]), int(found[3])).tolist()  # type: ignore[no-any-return]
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
