"""GeoTIFF through GDAL, and what it shares with ENVI: the place, and the facts of each band.

Values stay as stored. A stated scale and offset travel beside them as coordinates.
"""

import json
import logging
import re
import textwrap
import threading
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
import rasterio
import xarray as xr
from numpy.typing import NDArray
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.rpc import RPC

from snapcube.cubes.cube import Variables
from snapcube.cubes.errors import InputError, about
from snapcube.cubes.io.lazy import FAULT, Slices, ignoring, lazy
from snapcube.cubes.io.stores import main_array
from snapcube.cubes.labels import (
    NOTES_KEY,
    PLACE_COORDS,
    Labels,
    label_coords,
    labels_of,
    notes_of,
    with_notes,
)
from snapcube.cubes.spectra import spectral_coords
from snapcube.cubes.tables import parse_list

log = logging.getLogger(__name__)

Tags = Mapping[str, str]

# A band's coordinate, and its key in an ENVI header or among a GeoTIFF's tags.
_BAND_KEYS = {
    "wavelength": "wavelength",
    "fwhm": "fwhm",
    "good_band": "bbl",
    "band_scale": "data_gain_values",
    "band_offset": "data_offset_values",
}
_CACHE_BYTES = 64 * 2**20  # while writing; GDAL would keep a twentieth of the memory
_CACHE = threading.Lock()  # its size is the whole process's, so only one writer may change it
_STRIP_VALUES = 2**24
_NAMED_BAND = re.compile(
    r"(?:(\d[\d.]*) ?(?:-|\u2013|to) ?)?(\d[\d.]*) ?(nm|nanomet\w+|[uµμ]m|micromet\w+)\b", re.I
)


def open_raster(path: Path | str, *arguments: Any, **options: Any) -> Any:
    with ignoring("Dataset has no geotransform|The given matrix is equal"):
        return rasterio.open(path, *arguments, **options)


def read_geotiff(path: Path, header: Tags | None = None) -> Variables:
    """Pixels that its mask or its alpha band hides are NaN. ``header`` has ENVI keys for it."""
    with open_raster(path, driver="GTiff") as file:
        own = {index: _band_tags(file, index) for index in file.indexes}
        colours = zip(file.indexes, file.colorinterp, strict=True)
        alpha = [n for n, colour in colours if colour == ColorInterp.alpha]
        alpha = [n for n in alpha if not {"wavelength", "name"} & own[n].keys()]
        if alpha:
            log.info("%s: band %d is marked as alpha, and is taken as a mask.", path, alpha[0])
        bands = [index for index in file.indexes if index not in alpha]
        masked = bool(alpha) or MaskFlags.per_dataset in file.mask_flag_enums[0]
        dtype = np.result_type(file.dtypes[0], np.float32) if masked else file.dtypes[0]
        read = partial(_read_window, bands, alpha, masked)
        array = lazy(path, (len(bands), *file.shape), dtype, read, ("band", "y", "x"))
        tags = _lower(file.tags() | file.tags(ns="ENVI")) | dict(header or {})
        tags |= {} if file.nodata is None else {"data_ignore_value": repr(file.nodata)}
        tags |= {"units": file.units[0]} if file.units[0] else {}
        return with_tags(array, place_of(file), tags, [own[index] for index in bands])


def write_geotiff(dataset: xr.Dataset, path: Path) -> None:
    write_raster(dataset, path, "GTiff")


def place_of(file: Any) -> Labels:
    """The labels that say where an open raster lies."""
    (points, point_crs), place = file.gcps, {}
    if crs := file.crs or point_crs:
        place["crs"] = crs.to_wkt()
    if not file.transform.is_identity:
        place["geotransform"] = " ".join(map(repr, file.transform.to_gdal()))
    if points:
        keys = ("row", "col", "x", "y", "z")
        place["gcps"] = json.dumps([{key: getattr(each, key) for key in keys} for each in points])
    if file.rpcs:
        place["rpcs"] = json.dumps(file.rpcs.to_dict())
    return place


