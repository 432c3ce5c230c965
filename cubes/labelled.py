"""Turn arrays and files into cubes: DataArrays of ``(band | frame, y, x)``."""

import logging
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from snapcube.cubes.axes import in_order, plane_dims, sides_of
from snapcube.cubes.errors import InputError, reading, size_text
from snapcube.cubes.files import Layout, find, pick, read_variables, without_nodata
from snapcube.cubes.formats.lazy import FAULT, Variables
from snapcube.cubes.formats.pictures import pictures_in, pixels_of
from snapcube.cubes.labels import BAND_COORDS, labels_of
from snapcube.cubes.limits import check_sides
from snapcube.cubes.locations import Location
from snapcube.cubes.wavelengths import Wavelengths, in_nanometres, spectral_coords, stated_count

log = logging.getLogger(__name__)

CUBE_NAMES = ("cube", "orig", "truth", "img", "orig_bayer")
_WAVELENGTH_NAMES = ("wavelength", "wavelengths", "wavelengths_nm", "wavelength_nm")
_LOOSE_NAMES = ("wl", "wvl", "lambda", "bands", "band", "band_centers", "band_centres")
_LARGE = 2**26  # values. A larger cube stays in its file, in chunks of a quarter of this.


def open_cube(
    path: Location,
    *,
    variable: str | None = None,
    plane_axis: int | None = None,
    wavelengths: Wavelengths | None = None,
    shape: Sequence[int] | None = None,
    dtype: str | None = None,
) -> xr.DataArray:
    """Read a cube from a file, a store or a folder of planes.

    Parameters
    ----------
    path
        A local path or an fsspec URL.
    variable, plane_axis, wavelengths
        What the file leaves open, as in ``Layout``.
    shape, dtype
        The rows and columns, and the type of number, of frames with no header.

    Returns
    -------
    xarray.DataArray
        ``(band, y, x)`` or ``(frame, y, x)``, with the stored values and NaN for no data. What the
        file states of its bands and its place are coordinates. A large cube is a dask array.
    """
    return read_cube(path, Layout(variable, plane_axis, wavelengths, shape, dtype))


def read_cube(
    location: Location, layout: Layout, planes: int | None = None, *, colour: bool = False
) -> xr.DataArray:
    """``planes``, the number of planes expected, helps to find their axis.

    With ``colour`` it is a colour video, whose planes are each frame's red, green and blue.
    """
    if colour and Path(location).is_dir() and (frames := pictures_in(Path(location))):
        with reading(location, "colour frames"):
            cube = as_cube(np.stack([pixels_of(frame)[..., :3] for frame in frames]))
        return cube.assign_attrs(source=str(location))
    variables = read_variables(location, layout)
    return without_nodata(cube_in(variables, location, layout, planes, colour=colour))


def cube_in(
    variables: Variables,
    source: Location,
    layout: Layout,
    planes: int | None = None,
    *,
    colour: bool = False,
) -> xr.DataArray:
    """The cube among a file's arrays, which still holds any no-data value."""
    coloured = any(array.ndim > 3 for array in variables.values())
    if (colour and coloured) or ("cube" in variables and "channel" in variables["cube"].dims):
        with reading(source, "a colour video"):
            array = pick(variables, layout.variable, CUBE_NAMES, (4, 5))
            array = array.chunk({array.dims[0]: 1}) if array.size > _LARGE else array.compute()
            return as_cube(array).assign_attrs(source=str(source))
    with reading(source, "a cube"):
        batch = any("capture" in array.dims for array in variables.values())
        array = pick(variables, layout.variable, CUBE_NAMES, (4, 3, 2) if batch else (3, 2))
        if (fault := array.attrs.pop(FAULT, None)) and layout.wavelengths is None:
            raise InputError(f"{fault} Or state the wavelengths with --wavelengths.")
        if array.ndim == 2:
            check_sides(array.shape)
            array = array.chunk() if array.size > _LARGE else array.compute()
            array = array.expand_dims("band" if "band" not in array.dims else "plane")
            for name in BAND_COORDS.keys() & array.coords.keys():
                if not array[name].ndim:
                    array[name] = array[name].variable.set_dims(array.dims[:1])
        stated = spectrum_beside(array, variables)
        if layout.wavelengths is not None:
            planes = stated_count(layout.wavelengths)
        elif stated:
            planes = stated["wavelength"].size
        axis = layout.plane_axis
        if axis is None and array.ndim == 3:
            axis = find_plane_axis(array, planes, source)
        array = _in_chunks(array, axis) if array.size > _LARGE else array.compute()
        cube = as_cube(array, plane_axis=axis, wavelengths=layout.wavelengths)
        check_sides(cube.shape)
        if stated and stated["wavelength"].size == cube.shape[-3]:
            dim = cube.dims[-3]
            new = {name: (dim, v.data, v.attrs) for name, v in stated.items()}
            cube = cube.assign_coords({k: v for k, v in new.items() if k not in cube.coords})
    return cube.assign_attrs(source=str(source))


def _in_chunks(array: xr.DataArray, plane_axis: int | None) -> xr.DataArray:
    """The file's own chunks if it has any, else runs of frames or strips of rows."""
    if own := array.encoding.get("preferred_chunks"):
        return array.chunk(own)
    plane = in_order(array).dims[-3] if plane_axis is None else array.dims[plane_axis % 3]
    split = plane if plane == "frame" else next(dim for dim in array.dims if dim != plane)
    return array.chunk({split: max(1, _LARGE // 4 * array.sizes[split] // array.size)})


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


def spectrum_beside(array: xr.DataArray, variables: Variables) -> dict[str, xr.Variable]:
    """The wavelengths, widths and good bands that other arrays of the file list for this one."""
    return _spectrum_among(variables, "band", array.shape)


def _spectrum_among(lists: Variables, dim: str, lengths: Sequence[int]) -> dict[str, xr.Variable]:
    lists = {
        name: each
        for name, each in lists.items()
        if each.dtype.kind in "buif" and each.size in lengths and each.size in (1, *each.shape)
    }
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
