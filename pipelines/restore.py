"""Restore a file into a new one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from snapcube.cubes.errors import about
from snapcube.cubes.io.paths import Location
from snapcube.cubes.io.read import Layout, read_cube
from snapcube.cubes.io.source_image import SourceImage
from snapcube.recon.restoration.restoring import MOST_VALUES, restore


def restore_file(
    source: Location, target: Location, task: str, layout: Layout, overwrite: bool, **options: Any
) -> None:
    """``sigma``, ``mask`` and ``psf`` are text: a number, or the path of an array."""
    original = SourceImage.open(source, layout, MOST_VALUES)
    write, cube = original.writer(target, overwrite), original.cube
    for key in ("sigma", "mask", "psf"):
        if options.get(key) is not None:
            options[key] = _number_or_array(options[key])
    if task == "demosaic" and len(cube) == 3 and (cube == cube[0]).all():
        cube = cube[:1]  # a mosaic that was saved as colour
    with about(source):
        result = restore(cube, task, **options)
    if task != "inpaint" and cube.isnull().any():  # an area of no data stays one
        scale = result.shape[-1] // cube.shape[-1]
        result = result.where(cube.notnull().values.repeat(scale, -1).repeat(scale, -2))
    write(result)


def _number_or_array(text: str) -> float | NDArray[Any]:
    try:
        return float(text)
    except ValueError:
        values = read_cube(text, Layout()).values
        return np.asarray(values[0] if len(values) == 1 else values)
