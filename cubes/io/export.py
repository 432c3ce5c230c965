"""Write a cube, a capture or a result in the format that its path names."""

import logging
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import xarray as xr
from numpy.typing import ArrayLike

from snapcube.cubes.cube import CUBE_NAMES, as_cube, as_labelled, plane_dims
from snapcube.cubes.errors import InputError, about
from snapcube.cubes.io import envi, paths
from snapcube.cubes.io.formats import TIFF_SUFFIXES, WRITERS, format_function, holds
from snapcube.cubes.io.paths import Location
from snapcube.cubes.io.read import Layout, cube_in, open_ours, pick, read_variables, without_nodata
from snapcube.cubes.io.stores import main_array, variables_of
from snapcube.cubes.io.write import check_free, check_type, check_writable, staged, undo_swap

log = logging.getLogger(__name__)

_RASTERS = (".hdr", *TIFF_SUFFIXES)
_GDAL_SIDES = (".aux.xml", ".ovr", ".msk", ".msk.ovr", ".enp")  # after a data file's whole name

Parts = dict[str, xr.Dataset]  # by the name of each file


def save(
    data: xr.Dataset | xr.DataArray | ArrayLike, path: Location, *, overwrite: bool = False
) -> list[str]:
    """Write a cube, a capture or a result in the format that the path's suffix names.

    All its files are written aside and then put in place together, so a failure changes nothing.

    Parameters
    ----------
    data
        Its dimensions' names say which axis is which. With none, the planes come first.
    path
        A local path or an fsspec URL. In a format that holds one picture, a batch becomes numbered
        files. A video's captures follow each other in one GIF or MP4.
    overwrite
        Whether to replace files that are there, and remove their overviews and other side files.
        A folder is never replaced.

    Returns
    -------
    list of str
        The paths written.

    Examples
    --------
    >>> snapcube.save(np.ones((4, 32, 40)), "cube.tif")
    ['cube.tif']
    """
    path = paths.typed(path)
    check_type(path, WRITERS)
    parts = parts_of(data, path)
    with writing_parts(parts, path, overwrite):
        pass
    return [paths.beside(path, name) for name in parts]


def parts_of(data: xr.Dataset | xr.DataArray | ArrayLike, path: str) -> Parts:
    """What each file is to hold."""
    kind, name = paths.suffix(path), paths.name_of(path)
    with about(path):
        dataset = _as_dataset(data, holds(path))
    if holds(path) == "all":
        return {name: dataset}
    if "side_snapshot" in dataset and "cube" not in dataset and kind != ".png":
        raise InputError(
            f"{path}: this format has no room for the side camera's picture. Use .zarr or .nc."
        )
    # Read once here, and not once for each numbered file.
    labels = {k: c.variable.compute() for k, c in dataset.coords.items() if c.ndim < 2 and c.chunks}
    array = main_array(dataset := dataset.assign_coords(labels))
    if "capture" not in array.dims or holds(path) == "batch":
        return {name: dataset}
    if kind in (".gif", ".mp4") and "frame" in array.dims:
        frames = array.data.reshape(-1, *array.shape[2:])
        return {name: xr.Dataset({"cube": (array.dims[1:], frames)})}
    stem, digits = name[: -len(kind)], len(str(len(array)))
    return {f"{stem}-{n + 1:0{digits}}{kind}": dataset.isel(capture=n) for n in range(len(array))}


@contextmanager
def writing_parts(
    parts: Mapping[str, xr.Dataset], path: str, overwrite: bool, earlier: Collection[str] = ()
) -> Iterator[Path]:
    """Write the parts into a scratch folder, and yield it. All in it then goes beside ``path``.

    ``earlier`` names the files of the output that this one succeeds. They give way unasked.
    """
    undo_swap(path)
    stale: list[str] = []
    for name in parts:
        stale += check_target(paths.beside(path, name), overwrite or name in earlier)
    for name in sorted(set(earlier) - parts.keys()):
        stale += files_of(paths.beside(path, name))
    with staged(path, stale) as scratch:
        for name, part in parts.items():
            with about(paths.beside(path, name)):
                format_function(WRITERS[paths.suffix(path)])(part, scratch.with_name(name))
        yield scratch.parent
    if overwrite and holds(path) not in ("all", "batch"):
        _name_strays(path, parts)


