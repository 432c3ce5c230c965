"""ENVI and GeoTIFF, through GDAL. Values stay as stored: no gain or scale is applied."""

import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import xarray as xr
from numpy.typing import NDArray
from rasterio.errors import NotGeoreferencedWarning

from snapcube.cubes.errors import InputError
from snapcube.cubes.formats.lazy import Variables, Window, check_length, lazy
from snapcube.cubes.formats.stores import main_array
from snapcube.cubes.labels import label_coords, labels_of

DATA_SUFFIXES = ("", ".img", ".dat", ".raw", ".bsq", ".bil", ".bip", ".bin")
_CACHE_MB = 64
_STRIP_VALUES = 2**24

warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module="rasterio")


def read_envi(path: Path) -> Variables:
    """``path`` is the header, or the data file beside it."""
    if path.suffix.lower() == ".hdr":
        names = [
            f"{path.stem}{each}" for suffix in DATA_SUFFIXES for each in (suffix, suffix.upper())
        ]
        found = next(
            (path.with_name(name) for name in names if path.with_name(name).is_file()), None
        )
        if found is None:
            raise InputError(
                f"its data file is missing. Put {path.stem}.img or {path.stem} beside it."
            )
        path = found
    return _read_raster(path, "ENVI")


def read_geotiff(path: Path) -> Variables:
    return _read_raster(path, "GTiff")


def write_envi(dataset: xr.Dataset, path: Path) -> None:
    _write_raster(main_array(dataset), path.with_suffix(".img"), "ENVI")


def write_geotiff(dataset: xr.Dataset, path: Path) -> None:
    _write_raster(main_array(dataset), path, "GTiff")


def _read_raster(path: Path, driver: str) -> Variables:
    with rasterio.open(path, driver=driver) as file:
        shape, dtype = (file.count, *file.shape), file.dtypes[0]
        tags = {key.lower(): value for key, value in (file.tags() | file.tags(ns="ENVI")).items()}
        if driver == "ENVI":
            _check_header(tags)
            check_length(path, shape, dtype, int(tags.get("header_offset", 0)))
        array = lazy(path, shape, dtype, _read_window, ("band", "y", "x"))
        labels = {"acquired": tags.get("acquisition_time", tags.get("tifftag_datetime", ""))}
        if not file.transform.is_identity:
            labels["crs"] = file.crs.to_wkt() if file.crs else ""
            labels["geotransform"] = " ".join(map(repr, file.transform.to_gdal()))
        coords = label_coords({key: value for key, value in labels.items() if value}, file.shape)
        if wavelengths := _wavelengths(file, tags):
            coords["wavelength"] = xr.Variable("band", wavelengths)
        array = array.assign_coords(coords).assign_attrs(
            {} if file.nodata is None else {"nodata": file.nodata}
        )
    return {"raster": array if len(array) > 1 else array[0]}


def _check_header(tags: dict[str, str]) -> None:
    """GDAL would take any other word for the first choice, and scramble the cube."""
    for key, choices in {"interleave": ("bsq", "bil", "bip"), "byte_order": ("0", "1")}.items():
        if tags.get(key, choices[0]).strip().lower() not in choices:
            raise InputError(
                f"its header has '{key} = {tags[key]}'. Write one of {', '.join(choices)}."
            )


def _wavelengths(file: Any, tags: dict[str, str]) -> list[float]:
    """From the header or the bands' tags, in nm or um, or from descriptions such as '450 nm'."""
    if tags.get("wavelength_units", "").lower() in ("index", "wavenumber", "ghz", "mhz"):
        return []
    if file.driver == "ENVI" and "wavelength" in tags:
        return [float(word) for word in re.findall(r"[^\s,{}]+", tags["wavelength"])]
    found = []
    for band, description in enumerate(file.descriptions, 1):
        own = {
            key.lower(): value
            for key, value in (file.tags(band) | file.tags(band, ns="IMAGERY")).items()
        }
        described = re.search(r"([\d.]+) ?(nm|nanomet|um|µm|micromet)", description or "", re.I)
        text = (
            own.get("wavelength")
            or own.get("central_wavelength_um")
            or (described and described[1])
        )
        if not text:
            return []
        found.append(float(text))
    return found


def _read_window(path: Path, window: Window) -> NDArray[Any]:
    bands, rows, columns = window
    with rasterio.Env(GDAL_CACHEMAX=_CACHE_MB), rasterio.open(path) as file:
        spans = (rows.start, rows.stop), (columns.start, columns.stop)
        return np.asarray(file.read(list(range(bands.start + 1, bands.stop + 1)), window=spans))


def _write_raster(array: xr.DataArray, path: Path, driver: str) -> None:
    labels = labels_of(array)
    if array.ndim != 3:
        planes = array.data.reshape(-1, *array.shape[-2:])
        array = xr.DataArray(planes, dims=("band", "y", "x"), attrs=array.attrs)
    bands, rows, columns = array.shape
    dtype = (
        array.dtype if array.dtype.kind in "uif" and array.dtype != np.float16 else np.dtype("f4")
    )
    profile: dict[str, Any] = {
        "nodata": array.attrs.get("nodata", np.nan if dtype.kind == "f" else None),
        "crs": labels.get("crs"),
    }
    if "geotransform" in labels:
        profile["transform"] = rasterio.Affine.from_gdal(
            *map(float, labels["geotransform"].split())
        )
    if driver == "GTiff":
        profile |= {"photometric": "minisblack", "bigtiff": "if_safer"}
    nm = array["wavelength"].values.tolist() if "wavelength" in array.coords else []
    tags = {"acquisition_time": " ".join(re.sub("[{}]", "", labels.get("acquired", "")).split())}
    with (
        rasterio.Env(GDAL_CACHEMAX=_CACHE_MB, GDAL_PAM_ENABLED="NO"),
        rasterio.open(path, "w", driver, columns, rows, bands, dtype=dtype, **profile) as file,
    ):
        step = array.chunks[1][0] if array.chunks else max(1, _STRIP_VALUES // (bands * columns))
        for top in range(0, rows, step):
            strip = array[:, top : top + step].values.astype(dtype, copy=False)
            file.write(strip, window=((top, top + strip.shape[1]), (0, columns)))
        if nm and driver == "ENVI":
            tags |= {
                "wavelength": "{" + ",\n".join(map(repr, nm)) + "}",
                "wavelength_units": "Nanometers",
            }
        for band, wavelength in enumerate(nm, 1):
            file.update_tags(band, wavelength=wavelength, wavelength_units="Nanometers")
            file.set_band_description(band, f"{wavelength:g} nm")
        file.update_tags(
            ns="ENVI" if driver == "ENVI" else None, **{k: v for k, v in tags.items() if v}
        )
    if driver == "ENVI":  # GDAL describes the file by the scratch path at which it was written
        header = path.with_suffix(".hdr")
        header.write_bytes(
            re.sub(rb"(?s)description = \{.*?\.img\}\n", b"", header.read_bytes(), count=1)
        )
