"""CPU kernels of the coded sum and its adjoint.

Row ``p`` of ``places`` is (mask, row in that mask, column in it, detector row, detector column)
for plane ``p``. The subspace forms take ``coefficients`` such that plane ``p`` of the cube is
``sum(basis[p, k] * coefficients[k])``, and never build the cube.
"""

import numpy as np

from snapcube.sim.kernels.jit import Array, kernel

_RUN, _ROWS = 2048, 8  # how much of a plane is taken at once: it must stay in the first cache


@kernel
def coded_sum(cube: Array, masks: Array, places: Array, out: Array, start: int, stop: int) -> None:
    planes, rows, columns = cube.shape
    if columns == masks.shape[2] == out.shape[1] and rows == len(out):  # rows join up into runs
        run = (1 + _RUN // columns) * columns
        codes, values, totals = masks.reshape(len(masks), -1), cube.reshape(planes, -1), out.ravel()
        for at in range(start * columns, stop * columns, run):
            total = totals[at : min(at + run, stop * columns)]
            total[:] = 0
            for plane in range(planes):
                code = codes[places[plane, 0], places[plane, 1] * columns + at :]
                light = values[plane, at:]
                for x in range(len(total)):
                    total[x] += code[x] * light[x]
        return
    out[start:stop] = 0
    for first in range(start, stop, _ROWS):
        for plane in range(planes):
            mask, top, left, down, right = places[plane]
            for row in range(max(first - down, 0), min(min(first + _ROWS, stop) - down, rows)):
                code, light = masks[mask, top + row, left:], cube[plane, row]
                total = out[down + row, right:]
                for x in range(columns):
                    total[x] += code[x] * light[x]


@kernel
def coded_spread(
    snapshot: Array,
    masks: Array,
    places: Array,
    base: Array | None,
    out: Array,
    start: int,
    stop: int,
) -> None:
    planes, _, columns = out.shape
    for first in range(start, stop, _ROWS):
        for plane in range(planes):
            mask, top, left, down, right = places[plane]
            for row in range(first, min(first + _ROWS, stop)):
                code, seen = masks[mask, top + row, left:], snapshot[down + row, right:]
                light = out[plane, row]
                if base is None:
                    for x in range(columns):
                        light[x] = code[x] * seen[x]
                else:
                    under = base[plane, row]
                    for x in range(columns):
                        light[x] = under[x] + code[x] * seen[x]


@kernel
def subspace_sum(
    coefficients: Array,
    basis: Array,
    masks: Array,
    places: Array,
    out: Array,
    start: int,
    stop: int,
) -> None:
    """Four coefficients go in each pass, so ``basis`` has zero columns up to a multiple of four."""
    count, rows, columns = coefficients.shape
    for line in range(start, stop):
        out[line] = 0
        for plane in range(len(places)):
            mask, top, left, down, right = places[plane]
            row = line - down
            if not 0 <= row < rows:
                continue
            code, total = masks[mask, top + row, left:], out[line, right:]
            for k in range(0, count, 4):
                a, b = coefficients[k, row], coefficients[min(k + 1, count - 1), row]
                c = coefficients[min(k + 2, count - 1), row]
                d = coefficients[min(k + 3, count - 1), row]
                wa, wb = basis[plane, k], basis[plane, k + 1]
                wc, wd = basis[plane, k + 2], basis[plane, k + 3]
                for x in range(columns):
                    total[x] += code[x] * (wa * a[x] + wb * b[x] + wc * c[x] + wd * d[x])


@kernel
def subspace_spread(
    snapshot: Array,
    basis: Array,
    masks: Array,
    places: Array,
    base: Array,
    out: Array,
    start: int,
    stop: int,
) -> None:
    """Four planes go in each pass, so ``basis`` has zero rows up to a multiple of four."""
    count, _, columns = out.shape
    light = np.zeros((4, columns), out.dtype)
    a, b, c, d = light[0], light[1], light[2], light[3]
    for row in range(start, stop):
        for k in range(count):
            total, under = out[k, row], base[k, row]
            for x in range(columns):
                total[x] = under[x]
        for first in range(0, len(places), 4):
            for plane in range(first, min(first + 4, len(places))):
                mask, top, left, down, right = places[plane]
                code, seen = masks[mask, top + row, left:], snapshot[down + row, right:]
                line = light[plane - first]
                for x in range(columns):
                    line[x] = code[x] * seen[x]
            for k in range(count):
                wa, wb = basis[first, k], basis[first + 1, k]
                wc, wd = basis[first + 2, k], basis[first + 3, k]
                total = out[k, row]
                for x in range(columns):
                    total[x] += wa * a[x] + wb * b[x] + wc * c[x] + wd * d[x]
