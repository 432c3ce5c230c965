"""Write a cube, a capture or a result in the format that its path names."""

import tempfile
from pathlib import Path

import xarray as xr

from snapcube.cubes.errors import InputError, about, reading
from snapcube.cubes.files import Layout, format_function, read_variables
from snapcube.cubes.formats.stores import is_store, main_array, open_store
from snapcube.cubes.labelled import read_cube
from snapcube.cubes.locations import Location, absolute, exists, filesystem, is_url, suffix
from snapcube.cubes.output import check_writable, staged

WRITERS = {
    ".zarr": "stores.write_zarr",
    ".nc": "hdf.write_netcdf",
    ".mat": "matlab.write_mat",
    ".npy": "arrays.write_npy",
    ".hdr": "rasters.write_envi",
    ".tif": "rasters.write_geotiff",
    ".tiff": "rasters.write_geotiff",
    ".png": "movies.write_png",
    ".gif": "movies.write_gif",
    ".mp4": "movies.write_mp4",
}
_HOLD_BATCHES = (".zarr", ".nc", ".mat", ".npy")


def save(data: xr.Dataset | xr.DataArray, path: Location, *, overwrite: bool = False) -> list[str]:
    """Write ``data``, and return the paths written.

    In a format that holds one picture, a batch becomes numbered files. A video's captures follow
    each other in one GIF or MP4.
    """
    dataset = (
        data
        if isinstance(data, xr.Dataset)
        else data.to_dataset(name=data.name if data.name == "snapshot" else "cube")
    )
    array, kind = main_array(dataset), suffix(path)
    if (
        "side_snapshot" in dataset
        and "cube" not in dataset
        and kind not in (".zarr", ".nc", ".png")
    ):
        raise InputError(
            f"{path}: this format has no room for the side camera's picture. Use .zarr or .nc."
        )
    parts = {str(path): dataset}
    if "capture" in array.dims and kind not in _HOLD_BATCHES:
        if kind in (".gif", ".mp4") and "frame" in array.dims:
            frames = array.data.reshape(-1, *array.shape[2:])
            parts = {str(path): xr.Dataset({"cube": (array.dims[1:], frames)})}
        else:
            stem, digits = str(path)[: -len(kind)], len(str(len(array)))
            parts = {
                f"{stem}-{n + 1:0{digits}}{kind}": dataset.isel(capture=n)
                for n in range(len(array))
            }
    for target in parts:
        check_target(target, overwrite)
    for target, part in parts.items():
        with about(target):
            _write(part, target)
    return list(parts)


def convert_file(
    source: Location, target: Location, layout: Layout, *, overwrite: bool = False
) -> list[str]:
    """A capture or a result of ours keeps all its variables, if the format can hold them."""
    check_target(target, overwrite)
    if absolute(source) == absolute(target):
        raise InputError(f"{target}: is both the input and the output. Choose another output.")
    variables = read_variables(source, layout)
    if layout == Layout() and any("instrument" in array.attrs for array in variables.values()):
        with reading(source, "a data set"):
            whole = (
                open_store(source)
                if is_store(source)
                else format_function("hdf.open_netcdf")(Path(source))
            )
        return save(whole.chunk({}), target, overwrite=overwrite)
    return save(read_cube(source, layout), target, overwrite=overwrite)


def check_target(path: Location, overwrite: bool) -> None:
    """Refuse a path of an unknown type, or one whose writing would erase something."""
    if suffix(path) not in WRITERS:
        raise InputError(
            f"{path}: unknown output type. End the name with one of {', '.join(WRITERS)}."
        )
    for each in [str(path), *([f"{str(path)[:-4]}.img"] if suffix(path) == ".hdr" else [])]:
        if exists(each) and (suffix(path) == ".zarr" or Path(each).is_dir()):
            raise InputError(
                f"{each}: already exists, and a folder is never replaced. Choose another path."
            )
        if exists(each) and not overwrite:
            raise InputError(f"{each}: already exists. Choose another path, or add --overwrite.")
    if not is_url(path):
        check_writable(Path(path))


def _write(dataset: xr.Dataset, target: str) -> None:
    write = format_function(WRITERS[suffix(target)])
    if not is_url(target):
        with staged(Path(target)) as scratch:
            write(dataset, scratch)
        return
    system, path = filesystem(target)
    with tempfile.TemporaryDirectory() as folder, staged(Path(folder, Path(path).name)) as scratch:
        write(dataset, scratch)
        for made in scratch.parent.iterdir():
            system.put(str(made), f"{path.rpartition('/')[0]}/{made.name}", recursive=True)
