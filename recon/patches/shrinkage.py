"""The reweighted nuclear-norm prox of many small matrices, without their SVD.

Most singular values of a group of patches shrink to zero. So Lanczos steps on its Gram matrix stop
once they no longer find eigenvalues above the threshold, and only that small problem is solved.
"""

from typing import Any

import numpy as np

from snapcube.sim.kernels.jit import Array, kernel
from snapcube.sim.kernels.simd import WIDTH, add_rows, dot, gram, load, product, splat, store

_PATIENCE = 6  # Lanczos steps that find nothing new, before the search ends
_ROUNDING = np.float32(3e-7)  # of the trace: eigenvalues below it are noise


@kernel
def shrink_groups(groups: Array, strengths: Array, centre: bool, ranks: Array) -> None:
    """In each ``(member, value)`` group, s becomes ``(s + sqrt(s^2 - 4C)) / 2``, or zero.

    C is the group's strength. With ``centre``, the mean member is set aside first. ``ranks`` gets
    the number of singular values that are left.
    """
    _, members, length = groups.shape
    span = -(-members // WIDTH) * WIDTH
    square, vectors = _zeros(members, span), _zeros(members + 1, span)
    parts, mean = _zeros(members, length), _zeros(1, length)
    diagonal, beside = np.empty(members, np.float32), np.empty(members, np.float32)
    factors, kept = np.empty(span, np.float32), np.empty((members, members), np.float32)
    shares = np.full(members, 1 / members, np.float32)
    for index in range(len(groups)):
        group, floor = groups[index], np.float32(4 * strengths[index])
        if centre:
            mean[:] = 0
            add_rows(group, members, shares, mean, 0)
            _add_to_each(group, mean, -1)
        gram(group, square)
        steps, rank = _lanczos(square, floor, vectors, diagonal, beside, factors), 0
        _diagonalise(diagonal, beside, steps, vectors)
        for step in range(steps):
            if diagonal[step] > floor:
                root = np.sqrt((1 + np.sqrt(1 - floor / diagonal[step])) / np.float32(2))
                for member in range(members):
                    kept[rank, member] = root * vectors[step, member]
                rank += 1
        product(kept[:rank], group, parts)
        product(kept[:rank].T, parts, group)
        if centre:
            _add_to_each(group, mean, 1)
        ranks[index] = rank


@kernel
def _zeros(rows: int, length: int) -> Array:
    memory = np.zeros(rows * length + WIDTH, np.float32)
    first = -np.int64(memory.ctypes.data) % (4 * WIDTH) // 4
    return memory[first : first + rows * length].reshape(rows, length)


@kernel
def _add_to_each(rows: Array, row: Array, factor: float) -> None:
    for at in range(0, rows.size, rows.shape[1]):
        for x in range(0, rows.shape[1], WIDTH):
            store(rows, at + x, load(rows, at + x) + splat(factor) * load(row, x))


@kernel
def _lanczos(
    square: Array, floor: Any, vectors: Array, diagonal: Array, beside: Array, factors: Array
) -> int:
    """Orthonormal ``vectors`` on which the matrix is tridiagonal. It returns how many there are.

    The signs of the pivots of ``T - floor I`` count the eigenvalues above the floor (Sturm).
    """
    size, span = square.shape
    left, zero = np.float32(0), np.float32(0)
    for i in range(size):
        left += square[i, i]
    tiny, pivot, link, idle, seed = _ROUNDING * left, np.float32(1), zero, 0, 1
    for step in range(size):
        if not (link > tiny or left > max(floor, tiny)):  # all that remains is below the floor
            return step
        at = step * span
        if link <= tiny:  # the first step, or the space so far is closed
            for i in range(size):
                seed = (seed * 1103515245 + 12345) % 2**31
                factors[i] = seed / 2**30 - 1
            vectors[step], link, idle = 0, zero, 0
            add_rows(square, size, factors, vectors, at)
            _orthogonalise(vectors, step, factors)
            _orthogonalise(vectors, step, factors)
            if step:
                beside[step - 1] = 0
        norm = np.sqrt(dot(vectors, at, vectors, at, span))
        if not norm > 1e-30:
            return step
        for x in range(at, at + span, WIDTH):
            store(vectors, x, load(vectors, x) * splat(np.float32(1) / norm))
            store(vectors, x + span, splat(0))
        for i in range(size):
            factors[i] = vectors[step, i]
        add_rows(square, size, factors, vectors, at + span)
        diagonal[step] = value = dot(vectors, at, vectors, at + span, span)
        for x in range(at, at + span, WIDTH):
            known = splat(value) * load(vectors, x)
            if step:
                known += splat(link) * load(vectors, x - span)
            store(vectors, x + span, load(vectors, x + span) - known)
        _orthogonalise(vectors, step + 1, factors)
        if dot(vectors, at + span, vectors, at + span, span) < 1e-4 * value * value:
            _orthogonalise(vectors, step + 1, factors)  # so much cancelled that once is too few
        pivot = value - floor - link * link / (pivot if pivot else tiny)
        beside[step] = link = np.sqrt(dot(vectors, at + span, vectors, at + span, span))
        left, idle = left - value, 0 if pivot > 0 else idle + 1
        if idle >= _PATIENCE and link > tiny:
            return step + 1
    return size  # type: ignore[no-any-return]


@kernel
def _orthogonalise(vectors: Array, row: int, factors: Array) -> None:
    span = vectors.shape[1]
    for earlier in range(row):
        factors[earlier] = -dot(vectors, earlier * span, vectors, row * span, span)
    add_rows(vectors, row, factors, vectors, row * span)


@kernel
def _diagonalise(d: Array, e: Array, size: int, vectors: Array) -> None:
    """Implicit QR steps with Wilkinson's shift, whose rotations also turn ``vectors``.

    ``d`` is the diagonal, and becomes the eigenvalues. ``e[i]`` links i and i + 1.
    """
    span, last, small = vectors.shape[1], size - 1, np.float32(5e-5)
    for _ in range(30 * size):
        while last > 0 and abs(e[last - 1]) <= small * (abs(d[last - 1]) + abs(d[last])):
            last -= 1
        if last <= 0:
            return
        first = last - 1
        while first > 0 and abs(e[first - 1]) > small * (abs(d[first - 1]) + abs(d[first])):
            first -= 1
        half, link = np.float32(0.5) * (d[last - 1] - d[last]), e[last - 1]
        shift = d[last] - link * link / (
            half + np.copysign(np.sqrt(half * half + link * link), half)
        )
        x, bulge = d[first] - shift, e[first]
        for i in range(first, last):
            radius = np.sqrt(x * x + bulge * bulge)
            c, s = (x / radius, bulge / radius) if radius > 0 else (np.float32(1), np.float32(0))
            if i > first:
                e[i - 1] = radius
            turn = s * (d[i + 1] - d[i]) + (c + c) * e[i]
            d[i], d[i + 1] = d[i] + s * turn, d[i + 1] - s * turn
            e[i] = x = c * turn - e[i]
            if i + 1 < last:
                bulge, e[i + 1] = s * e[i + 1], c * e[i + 1]
            for at in range(i * span, (i + 1) * span, WIDTH):
                a, b = load(vectors, at), load(vectors, at + span)
                store(vectors, at, splat(c) * a + splat(s) * b)
                store(vectors, at + span, splat(c) * b - splat(s) * a)
