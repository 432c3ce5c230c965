"""What travels with a picture from scene to snapshot to result: its source, time, place and units.

One picture carries its georeferencing as rioxarray does, on a ``spatial_ref`` coordinate. A batch
has the text coordinates ``crs`` and ``geotransform`` instead, one value a capture.

A crop must keep its own place, so a picture's place also rests on coordinates that a crop cuts.
On a grid that runs north these are ``x`` and ``y``. Otherwise they are ``pixel_row`` and
``pixel_column``: each pixel's centre in the picture that the stated place speaks of.
"""

import json
from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress
from enum import IntFlag
from typing import Any

import numpy as np
import xarray as xr

from snapcube.cubes.errors import InputError

Labels = dict[str, str]

PLACE = ("crs", "geotransform", "gcps", "rpcs")
LABELS = ("source", "acquired", *PLACE, "units", "scale", "reflectance_scale_factor", "resampling")
# What a file may state of each band, and what is meant where it does not.
BAND_COORDS = {
    "wavelength": None,
    "fwhm": None,
    "band_name": None,
    "good_band": True,
    "band_scale": 1.0,
    "band_offset": 0.0,
}
_PIXELS = ("pixel_column", "pixel_row")
PLACE_COORDS = (*PLACE, "spatial_ref", "x", "y", *_PIXELS)
NOTES_KEY = "snapcube"  # of the tag or variable that holds them
_LEFT_OUT = ("source", "instrument")  # a private path, and a record that needs its mask


def storable(text: object) -> str:
    """Text that UTF-8 can hold, as a file's name need not be."""
    return str(text).encode(errors="backslashreplace").decode()


def labels_of(array: xr.DataArray) -> Labels:
    """The labels of one capture or cube. Those that it lacks are left out."""
    coords = array.coords.variables
    labels = {key: array.attrs[key] for key in LABELS if key in array.attrs}
    if "time" in coords and coords["time"].ndim == 0 and coords["time"].dtype.kind == "M":
        labels["acquired"] = coords["time"].values
    for name, coord in coords.items():
        if name in LABELS and coord.ndim == 0 and coord.dtype.kind in "OUT":
            labels[str(name)] = str(coord.values) or labels.get(str(name), "")
    for coord in coords.values():
        if {"crs_wkt", "grid_mapping_name"} & coord.attrs.keys():
            labels["crs"] = _wkt(coord.attrs)
            labels["geotransform"] = coord.attrs.get("GeoTransform", "")
    if "band_scale" in coords and has_one_scale(array):
        labels["scale"] = coords["band_scale"].values.flat[0]
    texts = {key: storable(value) for key, value in labels.items()}
    return {key: text for key, text in (texts | _present_place(array, texts)).items() if text}


def has_one_scale(array: xr.DataArray) -> bool:
    """Whether the stored values are in proportion to the physical ones, in all bands alike."""
    scales, offsets = (np.ravel(array.coords.get(key, 0)) for key in ("band_scale", "band_offset"))
    return bool((scales == scales[0]).all() and not offsets.any())


def proportional(array: xr.DataArray) -> xr.DataArray:
    """The array with its scales and offsets applied, unless one factor serves for all of it."""
    if has_one_scale(array):
        return array
    scale, offset = (
        array[key].variable.astype(np.float32) if key in array.coords else usual
        for key, usual in (("band_scale", 1), ("band_offset", 0))
    )
    physical = array.copy(data=(array.variable * scale + offset).transpose(*array.dims).data)
    return physical.drop_vars(["band_scale", "band_offset"], errors="ignore")


def label_coords(labels: Labels, size: Sequence[int] | None) -> dict[str, xr.Variable[Any, Any]]:
    """Coordinates for one picture. ``size`` is that of the scene, if the picture has its grid."""
    coords = {key: xr.Variable((), np.array(value, object)) for key, value in labels.items()}
    if not size:
        return coords
    rows, columns = (np.arange(length) + 0.5 for length in size)
    turned = False
    if "geotransform" in labels:
        attrs = {"crs_wkt": labels.get("crs", ""), "GeoTransform": labels["geotransform"]}
        coords = {key: value for key, value in coords.items() if key not in ("crs", "geotransform")}
        coords["spatial_ref"] = xr.Variable((), 0, attrs)
        left, width, turn, top, other_turn, height = map(float, labels["geotransform"].split())
        if not (turned := bool(turn or other_turn)):
            coords["y"] = xr.Variable("y", top + height * rows)
            coords["x"] = xr.Variable("x", left + width * columns)
    if turned or "gcps" in labels or "rpcs" in labels:
        coords |= {"pixel_row": xr.Variable("y", rows), "pixel_column": xr.Variable("x", columns)}
    return coords


