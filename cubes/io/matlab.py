"""MATLAB files. They are written as the field's data sets are, with the planes last."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.io
import xarray as xr

from snapcube.cubes.cube import Variables
from snapcube.cubes.errors import InputError, check_size
from snapcube.cubes.io.stores import main_array
from snapcube.cubes.labels import NOTES_KEY, notes_of, with_notes

_MOST_BYTES = 2**31  # in one variable of a version 5 file


def read_mat(path: Path) -> Variables:
    """A struct's fields are named as ``struct/field``."""
    with path.open("rb") as file:
        if scipy.io.matlab.matfile_version(file)[0] == 2:
            from snapcube.cubes.io.hdf import read_hdf5

            return _with_pictures(read_hdf5(path, matlab=True))
        check_size([sum(math.prod(shape) for _, shape, _ in scipy.io.whosmat(file))])
        contents = scipy.io.loadmat(file)
    text = contents.pop(NOTES_KEY, None)
    own = {key: value for key, value in contents.items() if not key.startswith("__")}
    variables = dict(field for pair in own.items() for field in _fields(*pair))
    if text is not None and (ours := variables.keys() & {"cube", "meas"}):
        name = min(ours)
        variables[name] = with_notes(variables[name], str(np.ravel(text)[0]))
    return _with_pictures(variables)


def write_mat(dataset: xr.Dataset, path: Path) -> None:
    array = main_array(dataset)
    if array.nbytes >= _MOST_BYTES:
        raise InputError("a .mat file holds at most 2 GiB. Write NetCDF, which MATLAB also reads.")
    array = array.transpose(*array.dims[-2:], *reversed(array.dims[:-2]))
    contents: dict[str, object] = {"cube" if array.name == "cube" else "meas": array.values}
    if "wavelength" in array.coords:
        contents["wavelengths"] = array["wavelength"].values
    contents[NOTES_KEY] = notes_of(array)
    scipy.io.savemat(str(path), contents, appendmat=False)


def _fields(name: str, value: object) -> Iterator[tuple[str, xr.DataArray]]:
    if isinstance(value, np.ndarray) and value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _fields(f"{name}/{field}", value[field].item())
    else:
        plain = isinstance(value, np.ndarray) and value.dtype.kind in "buifc"
        yield name, xr.DataArray(value if plain else np.empty(1, object))


def _with_pictures(variables: Variables) -> Variables:
    """Unmixing data sets hold bands by pixels, in MATLAB's order, beside ``nRow`` and ``nCol``."""
    sides = {name.lower(): array for name, array in variables.items() if array.size == 1}
    if not {"nrow", "ncol"} <= sides.keys():
        return variables
    rows, columns = (int(sides[name].values.item()) for name in ("nrow", "ncol"))
    for name, array in variables.items():
        if array.ndim == 2 and array.size > 1 and rows * columns in array.shape:
            check_size(array.shape)
            spectra = array.values if array.shape[1] == rows * columns else array.values.T
            planes = spectra.reshape(-1, columns, rows).transpose(0, 2, 1)
            variables[name] = xr.DataArray(planes, dims=("band", "y", "x"))
    return variables