@paths.guarding_reads()
def convert_file(
    source: Location, target: Location, layout: Layout, *, overwrite: bool = False
) -> list[str]:
    """A capture or a result of ours keeps all its variables, if the format can hold them."""
    variables = read_variables(source, layout)
    check_target(paths.typed(target), overwrite)
    if layout == Layout() and (whole := open_ours(source)):
        return save(whole.chunk({}), target, overwrite=overwrite)
    if layout == Layout() and (ours := [a for a in variables.values() if a.name == "snapshot"]):
        return save(ours[0].compute(), target, overwrite=overwrite)
    cube = cube_in(variables, source, layout)
    as_stored = (
        paths.suffix(target) in _RASTERS and cube.dtype.kind in "ui" and "nodata" in cube.attrs
    )
    return save(cube if as_stored else without_nodata(cube), target, overwrite=overwrite)


def check_target(path: Location, overwrite: bool) -> Sequence[str]:
    """Refuse a path of an unknown type, or one whose writing would erase something.

    Returns the files that belong to what is there now.
    """
    check_type(path, WRITERS)
    check_writable(path)
    undo_swap(path)
    for each in (files := files_of(path)):
        check_free(each, overwrite and paths.suffix(path) != ".zarr")
    return files


def files_of(path: Location) -> list[str]:
    """The file, and those beside it that programs would read as part of it."""
    if paths.suffix(path) not in _RASTERS:
        return [str(path)]
    stem = str(path)[: -len(paths.suffix(path))]
    data, others = [str(path)], [f"{stem}.tfw", f"{stem}.RPB", f"{stem}_rpc.txt"]
    is_here = not paths.is_url(path) and Path(path).is_file()
    if paths.suffix(path) == ".hdr":
        data, others = [f"{stem}.img"], [str(path), f"{stem}.sta"]
        with suppress(InputError):  # a header that cannot be read has no data file
            old = envi.data_file_of(Path(path)) if is_here else None
            data += [str(old)] if old and paths.suffix(old) not in TIFF_SUFFIXES else []
    elif is_here and (header := format_function("tiff.header_of_tiff")(Path(path))):
        others.append(str(header))
    files = [*data, *others, *(each + end for each in data for end in _GDAL_SIDES)]
    return [each for each in dict.fromkeys(files) if each == str(path) or paths.exists(each)]


def _as_dataset(data: xr.Dataset | xr.DataArray | ArrayLike, room: str) -> xr.Dataset:
    """With a ``cube`` or a ``snapshot`` whose axes are known, if the format needs that."""
    if isinstance(data, xr.Dataset):
        if room == "all" or "quality" in data or ("snapshot" in data and "cube" not in data):
            return data
        data = pick(variables_of(data), None, CUBE_NAMES, (5, 4, 3, 2))
    array = as_labelled(data)
    if array.name == "snapshot":
        return array.to_dataset()
    if array.ndim == 2:
        array = array if room in ("all", "batch") else as_cube(array.expand_dims("band"))
    elif "channel" not in array.dims or array.ndim == 3:
        array = array if room == "all" and plane_dims(array) else as_cube(array)
    return array.to_dataset(name="cube")


def _name_strays(path: str, parts: Collection[str]) -> None:
    """Files that are numbered like the output may be anyone's, so they stay."""
    kind = paths.suffix(path)
    numbered = re.compile(re.escape(paths.name_of(path)[: -len(kind)]) + r"-\d+" + re.escape(kind))
    names = paths.names_in(paths.folder_of(path)) or []
    if strays := [name for name in names if numbered.fullmatch(name) and name not in parts]:
        log.warning("%s: no part of this output, and left in place.", ", ".join(strays[:20]))
