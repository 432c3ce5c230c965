"""Show a cube as a colour picture."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

# The CIE 1931 observer as sums of lopsided Gaussians (Wyman, Sloan and Shirley 2013).
# Each lobe is (height, centre, width below it, width above it), in nm.
_OBSERVER = (
    ((1.056, 599.8, 37.9, 31.0), (0.362, 442.0, 16.0, 26.7), (-0.065, 501.1, 20.4, 26.2)),
    ((0.821, 568.8, 46.9, 40.5), (0.286, 530.9, 16.3, 31.1)),
    ((1.217, 437.0, 11.8, 36.0), (0.681, 459.0, 26.0, 13.8)),
)
_XYZ_TO_SRGB = np.array(
    [[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.2040, 1.0570]]
)


def colour_weights(cube: xr.DataArray) -> NDArray[Any]:
    """``(3, plane)`` weights for linear RGB, under which a flat spectrum is white.

    Bands that span the visible give true colour. Otherwise their thirds stand for blue, green and
    red. Video, or a cube with fewer than three bands, is grey.
    """
    planes = cube.shape[-3]
    if "frame" in cube.dims or planes < 3:
        return np.full((3, planes), 1 / planes)
    nm = cube["wavelength"].values if "wavelength" in cube.coords else np.arange(planes) + 1e4
    if all(np.abs(nm - primary).min() < 35 for primary in (460, 545, 620)):
        xyz = [
            sum(
                h * np.exp(-0.5 * ((nm - at) / np.where(nm < at, low, high)) ** 2)
                for h, at, low, high in lobes
            )
            for lobes in _OBSERVER
        ]
        weights = _XYZ_TO_SRGB @ np.array(xyz) * np.abs(np.gradient(nm)).clip(max=100)
    else:
        weights = (nm.argsort().argsort() * 3 // planes == np.array([[2], [1], [0]])).astype(float)
    return weights / weights.sum(axis=1, keepdims=True)  # type: ignore[no-any-return]


def linear_colour(cube: xr.DataArray) -> NDArray[Any]:
    """``(y, x, 3)``, in the cube's units."""
    return np.tensordot(np.nan_to_num(cube.values), colour_weights(cube).astype(np.float32), (0, 1))


def white_level(values: NDArray[Any]) -> float:
    """The value to show as white: a few highlights may pass it."""
    finite = values[np.isfinite(values)]
    level = float(np.percentile(finite, 99.8)) if finite.size else 0.0
    return level if level > 0 else 1.0


def true_colour(cube: xr.DataArray, white: float | None = None) -> NDArray[np.uint8]:
    """Show a cube as a colour picture.

    Bands that span the visible are weighted as the CIE 1931 observer sees them. Otherwise their
    thirds stand for blue, green and red. Video is grey.

    Parameters
    ----------
    cube
        ``(band, y, x)``, with the coordinate ``wavelength``.
    white
        The value to show as white. Give the same one to pictures that are to be compared. By
        default only a few highlights pass it.

    Returns
    -------
    numpy.ndarray
        ``(y, x, 3)`` sRGB, in 8 bits.

    References
    ----------
    Wyman, Sloan and Shirley (2013), "Simple analytic approximations to the CIE XYZ color matching
    functions".

    Examples
    --------
    >>> from snapcube.cubes.synthetic import still_life
    >>> scene = still_life(range(400, 701, 10), (32, 32))
    >>> snapcube.true_colour(scene).shape
    (32, 32, 3)
    """
    linear = linear_colour(cube)
    linear = (linear / (white or white_level(linear))).clip(0, 1)
    curved = np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return np.asarray((255 * (linear if "frame" in cube.dims else curved)).round(), np.uint8)
