"""Split a scene into tiles that can be reconstructed apart."""

import math
from dataclasses import dataclass

from snapcube.cubes.errors import InputError
from snapcube.sim.geometry import Geometry, Size

Box = tuple[slice, slice]

LEAST_SIDE = 16
_SAMPLED = 512  # the side of the area that stands for a scene


@dataclass(frozen=True)
class Tile:
    """``core`` is the tile's own part of the scene, and ``window`` is that with its halo.

    ``pixels`` is its own part of the detector: the core, and at the far edges whatever is left.
    """

    index: int
    core: Box
    window: Box
    pixels: Box


@dataclass(frozen=True)
class Tiling:
    scene: Size
    snapshot: Size
    side: Size
    halo: Size = (0, 0)

    @property
    def grid(self) -> Size:
        return math.ceil(self.scene[0] / self.side[0]), math.ceil(self.scene[1] / self.side[1])

    @property
    def chunk(self) -> Size:
        """Of a stored array, such that no two tiles write to one chunk."""
        rows, columns = (self.side[a] if self.grid[a] > 1 else self.snapshot[a] for a in (0, 1))
        return rows, columns

    def __len__(self) -> int:
        return self.grid[0] * self.grid[1]

    def __getitem__(self, index: int) -> Tile:
        if not 0 <= index < len(self):
            raise IndexError(index)
        row, column = divmod(index, self.grid[1])
        core, window, pixels = zip(self._spans(0, row), self._spans(1, column), strict=True)
        return Tile(index, core, window, pixels)

    def _spans(self, axis: int, place: int) -> tuple[slice, slice, slice]:
        length, halo, start = self.scene[axis], self.halo[axis], place * self.side[axis]
        stop = min(start + self.side[axis], length)
        window = slice(max(start - halo, 0), min(stop + halo, length))
        pixels = slice(start, stop if stop < length else self.snapshot[axis])
        return slice(start, stop), window, pixels


def size_of(box: Box) -> Size:
    return box[0].stop - box[0].start, box[1].stop - box[1].start


def within(inner: Box, outer: Box) -> Box:
    """``inner``, counted from the corner of ``outer``."""
    rows, columns = (
        slice(i.start - o.start, i.stop - o.start) for i, o in zip(inner, outer, strict=True)
    )
    return rows, columns


def plan_tiles(
    geometry: Geometry, scene: Size, reach: int, most_pixels: int, side: int | None
) -> Tiling:
    """Tiles of ``side`` pixels, or else the fewest whose windows hold at most ``most_pixels``.

    The halo is the prior's ``reach``. Along a single disperser's axis it also spans the spread of
    the spectrum, since the window's outermost detector pixels hold light from beyond it.
    """
    spread = geometry.widened((0, 0)) if geometry.shears else (0, 0)
    snapshot = scene[0] + spread[0], scene[1] + spread[1]
    halo = _rounded(reach + 1.5 * spread[0]), _rounded(reach + 1.5 * spread[1])
    if side is not None:
        if side < LEAST_SIDE:
            raise InputError(f"a tile of {side} pixels is too small. Give at least {LEAST_SIDE}.")
        return Tiling(scene, snapshot, (side, side), halo)

    def cuts(axis: int) -> list[tuple[int, int, int]]:
        """For each even split: the total length of the windows, the longest, and the side."""
        length, pad = scene[axis], halo[axis]
        sides = {_rounded(length / count) for count in range(2, length // (2 * LEAST_SIDE) + 1)}
        splits = [(math.ceil(length / side) - 1, side) for side in sides]
        split = [(length + 2 * pad * n, s + pad * min(n, 2), s) for n, s in splits]
        return [(length, length, length), *split]

    choices = [(a[1] * b[1], a[0] * b[0], (a[2], b[2])) for a in cuts(0) for b in cuts(1)]
    fitting = [(work, sides) for size, work, sides in choices if size <= most_pixels]
    if not fitting:
        share = min(choices)[0] / max(most_pixels, 1)
        raise InputError(
            f"the smallest tile needs {share:.1f} times the memory budget. Raise --memory."
        )
    return Tiling(scene, snapshot, min(fitting)[1], halo)


def samples(tiling: Tiling, most_pixels: int) -> list[Box]:
    """Windows that stand for the scene: all of a small one, or nine spread over a large one."""
    if math.prod(tiling.scene) <= min(most_pixels, _SAMPLED**2):
        return [(slice(0, tiling.scene[0]), slice(0, tiling.scene[1]))]
    spans = []
    for length, wide in zip(tiling.scene, tiling.snapshot, strict=True):
        size = min(length, min(_SAMPLED // 4, math.isqrt(most_pixels) // 2) + 2 * (wide - length))
        starts = {
            min(max(length * sixth // 6 - size // 2, 0), length - size) for sixth in (1, 3, 5)
        }
        spans.append([slice(start, start + size) for start in sorted(starts)])
    return [(rows, columns) for rows in spans[0] for columns in spans[1]]


def _rounded(pixels: float) -> int:
    """Up to a multiple of eight, so that every tile sees the same grid at coarser resolutions."""
    return math.ceil(pixels / 8) * 8
