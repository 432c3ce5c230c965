"""Take spectra or time courses out of a cube, at pixels and over regions."""

import csv
import re
from collections.abc import Sequence
from typing import IO

import numpy as np
import xarray as xr

from snapcube.cubes.errors import InputError, size_text
from snapcube.cubes.io.read import without_nodata
from snapcube.cubes.labels import proportional

_SPAN = r"(\d{1,9})(?:\s*[:-]\s*(\d{1,9}))?"
_PLACE = re.compile(rf"[\s(\[]*{_SPAN}\s*[,; ]\s*{_SPAN}[\s)\]]*")
_VALUES_A_READ = 2**24


def spectra_at(cubes: xr.DataArray, places: Sequence[str]) -> dict[str, xr.DataArray]:
    """By the name of its column: each pixel's values, and each region's mean and deviation.

    A place is ``ROW,COLUMN`` or ``TOP:BOTTOM,LEFT:RIGHT``, counted from zero as in Python.
    """
    found = {}
    for place in places:
        (top, bottom), (left, right) = _spans(place, cubes.shape[-2:])
        mean, deviation = _moments(cubes[..., top:bottom, left:right])
        if (bottom - top) * (right - left) == 1:
            found[f"row {top} column {left}"] = mean
        else:
            name = f"rows {top}:{bottom} columns {left}:{right}"
            found |= {f"{name} mean": mean, f"{name} sd": deviation}
    return found


def write_csv(spectra: dict[str, xr.DataArray], file: IO[str]) -> None:
    """A row for each plane of each capture. A value that is missing leaves its cell empty."""
    first, labels = next(iter(spectra.values())), {}
    for dim, numbers in zip(first.dims, np.indices(first.shape), strict=True):
        known = [first[k] for k in ("wavelength", "time") if k in first.coords]
        coordinate = next((each for each in known if each.dims == (dim,)), None)
        if coordinate is None or (units := coordinate.attrs.get("units")) not in ("nm", "s"):
            labels[str(dim)] = numbers.ravel()
        else:
            labels[f"{coordinate.name}_{units}"] = coordinate.values[numbers.ravel()]
    columns = labels | {name: values.values.ravel() for name, values in spectra.items()}
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(columns)
    for row in zip(*columns.values(), strict=True):
        writer.writerow("" if np.isnan(value) else f"{value:.7g}" for value in row)


def _spans(place: str, size: Sequence[int]) -> list[tuple[int, int]]:
    if not (found := _PLACE.fullmatch(place)):
        raise InputError(
            f"'{place}' is not a place. Write a pixel as ROW,COLUMN, or a region as "
            "TOP:BOTTOM,LEFT:RIGHT."
        )
    pairs = found.group(1, 2), found.group(3, 4)
    spans = [(int(start), int(stop or int(start) + 1)) for start, stop in pairs]
    if not all(start < stop <= side for (start, stop), side in zip(spans, size, strict=True)):
        raise InputError(
            f"'{place}' is empty, or lies outside the {size_text(size)} pixels. Count from zero; "
            "a region ends before its second numbers."
        )
    return spans


def _moments(region: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    """The mean and the standard deviation of the pixels that have data, a strip at a time."""
    rows, sums = region.shape[-2], np.zeros((3, *region.shape[:-2]))
    step = max(1, _VALUES_A_READ * rows // region.size)
    for top in range(0, rows, step):
        strip = proportional(without_nodata(region[..., top : top + step, :])).values.astype(float)
        sums += [np.nansum(each, (-2, -1)) for each in (~np.isnan(strip), strip, strip**2)]
    mean, square = sums[1:] / np.where(sums[0], sums[0], np.nan)
    like = region[..., 0, 0]
    return like.copy(data=mean), like.copy(data=np.sqrt((square - mean**2).clip(0)))
