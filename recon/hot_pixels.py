"""Tell hot pixels from bright points of the scene.

Both stand out from their neighbours. So a pixel that does is kept, unless there is evidence that
it is not light.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from snapcube.sim.kernels.jit import Array, kernel
from snapcube.sim.operators.base import Operator

_BRIGHTEST_VOXEL = 5  # in units of the scene's peak
_LEAST_STUCK = 3  # pixels that read alike, before that counts


def hot_pixels(
    snapshot: Array, operator: Operator, seen: Array, saturated: Array, noise: float
) -> Array:
    """Of a snapshot at unit scale. Its ``saturated`` pixels are not among the ``seen``."""
    flat = operator.flat.numpy()
    hot = _standing_out(snapshot, flat, seen | saturated, 0.1 * float(flat.mean()) + 4 * noise)
    if not hot.any():
        return hot
    values, around = snapshot[hot], _around(np.where(seen | saturated, snapshot, np.nan), hot)
    floor, nearest = np.nanmin(around, 1), np.nanmax(around, 1)
    impossible = nearest - floor < 0.5 * operator.spill * (values - floor)
    # Only a lit scene has a peak to compare a voxel with.
    if operator.nominal.is_sheared and (snapshot > 0.05 * flat + 3 * noise).mean() > 0.1:
        excess = values - nearest
        impossible |= _undispersed(operator, hot, excess) & (excess > 2 * (nearest - floor))
    hot[hot] = impossible | saturated[hot] | _stuck(values, flat[hot], floor, snapshot)
    return hot


def _around(picture: Array, places: Array) -> Array:
    """``(place, 8)``: the neighbours' values."""
    windows = sliding_window_view(np.pad(picture, 1, constant_values=np.nan), (3, 3))
    return np.delete(windows[places].reshape(-1, 9), 4, axis=1)


def _undispersed(operator: Operator, places: Array, excess: Array) -> Array:
    """A single disperser draws a point out into a streak, unless it has only one band.

    That is ruled out where the voxel would far outshine the scene.
    """
    offsets = operator.nominal.places[:, 3:]
    reach = np.ptp(offsets, axis=0)
    wide, where = np.pad(places, [(n, n) for n in reach]), np.argwhere(places) + reach
    apart = np.unique((offsets[:, None] - offsets).reshape(-1, 2), axis=0)
    company = sum(wide[*(where + offset).T].astype(int) for offset in apart) - 1
    voxel = excess / float(operator.nominal.masks.max())
    return np.asarray((company < 2) & (voxel > _BRIGHTEST_VOXEL))


def _stuck(values: Array, flat: Array, backgrounds: Array, snapshot: Array) -> Array:
    """Pixels at an undeclared limit read alike, and as high as any, whatever light falls."""
    group = np.unique(values, return_inverse=True)[1]

    def kinds(facts: Array) -> Array:
        return np.bincount(np.unique(np.stack([group, facts]), axis=1)[0].astype(int))[group]

    alike = (kinds(backgrounds) >= _LEAST_STUCK) & (kinds(flat) > 1)
    return np.asarray(alike & (values > 0.9 * snapshot.max()))


@kernel
def _standing_out(snapshot: Array, flat: Array, seen: Array, margin: float) -> Array:
    """Pixels far brighter than any neighbour can account for, whatever the mask does there.

    Pixels are compared as they are, and per unit of ``flat``; these stand out both ways.
    One that passes the whole scene's peak may have one such neighbour.
    """
    rows, columns = snapshot.shape
    hot = np.zeros((rows, columns), np.bool_)
    for row in range(rows):
        line, above = snapshot[row], snapshot[row - 1 if row else min(1, rows - 1)]
        below = snapshot[row + 1 if row + 1 < rows else max(row - 1, 0)]
        for column in range(columns):
            value = line[column] - margin
            lesser, greater = min(above[column], below[column]), max(above[column], below[column])
            if (value <= greater and value - 10 * margin <= 2 * lesser) or not seen[row, column]:
                continue
            rivals, far_rivals, neighbours = 0, 0, 0
            for y in range(max(row - 1, 0), min(row + 2, rows)):
                for x in range(max(column - 1, 0), min(column + 2, columns)):
                    if seen[y, x] and flat[y, x] > 0 and (y != row or x != column):
                        neighbours += 1
                        expected = snapshot[y, x] * max(1.0, flat[row, column] / flat[y, x])
                        rivals += value <= 1.25 * expected
                        far_rivals += value - 10 * margin <= 2 * expected
            hot[row, column] = neighbours >= 3 and (rivals == 0 or far_rivals <= 1)
    return hot
