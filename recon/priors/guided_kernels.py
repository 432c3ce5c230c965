"""CPU kernels of the guided filter.

Half-resolution maps are stored ``(row, map, column)``. Maps ``2k`` and ``2k + 1`` belong to plane
k: its means (x, guide * x), or later its line (offset, slope). The last two are the mean of the
summed squares, and a weight.
"""

import numpy as np

from snapcube.sim.kernels.jit import Array, kernel


@kernel
def moments(guide: Array, cube: Array, out: Array, start: int, stop: int) -> None:
    planes, rows, columns = cube.shape
    cells, quarter = out.shape[2], np.float32(0.25)
    sums = np.zeros((2 * planes + 1, 2 * cells), cube.dtype)
    squares = sums[-1]
    for cell in range(start, stop):
        upper, lower = 2 * cell, min(2 * cell + 1, rows - 1)
        g, h = guide[upper], guide[lower]
        for plane in range(planes):
            a, b = (cube[plane, upper], cube[plane, lower]) if plane else (g, h)
            plain, product = sums[2 * plane], sums[2 * plane + 1]
            for x in range(columns):
                plain[x], product[x] = a[x] + b[x], g[x] * a[x] + h[x] * b[x]
                squares[x] += a[x] * a[x] + b[x] * b[x]
            if plane == 0:
                squares[:] = 0
        for index in range(len(sums)):
            wide, narrow = sums[index], out[cell, index]
            wide[-1] = wide[columns - 1]
            for x in range(cells):
                narrow[x] = quarter * (wide[2 * x] + wide[2 * x + 1])
        out[cell, -1] = 1


@kernel
def _box(maps: Array, taps: Array, row: int, wide: Array, out: Array) -> None:
    """One row of the window sums of the maps, over that of their weight."""
    rows, count, columns = maps.shape
    reach, flat, size = len(taps) // 2, wide.ravel(), out.size
    wide[:] = 0
    for y in range(max(row - reach, 0), min(row + reach + 1, rows)):
        tap = taps[y - row + reach]
        for index in range(count):
            source, total = maps[y, index], wide[index, reach:]
            for x in range(columns):
                total[x] += tap * source[x]
    # Zeros part the maps, so the sum along the rows runs through all of them at once.
    total = out.ravel()
    total[:] = 0
    for offset in range(len(taps)):
        tap, source = taps[offset], flat[offset:]
        for x in range(size - 2 * reach):
            total[x] += tap * source[x]
    share = out[-1]
    for x in range(columns):
        share[x] = np.float32(1) / share[x]
    for index in range(count - 1):
        total = out[index]
        for x in range(columns):
            total[x] *= share[x]


@kernel
def fit_lines(maps: Array, taps: Array, numbers: Array, out: Array, start: int, stop: int) -> None:
    _, count, columns = maps.shape
    flatness, edge, steepest, zero = numbers[0], numbers[1], numbers[2], np.float32(0)
    wide = np.empty((count, columns + len(taps) - 1), maps.dtype)
    means, gain = np.empty_like(wide), np.empty(columns, maps.dtype)
    g, variance, error = means[0], means[1], means[-2]
    for row in range(start, stop):
        _box(maps, taps, row, wide, means)
        for x in range(columns):
            variance[x] = max(variance[x] - g[x] * g[x], zero)
            gain[x] = np.float32(1) / (variance[x] + flatness)
        for index in range(2, count - 2, 2):
            mean, product = means[index], means[index + 1]
            for x in range(columns):
                covariance = product[x] - g[x] * mean[x]
                slope = min(max(covariance * gain[x], -steepest), steepest)
                error[x] -= mean[x] * mean[x] + slope * (
                    covariance + covariance - slope * variance[x]
                )
                mean[x], product[x] = mean[x] - slope * g[x], slope
        trust = out[row, -1]
        for x in range(columns):
            trust[x] = np.float32(1) / (max(error[x], zero) + edge)
        for index in range(count - 1):
            source, weighted = means[index], out[row, index]
            for x in range(columns):
                weighted[x] = source[x] * trust[x]


@kernel
def blend_lines(lines: Array, taps: Array, out: Array, start: int, stop: int) -> None:
    _, count, columns = lines.shape
    wide = np.empty((count, columns + len(taps) - 1), lines.dtype)
    means = np.empty_like(wide)
    for row in range(start, stop):
        _box(lines, taps, row, wide, means)
        for index in range(count):
            source, target = means[index], out[row, index]
            for x in range(columns):
                target[x] = source[x]


@kernel
def apply_lines(lines: Array, guide: Array, out: Array, start: int, stop: int) -> None:
    """Evaluate the lines, interpolated to full resolution."""
    planes, _, columns = out.shape
    cell_rows, _, cells = lines.shape
    near, far = np.float32(0.75), np.float32(0.25)
    mixed, wide = np.empty(cells + 2, out.dtype), np.empty((2, 2 * cells), out.dtype)
    offset, slope = wide[0], wide[1]
    for row in range(start, stop):
        other = min(max(row // 2 + 2 * (row % 2) - 1, 0), cell_rows - 1)
        g, target = guide[row], out[0, row]
        for x in range(columns):
            target[x] = g[x]
        for plane in range(1, planes):
            for part in range(2):
                a, b = lines[row // 2, 2 * plane + part], lines[other, 2 * plane + part]
                full = wide[part]
                for x in range(cells):
                    mixed[x + 1] = near * a[x] + far * b[x]
                mixed[0], mixed[-1] = mixed[1], mixed[-2]
                for x in range(cells):
                    full[2 * x] = near * mixed[x + 1] + far * mixed[x]
                    full[2 * x + 1] = near * mixed[x + 1] + far * mixed[x + 2]
            target = out[plane, row]
            for x in range(columns):
                target[x] = slope[x] * g[x] + offset[x]
