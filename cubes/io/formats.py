"""The table of file formats. A new one is a module in this folder, and a line here."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, Literal, NamedTuple

from snapcube.cubes.io.paths import Location, suffix

TIFF_SUFFIXES, RAW_SUFFIXES = (".tif", ".tiff"), (".raw", ".bin", ".dat")


class Format(NamedTuple):
    """A format's functions are named, not imported, so a file costs only its own library's import.

    Attributes
    ----------
    reader
        Takes a path, and gives the file's arrays by name.
    writer
        Takes a data set and a path.
    holds
        ``all`` of a data set's variables, a whole ``batch`` of its main one, or one ``capture`` of
        that. A ``preview`` is only for looking at.
    """

    reader: str | None
    writer: str | None = None
    holds: Literal["all", "batch", "capture", "preview"] = "capture"


FORMATS = {
    ".zarr": Format(None, "stores.write_zarr", "all"),  # a store is known by what is in it
    ".nc": Format("hdf.read_netcdf", "hdf.write_netcdf", "all"),
    ".nc4": Format("hdf.read_netcdf"),
    ".mat": Format("matlab.read_mat", "matlab.write_mat", "batch"),
    ".npy": Format("arrays.read_npy", "arrays.write_npy", "batch"),
    ".npz": Format("arrays.read_npz"),
    ".hdr": Format("envi.read_envi", "envi.write_envi"),
    **dict.fromkeys((".h5", ".hdf5", ".he5"), Format("hdf.read_hdf5")),
    **dict.fromkeys((".tif", ".tiff"), Format("pictures.read_picture", "rasters.write_geotiff")),
    ".png": Format("pictures.read_picture", "movies.write_png", "preview"),
    **dict.fromkeys((".bmp", ".jpg", ".jpeg", ".pgm"), Format("pictures.read_picture")),
    ".gif": Format("movies.read_movie", "movies.write_gif", "preview"),
    ".mp4": Format("movies.read_movie", "movies.write_mp4", "preview"),
    **dict.fromkeys((".avi", ".mov", ".mkv", ".webm"), Format("movies.read_movie")),
}
READERS = {end: each.reader for end, each in FORMATS.items() if each.reader}
WRITERS = {end: each.writer for end, each in FORMATS.items() if each.writer}
PICTURES = [end for end, reader in READERS.items() if reader.startswith("pictures.")]


def holds(path: Location) -> str:
    """What a file of this name has room for, as in ``Format``."""
    return FORMATS[suffix(path)].holds


def format_function(name: str) -> Callable[..., Any]:
    module, _, function = name.partition(".")
    return getattr(import_module(f"snapcube.cubes.io.{module}"), function)  # type: ignore[no-any-return]
