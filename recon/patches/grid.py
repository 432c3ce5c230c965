"""Cut groups of patches from a picture, change them, and average them back, a few at a time."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from snapcube.sim.kernels.jit import Array, in_parallel, kernel
from snapcube.sim.kernels.simd import WIDTH, aligned, load, splat, store, whole

# Changes ``(group, member, value)`` patches in place, and sets each group's weight in the average.
# It is also told which groups these are. Past ``PatchGrid.size``, a patch's values are zero.
Change = Callable[[Array, Array, slice], None]

_BYTES_A_CHUNK = 2**19  # so that it stays in the second cache


@dataclass(frozen=True)
class PatchGrid:
    """Patches of ``side`` x ``side`` pixels of one frame, with all its channels, which run fastest.

    A patch is known by its corner, ``(y * frames + frame) * pitch + x``.
    """

    frames: int
    channels: int
    rows: int
    columns: int
    side: int

    @classmethod
    def over(cls, cube: Tensor, side: int, joint: bool) -> PatchGrid:
        """A ``joint`` patch spans all planes. A picture smaller than ``side`` has smaller ones."""
        planes, rows, columns = cube.shape
        return cls(
            *((1, planes) if joint else (planes, 1)), rows, columns, min(side, rows, columns)
        )

    @property
    def size(self) -> int:
        return self.side**2 * self.channels

    @property
    def pitch(self) -> int:
        return whole(self.columns) | WIDTH  # a power of two would map all rows to one cache set

    def corners(self, stride: int, turn: int = 0) -> Array:
        """A grid of patches that covers every frame. Each ``turn`` moves it to another place."""
        stride, grids = min(stride, self.side), []
        for frame in range(self.frames):
            shifts = (np.array([0.7549, 0.5698]) * (frame + turn * self.frames) % 1 * stride) // 1
            y, x = (
                np.unique(np.arange(-int(shift), last + stride, stride).clip(0, last))
                for shift, last in zip(shifts, np.subtract(self.shape, self.side), strict=True)
            )
            grids.append(np.add.outer((y * self.frames + frame) * self.pitch, x).ravel())
        return np.sort(np.concatenate(grids)).astype(np.int32)

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.columns

    def laid(self, cube: Tensor) -> Array:
        """``(y, frame, x, channel)``, with the rows padded to the pitch."""
        values = aligned(self.rows, self.frames, self.pitch, self.channels)
        planes = cube.detach().cpu().reshape(self.frames, self.channels, *self.shape)
        values[:, :, : self.columns] = planes.permute(2, 0, 3, 1).numpy()
        return values

    def at(self, maps: Tensor, corners: Array) -> Array:
        """The mean of ``(plane, y, x)`` maps over each of these patches."""
        frames = maps.detach().cpu().float().reshape(self.frames, -1, *self.shape).mean(1)
        means = functional.avg_pool2d(frames, (self.side, 1), 1)
        means = functional.avg_pool2d(means, (1, self.side), 1)
        line, x = np.divmod(corners, self.pitch)
        return means.numpy()[line % self.frames, line // self.frames, x]  # type: ignore[no-any-return]

    def cut(self, values: Array, members: Array, out: Array | None = None) -> Array:
        """The patches of laid ``values`` whose corners are ``(group, member)``."""
        out = aligned(*members.shape, whole(self.size)) if out is None else out
        _cut(values, members, self.side, out)
        return out

    def changed(self, cube: Tensor, members: Array, change: Change, taper: float = 0) -> Tensor:
        """The weighted mean of the changed patches. With ``taper``, their rims count for less."""
        values, line, parts = self.laid(cube), self.frames * self.pitch, {}
        slope = np.exp(-taper * np.linspace(-1, 1, self.side) ** 2).astype(np.float32)
        window = aligned(self.side, whole(self.side * self.channels))
        window[:, : self.side * self.channels] = np.outer(slope, slope.repeat(self.channels))
        chunk = max(1, _BYTES_A_CHUNK // (4 * members.shape[1] * whole(self.size)))

        def work(start: int, stop: int) -> None:
            """Each thread sums into its own band of rows."""
            top, bottom = members[start:stop].min() // line, members[start:stop].max() // line
            sums = aligned(bottom - top + self.side, *values.shape[1:])
            counts = np.zeros(sums.shape[:3], np.float32)
            patches = aligned(chunk, members.shape[1], whole(self.size))
            for first in range(start, stop, chunk):
                which = slice(first, min(first + chunk, stop))
                some = self.cut(values, members[which], patches[: which.stop - first])
                weights = np.ones(len(some), np.float32)
                change(some, weights, which)
                _add(some, weights, members[which], top * line, window, sums, counts.ravel())
            parts[start] = top, sums, counts

        in_parallel(work, len(members), 10 * members.size * self.size)
        mean, cover = np.zeros_like(values), np.zeros(values.shape[:3], np.float32)
        for _, (top, sums, counts) in sorted(parts.items()):
            mean[top : top + len(sums)] += sums
            cover[top : top + len(sums)] += counts
        out = np.empty((self.frames, self.channels, *self.shape), np.float32)
        _divide(mean, cover, slope, out)
        return torch.from_numpy(out).view(cube.shape).to(cube)


def at_least(cube: Tensor, side: int) -> Tensor:
    """The cube, with its last rows and columns repeated if it is smaller than a patch."""
    below, beyond = (max(0, side - length) for length in cube.shape[1:])
    return functional.pad(cube, (0, beyond, 0, below), "replicate") if below or beyond else cube


def grid_turn(sigma: float) -> int:
    """A number that changes erratically with sigma, so that a solve does not keep to one grid."""
    return int(abs(np.log(sigma)) * 7919)


@kernel
def _cut(values: Array, members: Array, side: int, out: Array) -> None:
    """Whole vectors are copied, and each row overwrites what the one before ran over by."""
    channels, line = values.shape[3], values.size // len(values)
    run, length, at = side * channels, out.shape[2], 0
    for corner in members.ravel():
        for row in range(side):
            for x in range(0, run, WIDTH):
                store(out, at + row * run + x, load(values, corner * channels + row * line + x))
        store(out, at + side * run, splat(0))
        at += length


@kernel
def _add(
    patches: Array,
    weights: Array,
    members: Array,
    origin: int,
    window: Array,
    sums: Array,
    counts: Array,
) -> None:
    (side, span), channels, line = window.shape, sums.shape[3], sums.size // len(sums)
    run, at = side * channels, 0
    for group in range(len(members)):
        weight = splat(weights[group])
        for member in range(members.shape[1]):
            corner = members[group, member] - origin
            counts[corner] += weights[group]
            for row in range(side):
                for x in range(0, run, WIDTH):
                    to, share = corner * channels + row * line + x, load(window, row * span + x)
                    value = load(patches, at + row * run + x)
                    store(sums, to, load(sums, to) + weight * share * value)
            at += patches.shape[2]


@kernel
def _divide(sums: Array, counts: Array, slope: Array, out: Array) -> None:
    """``counts`` are at the patches' corners, and the window spreads them."""
    frames, channels, rows, columns = out.shape
    side = len(slope)
    down, cover = np.zeros(columns + side, np.float32), np.empty(columns, np.float32)
    for y in range(rows):
        for frame in range(frames):
            down[:], cover[:] = 0, 0
            for tap in range(min(side, y + 1)):
                above, into = counts[y - tap, frame], down[side:]
                for x in range(columns):
                    into[x] += slope[tap] * above[x]
            for tap in range(side):
                before = down[side - tap :]
                for x in range(columns):
                    cover[x] += slope[tap] * before[x]
            for channel in range(channels):
                source, target = sums[y, frame], out[frame, channel, y]
                for x in range(columns):
                    target[x] = source[x, channel] / cover[x]
