"""Turn any array into a cube: a DataArray of ``(band, y, x)`` or ``(frame, y, x)``."""

import logging
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from snapcube.cubes.errors import InputError, size_text
from snapcube.cubes.labels import labels_of
from snapcube.cubes.spectra import Wavelengths, in_nanometres, spectral_coords

log = logging.getLogger(__name__)

Variables = dict[str, xr.DataArray]

CUBE_NAMES = ("cube", "orig", "truth", "img", "orig_bayer")
_WAVELENGTH_NAMES = ("wavelength", "wavelengths", "wavelengths_nm", "wavelength_nm")
_LOOSE_NAMES = ("wl", "wvl", "lambda", "bands", "band", "band_centers", "band_centres")
_PLANES = {"band", "frame", "plane", "wavelength", "time", "capture", "shot", "wl", "lambda"}
_ROWS = {"y", "row", "line", "lat", "latitude", "northing", "height", "downtrack"}
_COLUMNS = {"x", "column", "col", "sample", "lon", "longitude", "easting", "width", "crosstrack"}


def as_cube(
    data: xr.DataArray | ArrayLike,
    *,
    plane_axis: int | None = None,
    wavelengths: Wavelengths | None = None,
) -> xr.DataArray:
    """Label an array. Its planes come first, unless its dimensions or ``plane_axis`` say not."""
    array = as_labelled(data)
    if array.ndim - ("capture" in array.dims) == 4:
        array = _colours_as_planes(in_order(array))
    batch = ("capture",) if "capture" in array.dims and array.ndim == 4 else ()
    dims = [dim for dim in array.dims if dim not in batch]
    if len(dims) != 3 or array.dtype.kind not in "buif" or not array.size:
        raise InputError(
            f"a cube is a 3-D array of real numbers, but this is {size_text(array.shape)} "
            f"({array.dtype}). Give one cube, as (plane, y, x)."
        )
    if plane_axis is None:
        plane_axis = next((dims.index(dim) for dim in plane_dims(array) if dim in dims), 0)
    if not -3 <= plane_axis < 3:
        raise InputError(f"there is no axis {plane_axis}. The plane axis is 0, 1 or 2.")
    plane, sides = dims.pop(plane_axis), sides_of(array)
    rows, columns = sides if sides and set(sides) == set(dims) else dims
    video = str(plane).lower() in ("frame", "frames", "time")
    names = ("frame" if video else "band", "y", "x")
    array = array.transpose(*batch, plane, rows, columns)
    renamed = {plane: names[0], rows: "y", columns: "x"}
    known = {rows: "y", columns: "x"}
    coords: dict[Hashable, Any] = {
        known.get(name, name): ([renamed.get(dim, dim) for dim in c.dims], c.data, c.attrs)
        for name, c in array.coords.items()
        if name not in ("plane", "capture") or batch
    }
    geographic = str(rows).lower().startswith("lat") and str(columns).lower().startswith("lon")
    if geographic and {"x", "y"} <= set(coords) and "crs" not in labels_of(array):
        coords["crs"] = ([], np.array("EPSG:4326", object), {})
    own = {str(name): c for name, c in array.coords.items() if c.dims == (plane,)}
    if "wavelength" in own:
        del coords["wavelength"]
    coords.update(_spectrum_among(own, names[0], array.shape[-3:-2]).items())
    if wavelengths is not None:
        nm = in_nanometres(wavelengths, array.shape[-3])
        coords["wavelength"] = (names[0], nm, {"units": "nm"})
    variable = array.variable.copy(deep=False)  # which leaves a lazy array unread
    variable.dims = (*batch, *names)
    return xr.DataArray(variable, coords=coords, name="cube")


def as_labelled(data: xr.DataArray | ArrayLike) -> xr.DataArray:
    """Any array or tensor as a DataArray. A masked value becomes NaN."""
    if isinstance(data, np.ma.MaskedArray):
        data = np.where(np.ma.getmaskarray(data), np.nan, data.data)
    elif hasattr(data, "detach"):  # a tensor, which this layer knows without importing torch
        tensor = data.detach().cpu()
        data = tensor.float() if "bfloat" in str(tensor.dtype) else tensor
    return data if isinstance(data, xr.DataArray) else xr.DataArray(np.asarray(data))


