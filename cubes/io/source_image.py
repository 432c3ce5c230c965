"""Open a picture or a cube so that a restored copy keeps its bit depth, transparency and tags."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

from snapcube.cubes.cube import CUBE_NAMES
from snapcube.cubes.errors import InputError, about, check_size, reading
from snapcube.cubes.io.export import check_target, files_of, save
from snapcube.cubes.io.formats import PICTURES, TIFF_SUFFIXES
from snapcube.cubes.io.paths import Location, suffix
from snapcube.cubes.io.pictures import ORIENTATION, pixels_of, upright
from snapcube.cubes.io.read import Layout, cube_in, pick, read_variables, without_nodata
from snapcube.cubes.io.write import check_free, check_writable, staged

# DocumentName, Make, Model, DateTime, Artist, XMP, Copyright and the ICC profile.
_TIFF_TAGS = (269, 271, 272, 306, 315, 700, 33432, 34675)


@dataclass(frozen=True)
class Photo:
    planes: NDArray[Any]
    alpha: NDArray[Any] | None
    tags: dict[str, Any]  # as Pillow's save takes them
    tiff_tags: dict[str, Any]  # as tifffile's imwrite does


def read_photo(path: Path) -> Photo | None:
    """The picture upright. None for a TIFF of several pages or with a colour table: a cube."""
    tags: dict[str, Any] = {}
    tiff: dict[str, Any] = {}
    if suffix(path) in TIFF_SUFFIXES:
        import tifffile

        from snapcube.cubes.io.tiff import is_plain

        with tifffile.TiffFile(path) as file:
            page = file.pages.first
            if len(file.pages) > 1 or page.samplesperpixel > 4 or not is_plain(page):
                return None
            pixels = np.moveaxis(page.asarray(), 0, -1) if page.axes == "SYX" else page.asarray()
            pixels = upright(pixels, int(page.tags.valueof(ORIENTATION, 1)), 0)
            kept = [page.tags[code] for code in _TIFF_TAGS if code in page.tags]
            tiff["extratags"] = [(t.code, t.dtype, t.count, t.value, True) for t in kept]
            tiff["description"] = None if page.is_shaped else page.description.encode() or None
            tiff["resolution"], tiff["resolutionunit"] = page.resolution, page.resolutionunit
    else:
        pixels = pixels_of(path)
        with Image.open(path) as image:
            tags = {k: image.info[k] for k in ("dpi", "icc_profile", "exif") if image.info.get(k)}
            if (exif := image.getexif()).pop(ORIENTATION, 1) != 1:
                tags["exif"] = exif.tobytes()
            tags["pnginfo"] = PngImagePlugin.PngInfo()
            for key, text in getattr(image, "text", {}).items():
                tags["pnginfo"].add_text(key, text)
    planes = np.moveaxis(np.atleast_3d(pixels), 2, 0)
    if len(planes) in (2, 4):
        return Photo(planes[:-1], planes[-1], tags, tiff)
    return Photo(planes, None, tags, tiff)


def check_holds(kind: str, planes: int, dtype: np.dtype[Any]) -> None:
    depths = ("uint8", "uint16") if kind in (".png", ".pgm") else ("uint8",)
    if kind not in TIFF_SUFFIXES and (planes not in (1, 3) or dtype.name not in depths):
        raise InputError(f"a {kind} file cannot hold {planes} planes of {dtype}. Write a .tif.")


def write_photo(planes: NDArray[Any], like: Photo | None, path: Path) -> None:
    """A larger picture than ``like`` covers the same area, so its resolution is higher."""
    like = like or Photo(planes, None, {}, {})
    scale, colour = planes.shape[1] // like.planes.shape[1], len(planes) == 3
    if like.alpha is not None and suffix(path) in (".png", *TIFF_SUFFIXES):
        planes = np.concatenate([planes, like.alpha.repeat(scale, 0).repeat(scale, 1)[None]])
    pixels = np.ascontiguousarray(planes[0] if len(planes) == 1 else np.moveaxis(planes, 0, 2))
    tags: dict[str, Any] = {
        key: tuple(scale * each for each in value) if key in ("dpi", "resolution") else value
        for key, value in (like.tiff_tags if suffix(path) in TIFF_SUFFIXES else like.tags).items()
    }
    if suffix(path) in TIFF_SUFFIXES:
        import tifffile

        alpha = ["unassalpha"] if len(planes) in (2, 4) else None
        kind = "rgb" if colour else "minisblack"
        tifffile.imwrite(path, pixels, photometric=kind, extrasamples=alpha, metadata=None, **tags)
    elif pixels.ndim == 2 or pixels.dtype == np.uint8:
        Image.fromarray(pixels).save(path, quality=95, subsampling=0, **tags)
    elif suffix(path) == ".png":
        path.write_bytes(_deep_png(pixels, tags))
    else:
        raise InputError(f"{path.name}: this format holds no 16-bit colour. Write a .tif.")


def _deep_png(pixels: NDArray[Any], tags: dict[str, Any]) -> bytes:
    """Pillow has no 16-bit colour. So libpng writes the pixels, and Pillow the chunks of tags."""
    import imagecodecs

    deep = bytes(imagecodecs.png_encode(pixels))
    Image.new("RGB", (1, 1)).save(file := io.BytesIO(), "png", **tags)
    small, header = file.getvalue(), 33  # the signature and the IHDR chunk
    chunks = small[header : small.rindex(b"IDAT") - 4]
    return deep[:header] + chunks + deep[deep.index(b"IDAT") - 4 :]


@dataclass(frozen=True)
class SourceImage:
    """``cube`` has NaN where the file has no data. ``photo`` is None for a scientific format."""

    source: Location
    cube: xr.DataArray
    dtype: np.dtype[Any]
    nodata: float | None
    flat: bool
    photo: Photo | None

    @classmethod
    def open(cls, source: Location, layout: Layout, most_values: int) -> SourceImage:
        variables = read_variables(source, layout)
        with about(source):
            stored = pick(variables, layout.variable, CUBE_NAMES, (3, 2))
            check_size(stored.shape, most_values)
        if list(variables) == ["picture"] and Path(source).is_file():
            with reading(source, "a picture"):
                photo = read_photo(Path(source))
            if photo:
                cube = xr.DataArray(photo.planes, dims=("band", "y", "x"))
                return cls(source, cube, cube.dtype, None, False, photo)
        cube = without_nodata(cube_in(variables, source, layout)).compute()
        nodata = stored.attrs.get("nodata")
        dtype = stored.dtype if nodata is not None or cube.notnull().all() else cube.dtype
        return cls(source, cube, dtype, nodata, stored.ndim == 2, None)

    def writer(self, target: Location, overwrite: bool) -> Callable[[xr.DataArray], None]:
        """What writes a changed cube to ``target``. A bad target is refused now."""
        tiff = suffix(target) in TIFF_SUFFIXES
        if suffix(target) in PICTURES and (self.photo or not tiff):
            check_writable(target)
            for each in files_of(target):
                check_free(each, overwrite)
            with about(target):
                check_holds(suffix(target), len(self.cube), self.dtype)
            return partial(self._write_photo, target)
        check_target(target, overwrite)
        return partial(self._write_cube, target)

    def _write_photo(self, target: Location, cube: xr.DataArray) -> None:
        with staged(target, files_of(target)) as scratch:
            write_photo(self._stored(cube.values), self.photo, scratch)

    def _write_cube(self, target: Location, cube: xr.DataArray) -> None:
        attrs = {} if self.nodata is None else {"nodata": self.nodata}
        cube = cube.copy(data=self._stored(cube.values)).assign_attrs(attrs)
        save(cube[0] if self.flat and len(cube) == 1 else cube, target, overwrite=True)

    def _stored(self, values: NDArray[Any]) -> NDArray[Any]:
        if self.nodata is not None:
            values = np.where(np.isnan(values), self.nodata, values)
        return cast(values, self.dtype)


def cast(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Whole numbers are rounded and clipped to their range."""
    if dtype.kind == "f" or values.dtype == dtype:
        return values.astype(dtype)
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(float).round().clip(least, most).astype(dtype)
