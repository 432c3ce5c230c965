"""NumPy files and headerless raw frames, whose axes have no names.

A .npy file that we write has its labels after the array, where NumPy does not look.
"""

import math
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from snapcube.cubes.cube import Variables
from snapcube.cubes.errors import InputError, check_size, size_text
from snapcube.cubes.io.lazy import mapped
from snapcube.cubes.io.stores import main_array
from snapcube.cubes.labels import NOTES_KEY, notes_of, with_notes

_NOTES_FOLLOW = f"\n{NOTES_KEY}\n".encode()


def read_npy(path: Path) -> Variables:
    header = np.lib.format.open_memmap(path, mode="r")
    order = "C" if header.flags.c_contiguous else "F"
    array = mapped(path, header.shape, header.dtype, header.offset, order)  # type: ignore[arg-type]
    with path.open("rb") as file:
        file.seek(header.offset + header.nbytes)
        if file.read(len(_NOTES_FOLLOW)) == _NOTES_FOLLOW:
            array = with_notes(array, file.read().decode())
    return {str(array.name or "array"): array}


def read_npz(path: Path) -> Variables:
    with zipfile.ZipFile(path) as archive:
        check_size([sum(member.file_size for member in archive.infolist()) // 4])
    with np.load(path) as arrays:
        return {name: xr.DataArray(values) for name, values in arrays.items()}


def write_npy(dataset: xr.Dataset, path: Path) -> None:
    array = main_array(dataset)
    with path.open("wb") as file:
        header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
        np.lib.format.write_array_header_1_0(file, header)
        step = max(1, 2**26 * len(array) // array.size)
        for first in range(0, len(array), step):
            file.write(array[first : first + step].values.tobytes())
        file.write(_NOTES_FOLLOW + notes_of(array).encode())


def read_raw(path: Path, shape: Sequence[int] | None, dtype: str | None) -> Variables:
    """``shape`` is one frame's. A file that holds several frames gives a stack."""
    if shape is None or dtype is None:
        raise InputError(
            "has no header. Give its --shape (rows,columns) and --dtype, such as uint16 or '>u2' "
            "(keys: shape, dtype)."
        )
    try:
        kind = np.dtype(dtype if dtype[:1] in "<>" else dtype.lower())
    except TypeError, SyntaxError:
        kind = np.dtype(object)
    if kind.kind not in "uif":
        raise InputError(
            f"'{dtype}' is no type of number. Give one such as uint16, '>u2' or float32."
        )
    size, each = path.stat().st_size, math.prod(shape) * kind.itemsize
    if min(shape) < 1 or not size or size % each or (len(shape) > 2 and size != each):
        raise InputError(
            f"has {size:,} bytes, which is no whole number of {size_text(shape)} frames of {kind} "
            f"({each:,} bytes each). Check --shape and --dtype."
        )
    if size == each:
        return {"frames": mapped(path, shape, kind)}
    return {"frames": mapped(path, (size // each, *shape), kind, dims=("plane", "y", "x"))}