def with_tags(array: xr.DataArray, place: Labels, tags: Tags, bands: Sequence[Tags]) -> Variables:
    """The array with what its ``tags`` state, and those of its ``bands``."""
    acquired = tags.get("acquisition_time", tags.get("tifftag_datetime"))
    coords = label_coords(place | ({"acquired": acquired} if acquired else {}), array.shape[1:])
    attrs: dict[str, Any] = {k: tags[k] for k in ("units", "reflectance_scale_factor") if k in tags}
    if nodata := tags.get("data_ignore_value", "").strip("{ }"):
        attrs["nodata"] = float(nodata)
    lists = {}
    for name, key in _BAND_KEYS.items():
        try:
            with about(f"'{key.replace('_', ' ')}'"):
                lists[name] = _band_values(key, tags, bands, len(array))
        except InputError as error:
            if name not in ("wavelength", "fwhm"):
                raise
            attrs |= {FAULT: str(error)} if name == "wavelength" else {}
    names = [band.get("name", "") for band in bands]
    if not any(names):
        names = [name.strip() for name in tags.get("band_names", "").strip("{}").split(",")]
    names = names if len(names) == len(array) else [""]
    if centres := lists.get("wavelength"):
        unit = (bands[0] if bands else {}).get("wavelength_units", tags.get("wavelength_units"))
        coords |= spectral_coords("band", centres, unit, lists.get("fwhm"))
    elif all(found := [_NAMED_BAND.search(name) for name in names]):
        ranges = np.array([(m[1] or m[2], m[2]) for m in found if m], float)
        widths = np.ptp(ranges, 1) if np.ptp(ranges, 1).all() else None
        coords |= spectral_coords("band", ranges.mean(1), found[0] and found[0][3], widths)
    if good := lists["good_band"]:
        coords["good_band"] = xr.Variable("band", np.array(good) != 0)
    for name, usual in (("band_scale", 1), ("band_offset", 0)):
        if any(value != usual for value in lists[name]):
            coords[name] = xr.Variable("band", lists[name])
    if not all(re.fullmatch(r"|Band \d+|[\d.e+]+ nm", name) for name in names):
        coords["band_name"] = xr.Variable("band", np.array(names, object))
    array = array.assign_coords(coords).assign_attrs(attrs)
    if NOTES_KEY in tags:
        array = with_notes(array, unquote(re.sub(r"[\s{}]", "", tags[NOTES_KEY])))
    flat = len(array) == 1 and "frame" not in array.dims
    return {str(array.name or "raster"): array[0] if flat else array}


