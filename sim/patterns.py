"""Generated masks. The same seed and size always give the same mask."""

import numpy as np

from snapcube.cubes.limits import check_size
from snapcube.sim.geometry import Geometry, Size
from snapcube.sim.jit import Array
from snapcube.sim.schema import InstrumentSpec, Mask


def generate(spec: InstrumentSpec, scene: Size) -> Array:
    """A 2-D mask if the geometry displaces the planes, and else one code a plane.

    Several shots add a leading axis. Under colour filters, a cell holds its filter's number.
    """
    mask, geometry, rng = spec.mask, spec.geometry, np.random.default_rng(spec.mask.seed)
    shape = geometry.mask_size(scene) if geometry.step else (geometry.planes, *scene)
    check_size((spec.shots, *shape))
    coarse = (*shape[:-2], *(int(np.ceil(length / mask.cell_px)) for length in shape[-2:]))
    shots = [_enlarged(_cells(rng, mask, geometry, coarse), mask, shape) for _ in range(spec.shots)]
    return np.stack(shots) if spec.shots > 1 else shots[0]


def _cells(
    rng: np.random.Generator, mask: Mask, geometry: Geometry, shape: tuple[int, ...]
) -> Array:
    share = 1 if mask.filters and "open" not in mask.model_fields_set else mask.open
    if mask.tile:
        tile = np.array([[list(row.lower()) for row in layer] for layer in mask.tile]) == "o"
        y, x = (np.arange(n) % period for n, period in zip(shape[-2:], tile.shape[1:], strict=True))
        cells = tile[:, y[:, None], x].reshape(shape)
    elif mask.pattern == "complementary":
        cells = _complementary(rng, geometry, shape, share)
    elif mask.pattern == "blue-noise":
        cells = _blue_noise(rng, shape, share)
    else:
        cells = rng.random(shape, np.float32) < share
    if mask.filters:
        cells = cells * rng.integers(1, mask.filter_count + 1, shape)
    return cells.astype(np.float32)  # type: ignore[no-any-return]


def tile_text(cells: Array) -> list[list[str]]:
    """``(layer, y, x)`` as ``mask.tile`` has it: o is open, and x is closed."""
    return [["".join("xo"[int(cell)] for cell in row) for row in layer] for layer in cells]


def _enlarged(cells: Array, mask: Mask, shape: tuple[int, ...]) -> Array:
    """A pixel that two cells share gets each by its area, or under filters the greater one."""
    for axis in (-2, -1) if mask.cell_px > 1 else ():
        pixels = np.arange(shape[axis])
        first = (pixels / mask.cell_px).astype(int)
        share = ((first + 1) * mask.cell_px - pixels).clip(0, 1).astype(np.float32)
        share = (share.round() if mask.filters else share).reshape(-1, *[1] * (-1 - axis))
        cells = share * cells.take(first, axis) + (1 - share) * cells.take(
            first + 1, axis, mode="clip"
        )
    return cells


def _complementary(
    rng: np.random.Generator, geometry: Geometry, shape: tuple[int, ...], share: float
) -> Array:
    """Every detector pixel is open for the same number of planes."""
    opens = np.arange(geometry.planes) < max(1, round(share * geometry.planes))
    if not geometry.step:
        return rng.permuted(np.broadcast_to(opens[:, None, None], shape), axis=0)
    length, width = shape if geometry.axis == "y" else shape[::-1]
    period = np.broadcast_to(opens[:, None, None], (geometry.planes, abs(geometry.step), width))
    period = rng.permuted(period, axis=0).reshape(-1, width)
    cells = period[np.arange(length) % len(period)]
    return cells if geometry.axis == "y" else cells.T


def _blue_noise(rng: np.random.Generator, shape: tuple[int, ...], share: float) -> Array:
    """Open cells that keep apart. Each round, those of a random few move to the emptiest places."""
    from scipy.ndimage import gaussian_filter

    cells = (rng.random(shape, np.float32) < share).astype(np.float32)
    own = gaussian_filter(np.pad(np.ones((1,) * len(shape)), 6), 1.2).max()
    for _ in range(30):
        chosen = np.flatnonzero(rng.random(shape, np.float32) < 0.15)
        crowding = (gaussian_filter(cells, 1.2, mode="wrap") - own * cells).flat[chosen]
        count = int(cells.flat[chosen].sum())
        cells.flat[chosen[np.argsort(crowding, kind="stable")]] = np.arange(len(chosen)) < count
    return cells
