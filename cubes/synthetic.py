"""A generated scene, for the demo and for trying an instrument without data."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from snapcube.cubes.cube import as_cube


def still_life(wavelengths: Sequence[float], size: tuple[int, int] = (256, 256)) -> xr.DataArray:
    """Draw a spectral scene: glossy balls of paint on a checked cloth, below a colour chart.

    Parameters
    ----------
    wavelengths
        Those of the bands, in nm.
    size
        Rows and columns.

    Returns
    -------
    xarray.DataArray
        ``(band, y, x)``, in [0, 1].
    """
    nm = np.asarray(wavelengths, float)[:, None, None]
    side = max(size)
    y, x = (np.mgrid[: size[0], : size[1]] + 0.5) / np.reshape(size, (2, 1, 1))

    def edge(at: float) -> np.ndarray:
        return np.asarray(1 / (1 + np.exp((at - nm) / 11)))

    def bump(at: float, width: float) -> np.ndarray:
        return np.asarray(np.exp(-(((nm - at) / width) ** 2)))

    def inside(depth: np.ndarray) -> np.ndarray:
        return np.asarray(depth * side + 0.5).clip(0, 1)

    paints = [edge(595), edge(555), edge(510), 0.7 * bump(530, 38), 0.8 * bump(460, 38)]
    paints.append(0.5 * bump(440, 40) + 0.7 * edge(615))
    waves = 0.02 * np.sin(9 * np.pi * (x - 0.5) / (y + 0.2)) * np.sin(16 * np.pi * np.sqrt(y))
    checks, cloth, warm = inside(waves), inside(y - 0.42), 0.8 + 0.3 * edge(560)
    cube = (0.10 + 0.06 * x) * (1 - cloth) + cloth * (0.16 + 0.12 * checks) * warm
    for index, paint in enumerate(paints):
        patch = inside(0.058 - np.maximum(abs(x - 0.15 - 0.14 * index), abs(y - 0.16) / 1.4))
        cube = cube + patch * (0.05 + 0.75 * paint - cube)
    balls = [
        (0.55, 0.50, 0.14, 3),
        (0.22, 0.60, 0.16, 0),
        (0.82, 0.62, 0.13, 4),
        (0.50, 0.79, 0.15, 2),
    ]
    for across, down, radius, index in balls:
        shadow = np.hypot(x - across - 0.04, 2.5 * (y - down - 0.8 * radius)) / radius
        cube = cube * (1 - 0.6 * np.exp(-(shadow**4)))
        u, v = (x - across) / radius, (y - down) / radius
        facing = (-0.4 * u - 0.5 * v + 0.77 * np.sqrt((1 - u**2 - v**2).clip(0))).clip(0)
        ball = (0.05 + 0.75 * paints[index]) * (0.15 + 0.85 * facing) + 0.4 * facing**60
        cube = cube + inside(radius * (1 - np.hypot(u, v))) * (ball - cube)
    return as_cube(cube.clip(0, 1).astype(np.float32), wavelengths=wavelengths)


def moving_life(frames: int, size: tuple[int, int] = (256, 256)) -> xr.DataArray:
    """Draw a video: the scene of ``still_life`` in grey, sliding by one pixel a frame.

    Parameters
    ----------
    frames
        The number of frames.
    size
        Rows and columns.

    Returns
    -------
    xarray.DataArray
        ``(frame, y, x)``, in [0, 1].
    """
    wide = still_life([560], (size[0], size[1] + frames)).values[0]
    video = np.stack([wide[:, at : at + size[1]] for at in range(frames)])
    return xr.DataArray(video, dims=("frame", "y", "x"))
