"""Fill the gaps in a picture by interpolation."""

import torch
from torch import Tensor
from torch.nn import functional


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


def interpolated_colours(mosaic: Tensor, sites: Tensor) -> Tensor:
    """Green, and then the differences from it, which are smoother than red and blue."""
    cube = torch.where(sites > 0, mosaic, torch.nan)
    green = filled(cube[1:2])
    return filled(cube - green) + green
