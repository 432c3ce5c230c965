"""MATLAB files. They are written as the field's data sets are, with the planes last."""

import math
from pathlib import Path

import numpy as np
import scipy.io
import xarray as xr

from snapcube.cubes.errors import InputError
from snapcube.cubes.formats.lazy import Variables
from snapcube.cubes.formats.stores import main_array
from snapcube.cubes.limits import check_size

_MOST_BYTES = 2**31  # in one variable of a version 5 file


def read_mat(path: Path) -> Variables:
    with path.open("rb") as file:
        if scipy.io.matlab.matfile_version(file)[0] == 2:
            from snapcube.cubes.formats.hdf import read_hdf5

            return read_hdf5(path, matlab=True)
        check_size([sum(math.prod(shape) for _, shape, _ in scipy.io.whosmat(file))])
        contents = scipy.io.loadmat(file)
    return {
        name: xr.DataArray(value if _is_plain(value) else np.empty(1, object))
        for name, value in contents.items()
        if not name.startswith("__")
    }


def write_mat(dataset: xr.Dataset, path: Path) -> None:
    array = main_array(dataset)
    if array.nbytes >= _MOST_BYTES:
        raise InputError("a .mat file holds at most 2 GiB. Write NetCDF, which MATLAB also reads.")
    order = [*array.dims[-2:], *reversed(array.dims[:-2])]
    contents = {"cube" if array.name == "cube" else "meas": array.transpose(*order).values}
    if "wavelength" in array.coords:
        contents["wavelengths"] = array["wavelength"].values
    scipy.io.savemat(str(path), contents, appendmat=False)


def _is_plain(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "buifc"