def _colours_as_planes(array: xr.DataArray) -> xr.DataArray:
    """From ``(frame, 3, y, x)``, ``(frame, y, x, 3)`` or MATLAB's ``(y, x, 3, frame)``."""
    batch, (a, b, c, d) = array.dims[:-4], array.dims[-4:]
    orders = [
        order for order in ((a, b, c, d), (a, d, b, c), (d, c, a, b)) if array.sizes[order[1]] == 3
    ]
    if not orders:
        return array
    array = array.transpose(*batch, *next((o for o in orders if o[1] == "channel"), orders[0]))
    values = array.data.reshape(*array.shape[:-4], -1, *array.shape[-2:])
    kept = {*batch, "y", "x"}
    coords = {name: coord for name, coord in array.coords.items() if set(coord.dims) <= kept}
    return xr.DataArray(
        values, coords, (*batch, "frame", "y", "x"), attrs=array.attrs | {"channels": 3}
    )


def find_plane_axis(array: xr.DataArray, planes: int | None, source: object) -> int:
    """The axis that is named so, or is ``planes`` long, or plainly is no side of a picture."""
    shape = array.shape
    axes = [array.dims.index(dim) for dim in plane_dims(array)]
    axes = axes or [axis for axis, length in enumerate(shape) if length == planes]
    if not axes:
        for axis, (one, other) in ((0, shape[1:]), (2, shape[:2])):
            if one == other != shape[axis] or 2 * shape[axis] <= min(one, other):
                axes.append(axis)
        if len(axes) == 1:
            log.info("%s: taking axis %d of %s as the planes.", source, axes[0], size_text(shape))
    if len(axes) == 1:
        return axes[0]
    choices = " or ".join(f"{axis} ({shape[axis]} planes)" for axis in axes or range(3))
    raise InputError(
        f"cannot tell which axis of {size_text(shape)} holds the planes. "
        f"Set --plane-axis (key: plane_axis) to {choices}."
    )


def spectrum_beside(array: xr.DataArray, variables: Variables) -> dict[str, xr.Variable[Any, Any]]:
    """The wavelengths, widths and good bands that other arrays of the file list for this one."""
    return _spectrum_among(variables, "band", array.shape)


def _spectrum_among(
    lists: Variables, dim: str, lengths: Sequence[int]
) -> dict[str, xr.Variable[Any, Any]]:
    numbers = {name: each for name, each in lists.items() if each.dtype.kind in "buif"}
    lists = {k: a for k, a in numbers.items() if a.size in lengths and a.size in (1, *a.shape)}
    if (centres := find(lists, *_WAVELENGTH_NAMES)) is None:
        # Under these names, whole numbers from below 200 with no unit are the bands' numbers.
        centres = find(lists, *_LOOSE_NAMES)
        if centres is None or not (
            centres.attrs.get("units") or centres.min() >= 200 or (centres % 1).any()
        ):
            return {}
    widths, good = find(lists, "fwhm"), find(lists, "good_band", "good_wavelengths", "bbl")
    if widths is not None and widths.attrs.get("units") == "nm" != centres.attrs.get("units"):
        widths = None  # it has been converted, and the wavelengths replaced since
    coords = spectral_coords(dim, centres.values, centres.attrs.get("units"), widths)
    if coords and good is not None and good.size == centres.size:
        coords["good_band"] = xr.Variable(dim, good.values.ravel() != 0)
    return coords


def sides_of(array: xr.DataArray) -> tuple[Hashable, Hashable] | None:
    """The dimensions of a picture's rows and columns, if the array names both."""
    rows, columns = _named(array, _ROWS | {"mask_y"}), _named(array, _COLUMNS | {"mask_x"})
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


def find(variables: Variables, *names: str) -> xr.DataArray | None:
    """The first variable that has one of these names, in any letter case and any group."""
    found = (array for name in names for key, array in variables.items() if own_name(key) == name)
    return next(found, None)


def own_name(key: str) -> str:
    return key.lower().rpartition("/")[2]
