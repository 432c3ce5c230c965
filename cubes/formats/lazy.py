"""Arrays that stay in their files until a window of them is asked for."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike, NDArray
from xarray.backends import BackendArray
from xarray.core import indexing

from snapcube.cubes.errors import InputError, reading, size_text
from snapcube.cubes.limits import check_size

Variables = dict[str, xr.DataArray]
Window = tuple[slice, ...]

FAULT = "wavelength_fault"  # an attribute: why the file's own wavelengths cannot be used


def lazy(
    path: Path,
    shape: Sequence[int],
    dtype: DTypeLike,
    read: Callable[[Path, Window], NDArray[Any]],
    dims: Sequence[str] | None = None,
) -> xr.DataArray:
    """``read`` opens the file anew for each window, so the array pickles and holds no memory."""
    array = _Windows(path.absolute(), tuple(shape), np.dtype(dtype).newbyteorder("="), read)
    dims = dims or [f"dim_{axis}" for axis in range(len(shape))]
    return xr.DataArray(xr.Variable(dims, indexing.LazilyIndexedArray(array)))


def mapped(
    path: Path,
    shape: Sequence[int],
    dtype: DTypeLike,
    offset: int = 0,
    order: Literal["C", "F"] = "C",
    dims: Sequence[str] | None = None,
) -> xr.DataArray:
    """An array that lies uncompressed in a file."""
    check_length(path, shape, dtype, offset)
    return lazy(path, shape, dtype, _Map(tuple(shape), np.dtype(dtype), offset, order), dims)


def check_length(path: Path, shape: Sequence[int], dtype: DTypeLike, offset: int) -> None:
    due, found = offset + math.prod(shape) * np.dtype(dtype).itemsize, path.stat().st_size
    if found < due:
        raise InputError(
            f"is cut short: {size_text(shape)} values of {np.dtype(dtype)} need {due:,} bytes, and "
            f"{path.name} has {found:,}. Copy it again, or correct its header."
        )


@dataclass(frozen=True)
class _Map:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int
    order: Literal["C", "F"]

    def __call__(self, path: Path, window: Window) -> NDArray[Any]:
        return np.array(
            np.memmap(path, self.dtype, "r", self.offset, self.shape, self.order)[window]
        )


@dataclass
class _Windows(BackendArray):
    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Path, Window], NDArray[Any]]

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.BASIC, self._get
        )

    def _get(self, key: tuple[int | slice, ...]) -> NDArray[Any]:
        """Readers get plain spans. Steps and single indices are applied afterwards."""
        spans = [
            range(n)[k if isinstance(k, slice) else slice(k, k + 1)]
            for k, n in zip(key, self.shape, strict=True)
        ]
        window = tuple(slice(span.start, span.stop) for span in spans)
        with reading(self.path, "an array"):
            shape = [max(0, part.stop - part.start) for part in window]
            check_size(shape)
            values = self.read(self.path, window) if all(shape) else np.empty(shape)
        rest = tuple(slice(None, None, k.step) if isinstance(k, slice) else 0 for k in key)
        return np.asarray(values[rest], self.dtype)
