"""Run a convolutional network on a large picture piece by piece, in bounded memory."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

_CELL = 8  # pieces start on multiples of this, so that strided layers see the same grid


def in_pieces(
    network: Callable[..., Tensor], inputs: Sequence[Tensor], pixels: int, reach: int
) -> Tensor:
    """``network(*inputs)``, from pieces of about ``pixels`` that overlap by ``reach``."""
    rows, columns = inputs[0].shape[-2:]
    if rows * columns <= pixels:
        return network(*inputs)
    least = math.ceil(rows * columns / max(pixels, 16 * reach**2))
    reach = -(-reach // _CELL) * _CELL
    grids = ((down, math.ceil(least / down)) for down in range(1, least + 1))
    down, across = min(grids, key=lambda grid: grid[0] * columns + grid[1] * rows)  # shortest cuts

    def spans(length: int, count: int) -> list[tuple[slice, slice]]:
        """What each piece reads, and the part of that which it keeps."""
        step = math.ceil(length / count / _CELL) * _CELL
        return [
            (
                slice(max(at - reach, 0), at + step + reach),
                slice(min(at, reach), min(at, reach) + step),
            )
            for at in range(0, length, step)
        ]

    strips = [
        [
            network(*(each[..., y, x] for each in inputs))[..., kept_y, kept_x]
            for x, kept_x in spans(columns, across)
        ]
        for y, kept_y in spans(rows, down)
    ]
    return torch.cat([torch.cat(strip, -1) for strip in strips], -2)
