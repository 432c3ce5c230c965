"""Turn arrays and files into cubes: DataArrays of ``(band | frame, y, x)``."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from snapcube.cubes.errors import InputError, reading, size_text
from snapcube.cubes.files import Layout, find, pick, read_variables, without_nodata
from snapcube.cubes.formats.lazy import Variables
from snapcube.cubes.formats.pictures import pictures_in, pixels_of
from snapcube.cubes.limits import check_sides
from snapcube.cubes.locations import Location
from snapcube.cubes.wavelengths import Wavelengths, in_nanometres, stated_count

log = logging.getLogger(__name__)

CUBE_NAMES = ("cube", "orig", "truth", "img")
_PLANE_DIMS = ("band", "bands", "frame", "plane", "wavelength", "wavelengths", "time", "capture")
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
    """Read a cube as ``(band, y, x)``, in the file's own units, with NaN for no data.

    ``variable``, ``plane_axis`` and ``wavelengths`` settle what the file leaves open, and ``shape``
    and ``dtype`` describe raw frames. A large cube comes back as a dask array.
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
            return as_cube(np.stack([pixels_of(frame)[..., :3] for frame in frames])).assign_attrs(
                source=str(location)
            )
    variables = read_variables(location, layout)
    if colour or ("cube" in variables and "channel" in variables["cube"].dims):
        with reading(location, "a colour video"):
            array = pick(variables, layout.variable, CUBE_NAMES, (4, 5))
            array = array.chunk({array.dims[0]: 1}) if array.size > _LARGE else array.compute()
            return as_cube(array).assign_attrs(source=str(location))
    with reading(location, "a cube"):
        batch = any("capture" in array.dims for array in variables.values())
        array = pick(variables, layout.variable, CUBE_NAMES, (2, 3, 4) if batch else (2, 3))
        wavelengths = (
            wavelengths_beside(array, variables)
            if layout.wavelengths is None
            else layout.wavelengths
        )
        if array.ndim == 2:
            check_sides(array.shape)
            array = array.chunk() if array.size > _LARGE else array.compute()
            array = array.expand_dims("band")
            if "wavelength" in array.coords:
                array["wavelength"] = ("band", array["wavelength"].values.reshape(1))
        axis = layout.plane_axis
        if axis is None and array.ndim == 3:
            axis = find_plane_axis(
                array, planes if wavelengths is None else stated_count(wavelengths), location
            )
        array = _in_chunks(array, axis) if array.size > _LARGE else array.compute()
        cube = without_nodata(as_cube(array, plane_axis=axis, wavelengths=wavelengths))
        check_sides(cube.shape)
    return cube.assign_attrs(source=str(location))


def _in_chunks(array: xr.DataArray, plane_axis: int | None) -> xr.DataArray:
    """The file's own chunks if it has any, else runs of frames or strips of rows."""
    if own := array.encoding.get("preferred_chunks"):
        return array.chunk(own)
    plane = array.dims[-3 if plane_axis is None else plane_axis % 3]
    split = plane if plane == "frame" else next(dim for dim in array.dims if dim != plane)
    return array.chunk({split: max(1, _LARGE // 4 * array.sizes[split] // array.size)})


def as_cube(
    data: xr.DataArray | ArrayLike,
    *,
    plane_axis: int | None = None,
    wavelengths: Wavelengths | None = None,
) -> xr.DataArray:
    """Label an array. Its planes come first, unless its dimensions or ``plane_axis`` say not."""
    array = data if isinstance(data, xr.DataArray) else xr.DataArray(np.asarray(data))
    if array.ndim - ("capture" in array.dims) == 4:
        array = _colours_as_planes(array)
    batch = ("capture",) if "capture" in array.dims and array.ndim == 4 else ()
    dims = [dim for dim in array.dims if dim not in batch]
    if len(dims) != 3 or array.dtype.kind not in "buif" or not array.size:
        raise InputError(
            f"a cube is a 3-D array of real numbers, but this is {size_text(array.shape)} "
            f"({array.dtype}). Give one cube, as (plane, y, x)."
        )
    if plane_axis is None:
        plane_axis = next((axis for axis, dim in enumerate(dims) if dim in _PLANE_DIMS), 0)
    if not -3 <= plane_axis < 3:
        raise InputError(f"there is no axis {plane_axis}. The plane axis is 0, 1 or 2.")
    plane = dims.pop(plane_axis)
    rows, columns = ("y", "x") if set(dims) == {"y", "x"} else dims
    names = ("frame" if plane in ("frame", "time") else "band", "y", "x")
    array = array.transpose(*batch, plane, rows, columns)
    renamed = {plane: names[0], rows: "y", columns: "x"}
    known = {rows: "y", columns: "x", "wavelengths": "wavelength"}
    coords = {
        known.get(name, name): ([renamed.get(dim, dim) for dim in c.dims], c.data, c.attrs)
        for name, c in array.coords.items()
        if name not in ("plane", "capture") or batch
    }
    if str(rows).startswith("lat") and str(columns).startswith("lon") and {"x", "y"} <= set(coords):
        coords["crs"] = ([], np.array("EPSG:4326", object), {})
    variable = array.variable.copy(deep=False)  # which leaves a lazy array unread
    variable.dims = (*batch, *names)
    cube = xr.DataArray(variable, coords=coords, name="cube")
    if wavelengths is None and "wavelength" in cube.coords:
        wavelengths = cube["wavelength"].values.tolist()
    return cube if wavelengths is None else _with_wavelengths(cube, wavelengths)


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
    coords = {name: coord for name, coord in array.coords.items() if set(coord.dims) <= set(batch)}
    return xr.DataArray(
        values, coords, (*batch, "frame", "y", "x"), attrs=array.attrs | {"channels": 3}
    )


def find_plane_axis(array: xr.DataArray, planes: int | None, source: object) -> int:
    """The axis that is named so, or is ``planes`` long, or plainly is no side of a picture."""
    shape = array.shape
    axes = [axis for axis, dim in enumerate(array.dims) if dim in _PLANE_DIMS]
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


def wavelengths_beside(array: xr.DataArray, variables: Variables) -> list[float] | None:
    listed = find(variables, "wavelengths", "wavelength", "wavelengths_nm")
    if listed is None or listed.dtype.kind not in "uif" or listed.size not in array.shape:
        return None
    return [float(value) for value in listed.values.ravel()]


def _with_wavelengths(cube: xr.DataArray, wavelengths: Wavelengths) -> xr.DataArray:
    dim = cube.dims[-3]
    return cube.assign_coords(
        wavelength=(dim, in_nanometres(wavelengths, cube.sizes[dim]), {"units": "nm"})
    )
