"""Solve with HH' when it is banded: a spectral basis couples pixels along the dispersion axis.

Lines along that axis are independent, so the Cholesky factor is worked out for ``LANES`` of them
side by side, which is what the processor's vectors need. ``factor[block, i, d, lane]`` is
``L[i, i - d * step]``, except that the diagonal, d = 0, holds its reciprocal.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from snapcube.sim.kernels.jit import Array, array, blank, in_parallel, kernel, linear

LANES = 64
_MOST_DENSE = 2**28  # values in the inverses that a GPU holds


def banded_solver(
    masks: Tensor, places: Array, covariance: Tensor, seen: Tensor, ridge: Tensor
) -> Callable[[Tensor], Tensor]:
    """``r -> (H C H' + ridge)^-1 r`` among the seen pixels.

    H is the coded sum of these ``masks`` and ``places``. C is ``(plane, plane)``, or has a leading
    axis with one such for each line.

    A GPU holds each line's whole inverse, if those are small enough. Otherwise the solve runs on
    the CPU, and a snapshot's worth of data crosses at each call.
    """
    along_x = not places[:, 3].any()
    offsets = places[:, 4 if along_x else 3]
    small = seen.numel() * seen.shape[along_x] <= _MOST_DENSE
    if seen.is_cuda and small and covariance.ndim == 2:
        dense = dense_solver(masks, places, covariance, seen, ridge)
        if dense is not None:
            return partial(_symmetric, dense)
    step = int(np.gcd.reduce(offsets)) or 1

    def in_blocks(images: Tensor) -> Array:
        """``(block, ..., i, lane)`` from ``(..., y, x)``."""
        lines = (images.mT if along_x else images).detach().to("cpu", torch.float32)
        lines = functional.pad(lines, (0, -lines.shape[-1] % LANES))
        return array(lines.unflatten(-1, (-1, LANES)).movedim(-2, 0))

    usable, codes = in_blocks(seen), in_blocks(masks)
    ridges = np.where(usable > 0, in_blocks(ridge.expand_as(seen)), np.float32(1))
    factor = blank((*usable.shape[:2], offsets.max() // step + 1, LANES), torch.empty(0)).numpy()
    places = np.stack([places[:, 0], offsets, offsets // step], axis=1)
    couplings = array(covariance.detach().to("cpu", torch.float32))
    if covariance.ndim == 3:
        couplings = in_blocks(
            covariance.permute(1, 0, 2) if along_x else covariance.permute(1, 2, 0)
        )
    arguments = codes, places, couplings, usable, ridges, step, factor
    in_parallel(_factorise, len(factor), factor.size * len(places), *arguments)

    def solve(residual: Tensor) -> Tensor:
        blocks = in_blocks(residual * seen)
        in_parallel(_substitute, len(factor), factor.size, factor, step, blocks)
        lines = torch.from_numpy(blocks).movedim(0, 1).flatten(1)[:, : residual.shape[not along_x]]
        return (lines.mT if along_x else lines).to(residual).contiguous()

    return partial(_symmetric, solve)


@torch.no_grad()
def dense_solver(
    masks: Tensor, places: Array, covariance: Tensor, seen: Tensor, ridge: Tensor
) -> Callable[[Tensor], Tensor] | None:
    """``banded_solver`` as one product with a matrix for each line, if float32 can factor them."""
    along_x = not places[:, 3].any()

    def lines(images: Tensor) -> Tensor:
        return images if along_x else images.mT

    usable, codes = lines(seen), lines(masks)[places[:, 0].tolist()].transpose(0, 1)
    count, length = usable.shape
    offsets = torch.as_tensor(places[:, 4 if along_x else 3], device=seen.device)
    lit = offsets[:, None] + torch.arange(codes.shape[2], device=seen.device)
    gram = usable.new_zeros(count, length, length)
    for plane, couplings in enumerate(covariance):
        products = codes * (couplings[:, None] * codes[:, plane, None])
        gram.flatten(1).index_add_(1, (lit[plane] * length + lit).flatten(), products.flatten(1))
    gram.mul_(usable[:, None]).mul_(usable[..., None])
    gram.diagonal(0, 1, 2).add_(torch.where(usable > 0, lines(ridge.expand_as(seen)), 1))
    factor, failures = torch.linalg.cholesky_ex(gram)
    if failures.any():
        return None
    root = torch.linalg.solve_triangular(factor, usable.diag_embed(), upper=False)
    inverse = torch.bmm(root.mT, root, out=gram)
    return lambda residual: lines((inverse @ lines(residual)[..., None])[..., 0]).contiguous()


def _symmetric(apply: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    return linear(apply, partial(_symmetric, apply), values)


@kernel
def _factorise(
    masks: Array,
    places: Array,
    covariance: Array,
    seen: Array,
    ridge: Array,
    step: int,
    factor: Array,
    start: int,
    stop: int,
) -> None:
    _, length, width, lanes = factor.shape
    zero, one = np.float32(0), np.float32(1)
    for block in range(start, stop):
        band, codes, usable = factor[block], masks[block], seen[block]
        for i in range(length):
            row = np.zeros((width, lanes), np.float32)  # being new, it provably overlaps nothing
            for a in range(len(places)):
                j = i - places[a, 1]
                for b in range(len(places) if 0 <= j < codes.shape[1] else 0):
                    d, first, second = places[a, 2] - places[b, 2], places[a, 0], places[b, 0]
                    if d >= 0:
                        for lane in range(lanes):
                            if covariance.ndim == 2:
                                weight = covariance[a, b]
                            else:
                                weight = covariance[block, a, b, lane]
                            row[d, lane] += weight * codes[first, j, lane] * codes[second, j, lane]
            reach, total = min(width - 1, i // step), np.empty(lanes, np.float32)
            for d in range(reach, -1, -1):
                j = i - d * step
                for lane in range(lanes):
                    total[lane] = row[d, lane] * usable[i, lane] * usable[j, lane]
                for e in range(d + 1, reach + 1):
                    for lane in range(lanes):
                        total[lane] -= row[e, lane] * band[j, e - d, lane]
                for lane in range(lanes):
                    row[d, lane] = (
                        total[lane] * band[j, 0, lane]
                        if d
                        else one / np.sqrt(max(total[lane], zero) + ridge[block, i, lane])
                    )
                    band[i, d, lane] = row[d, lane]


@kernel
def _substitute(factor: Array, step: int, values: Array, start: int, stop: int) -> None:
    _, length, width, lanes = factor.shape
    total = np.empty(lanes, np.float32)
    for block in range(start, stop):
        band, line = factor[block], values[block].copy()
        for i in range(length):
            for lane in range(lanes):
                total[lane] = line[i, lane]
            for d in range(1, min(width - 1, i // step) + 1):
                for lane in range(lanes):
                    total[lane] -= band[i, d, lane] * line[i - d * step, lane]
            for lane in range(lanes):
                line[i, lane] = total[lane] * band[i, 0, lane]
        for i in range(length - 1, -1, -1):
            for lane in range(lanes):
                total[lane] = line[i, lane] * band[i, 0, lane]
                values[block, i, lane] = total[lane]
            for d in range(1, min(width - 1, i // step) + 1):
                for lane in range(lanes):
                    line[i - d * step, lane] -= band[i, d, lane] * total[lane]