def write_raster(dataset: xr.Dataset, path: Path, driver: str) -> None:
    array = _as_bands(main_array(dataset))
    labels, (bands, rows, columns) = labels_of(array), array.shape
    wider = {"bool": "uint8", "float16": "float32", "int8": "int16" if driver == "ENVI" else "int8"}
    dtype = np.dtype(wider.get(array.dtype.name, array.dtype.name))
    nodata = array.attrs.get("nodata", np.nan if dtype.kind == "f" else None)
    profile = _profile(labels) | {"dtype": dtype, "nodata": nodata}
    if driver == "GTiff":
        profile |= {"photometric": "minisblack", "bigtiff": "if_safer"}
    elif "transform" in profile and not _suits_envi(profile["transform"]):
        log.warning("An ENVI header cannot hold a mirrored or sheared grid. A GeoTIFF can.")
        del profile["transform"], profile["crs"]
    with (
        _CACHE,
        rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES, GDAL_PAM_ENABLED="NO"),
        open_raster(path, "w", driver, columns, rows, bands, **profile) as file,
    ):
        _write_tags(file, array, labels)
        step = array.chunks[1][0] if array.chunks else max(1, _STRIP_VALUES // (bands * columns))
        for top in range(0, rows, step):
            strip = array[:, top : top + step].values.astype(dtype, copy=False)
            file.write(strip, window=((top, top + strip.shape[1]), (0, columns)))
    # GDAL only logs a failure in what it writes on closing, so the end is read back.
    with open_raster(path, driver=driver) as file:
        last = file.read(window=((rows - 1, rows), (0, columns)))
        if not np.array_equal(last, strip[:, -1:], equal_nan=True):
            raise OSError("its end was not stored")


def _lower(tags: Tags) -> dict[str, str]:
    return {key.lower(): value for key, value in tags.items()}


def _band_tags(file: Any, index: int) -> dict[str, str]:
    tags, standard = _lower(file.tags(index)), _lower(file.tags(index, ns="IMAGERY"))
    if "wavelength" not in tags and "central_wavelength_um" in standard:
        tags |= {"wavelength": standard["central_wavelength_um"], "wavelength_units": "um"}
        tags |= {"fwhm": standard["fwhm_um"]} if "fwhm_um" in standard else {}
    tags |= {"name": name} if (name := file.descriptions[index - 1]) else {}
    if set(file.scales) != {1} or any(file.offsets):
        tags["data_gain_values"] = repr(file.scales[index - 1])
        tags["data_offset_values"] = repr(file.offsets[index - 1])
    return tags


def _band_values(key: str, tags: Tags, bands: Sequence[Tags], count: int) -> list[float]:
    """One number a band, from the bands' own tags or else from the file's list; or none."""
    if bands and all(key in band for band in bands):
        values = parse_list(" ".join(band[key] for band in bands))
    else:
        values = parse_list(tags.get(key, tags.get(f"{key}s", "")))
    if len(values) not in (0, count):
        raise InputError(f"lists {len(values)} values for {count} bands. Give one a band.")
    return values


def _read_window(
    bands: list[int], alpha: list[int], masked: bool, path: Path, window: Slices
) -> NDArray[Any]:
    spans = tuple((span.start, span.stop) for span in window[1:])
    with open_raster(path, driver="GTiff") as file:
        values: NDArray[Any] = file.read(bands[window[0]], window=spans)
        if not masked:
            return values
        shown = file.read(alpha[0], window=spans) if alpha else file.read_masks(1, window=spans)
    return np.where(shown, values, np.float32(np.nan))


def _as_bands(array: xr.DataArray) -> xr.DataArray:
    """A picture becomes one band, and a colour video three bands a frame."""
    if array.ndim == 2:
        return array.expand_dims("band")
    if array.ndim == 3:
        return array
    coords = {k: c for k, c in array.coords.items() if set(c.dims) <= set(array.dims[2:])}
    planes, dims = array.data.reshape(-1, *array.shape[2:]), (array.dims[0], *array.dims[2:])
    return xr.DataArray(planes, coords, dims, array.name, array.attrs | {"channels": 3})


def _profile(labels: Labels) -> dict[str, Any]:
    profile: dict[str, Any] = {"crs": labels.get("crs")}
    if "geotransform" in labels:
        numbers = map(float, labels["geotransform"].split())
        profile["transform"] = rasterio.Affine.from_gdal(*numbers)
    elif "gcps" in labels:
        profile["gcps"] = [GroundControlPoint(**point) for point in json.loads(labels["gcps"])]
        profile["crs"] = profile["crs"] or rasterio.CRS()
    if "rpcs" in labels:
        profile["rpcs"] = RPC(**json.loads(labels["rpcs"]))
    return profile


def _suits_envi(transform: Any) -> bool:
    """Whether it reads back as it was written. GDAL writes any other as a wrong one."""
    with rasterio.Env(GDAL_PAM_ENABLED="NO"), rasterio.MemoryFile(ext="img") as memory:
        open_raster(memory.name, "w", "ENVI", 2, 1, 1, dtype="uint8", transform=transform).close()
        with open_raster(memory.name) as file:
            return bool(np.allclose(file.transform, transform, 1e-9, 1e-9 * abs(transform.a)))


def _write_tags(file: Any, array: xr.DataArray, labels: Labels) -> None:
    """Each fact goes where other programs look for it, and the rest into our notes."""
    envi, count = file.driver == "ENVI", len(array)
    lists = {
        key: np.broadcast_to(array[name], count).astype(int if key == "bbl" else float).tolist()
        for name, key in _BAND_KEYS.items()
        if name in array.coords and array[name].dims in ((), array.dims[:1])
    }
    file.scales = lists.pop("data_gain_values", [float(labels.get("scale", 1))] * count)
    file.offsets = lists.pop("data_offset_values", [0] * count)
    names = [f"{nm:g} nm" for nm in lists.get("wavelength", [])]
    if "band_name" in array.coords:
        names = np.broadcast_to(array["band_name"], count).tolist()
    for band, name in enumerate(names, 1):
        file.set_band_description(band, _one_line(name).replace(",", " " if envi else ","))
    # The notes keep a place that the format cannot hold exactly, and coordinates of no map.
    native = [*_BAND_KEYS, "nodata", "scale"]
    if not envi or not ({"gcps", "rpcs"} & labels.keys() or file.transform.is_identity):
        native += [key for key in PLACE_COORDS if key not in ("x", "y") or "geotransform" in labels]
    text = quote(notes_of(array, native), safe=":,[]")
    tags = {
        "acquisition_time": _one_line(labels.get("acquired", "")),
        "reflectance_scale_factor": _one_line(labels.get("reflectance_scale_factor", "")),
        NOTES_KEY: "{" + "\n".join(textwrap.wrap(text, 1000)) + "}",
    }
    unit = {"wavelength_units": "Nanometers"} if "wavelength" in lists else {}
    if envi:
        tags |= {key: "{" + ",\n".join(map(repr, each)) + "}" for key, each in lists.items()} | unit
    else:
        file.units = [labels.get("units", "")] * count
        for band in range(count):
            file.update_tags(band + 1, **{key: each[band] for key, each in lists.items()}, **unit)
    file.update_tags(ns="ENVI" if envi else None, **{k: v for k, v in tags.items() if v})


def _one_line(text: object) -> str:
    """Text that cannot end its entry in a header, or begin another."""
    return " ".join(re.sub("[{}]", "", str(text)).split())
