"""Products of small float32 matrices, whose rows are whole vectors long."""

from snapcube.sim.jit import Array, kernel
from snapcube.sim.lanes import WIDTH, load, splat, store, total


@kernel
def product(a: Array, b: Array, out: Array) -> None:
    """``out = a @ b``. Only ``a`` may be strided. Blocks of four rows stay in registers."""
    (rows, inner), length = a.shape, b.shape[1]
    for i in range(0, rows, 4):
        j, k, m = min(i + 1, rows - 1), min(i + 2, rows - 1), min(i + 3, rows - 1)
        for x in range(0, length, 2 * WIDTH):
            z = min(x + WIDTH, length - WIDTH)
            p = q = r = s = t = u = v = w = splat(0)
            for n in range(inner):
                left, right = load(b, n * length + x), load(b, n * length + z)
                c, d, e, f = splat(a[i, n]), splat(a[j, n]), splat(a[k, n]), splat(a[m, n])
                p, q, r, s = p + c * left, q + d * left, r + e * left, s + f * left
                t, u, v, w = t + c * right, u + d * right, v + e * right, w + f * right
            for row, left, right in ((i, p, t), (j, q, u), (k, r, v), (m, s, w)):
                store(out, row * length + x, left)
                store(out, row * length + z, right)


@kernel
def gram(a: Array, out: Array) -> None:
    """``out[:n, :n] = a @ a.T``."""
    rows, length = a.shape
    for i in range(0, rows, 2):
        j = min(i + 1, rows - 1)
        for k in range(0, i + 2, 4):
            at = (k, min(k + 1, rows - 1), min(k + 2, rows - 1), min(k + 3, rows - 1))
            p = q = r = s = t = u = v = w = splat(0)
            for x in range(0, length, WIDTH):
                one, two = load(a, i * length + x), load(a, j * length + x)
                c, d = load(a, at[0] * length + x), load(a, at[1] * length + x)
                e, f = load(a, at[2] * length + x), load(a, at[3] * length + x)
                p, q, r, s = p + c * one, q + d * one, r + e * one, s + f * one
                t, u, v, w = t + c * two, u + d * two, v + e * two, w + f * two
            out[i, at[0]] = out[at[0], i] = total(p)
            out[i, at[1]] = out[at[1], i] = total(q)
            out[i, at[2]] = out[at[2], i] = total(r)
            out[i, at[3]] = out[at[3], i] = total(s)
            out[j, at[0]] = out[at[0], j] = total(t)
            out[j, at[1]] = out[at[1], j] = total(u)
            out[j, at[2]] = out[at[2], j] = total(v)
            out[j, at[3]] = out[at[3], j] = total(w)


@kernel
def dot(a: Array, first: int, b: Array, second: int, length: int) -> float:
    """Of the runs of ``length`` floats that start at these places."""
    sums = splat(0)
    for x in range(0, length, WIDTH):
        sums += load(a, first + x) * load(b, second + x)
    return total(sums)  # type: ignore[no-any-return]


@kernel
def add_rows(rows: Array, count: int, factors: Array, out: Array, at: int) -> None:
    """Add ``factors[:count] @ rows[:count]`` to the run of ``out`` that starts at ``at``."""
    length = rows.shape[1]
    for x in range(0, length, WIDTH):
        p, q, r, s = load(out, at + x), splat(0), splat(0), splat(0)
        for n in range(0, count - 3, 4):
            first = n * length + x
            p += splat(factors[n]) * load(rows, first)
            q += splat(factors[n + 1]) * load(rows, first + length)
            r += splat(factors[n + 2]) * load(rows, first + 2 * length)
            s += splat(factors[n + 3]) * load(rows, first + 3 * length)
        for n in range(count // 4 * 4, count):
            p += splat(factors[n]) * load(rows, n * length + x)
        store(out, at + x, (p + q) + (r + s))
