"""Pictures at the coarse scale over which brightness and evidence are averaged."""

from torch import Tensor
from torch.nn import functional

CELL = 4  # pixels


def cells_of(pictures: Tensor) -> Tensor:
    return functional.avg_pool2d(pictures, CELL, ceil_mode=True)


def smoothed(cells: Tensor) -> Tensor:
    return functional.avg_pool2d(functional.pad(cells, [1] * 4, "replicate"), 3, 1)


def pixels_of(cells: Tensor, size: tuple[int, ...]) -> Tensor:
    wanted = [max(n, CELL * have) for n, have in zip(size, cells.shape[1:], strict=True)]
    pictures: Tensor = functional.interpolate(cells[None], wanted, mode="bilinear")[0]
    return pictures[:, : size[0], : size[1]].contiguous()
