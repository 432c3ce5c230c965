"""Fill the gaps in a picture by interpolation, and blur one."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_BENDS = 12


def filled(cube: Tensor) -> Tensor:
    """Each NaN becomes the mean of the nearest known values, at whatever scale has some."""
    known = cube.isfinite()
    if known.all() or cube.shape[1:] == (1, 1):
        return cube.nan_to_num()
    tent = cube.new_tensor([1, 2, 1])
    both = torch.cat([cube.nan_to_num(), known.to(cube)])[:, None]
    sums, counts = functional.conv2d(both, torch.outer(tent, tent)[None, None], padding=1).chunk(2)
    cube = torch.where(known, cube, (sums / counts)[:, 0])
    if cube.isfinite().all():
        return cube
    sums, counts = (functional.avg_pool2d(v, 2, ceil_mode=True) for v in (sums, counts))
    coarse = functional.interpolate(
        filled((sums / counts)[:, 0])[None], cube.shape[1:], mode="bilinear"
    )
    return torch.where(cube.isfinite(), cube, coarse[0])


def bent_to_fit(cube: Tensor) -> Tensor:
    """As ``filled``, but narrow gaps then bend as a thin plate would, which keeps edges sharper."""
    rates, now = cube.isnan() / 64, filled(cube)  # the squared Laplacian is at most 64
    before = now
    for _ in range(_BENDS):
        ahead = before.lerp(now, 1.6)
        before, now = now, ahead.addcmul_(rates, _laplacian(_laplacian(ahead)), value=-1.3)
    return now


def neighbours(cube: Tensor) -> Tensor:
    """The sum of the four pixels that touch each."""
    wide = functional.pad(cube, [1] * 4, "replicate")
    total = wide[:, :-2, 1:-1] + wide[:, 2:, 1:-1]
    return total.add_(wide[:, 1:-1, :-2]).add_(wide[:, 1:-1, 2:])


def _laplacian(cube: Tensor) -> Tensor:
    return neighbours(cube).sub_(cube, alpha=4)


def interpolated_colours(mosaic: Tensor, sites: Tensor) -> Tensor:
    """Green, and then the differences from it, which are smoother than red and blue."""
    cube = torch.where(sites > 0, mosaic, torch.nan)
    green = filled(cube[1:2])
    return filled(cube - green) + green


def blurred(pictures: Tensor, sigma_px: float) -> Tensor:
    """By a Gaussian, with zeros beyond the edges."""
    reach, (rows, columns) = round(2.7 * sigma_px), pictures.shape[-2:]
    taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma_px) ** 2)
    for axis, length in ((-2, rows), (-1, columns)):
        wide = functional.pad(pictures, (0, 0, reach, reach) if axis == -2 else (reach, reach))
        pictures = torch.zeros_like(pictures)
        for first, tap in enumerate((taps / taps.sum()).tolist()):
            pictures.add_(wide.narrow(axis, first, length), alpha=tap)
    return pictures