def enlarged_coords(
    array: xr.DataArray, sides: Sequence[Hashable], scale: int
) -> dict[Hashable, xr.Variable[Any, Any]]:
    """The coordinates of the same area, with ``scale`` times the pixels along both ``sides``."""
    coords = dict(array.coords.variables)
    for name, coord in list(coords.items()) if scale > 1 else []:
        along_a_side = coord.ndim == 1 and coord.dims[0] in sides
        if along_a_side and coord.size > 1 and coord.dtype.kind in "uif":
            first, step = coord.values[0], np.ptp(coord.values) / (coord.size - 1)
            places = (np.arange(coord.size * scale) + 0.5) / scale - 0.5
            step *= 1 if coord.values[-1] > first else -1
            coords[name] = xr.Variable(coord.dims, first + step * places, coord.attrs)
        elif set(coord.dims) & set(sides):
            del coords[name]
        elif coord.attrs.get("GeoTransform") and _PIXELS[0] not in array.coords:
            numbers = np.array(coord.attrs["GeoTransform"].split(), float) / ([1, scale, scale] * 2)
            coords[name] = coord.copy()
            coords[name].attrs["GeoTransform"] = _text(numbers)
    return coords


def _wkt(attrs: dict[Any, Any]) -> str:
    """The coordinate system of a CF grid mapping, or none if it is unknown."""
    if "crs_wkt" in attrs:
        return str(attrs["crs_wkt"])
    import pyproj

    with suppress(pyproj.exceptions.CRSError, KeyError):
        return str(pyproj.CRS.from_cf(attrs).to_wkt())
    return ""


def _present_place(array: xr.DataArray, stated: Labels) -> Labels:
    """The place of the array's own pixels, which may have been cropped, thinned or enlarged."""
    coords, moved = array.coords.variables, {}
    numbers = [*map(float, stated.get("geotransform", "").split())]
    left, width, turn, top, other_turn, height = numbers or (0, 1, 0, 0, 0, 1)
    if all(name in coords for name in _PIXELS):
        across, down = (_edge_and_step(coords[name], 1) for name in _PIXELS)
        if not (across and down):
            return dict.fromkeys(PLACE, "")
        (x, dx), (y, dy) = across, down
        if numbers:
            east = left + width * x + turn * y, width * dx, turn * dy
            north = top + other_turn * x + height * y, other_turn * dx, height * dy
            moved["geotransform"] = _text([*east, *north])
        if stated.get("gcps"):
            points = json.loads(stated["gcps"])
            moved["gcps"] = json.dumps(
                [p | {"col": (p["col"] - x) / dx, "row": (p["row"] - y) / dy} for p in points]
            )
        if stated.get("rpcs"):
            model = json.loads(stated["rpcs"])
            for axis, (edge, step) in {"samp": across, "line": down}.items():
                model[f"{axis}_off"] = (model[f"{axis}_off"] + 0.5 - edge) / step - 0.5
                model[f"{axis}_scale"] /= step
            moved["rpcs"] = json.dumps(model)
    elif (numbers or stated.get("crs")) and "x" in coords and "y" in coords:
        across, down = _edge_and_step(coords["x"], width), _edge_and_step(coords["y"], height)
        moved["geotransform"] = _text([*across, 0, down[0], 0, down[1]]) if across and down else ""
    return moved


def _edge_and_step(centres: xr.Variable[Any, Any], usual_step: float) -> tuple[float, float] | None:
    """Where a row of pixels begins and how wide each is, unless they are unevenly spaced."""
    if centres.ndim > 1 or centres.dtype.kind not in "uif":
        return None
    values = np.ravel(centres.values).astype(float)
    step = (values[-1] - values[0]) / (len(values) - 1) if len(values) > 1 else usual_step
    error = np.abs(values - values[0] - step * np.arange(len(values))).max()
    return (values[0] - step / 2, step) if error < 0.1 * abs(step) else None


def _text(numbers: Any) -> str:
    return " ".join(f"{number:.15g}" for number in numbers)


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
            f"its labels under '{NOTES_KEY}' are damaged ({error}). Copy it again."
        ) from error


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


class Quality(IntFlag):
    """What befell a scene pixel, or any detector pixel that it lights."""

    UNFINISHED = 1
    MISSING = 2
    SATURATED = 4
    NO_LIGHT = 8
    HOT = 16
    NO_DATA = 32  # inside an area of which nothing was recorded, so its values are a guess
