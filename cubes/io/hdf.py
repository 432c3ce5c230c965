"""HDF5, and NetCDF."""

import io
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from snapcube.cubes.cube import Variables
from snapcube.cubes.io.lazy import Slices, lazy
from snapcube.cubes.io.stores import DECODING, portable, variables_in_groups

_NODATA = ("_fillvalue", "data_ignore_value", "nodata")
_SCALING = {"scale_factor": "band_scale", "add_offset": "band_offset"}
_UNWRITTEN = 9.969209968386869e36  # what NetCDF fills floats with, unless a file names another


def read_hdf5(path: Path, *, matlab: bool = False) -> Variables:
    """Every data set, by its path. MATLAB stores its axes in reverse, which is undone."""
    variables = {}

    def visit(name: str, node: object) -> None:
        if not isinstance(node, h5py.Dataset) or name.startswith("#") or node.shape is None:
            return
        shape = node.shape[::-1] if matlab else node.shape
        text = node.attrs.get("MATLAB_class") == b"char"
        labels = [] if matlab else [_dim_name(dim) for dim in node.dims]
        dims = labels if all(labels) and len(set(labels)) == len(shape) else None
        read = partial(_read, name, matlab)
        array = lazy(path, shape, object if text else node.dtype, read, dims)
        for key in node.attrs:
            if key in ("units", "Units"):
                unit = np.ravel(node.attrs[key])[0]
                array.attrs["units"] = unit.decode() if isinstance(unit, bytes) else str(unit)
            elif key.lower() in _NODATA:
                array.attrs["nodata"] = float(np.ravel(node.attrs[key])[0])
            elif key in _SCALING and np.size(node.attrs[key]) == 1:
                array.coords[_SCALING[key]] = float(np.ravel(node.attrs[key])[0])
        variables[name] = array

    with h5py.File(path) as file:
        file.visititems(visit)
    return variables


def read_netcdf(path: Path) -> Variables:
    if h5py.is_hdf5(path):
        groups = xr.open_groups(path, engine="h5netcdf", phony_dims="access", **DECODING)
    else:
        groups = {"/": open_netcdf(path)}
    variables = variables_in_groups(groups)
    for array in variables.values():
        if array.dtype.kind == "f" and not {"_FillValue", "scale_factor"} & array.encoding.keys():
            array.attrs.setdefault("nodata", _UNWRITTEN)
    return variables


def open_netcdf(path: Path) -> xr.Dataset:
    return xr.open_dataset(path, engine="h5netcdf" if h5py.is_hdf5(path) else "scipy", **DECODING)


def write_netcdf(dataset: xr.Dataset, path: Path) -> None:
    with _Patient(path, "w+") as file:
        try:
            portable(dataset).to_netcdf(file, engine="h5netcdf")
        finally:
            if file.failure:
                raise file.failure


class _Patient(io.FileIO):
    """A file that keeps a failed write for later. Told of it, HDF5 crashes the process at exit."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return size or 0


def _dim_name(dim: Any) -> str:
    """Its label, or the name of the scale that is attached to it."""
    return str(dim.label or (len(dim) and dim[0].name.rpartition("/")[2]) or "")


def _read(name: str, reverse: bool, path: Path, window: Slices) -> NDArray[Any]:
    with h5py.File(path) as file:
        return np.asarray(file[name][window[::-1]].T if reverse else file[name][window])
