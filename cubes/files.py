"""Open any supported file, and pick an array from it."""

import tempfile
from collections.abc import Callable, Collection, Container, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from snapcube.cubes.errors import InputError, about, reading, size_text
from snapcube.cubes.formats import arrays, envi, pictures, stores
from snapcube.cubes.formats.lazy import Variables
from snapcube.cubes.limits import MAX_LAZY_VALUES, check_size
from snapcube.cubes.locations import Location, exists, filesystem, is_url, names_in, suffix, typed
from snapcube.cubes.reads import note_read
from snapcube.cubes.wavelengths import Wavelengths

# A reader is named, not imported, so that a file costs only the import of its own library.
READERS = {
    ".npy": "arrays.read_npy",
    ".npz": "arrays.read_npz",
    ".mat": "matlab.read_mat",
    ".hdr": "envi.read_envi",
    **dict.fromkeys((".nc", ".nc4"), "hdf.read_netcdf"),
    **dict.fromkeys((".h5", ".hdf5", ".he5"), "hdf.read_hdf5"),
    **dict.fromkeys(pictures.SUFFIXES, "pictures.read_picture"),
    **dict.fromkeys((".mp4", ".avi", ".mov", ".mkv", ".webm", ".gif"), "movies.read_movie"),
}
RAW_SUFFIXES = (".raw", ".bin", ".dat")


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
    """

    variable: str | None = None
    plane_axis: int | None = None
    wavelengths: Wavelengths | None = None
    shape: Sequence[int] | None = None
    dtype: str | None = None
    frames: int | None = None


def format_function(name: str) -> Callable[..., Any]:
    module, _, function = name.partition(".")
    return getattr(import_module(f"snapcube.cubes.formats.{module}"), function)  # type: ignore[no-any-return]


def read_variables(location: Location, layout: Layout | None = None) -> Variables:
    """Every array in a file, store or folder of planes, by name. Most are not yet read."""
    layout = layout or Layout()
    with about(location):
        if not exists(location := typed(location)):
            raise InputError("no such file or folder. Check the path.")
        if suffix(location) not in READERS and stores.is_store(location):
            note_read(location)
            with reading(location, "a zarr store"):
                return stores.read_zarr(location)
        if is_url(location):
            return _read_remote(location, layout)
        path = Path(location)
        with reading(
            location, "a folder of pictures" if path.is_dir() else f"a {path.suffix or 'data'} file"
        ):
            return _read_local(path, layout)


def open_ours(location: Location) -> xr.Dataset | None:
    """The whole of a capture or a result that snapcube wrote as zarr or NetCDF, unread."""
    place = typed(location)
    if not stores.is_store(place) and READERS.get(suffix(place)) != "hdf.read_netcdf":
        return None
    if not any("instrument" in array.attrs for array in read_variables(place).values()):
        return None
    with reading(location, "a data set"):
        if stores.is_store(place):
            return stores.open_store(place)
        return None if is_url(place) else format_function("hdf.open_netcdf")(Path(place))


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
        chosen = named or [key for key in fitting if _own_name(key) in usual] or images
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


def find(variables: Variables, *names: str) -> xr.DataArray | None:
    """The first variable that has one of these names, in any letter case and any group."""
    found = (array for name in names for key, array in variables.items() if _own_name(key) == name)
    return next(found, None)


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


def _own_name(key: str) -> str:
    return key.lower().rpartition("/")[2]


def _read_local(path: Path, layout: Layout) -> Variables:
    if path.is_dir():
        return pictures.read_folder(path)
    note_read(path)
    if suffix(path) in READERS:
        return format_function(READERS[suffix(path)])(path)  # type: ignore[no-any-return]
    if name := header_of(path.name, _Beside(path.parent)):
        header = path.with_name(name)
        # A conversion to ENVI leaves its header and its .img beside the raw frames.
        if suffix(path) == ".img" or not header.with_suffix(".img").exists():
            return envi.read_envi(header, path)
    if layout.shape or suffix(path) in RAW_SUFFIXES:
        return arrays.read_raw(path, layout.shape, layout.dtype)
    raise InputError(
        f"unknown file type. Save it as zarr or one of {', '.join(READERS)}, or for raw frames "
        "give --shape and --dtype."
    )


def _read_remote(url: Location, layout: Layout) -> Variables:
    """Fetch the file, with the other half of an ENVI pair, and read it whole."""
    system, path = filesystem(url)
    folder, _, name = str(url).rstrip("/").rpartition("/")
    with tempfile.TemporaryDirectory() as scratch, reading(url, f"a {suffix(url)} file"):
        local = Path(scratch, name)
        system.get(path, str(local), recursive=True)
        note_read(url)
        if local.is_file() and READERS.get(suffix(url), "envi").endswith("envi"):
            for other in names_in(folder) or []:
                if header_of(name, [other]) or header_of(other, [name]):
                    system.get(f"{path.rpartition('/')[0]}/{other}", str(local.with_name(other)))
                    note_read(f"{folder}/{other}")
        return {
            key: a.load() if a.dtype != object else a
            for key, a in _read_local(local, layout).items()
        }


@dataclass(frozen=True)
class _Beside:
    """The names in a folder, without listing it."""

    folder: Path

    def __contains__(self, name: object) -> bool:
        return (self.folder / str(name)).is_file()


def _fits(array: xr.DataArray, ndims: Collection[int]) -> bool:
    return array.dtype.kind in "buif" and array.ndim in ndims and array.size > 0
