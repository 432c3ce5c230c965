"""Follow the motion in a video, and lay each frame's neighbours over it.

The motion is one shift for each cell of 4 x 4 pixels, found by the method of Lucas and Kanade.
Nothing here is learned, so the network that uses it need not learn to measure motion.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from snapcube.sim.kernels.jit import Array, array, blank, in_parallel, kernel, linear, suits_kernels
from snapcube.sim.kernels.simd import WIDTH, load, splat, store

CELL = 4
NEIGHBOURS = 4  # the frames before and after, and those beyond them
_FIRST_SCALES, _LATER_SCALES = (8, 4, 2, 2), (2,)  # by which the video is shrunk for each step
_MARGIN = 8  # pixels of a frame's edge that are repeated around it
_SHARPNESS = -0.75  # of the cubic, as in torch's bicubic sampling


def adjacent(video: Tensor) -> Tensor:
    """``(frame, 2)``: the frames before and after each. At either end, time is mirrored."""
    frames, count = video.shape[1], partial(torch.arange, device=video.device)
    own, steps = count(frames)[:, None], count(-1, 2, 2)
    beyond = (own + steps < 0) | (own + steps >= frames)
    return torch.where(beyond, own - steps, own + steps).clamp(0, frames - 1)


@torch.no_grad()
def motion_of(video: Tensor, earlier: Tensor | None) -> Tensor:
    """``(video, frame, 2, xy, y / 4, x / 4)``: each cell's shift, in pixels, to adjacent frames.

    ``video`` is ``(video, frame, y, x)``, in whole cells. An ``earlier`` estimate is refined.
    """
    cells = video.shape[-2] // CELL, video.shape[-1] // CELL
    shifts = video.new_zeros(*video.shape[:2], 2, 2, *cells) if earlier is None else earlier
    for scale in _FIRST_SCALES if earlier is None else _LATER_SCALES:
        small = functional.avg_pool2d(video, scale, ceil_mode=True)
        small = _smoothed(small) if scale > 2 else small
        coarse = _resized(shifts, small.shape[-2:] if scale > CELL else cells)
        shifts = _resized(_refined(small, coarse / scale) * scale, cells)
    return shifts


def differences(video: Tensor, shifts: Tensor) -> Tensor:
    """``(video, frame, neighbour and pixel, y / 2, x / 2)``: each aligned neighbour less its frame.

    The video is ``(video, frame, pixel of a 2 x 2 square, y / 2, x / 2)``, as is each neighbour.
    """
    near, sides = adjacent(video), torch.arange(2, device=video.device)
    others = torch.cat([near, near[near, sides]], 1)
    shifts = torch.cat([shifts, shifts + shifts[:, near, sides]], 2)
    if video.dtype == torch.float32 and suits_kernels(shifts, linear_in=video):
        given = array(others), array(shifts)
        return linear(partial(_by_kernel, *given), partial(_by_adjoint_kernel, *given), video)
    whole = functional.pixel_shuffle(video, 2)[:, :, 0]
    moved = _moved(whole[:, others], shifts, "bicubic")
    return functional.pixel_unshuffle(moved - whole[:, :, None], 2)


def _refined(video: Tensor, shifts: Tensor) -> Tensor:
    """One damped Gauss-Newton step on the squared differences in a window around each cell."""
    own, side = video[:, :, None], video.shape[-1] // shifts.shape[-1]
    other = _moved(video[:, adjacent(video)], shifts, "bilinear")
    both, misfit = _edged(other + own), other - own
    gx = (both[..., 1:-1, 2:] - both[..., 1:-1, :-2]) / 4
    gy = (both[..., 2:, 1:-1] - both[..., :-2, 1:-1]) / 4
    products = [gx * gx, gx * gy, gy * gy, gx * misfit, gy * misfit, misfit * misfit]
    xx, xy, yy, xm, ym, mm = (_cell_means(each, side) for each in products)
    # Each cell's equations are put in terms of the whole shift, so that neighbours can share them.
    u, v = shifts.unbind(3)
    sums = torch.stack([xx, xy, yy, xx * u + xy * v - xm, xy * u + yy * v - ym, mm])
    xx, xy, yy, x, y, mm = _smoothed(_smoothed(_smoothed(sums)) if side > 1 else _smoothed(sums))
    damping = 1e-5 + 0.1 * mm
    u, v = _smoothed(shifts).unbind(3)
    x, y = x + damping * u, y + damping * v
    determinant = (xx * yy - xy * xy).clamp(min=0) + damping * (xx + yy + damping)
    solved = [(yy + damping) * x - xy * y, (xx + damping) * y - xy * x]
    return torch.stack(solved, 3).div_(determinant[:, :, :, None])


def _moved(frames: Tensor, shifts: Tensor, mode: str) -> Tensor:
    """Each ``(..., y, x)`` frame, read at the shifts of its cells."""
    rows, columns = size = frames.shape[-2:]
    x, y = functional.interpolate(shifts.flatten(0, 2), size).unbind(1)
    x = (x + torch.arange(columns, device=x.device) + 0.5) * (2 / columns) - 1
    y = (y + torch.arange(rows, device=y.device)[:, None] + 0.5) * (2 / rows) - 1
    flat = frames.reshape(-1, 1, rows, columns)
    moved = functional.grid_sample(flat, torch.stack([x, y], 3), mode, "border", False)
    return moved.view(frames.shape)


def _cell_means(values: Tensor, side: int) -> Tensor:
    if side == 1:
        return values
    pairs = values[..., ::2, :] + values[..., 1::2, :]
    return (pairs[..., ::2] + pairs[..., 1::2]) / 4


def _edged(values: Tensor) -> Tensor:
    wide = functional.pad(values.flatten(0, -3), (1, 1, 1, 1), mode="replicate")
    return wide.view(*values.shape[:-2], *wide.shape[1:])


def _smoothed(values: Tensor) -> Tensor:
    wide = _edged(values)
    tall = (wide[..., :-2, :] + wide[..., 2:, :]).add_(wide[..., 1:-1, :], alpha=2)
    return (tall[..., :-2] + tall[..., 2:]).add_(tall[..., 1:-1], alpha=2).div_(16)


def _resized(shifts: Tensor, size: tuple[int, ...]) -> Tensor:
    if shifts.shape[-2:] == size:
        return shifts
    resized = functional.interpolate(shifts.flatten(0, 2), tuple(size), mode="bilinear")
    return resized.view(*shifts.shape[:-2], *size)


def _by_kernel(others: Array, shifts: Array, video: Tensor) -> Tensor:
    count, frames, _, rows, columns = video.shape
    margins = (_MARGIN, _MARGIN + WIDTH, _MARGIN, _MARGIN)
    padded = functional.pad(functional.pixel_shuffle(video, 2)[:, :, 0], margins, "replicate")
    out = blank((count, frames, 4 * NEIGHBOURS, rows, columns), video)
    given = array(padded), others, shifts, out.numpy(), False
    in_parallel(_cells, count * frames, 4 * out.numel(), *given)
    return out


def _by_adjoint_kernel(others: Array, shifts: Array, gradient: Tensor) -> Tensor:
    count, frames, _, rows, columns = gradient.shape
    size = 2 * rows + 2 * _MARGIN, 2 * columns + 2 * _MARGIN + WIDTH
    padded = gradient.new_zeros(count, frames, *size)
    _cells(padded.numpy(), others, shifts, array(gradient), True, 0, count * frames)
    for axis, length in ((2, 2 * rows), (3, 2 * columns)):  # the adjoint of repeating the edges
        before, padded, after = padded.tensor_split([_MARGIN, _MARGIN + length], axis)
        padded.select(axis, 0).add_(before.sum(axis))
        padded.select(axis, -1).add_(after.sum(axis))
    return functional.pixel_unshuffle(padded[:, :, None], 2)


@kernel
def _taps(shift: float, first: int, length: int) -> tuple[int, float, float, float, float]:
    """Where a cell's seven padded pixels begin along one axis, and the cubic's four weights."""
    place = np.float32(first) + shift
    if not place > -6:  # which catches NaN too. Beyond these, all that is read is the edge.
        place = np.float32(-6)
    place = min(place, np.float32(length + 1))
    whole = np.floor(place)
    t, a, one = place - whole, np.float32(_SHARPNESS), np.float32(1)
    s = one - t
    inner = ((a + one + one) * t - (a + np.float32(3))) * t * t + one
    before, after = a * t * s * s, a * s * t * t
    return int(whole) - 1 + _MARGIN, before, inner, one - before - inner - after, after


@kernel
def _line(values: Array, at: int, a: float, b: float, c: float, d: float):  # type: ignore[no-untyped-def]
    first = load(values, at) * splat(a) + load(values, at + 1) * splat(b)
    return first + load(values, at + 2) * splat(c) + load(values, at + 3) * splat(d)


@kernel
def _cells(
    padded: Array, others: Array, shifts: Array, out: Array, back: bool, start: int, stop: int
) -> None:
    """Fill ``out`` from ``padded``, or if ``back`` add the adjoint of that into ``padded``."""
    frames, pitch = padded.shape[1], padded.shape[3]
    rows, columns = 2 * out.shape[3], 2 * out.shape[4]
    cell = np.zeros((CELL, 2 * WIDTH), np.float32)
    for index in range(start, stop):
        video, frame = index // frames, index % frames
        own = padded[video, frame]
        for k in range(NEIGHBOURS):
            source, pixels = padded[video, others[frame, k]], out[video, frame, 4 * k : 4 * k + 4]
            across, down = shifts[video, frame, k, 0], shifts[video, frame, k, 1]
            for top in range(0, rows, CELL):
                for left in range(0, columns, CELL):
                    x, a, b, c, d = _taps(across[top // CELL, left // CELL], left, columns)
                    y, e, f, g, h = _taps(down[top // CELL, left // CELL], top, rows)
                    at, here = y * pitch + x, (top + _MARGIN) * pitch + left + _MARGIN
                    if back:
                        _spread_cell(
                            source, own, pixels, cell, top, left, y, x, (a, b, c, d), (e, f, g, h)
                        )
                        continue
                    p, q = _line(source, at, a, b, c, d), _line(source, at + pitch, a, b, c, d)
                    r = _line(source, at + 2 * pitch, a, b, c, d)
                    for row in range(CELL):
                        s = _line(source, at + (row + 3) * pitch, a, b, c, d)
                        moved = p * splat(e) + q * splat(f) + r * splat(g) + s * splat(h)
                        store(cell, 2 * row * WIDTH, moved - load(own, here + row * pitch))
                        p, q, r = q, r, s
                    for row in range(CELL):
                        for column in range(CELL):
                            phase, i, j = row % 2 * 2 + column % 2, top + row, left + column
                            pixels[phase, i >> 1, j >> 1] = cell[row, column]


@kernel
def _spread_cell(
    source: Array,
    own: Array,
    pixels: Array,
    cell: Array,
    top: int,
    left: int,
    y: int,
    x: int,
    across: tuple[float, ...],
    down: tuple[float, ...],
) -> None:
    """``cell`` is scratch: its first rows take the cell, with three zeros before each."""
    for row in range(CELL):
        for column in range(CELL):
            value = pixels[row % 2 * 2 + column % 2, (top + row) >> 1, (left + column) >> 1]
            cell[row, 3 + column] = value
            own[top + _MARGIN + row, left + _MARGIN + column] -= value
    for row in range(CELL):
        line = _line(cell, 2 * row * WIDTH, across[3], across[2], across[1], across[0])
        for tap in range(4):
            at = (y + row + tap) * source.shape[1] + x
            store(source, at, load(source, at) + line * splat(down[tap]))
