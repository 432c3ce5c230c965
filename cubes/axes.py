"""What the names of an array's dimensions say about its axes."""

from collections.abc import Hashable

import xarray as xr

_PLANES = {"band", "frame", "plane", "wavelength", "time", "capture", "shot", "wl", "lambda"}
_ROWS = {"y", "row", "line", "lat", "latitude", "northing", "height", "downtrack", "mask_y"}
_COLUMNS = {
    *("x", "column", "col", "sample", "lon", "longitude", "easting", "width", "crosstrack"),
    "mask_x",
}


def sides_of(array: xr.DataArray) -> tuple[Hashable, Hashable] | None:
    """The dimensions of a picture's rows and columns, if the array names both."""
    rows, columns = _named(array, _ROWS), _named(array, _COLUMNS)
    return (rows[-1], columns[-1]) if rows and columns else None


def plane_dims(array: xr.DataArray) -> list[Hashable]:
    """The dimensions that are named as planes, or else those that are named as no side."""
    sides = sides_of(array)
    return _named(array, _PLANES) or [dim for dim in array.dims if sides and dim not in sides]


def in_order(array: xr.DataArray) -> xr.DataArray:
    """Captures first, then planes, colours, rows and columns, as far as the names tell."""
    first = ["capture"] * ("capture" in array.dims)
    if not (sides := sides_of(array)):
        return array.transpose(*first, ...)
    return array.transpose(*first, ..., *["channel"] * ("channel" in array.dims), *sides)


def _named(array: xr.DataArray, names: set[str]) -> list[Hashable]:
    return [dim for dim in array.dims if str(dim).lower().removesuffix("s") in names]
