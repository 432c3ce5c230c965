"""What travels with a picture from scene to snapshot to result: its source, time and place.

One picture carries its georeferencing as rioxarray does, on a ``spatial_ref`` coordinate. A batch
has the text coordinates ``crs`` and ``geotransform`` instead, one value a capture.
"""

from collections.abc import Hashable, Sequence

import numpy as np
import xarray as xr

Labels = dict[str, str]

LABELS = ("source", "acquired", "crs", "geotransform", "resampling")


def labels_of(array: xr.DataArray) -> Labels:
    """The labels of one capture or cube. Those that it lacks are left out."""
    coords = array.coords
    labels = {key: str(array.attrs[key]) for key in LABELS if key in array.attrs}
    if "time" in coords and coords["time"].ndim == 0 and coords["time"].dtype.kind == "M":
        labels["acquired"] = str(coords["time"].values)
    labels |= {
        key: str(coords[key].values) for key in LABELS if key in coords and coords[key].ndim == 0
    }
    for name in coords:
        attrs = coords.variables[name].attrs
        if "crs_wkt" in attrs:
            labels |= {"crs": attrs["crs_wkt"], "geotransform": attrs.get("GeoTransform", "")}
    if labels.get("crs") and all(axis in coords and array.sizes[axis] > 1 for axis in "xy"):
        x, y = (
            coords["x"].values,
            coords["y"].values,
        )  # which follow a crop, as the attribute does not
        width, height = (x[-1] - x[0]) / (len(x) - 1), (y[-1] - y[0]) / (len(y) - 1)
        numbers = x[0] - width / 2, width, 0, y[0] - height / 2, 0, height
        labels["geotransform"] = " ".join(f"{number:.15g}" for number in numbers)
    return {key: value for key, value in labels.items() if value}


def label_coords(labels: Labels, size: tuple[int, int] | None) -> dict[str, xr.Variable]:
    """Coordinates for one picture. ``size`` is that of the scene, if the picture has its grid."""
    coords = {key: xr.Variable((), np.array(value, object)) for key, value in labels.items()}
    if size and "geotransform" in labels:
        attrs = {"crs_wkt": labels.get("crs", ""), "GeoTransform": labels["geotransform"]}
        coords = {key: value for key, value in coords.items() if key not in ("crs", "geotransform")}
        coords["spatial_ref"] = xr.Variable((), 0, attrs)
        left, width, turn, top, other_turn, height = map(float, labels["geotransform"].split())
        if not turn and not other_turn:
            coords["y"] = xr.Variable("y", top + height * (np.arange(size[0]) + 0.5))
            coords["x"] = xr.Variable("x", left + width * (np.arange(size[1]) + 0.5))
    return coords


def enlarged_coords(
    array: xr.DataArray, sides: Sequence[Hashable], scale: int
) -> dict[Hashable, xr.Variable]:
    """The coordinates of the same area, with ``scale`` times the pixels along both ``sides``."""
    coords = dict(array.coords.variables)
    for name, coord in list(coords.items()) if scale > 1 else []:
        if (
            coord.ndim == 1
            and coord.dims[0] in sides
            and coord.size > 1
            and coord.dtype.kind in "uif"
        ):
            first, step = coord.values[0], np.ptp(coord.values) / (coord.size - 1)
            places = (np.arange(coord.size * scale) + 0.5) / scale - 0.5
            step *= 1 if coord.values[-1] > first else -1
            coords[name] = xr.Variable(coord.dims, first + step * places, coord.attrs)
        elif set(coord.dims) & set(sides):
            del coords[name]
        elif coord.attrs.get("GeoTransform"):
            numbers = np.array(coord.attrs["GeoTransform"].split(), float) / ([1, scale, scale] * 2)
            coords[name] = coord.copy()
            coords[name].attrs["GeoTransform"] = " ".join(f"{number:.15g}" for number in numbers)
    return coords
