"""Open any supported file, pick an array from it, and label that as a cube."""

import tempfile
from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr

from snapcube.cubes.cube import (
    CUBE_NAMES,
    Variables,
    as_cube,
    find,
    find_plane_axis,
    in_order,
    own_name,
    spectrum_beside,
)
from snapcube.cubes.errors import (
    MAX_LAZY_VALUES,
    InputError,
    about,
    check_sides,
    check_size,
    reading,
    size_text,
)
from snapcube.cubes.io import arrays, envi, paths, pictures, stores
from snapcube.cubes.io.formats import RAW_SUFFIXES, READERS, format_function
from snapcube.cubes.io.lazy import FAULT
from snapcube.cubes.io.paths import Location
from snapcube.cubes.io.pictures import pictures_in, pixels_of
from snapcube.cubes.labels import BAND_COORDS
from snapcube.cubes.spectra import Wavelengths, stated_count

_LARGE = 2**26  # values. A larger cube stays in its file, in chunks of a quarter of this.


@dataclass(frozen=True)
class Layout:
    """What a file leaves open.

    Attributes
    ----------
    variable
        The array to read, if the file holds several.
    plane_axis
        The axis that counts planes or snapshots.
    wavelengths
        Those of the planes in nm: a list, ``"FIRST:LAST"``, or a text file's path.
    shape, dtype
        The rows and columns, and the type of number, of frames with no header.
    frames
        How many of a video mask's first frames one exposure took, where no YAML file says so.

    Examples
    --------
    >>> layout = snapcube.Layout(shape=(512, 640), dtype="uint16")  # for raw frames
    """

    variable: str | None = None
    plane_axis: int | None = None
    wavelengths: Wavelengths | None = None
    shape: Sequence[int] | None = None
    dtype: str | None = None
    frames: int | None = None


def read_variables(location: Location, layout: Layout | None = None) -> Variables:
    """Every array in a file, store or folder of planes, by name. Most are not yet read."""
    layout = layout or Layout()
    with about(location):
        if not paths.exists(location := paths.typed(location)):
            raise InputError("no such file or folder. Check the path.")
        if paths.suffix(location) not in READERS and stores.is_store(location):
            paths.note_read(location)
            with reading(location, "a zarr store"):
                return stores.read_zarr(location)
        if paths.is_url(location):
            return _read_remote(location, layout)
        path = Path(location)
        kind = "a folder of pictures" if path.is_dir() else f"a {path.suffix or 'data'} file"
        with reading(location, kind):
            return _read_local(path, layout)


def open_ours(location: Location) -> xr.Dataset | None:
    """The whole of a capture or a result that snapcube wrote as zarr or NetCDF, unread."""
    place = paths.typed(location)
    if not stores.is_store(place) and READERS.get(paths.suffix(place)) != "hdf.read_netcdf":
        return None
    if not any("instrument" in array.attrs for array in read_variables(place).values()):
        return None
    with reading(location, "a data set"):
        if stores.is_store(place):
            return stores.open_store(place)
        return None if paths.is_url(place) else format_function("hdf.open_netcdf")(Path(place))


def header_of(name: str, neighbours: Container[str]) -> str | None:
    """The ENVI header that describes the file ``name``, if one is among its neighbours."""
    choices = [stem + end for stem in (name, Path(name).stem) for end in (".hdr", ".HDR")]
    return next((choice for choice in choices if choice != name and choice in neighbours), None)


def pick(
    variables: Variables, name: str | None, usual: Sequence[str], ndims: Sequence[int]
) -> xr.DataArray:
    """The array called ``name``; else the first with a usual name; else the only one that fits.

    If ``ndims`` falls, an array of more dimensions is preferred: a cube to its map of labels.
    """
    fitting = [key for key, array in variables.items() if _fits(array, ndims)]
    images = [key for key in fitting if sorted(variables[key].shape)[-2] > 1] or fitting
    if ndims[0] > ndims[-1] and find(variables, "mask", "mask_bayer") is None:
        most = max((variables[key].ndim for key in images), default=0)
        images = [key for key in images if variables[key].ndim == most]
    if name is None:
        named = [key for word in usual for key in fitting if key.lower() == word][:1]
        chosen = named or [key for key in fitting if own_name(key) in usual] or images
        name = chosen[0] if len(chosen) == 1 else None
    elif name.lstrip("/") not in variables:
        name = name.replace(".", "/")  # as MATLAB names a struct's field
    if name and (name := name.lstrip("/")) in fitting:
        check_size(variables[name].shape, MAX_LAZY_VALUES)
        return variables[name]
    held = ", ".join(f"{key} ({size_text(a.shape)}, {a.dtype})" for key, a in variables.items())
    wanted = " or ".join(f"{ndim}-D" for ndim in sorted(ndims)) + " array of real numbers"
    if not fitting:
        raise InputError(f"has no {wanted}. It holds: {held or 'nothing'}. Give another file.")
    problem = f"has no {wanted} called '{name}'" if name else "has several arrays"
    raise InputError(f"{problem}. It holds: {held}. Choose one with --variable (key: variable).")


