"""Zarr stores: snapcube's own, other xarray data sets, and bare arrays."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from snapcube.cubes.cube import Variables, in_order
from snapcube.cubes.errors import InputError
from snapcube.cubes.io.lazy import ignoring
from snapcube.cubes.io.paths import Location, exists, join
from snapcube.cubes.labels import PLACE, Quality, label_coords, labels_of, storable

FORMAT_VERSION = 1
VERSION_KEY = "snapcube_format"
DECODING: dict[str, Any] = {"cache": False, "decode_coords": "all", "decode_timedelta": False}
# A copy cannot be resumed.
_RESUME_KEYS = ("job", "groups", "identity", "instrument_digest", "hollow")


def is_store(location: Location) -> bool:
    return any(exists(join(location, name)) for name in ("zarr.json", ".zgroup", ".zarray"))


def open_store(location: Location) -> xr.Dataset:
    """Open a store, or one group of it, lazily.

    A run that was killed while it made room for new captures left some arrays longer than others.
    Nothing was written there yet, so all are cut to the shortest.
    """
    store = xr.backends.ZarrStore.open_group(str(location), "r", consolidated=False)
    variables, attrs = store.load()
    counts = [each.sizes["capture"] for each in variables.values() if "capture" in each.dims]
    whole = {"capture": slice(min(counts, default=0))}
    cut = {name: each.isel(whole, missing_dims="ignore") for name, each in variables.items()}
    dataset = xr.Dataset(cut, attrs=attrs)
    dataset = xr.decode_cf(dataset, decode_coords="all", decode_timedelta=False)
    if dataset.attrs.get(VERSION_KEY, FORMAT_VERSION) > FORMAT_VERSION:
        raise InputError(
            f"has format version {dataset.attrs[VERSION_KEY]}, and this snapcube reads up to "
            f"{FORMAT_VERSION}. Upgrade snapcube."
        )
    return dataset


def read_zarr(location: Location) -> Variables:
    import zarr

    node = zarr.open(str(location), mode="r")
    if isinstance(node, zarr.Array):
        from xarray.backends.zarr import ZarrArrayWrapper
        from xarray.core.indexing import LazilyIndexedArray

        dims = [f"dim_{axis}" for axis in range(node.ndim)]
        variable = xr.Variable(dims, LazilyIndexedArray(ZarrArrayWrapper(node)))
        return {"array": xr.DataArray(variable)}
    if VERSION_KEY not in node.attrs:
        options = {"engine": "zarr", "consolidated": False, **DECODING}
        return variables_in_groups(xr.open_groups(str(location), **options))
    variables = variables_of(open_store(location))
    if not variables and (groups := sorted(node.group_keys())):
        raise InputError(
            f"holds several groups. Name one: {', '.join(join(location, name) for name in groups)}."
        )
    return variables


def write_zarr(dataset: xr.Dataset, path: Path) -> None:
    stamped = portable(dataset).assign_attrs({VERSION_KEY: FORMAT_VERSION})
    stamped.to_zarr(path, mode="w-", consolidated=False)
    consolidate(path)


def consolidate(store: Location) -> None:
    """Consolidated metadata is not yet in zarr's specification, but xarray warns without it."""
    import zarr

    with ignoring("Consolidated metadata is currently not part"):
        zarr.consolidate_metadata(str(store))


def variables_of(dataset: xr.Dataset) -> Variables:
    """The arrays. If snapcube made the data set, each carries its instrument and recipe."""
    record = _record_of(dataset)
    return {str(name): array.assign_attrs(record) for name, array in dataset.data_vars.items()}


