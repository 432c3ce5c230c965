"""Picture files, and folders that hold one picture a plane. Values stay in the file's counts."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from snapcube.cubes.errors import InputError, reading, size_text
from snapcube.cubes.formats.lazy import Variables, mapped
from snapcube.cubes.limits import check_size
from snapcube.cubes.locations import names_in, suffix

TIFF_SUFFIXES = (".tif", ".tiff")
SUFFIXES = (".png", *TIFF_SUFFIXES, ".bmp", ".jpg", ".jpeg", ".pgm")
_GDAL_TAGS = (33550, 33922, 34264, 42112, 42113)  # georeferencing, band metadata and no-data


def pictures_in(folder: Path) -> list[Path]:
    names = names_in(folder) or []
    return [folder / name for name in names if suffix(name) in SUFFIXES and name[0] != "."]


def read_picture(path: Path) -> Variables:
    """Grey that was saved as colour is one plane, and an alpha channel is dropped."""
    if suffix(path) in TIFF_SUFFIXES:
        return _read_tiff(path)
    pixels = np.atleast_3d(pixels_of(path))
    return _labelled(_without_extras(np.moveaxis(pixels, 2, 0)), "band")


def pixels_of(path: Path) -> NDArray[Any]:
    """``(y, x)`` or ``(y, x, channel)``. Pillow would cut a 16-bit colour PNG to 8 bits."""
    import imageio.v3 as iio

    pixels: NDArray[Any] = iio.imread(path, plugin="pillow", index=0)
    with path.open("rb") as file:
        header = file.read(26)
    if pixels.ndim == 2 or header[1:4] != b"PNG" or header[24] != 16:
        return pixels
    import av

    (frame,) = av.CodecContext.create("png", "r").decode(av.Packet(path.read_bytes()))
    return frame.to_ndarray(format="rgb48be" if pixels.shape[2] == 3 else "rgba64be")


def read_folder(folder: Path) -> Variables:
    """Stack the grey pictures in the order of their numbers. Colour previews are passed over."""
    grey = {}
    for path in pictures_in(folder):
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
    first = next(iter(grey.values())).drop_vars("wavelength", errors="ignore")
    stack = np.stack([plane.values for plane in grey.values()])
    return {"pictures": xr.DataArray(stack, first.coords, ("plane", "y", "x"), attrs=first.attrs)}


def _read_tiff(path: Path) -> Variables:
    import tifffile

    with tifffile.TiffFile(path) as file:
        if any(tag in file.pages.first.tags for tag in _GDAL_TAGS):
            from snapcube.cubes.formats.rasters import read_geotiff

            return read_geotiff(path)
        file.filehandle.seek(file.pages.next_page_offset or 0)
        if any(file.filehandle.read(file.tiff.offsetsize) or b"?"):  # the last page points onwards
            raise InputError("is cut short: some of its pages are missing. Copy it again.")
        first = file.series[0]
        if (
            len(file.series) == 1
            and first.dataoffset
            and first.axes.endswith("YX")
            and first.ndim == 3
            and first.axes[0] != "S"
        ):
            dtype = file.byteorder + first.dtype.char
            return {
                "picture": mapped(
                    path, first.shape, dtype, first.dataoffset, dims=("plane", "y", "x")
                )
            }
        check_size([sum(series.size for series in file.series)])
        planes = np.concatenate(
            [_planes_first(series.asarray(), series.axes) for series in file.series]
        )
        colour = file.pages.first.photometric == tifffile.PHOTOMETRIC.RGB and "S" in first.axes
    if colour and len(planes) <= 4:  # tifffile also marks stacks of three or four planes as colour
        grey = _without_extras(planes)
        planes = grey if len(grey) == 1 else planes
    return _labelled(planes, "plane")


def _without_extras(channels: NDArray[Any]) -> NDArray[Any]:
    return (
        channels[:1] if len(channels) < 3 or (channels[:3] == channels[0]).all() else channels[:3]
    )


def _labelled(planes: NDArray[Any], dim: str) -> Variables:
    picture = xr.DataArray(planes, dims=(dim, "y", "x"))
    return {"picture": picture if len(planes) > 1 else picture[0]}


def _planes_first(pixels: NDArray[Any], axes: str) -> NDArray[Any]:
    pixels = np.moveaxis(pixels, (axes.index("Y"), axes.index("X")), (-2, -1))
    return pixels.reshape(-1, *pixels.shape[-2:])
