"""Block matching: for each patch of a grid, the patches nearby that are most like it."""

from typing import Annotated

import numpy as np
from pydantic import Field
from torch import Tensor

from snapcube.cubes.settings import Amount, Settings, Whole
from snapcube.recon.patches.grid import PatchGrid
from snapcube.sim.kernels.jit import Array, in_parallel, kernel
from snapcube.sim.kernels.simd import WIDTH, aligned, load, splat, store

_MATCHED_CHANNELS = 4  # of a joint patch: in a subspace, the leading ones carry the picture


class Grouping(Settings):
    """How similar patches are gathered into groups.

    Attributes
    ----------
    patch
        The side of a patch. A smaller picture gets smaller ones.
    stride
        The pixels between the first members of groups.
    members
        The patches in a group.
    window
        The side of the area in which they are sought.
    depth
        They are also sought in this many planes each way. The window follows the motion.
    joint
        Whether a patch spans all planes.
    taper
        How much less a patch's rim counts in the average.
    """

    patch: Annotated[Whole, Field(ge=1, le=32)] = 8
    stride: Annotated[Whole, Field(ge=1, le=32)] = 4
    members: Annotated[Whole, Field(ge=1, le=256)] = 48
    window: Annotated[Whole, Field(ge=1, le=128)] = 32
    depth: Annotated[Whole, Field(ge=0, le=32)] = 0
    joint: bool = False
    taper: Annotated[Amount, Field(le=8)] = 1.0

    def grid(self, cube: Tensor) -> PatchGrid:
        return PatchGrid.over(cube, self.patch, self.joint)

    def match(self, guide: Tensor, turn: int = 0) -> Array:
        """``(group, member)`` corners. The grid's own patch is the first of its group."""
        grid = self.grid(guide)
        if grid.channels > 4 * _MATCHED_CHANNELS:  # whole spectra: match on broad bands
            guide = guide[: len(guide) // 4 * 4].unflatten(0, (_MATCHED_CHANNELS, -1)).mean(1)
        elif self.joint:
            guide = guide[:_MATCHED_CHANNELS]
        planes = guide.detach().cpu().reshape(grid.frames, -1, *grid.shape).numpy()
        laid = aligned(*planes.shape[:2], grid.rows + 4, grid.pitch)
        laid[..., : grid.rows, : grid.columns] = planes
        places = [length - grid.side + 1 for length in grid.shape]
        window = [min(self.window, count) for count in places]
        offered = window[0] * window[1] * min(self.depth + 1, grid.frames)
        corners = grid.corners(self.stride, turn)
        members = np.empty((len(corners), min(self.members, offered)), np.int32)
        sizes = np.array([grid.side, self.depth, *places, *window])
        work = len(corners) * offered * grid.side
        in_parallel(_match, len(corners), work, laid, corners, sizes, members)
        return members


@kernel
def _distances(laid: Array, own: Array, first: int, high: int, wide: int, out: Array) -> None:
    """From the patch ``own`` to those of a window, four rows of 16 at a time."""
    (channels, side, _), pitch = own.shape, laid.shape[3]
    area, span = laid.shape[2] * pitch, out.shape[1]
    for top in range(0, high, 4):
        for left in range(0, wide, WIDTH):
            a = b = c = d = splat(0)
            for channel in range(channels):
                for y in range(side):
                    at = first + channel * area + (top + y) * pitch + left
                    for x in range(side):
                        value = splat(own[channel, y, x])
                        p, q = load(laid, at + x) - value, load(laid, at + x + pitch) - value
                        r = load(laid, at + x + 2 * pitch) - value
                        s = load(laid, at + x + 3 * pitch) - value
                        a, b, c, d = a + p * p, b + q * q, c + r * r, d + s * s
            to = top * span + left
            store(out, to, a)
            store(out, to + span, b)
            store(out, to + 2 * span, c)
            store(out, to + 3 * span, d)


@kernel
def _least(keys: Array, chosen: Array) -> None:
    """The places of the least keys, in no order. A threshold is found by bisection."""
    wanted, low, high = len(chosen) - 1, np.int32(0), np.int32(2**31 - 1)
    while high - low > 1:  # at most `wanted` keys are below low
        middle, count = np.int32(low + (high - low) // 2), np.int32(0)
        for i in range(len(keys)):
            count = np.int32(count + np.int32(keys[i] < middle))
        if count > wanted:
            high = middle
        else:
            low = middle
            if count == wanted:
                break
    found = 0
    for i in range(len(keys)):
        chosen[found] = i
        found += keys[i] < low
    for i in range(len(keys) if found < wanted else 0):  # ties
        if found < wanted and keys[i] == low:
            chosen[found] = i
            found += 1


@kernel
def _match(laid: Array, corners: Array, sizes: Array, out: Array, start: int, stop: int) -> None:
    frames, channels, rows, pitch = laid.shape
    side, depth, down, across, high, wide = sizes
    span, never = -(-wide // WIDTH) * WIDTH, np.int32(2**31 - 1)
    distances = np.empty((2 * depth + 1, high + 3, span), np.float32)
    keys = distances.view(np.int32)  # floats that are not negative sort as their bits do
    origins, own = np.empty(2 * depth + 1, np.int64), np.empty((channels, side, side), np.float32)
    chosen = np.empty(out.shape[1], np.int32)
    for group in range(start, stop):
        line, x = divmod(corners[group], pitch)
        y, home = divmod(line, frames)
        for channel in range(channels):
            for i in range(side):
                for j in range(side):
                    own[channel, i, j] = laid[home, channel, y + i, x + j]
        used = 0
        for way in (1, -1):
            v, u = y, x
            for frame in range(home + min(way, 0), home + way * (depth + 1), way):
                if not 0 <= frame < frames:
                    break
                top = min(max(v - high // 2, 0), down - high)
                left = min(max(u - wide // 2, 0), across - wide)
                first = (frame * channels * rows + top) * pitch + left
                _distances(laid, own, first, high, wide, distances[used])
                key = keys[used]
                key[high:] = never
                if wide < span:
                    key[:, wide:] = never
                flat, best = key.ravel(), never
                for i in range(len(flat)):
                    flat[i] &= never  # a NaN may have its sign set
                    best = min(best, flat[i])
                if frame == home:
                    key[y - top, x - left] = never
                elif best < key[v - top, u - left]:
                    at = 0
                    while flat[at] != best:
                        at += 1
                    v, u = top + at // span, left + at % span
                origins[used] = (top * frames + frame) * pitch + left
                used += 1
        chosen[:] = 0
        _least(keys[:used].ravel(), chosen)
        out[group, 0] = corners[group]
        for member in range(1, len(chosen)):
            which, at = divmod(chosen[member - 1], np.int32((high + 3) * span))
            out[group, member] = origins[which] + at // span * frames * pitch + at % span
