"""Labels as JSON, for the formats that have no place of their own for them."""

import json
from collections.abc import Collection
from typing import Any

import numpy as np
import xarray as xr

from snapcube.cubes.errors import InputError

KEY = "snapcube"  # of the tag or variable that holds them
_LEFT_OUT = ("source", "instrument")  # a private path, and a record that needs its mask


def notes_of(array: xr.DataArray, omit: Collection[str] = ()) -> str:
    """The array's name, dimensions and attributes, and its coordinates of up to one dimension."""
    omit = {*omit, *_LEFT_OUT}
    coords = {
        str(name): {
            "dims": coord.dims,
            "dtype": "O" if coord.dtype.kind in "OUTS" else coord.dtype.str,
            "values": coord.values.astype(str if coord.dtype.kind in "MS" else coord.dtype),
            "attrs": coord.attrs,
        }
        for name, coord in array.coords.variables.items()
        if coord.ndim <= 1 and name not in omit
    }
    attrs = {str(key): value for key, value in array.attrs.items() if key not in omit}
    notes = {"name": array.name, "dims": array.dims, "shape": array.shape}
    return json.dumps(notes | {"attrs": attrs, "coords": coords}, default=_plain)


def with_notes(array: xr.DataArray, text: str) -> xr.DataArray:
    """If another program has since changed the array's shape, only what fits any shape returns."""
    try:
        notes = json.loads(text)
        same = list(array.shape) == notes["shape"]
        if same:
            array = array.rename(dict(zip(array.dims, notes["dims"], strict=True)))
        coords = {
            name: xr.Variable(each["dims"], np.array(each["values"], each["dtype"]), each["attrs"])
            for name, each in notes["coords"].items()
            if same or not each["dims"]
        }
        return array.assign_coords(coords).assign_attrs(notes["attrs"]).rename(str(notes["name"]))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"its labels under '{KEY}' are damaged ({error}). Copy it again."
        ) from error


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
