"""What the readers share: arrays that stay in their files until a part of them is asked for."""

import math
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike, NDArray
from xarray.backends import BackendArray
from xarray.core import indexing

from snapcube.cubes.errors import InputError, check_size, reading, size_text

Slices = tuple[slice, ...]

FAULT = "wavelength_fault"  # an attribute: why the file's own wavelengths cannot be used
_ONE_AT_A_TIME = threading.RLock()  # two overlapping blocks would restore each other's filters


def lazy(
    path: Path,
    shape: Sequence[int],
    dtype: DTypeLike,
    read: Callable[[Path, Slices], NDArray[Any]],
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
    read = partial(_read_mapped, (dtype, "r", offset, tuple(shape), order))
    return lazy(path, shape, dtype, read, dims)


def check_length(path: Path, shape: Sequence[int], dtype: DTypeLike, offset: int) -> None:
    due, found = offset + math.prod(shape) * np.dtype(dtype).itemsize, path.stat().st_size
    if found < due:
        raise InputError(
            f"is cut short: {size_text(shape)} values of {np.dtype(dtype)} need {due:,} bytes, and "
            f"{path.name} has {found:,}. Copy it again, or correct its header."
        )


def _read_mapped(layout: tuple[Any, ...], path: Path, window: Slices) -> NDArray[Any]:
    return np.array(np.memmap(path, *layout)[window])


@dataclass
class _Windows(BackendArray):
    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Path, Slices], NDArray[Any]]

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


@contextmanager
def ignoring(message: str) -> Iterator[None]:
    """A block in which warnings that begin with the pattern ``message`` are not shown."""
    with _ONE_AT_A_TIME, warnings.catch_warnings():
        warnings.filterwarnings("ignore", message)
        yield
