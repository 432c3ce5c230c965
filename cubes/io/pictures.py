"""Picture files, and folders that hold one picture a plane.

Values stay in the file's counts, and a picture is turned as its tags say that it is shown.
"""

import re
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from snapcube.cubes.cube import Variables
from snapcube.cubes.errors import InputError, check_size, reading, size_text
from snapcube.cubes.io.formats import PICTURES, TIFF_SUFFIXES
from snapcube.cubes.io.paths import names_in, note_read, suffix
from snapcube.cubes.labels import BAND_COORDS

ORIENTATION = 274  # the tag, in TIFF and in EXIF


def pictures_in(folder: Path) -> list[Path]:
    names = names_in(folder) or []
    return [folder / name for name in names if suffix(name) in PICTURES and name[0] != "."]


def read_picture(path: Path) -> Variables:
    """Grey that was saved as colour is one plane. Wholly transparent pixels are NaN."""
    if suffix(path) in TIFF_SUFFIXES:
        from snapcube.cubes.io.tiff import read_tiff

        return read_tiff(path)
    channels = np.moveaxis(np.atleast_3d(pixels_of(path)), 2, 0)
    return labelled(without_extras(channels, alpha=len(channels) in (2, 4)), "band")


def pixels_of(path: Path) -> NDArray[Any]:
    """``(y, x)`` or ``(y, x, channel)``, upright and at full depth."""
    from PIL import Image

    note_read(path)
    with Image.open(path) as image:
        stored = image.tile[0].args if image.format in ("PNG", "PPM") else None
        if image.format == "PNG" and ";16" in str(stored):  # Pillow cuts 16-bit colour to 8 bits
            import imagecodecs

            pixels = imagecodecs.png_decode(path.read_bytes())
        elif image.mode in ("P", "CMYK"):
            pixels = np.array(image.convert("RGBA" if image.has_transparency_data else "RGB"))
        else:
            pixels = np.array(image)
        if image.format == "PPM" and isinstance(stored, tuple) and stored[-1] > 1:
            kind = np.dtype("u1" if stored[-1] < 256 else "u2")  # Pillow stretched it to that
            pixels = (pixels * (stored[-1] / np.iinfo(kind).max)).round().astype(kind)
        elif image.format == "PPM" and image.mode == "I":
            pixels = pixels.astype("u2")
        return upright(pixels, image.getexif().get(ORIENTATION, 1), 0)


def upright(pixels: NDArray[Any], orientation: int, rows: int) -> NDArray[Any]:
    """As a TIFF or EXIF orientation shows them. ``rows`` is the axis before that of the columns."""
    if 5 <= orientation <= 8:
        pixels = pixels.swapaxes(rows, rows + 1)
    flips = {2: [1], 3: [0, 1], 4: [0], 6: [1], 7: [0, 1], 8: [0]}.get(orientation, [])
    return np.ascontiguousarray(np.flip(pixels, tuple(rows + axis for axis in flips)))


def read_folder(folder: Path) -> Variables:
    """Stack the grey pictures in the order of their numbers. Colour previews are passed over."""
    grey = {}
    for path in pictures_in(folder):
        note_read(path)
        with reading(path.name, "a picture"):
            (picture,) = read_picture(path).values()
        if picture.ndim == 2:
            grey[path] = picture
            check_size((len(grey), *picture.shape))
        elif re.search(r"\d$", path.stem):
            raise InputError(
                f"{path.name} has {len(picture)} planes, but each picture in a folder is one "
                "plane. Convert the pictures to grey, or name the files one by one."
            )
    if not grey:
        raise InputError("holds no grey pictures. Give a folder with one PNG or TIFF a plane.")
    kinds = {f"{size_text(plane.shape)} {plane.dtype}": path.name for path, plane in grey.items()}
    if len(kinds) > 1:
        listed = ", ".join(f"{name} is {kind}" for kind, name in kinds.items())
        raise InputError(f"its pictures differ: {listed}. Move out those that are not planes.")
    series = {(re.sub(r"[\d.]+", "", path.stem) + path.suffix).lower(): path.name for path in grey}
    if len(series) > 1:
        raise InputError(
            f"its pictures are not one numbered series ({', '.join(series.values())}), so their "
            "order is unknown. Number the planes alike, and move out the other pictures."
        )
    return {"pictures": _stacked(list(grey.values()))}


def without_extras(channels: NDArray[Any], *, alpha: bool) -> NDArray[Any]:
    """The colour planes, or one if they are equal. With ``alpha``, the last plane is that."""
    colours = channels[: len(channels) - alpha]
    colours = colours[:1] if (colours == colours[0]).all() else colours
    # An alpha of zero throughout is an unused channel.
    if alpha and channels[-1].any() and not channels[-1].all():
        return np.where(channels[-1], colours, np.float32(np.nan))
    return colours


def labelled(planes: NDArray[Any], dim: str) -> Variables:
    picture = xr.DataArray(planes, dims=(dim, "y", "x"))
    return {"picture": picture if len(planes) > 1 else picture[0]}


def _stacked(planes: list[xr.DataArray]) -> xr.DataArray:
    """What each file states of its band, such as its wavelength, becomes a list."""
    first, coords = planes[0], dict(planes[0].coords.variables)
    for name, usual in BAND_COORDS.items():
        coords.pop(name, None)
        stated = [name in plane.coords for plane in planes]
        if all(stated) or (any(stated) and usual is not None):
            values = [np.asarray(plane.coords.get(name, usual)) for plane in planes]
            coords[name] = xr.Variable("plane", values, first[name].attrs if stated[0] else {})
    stack = np.stack([plane.values for plane in planes])
    return xr.DataArray(stack, coords, ("plane", *first.dims), attrs=first.attrs)
