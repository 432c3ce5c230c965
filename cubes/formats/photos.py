"""Grey and colour pictures with their transparency and tags, read and written at full depth."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

from snapcube.cubes.errors import InputError
from snapcube.cubes.formats.pictures import ORIENTATION, pixels_of, upright
from snapcube.cubes.formats.pictures import SUFFIXES as SUFFIXES
from snapcube.cubes.formats.pictures import TIFF_SUFFIXES as TIFF_SUFFIXES
from snapcube.cubes.locations import suffix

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

        from snapcube.cubes.formats.tiff import is_plain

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
            tags = {
                key: image.info[key]
                for key in ("dpi", "icc_profile", "exif")
                if image.info.get(key)
            }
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
    return (
        deep[:header] + small[header : small.rindex(b"IDAT") - 4] + deep[deep.index(b"IDAT") - 4 :]
    )
