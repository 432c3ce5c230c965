"""CPU kernels that code each plane, and spread it over the detector by a few taps each way.

For scene line l and plane p, ``along[l, p]`` holds taps that begin ``starts[l, p, 0]`` columns on,
and ``across[l, p]`` taps that begin ``starts[l, p, 1]`` lines on. Detector arrays have margins, so
no tap leaves them. With a basis, the planes are ``basis @ coefficients``.
"""

import numpy as np

from snapcube.sim.kernels.jit import Array, kernel
from snapcube.sim.kernels.simd import WIDTH, load, product, splat, store


@kernel
def spread(
    values: Array,
    basis: Array | None,
    masks: Array,
    along: Array,
    across: Array,
    starts: Array,
    out: Array,
    start: int,
    stop: int,
) -> None:
    """Row zero of ``out`` is the detector's row ``start``, with its margin."""
    (count, _, columns), (_, planes, taps), pitch = values.shape, along.shape, out.shape[1]
    span, lead = -(-columns // WIDTH) * WIDTH, -(-taps // WIDTH) * WIDTH + WIDTH
    given, mixed = np.zeros((count, span), np.float32), np.zeros((planes, span), np.float32)
    coded = np.zeros((planes, span + 3 * lead), np.float32)
    for line in range(start, stop):
        for k in range(count):
            source, target = values[k, line], given[k]
            for x in range(columns):
                target[x] = source[x]
        if basis is not None:
            product(basis, given, mixed)
        light = given if basis is None else mixed
        for plane in range(planes):
            at = (min(plane, len(masks) - 1) * masks.shape[1] + line) * span
            for x in range(0, span, WIDTH):
                value = load(light, plane * span + x) * load(masks, at + x)
                store(coded, plane * coded.shape[1] + lead + x, value)
        for plane in range(planes):
            first, to = starts[line, plane, 0], (line - start + starts[line, plane, 1]) * pitch
            for x in range(first // WIDTH * WIDTH, first + columns + taps - 1, 2 * WIDTH):
                at, a, b = plane * coded.shape[1] + lead + x - first, splat(0), splat(0)
                for tap in range(taps):
                    weight = splat(along[line, plane, tap])
                    a += weight * load(coded, at - tap)
                    b += weight * load(coded, at - tap + WIDTH)
                for tap in range(across.shape[2]):
                    weight, place = splat(across[line, plane, tap]), to + tap * pitch + x
                    store(out, place, load(out, place) + weight * a)
                    store(out, place + WIDTH, load(out, place + WIDTH) + weight * b)


@kernel
def collect(
    snapshot: Array,
    basis: Array | None,
    masks: Array,
    along: Array,
    across: Array,
    starts: Array,
    out: Array,
    start: int,
    stop: int,
) -> None:
    """The adjoint, added to ``out``."""
    (count, _, columns), (_, planes, taps), pitch = out.shape, along.shape, snapshot.shape[1]
    span = -(-columns // WIDTH) * WIDTH
    light, mixed = np.zeros((planes, span), np.float32), np.zeros((count, span), np.float32)
    sums = np.zeros((2, span + taps + 5 * WIDTH), np.float32)
    for line in range(start, stop):
        for plane in range(planes):
            first, source = starts[line, plane, 0], (line + starts[line, plane, 1]) * pitch
            left = first // WIDTH * WIDTH
            own = plane % 2 * sums.shape[1] - left
            for x in range(left, first + span + taps - 1, 2 * WIDTH):
                a = b = splat(0)
                for tap in range(across.shape[2]):
                    weight, place = splat(across[line, plane, tap]), source + tap * pitch + x
                    a += weight * load(snapshot, place)
                    b += weight * load(snapshot, place + WIDTH)
                store(sums, own + x, a)
                store(sums, own + x + WIDTH, b)
            at = (min(plane, len(masks) - 1) * masks.shape[1] + line) * span
            for x in range(0, span, WIDTH):
                a = splat(0)
                for tap in range(taps):
                    a += splat(along[line, plane, tap]) * load(sums, own + first + x + tap)
                store(light, plane * span + x, a * load(masks, at + x))
        if basis is not None:
            product(basis.T, light, mixed)
        for k in range(count):
            change, target = (light if basis is None else mixed)[k], out[k, line]
            for x in range(columns):
                target[x] += change[x]
