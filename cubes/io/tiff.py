"""TIFF files that are stacks or pictures. One with a place or a mask goes to GDAL instead."""

from pathlib import Path
from typing import Any

import numpy as np
import tifffile
import xarray as xr
from numpy.typing import NDArray
from tifffile import PHOTOMETRIC

from snapcube.cubes.cube import Variables
from snapcube.cubes.errors import InputError, check_size
from snapcube.cubes.io import envi
from snapcube.cubes.io.lazy import mapped
from snapcube.cubes.io.pictures import ORIENTATION, labelled, upright, without_extras
from snapcube.cubes.spectra import spectral_coords

_GDAL_TAGS = (33550, 33922, 34264, 42112, 42113, 50844)  # place, band metadata, no-data and RPCs


def read_tiff(path: Path) -> Variables:
    if header := header_of_tiff(path):
        return envi.read_envi(header, path)
    with tifffile.TiffFile(path) as file:
        if _needs_gdal(file, path):
            from snapcube.cubes.io.rasters import read_geotiff

            return read_geotiff(path)
        file.filehandle.seek(file.pages.next_page_offset or 0)
        if any(file.filehandle.read(file.tiff.offsetsize) or b"?"):  # the last page points onwards
            raise InputError("is cut short: some of its pages are missing. Copy it again.")
        picture = _pages(file, path)
        return {"picture": picture.assign_coords(_channel_wavelengths(file, picture))}


def header_of_tiff(path: Path) -> Path | None:
    """The ENVI header beside it, if that says that it describes a TIFF."""
    for header in (path.with_suffix(".hdr"), path.with_name(f"{path.name}.hdr")):
        if header.is_file() and "tiff" in envi.read_header(header).get("file_type", "").lower():
            return header
    return None


def is_plain(page: Any) -> bool:
    """Whether the stored values are what is shown, with zero for black."""
    return page.photometric not in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.PALETTE)


def _needs_gdal(file: Any, path: Path) -> bool:
    sides = path.with_suffix(".tfw"), *(Path(f"{path}{end}") for end in (".aux.xml", ".msk"))
    if any(tag in file.pages.first.tags for tag in _GDAL_TAGS):
        return True
    # GDAL sees only a stack's first page, so a side file must not hide the others.
    others = file.pages[1:3]
    single = all(page.is_reduced or page.is_mask for page in others)
    return single and (any(page.is_mask for page in others) or any(map(Path.is_file, sides)))


def _pages(file: Any, path: Path) -> xr.DataArray:
    stacks = [each for each in file.series if not each.keyframe.is_reduced] or file.series
    first, page = stacks[0], stacks[0].keyframe
    orientation = int(page.tags.valueof(ORIENTATION, 1))
    as_stored = orientation == 1 and (is_plain(page) or file.is_imagej)
    stack = first.ndim == 3 and first.axes.endswith("YX") and first.axes[0] != "S"
    if len(stacks) == 1 and first.dataoffset and stack and as_stored:
        dtype = file.byteorder + first.dtype.char
        return mapped(path, first.shape, dtype, first.dataoffset, dims=("plane", "y", "x"))
    check_size([sum(each.size for each in stacks)])
    planes = np.concatenate([_planes_first(each.asarray(), each.axes) for each in stacks])
    if not file.is_imagej:  # whose colour tables only say how to display the counts
        planes = _as_shown(planes, page)
    if "S" in first.axes and len(planes) <= 4:
        # tifffile marks any stack of three or four planes as colour, and the fourth as alpha.
        alpha = bool(page.extrasamples) and page.extrasamples[-1] != 0
        colour = page.photometric == PHOTOMETRIC.RGB
        grey = without_extras(planes, alpha=alpha) if colour or alpha else planes
        planes = planes if file.is_shaped and len(grey) > 1 else grey
    return labelled(upright(planes, orientation, 1), "plane")["picture"]


def _as_shown(planes: NDArray[Any], page: Any) -> NDArray[Any]:
    if page.photometric == PHOTOMETRIC.MINISWHITE and planes.dtype.kind in "bu":
        return ~planes if planes.dtype == bool else 2**page.bitspersample - 1 - planes
    if page.photometric != PHOTOMETRIC.PALETTE:
        return planes
    table = page.colormap
    table = table if page.bitspersample > 8 or table.max() < 256 else (table >> 8).astype("u1")
    colours = table[:, planes.astype(np.uint16)]
    if (colours == colours[0]).all():
        return np.asarray(colours[0])
    return np.asarray(colours[:, 0]) if len(planes) == 1 else planes


def _planes_first(pixels: NDArray[Any], axes: str) -> NDArray[Any]:
    pixels = np.moveaxis(pixels, (axes.index("Y"), axes.index("X")), (-2, -1))
    return pixels.reshape(-1, *pixels.shape[-2:])


def _channel_wavelengths(file: Any, picture: xr.DataArray) -> dict[str, xr.Variable[Any, Any]]:
    """Those of an OME-TIFF, if its planes are its channels."""
    if not file.is_ome or picture.ndim != 3:
        return {}
    from xml.etree import ElementTree

    channels = ElementTree.fromstring(file.ome_metadata).findall(".//{*}Channel")
    centres = [channel.get("EmissionWavelength", "nan") for channel in channels]
    if len(centres) != len(picture):
        return {}
    return spectral_coords("plane", centres, channels[0].get("EmissionWavelengthUnit", "nm"))