def without_nodata(array: xr.DataArray) -> xr.DataArray:
    """NaN at the file's no-data value, and outside its valid range. This reads an array that has
    either and is not chunked."""
    attrs = dict(array.attrs)
    nodata, (least, most) = attrs.pop("nodata", np.nan), attrs.pop("valid_range", (None, None))
    if np.isnan(nodata) and least is None:
        return array
    values = array.astype(np.result_type(array.dtype, np.float32))
    if abs(nodata) > 1e30:  # the end of a float's range, which headers round to a few digits
        values = values.where(~(abs(values / np.float64(nodata) - 1) < 1e-4) & (values != nodata))
    elif not np.isnan(nodata):
        values = values.where(values != values.dtype.type(nodata))
    if least is not None:
        values = values.where((values >= least) & (values <= most))
    values.attrs = attrs
    return values


def _read_local(path: Path, layout: Layout) -> Variables:
    if path.is_dir():
        return pictures.read_folder(path)
    paths.note_read(path)
    if paths.suffix(path) in READERS:
        return format_function(READERS[paths.suffix(path)])(path)  # type: ignore[no-any-return]
    if name := header_of(path.name, _Beside(path.parent)):
        header = path.with_name(name)
        # A conversion to ENVI leaves its header and its .img beside the raw frames.
        if paths.suffix(path) == ".img" or not header.with_suffix(".img").exists():
            return envi.read_envi(header, path)
    if layout.shape or paths.suffix(path) in RAW_SUFFIXES:
        return arrays.read_raw(path, layout.shape, layout.dtype)
    raise InputError(
        f"unknown file type. Save it as zarr or one of {', '.join(READERS)}, or for raw frames "
        "give --shape and --dtype."
    )


def _read_remote(url: Location, layout: Layout) -> Variables:
    """Fetch the file, with the other half of an ENVI pair, and read it whole."""
    system, path = paths.filesystem(url)
    folder, _, name = str(url).rstrip("/").rpartition("/")
    with tempfile.TemporaryDirectory() as scratch, reading(url, f"a {paths.suffix(url)} file"):
        local = Path(scratch, name)
        system.get(path, str(local), recursive=True)
        paths.note_read(url)
        if local.is_file() and READERS.get(paths.suffix(url), "envi").endswith("envi"):
            for other in paths.names_in(folder) or []:
                if header_of(name, [other]) or header_of(other, [name]):
                    system.get(f"{path.rpartition('/')[0]}/{other}", str(local.with_name(other)))
                    paths.note_read(f"{folder}/{other}")
        variables = _read_local(local, layout)
        return {key: a.load() if a.dtype != object else a for key, a in variables.items()}


@dataclass(frozen=True)
class _Beside:
    """The names in a folder, without listing it."""

    folder: Path

    def __contains__(self, name: object) -> bool:
        return (self.folder / str(name)).is_file()


def _fits(array: xr.DataArray, ndims: Collection[int]) -> bool:
    return array.dtype.kind in "buif" and array.ndim in ndims and array.size > 0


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

    Examples
    --------
    >>> np.save("scene.npy", np.ones((32, 40, 4)))
    >>> snapcube.open_cube("scene.npy", wavelengths=[450, 500, 550, 600]).sizes["band"]
    4
    """
    return read_cube(path, Layout(variable, plane_axis, wavelengths, shape, dtype))


def read_cube(
    location: Location, layout: Layout, planes: int | None = None, colour: bool = False
) -> xr.DataArray:
    """``planes``, the number of planes expected, helps to find their axis.

    With ``colour`` it is a colour video, whose planes are each frame's red, green and blue.
    """
    if colour and Path(location).is_dir() and (frames := pictures_in(Path(location))):
        with reading(location, "colour frames"):
            cube = as_cube(np.stack([pixels_of(frame)[..., :3] for frame in frames]))
        return cube.assign_attrs(source=str(location))
    variables = read_variables(location, layout)
    return without_nodata(cube_in(variables, location, layout, planes, colour))


def cube_in(
    variables: Variables,
    source: Location,
    layout: Layout,
    planes: int | None = None,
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