def variables_in_groups(groups: Mapping[str, xr.Dataset]) -> Variables:
    """The arrays of a file from any program, named as ``group/array``.

    Each has the coordinates of the groups above it. Its ``valid_range`` is in its decoded units.
    """
    variables: Variables = {}
    for path, dataset in groups.items():
        for above in sorted(groups, reverse=True):
            if path.startswith(above.rstrip("/") + "/") and path != above:
                dataset = dataset.assign_coords(_fitting(groups[above], dataset))
        prefix = f"{path.strip('/')}/".lstrip("/")
        variables |= {prefix + name: _ranged(each) for name, each in variables_of(dataset).items()}
    for path, dataset in groups.items():  # a list of wavelengths may be a coordinate of nothing
        used = {name for array in dataset.data_vars.values() for name in array.coords}
        prefix = f"{path.strip('/')}/".lstrip("/")
        variables |= {f"{prefix}{k}": c for k, c in dataset.coords.items() if k not in used}
    return variables


def main_array(dataset: xr.Dataset) -> xr.DataArray:
    """For a format that has no room for the quality mask: areas with no data become NaN."""
    array = dataset["cube" if "cube" in dataset else "snapshot"]
    if "quality" in dataset and "cube" in dataset:
        seen = (dataset["quality"].variable & int(Quality.NO_DATA)) == 0
        array = array.where(seen).assign_attrs(array.attrs)
    return in_order(array).assign_attrs(_record_of(dataset))


def portable(dataset: xr.Dataset) -> xr.Dataset:
    """A copy that remembers nothing of the format that it came from, with text as objects."""
    dataset = dataset.drop_encoding()
    dataset.attrs = {key: value for key, value in dataset.attrs.items() if key not in _RESUME_KEYS}
    if "spatial_ref" in dataset.coords and "cube" in dataset and {"y", "x"} <= {*dataset.dims}:
        place = {key: text for key, text in labels_of(dataset["cube"]).items() if key in PLACE}
        now = label_coords(place, (dataset.sizes["y"], dataset.sizes["x"]))  # after any crop
        if "spatial_ref" in now:
            now["spatial_ref"].attrs = dataset["spatial_ref"].attrs | now["spatial_ref"].attrs
            dataset = dataset.assign_coords({k: v for k, v in now.items() if k not in ("x", "y")})
        dataset["cube"].encoding["grid_mapping"] = "spatial_ref"
        dataset["cube"].attrs.pop("grid_mapping", None)
    for variable in dataset.variables.values():
        if variable.dtype.kind in "TU" and not isinstance(variable, xr.IndexVariable):
            variable.data = variable.values.astype(object)
        if "source" in variable.attrs:
            variable.attrs["source"] = storable(variable.attrs["source"])
    return dataset


def _record_of(dataset: xr.Dataset) -> dict[str, Any]:
    """Other programs have attributes of these names too."""
    ours = ("instrument", "recipe") if VERSION_KEY in dataset.attrs else ()
    return {key: dataset.attrs[key] for key in ours if key in dataset.attrs}


def _fitting(above: xr.Dataset, dataset: xr.Dataset) -> dict[Any, xr.Variable[Any, Any]]:
    coords = {k: c for k, c in above.coords.variables.items() if k not in dataset.variables}
    return {k: c for k, c in coords.items() if c.sizes.items() <= dataset.sizes.items()}


def _ranged(array: xr.DataArray) -> xr.DataArray:
    """CF states the range in stored counts, unless it has the decoded type. xarray ignores it."""
    keys = [key for key in ("valid_range", "valid_min", "valid_max") if key in array.attrs]
    if not keys or array.dtype.kind not in "uif":
        return array
    stated = {key: np.ravel(array.attrs.pop(key)) for key in keys}
    ends = stated.get("valid_range", [-np.inf, np.inf])
    ends = np.array([stated.get("valid_min", ends)[0], stated.get("valid_max", ends)[-1]], float)
    if stated[keys[0]].dtype.kind in "ui" and "scale_factor" in array.encoding:
        ends = (ends + [-0.5, 0.5]) * array.encoding["scale_factor"]  # noqa: RUF005
        ends += array.encoding.get("add_offset", 0)
    return array.assign_attrs(valid_range=sorted(ends.tolist()))
