"""Vectors of 16 floats for numba kernels, and products of small matrices made of them.

numba vectorises long loops well, but cannot keep a block of sums in registers, which is where the
time goes for small matrices. Indices count floats from an array's start, and are not checked.
After a change here, delete the ``__pycache__`` folders: numba's cache will not notice it.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, models, overload, register_model

from snapcube.sim.kernels.jit import Array, kernel

WIDTH = 16
_VECTOR, _INDEX = ir.VectorType(ir.FloatType(), WIDTH), ir.IntType(32)
_FLAGS = ("contract", "reassoc", "nsz")


class _LanesType(types.Type):
    pass


_LANES = _LanesType("lanes")


@register_model(_LanesType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)  # type: ignore[no-untyped-call]


def whole(count: int, vectors: int = 1) -> int:
    """``count``, rounded up to a multiple of so many vectors."""
    return -(-count // (WIDTH * vectors)) * WIDTH * vectors


def aligned(*shape: int) -> Array:
    """Zeros that start on a cache line, with room after them for a load that runs over."""
    size = int(np.prod(shape))
    memory = np.zeros(size + 4 * WIDTH, np.float32)
    first = -memory.ctypes.data % (4 * WIDTH) // 4
    return memory[first : first + size].reshape(shape)


def _compiled(typing: Callable[..., Any]) -> Any:
    return intrinsic(typing)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _VECTOR.as_pointer())


def _spread(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_VECTOR(None), value, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, WIDTH)(None))


@_compiled
def load(_typing: Any, values: Any, _at: Any) -> Any:
    def emit(context: Any, builder: Any, *rest: Any) -> Any:
        return builder.load(_address(context, builder, *rest), align=4, typ=_VECTOR)

    return (_LANES(values, types.intp), emit) if values.dtype == types.float32 else None


@_compiled
def store(_typing: Any, values: Any, _at: Any, _lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return (types.void(values, types.intp, _LANES), emit) if values.dtype == types.float32 else None


@_compiled
def splat(_typing: Any, _value: Any) -> Any:
    """A number in every lane."""
    return _LANES(types.float32), lambda _, builder, __, given: _spread(builder, given[0])


@_compiled
def total(_typing: Any, _lanes: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, given: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _VECTOR])
        add = get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{WIDTH}f32")
        return builder.call(add, [ir.FloatType()(-0.0), given[0]], fastmath=_FLAGS)

    return types.float32(_LANES), emit


@_compiled
def greatest(_typing: Any, _lanes: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, given: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [_VECTOR])
        most = get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fmax.v{WIDTH}f32")
        return builder.call(most, given, fastmath=("nnan",))

    return types.float32(_LANES), emit


@_compiled
def where_above(_typing: Any, _a: Any, _b: Any, _yes: Any, _no: Any) -> Any:
    """``yes`` in the lanes where ``a > b``, and ``no`` in the others."""

    def emit(_context: Any, builder: Any, _signature: Any, given: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *given[:2]), *given[2:])

    return _LANES(*[_LANES] * 4), emit


def _teach(symbols: tuple[Any, Any], instruction: str) -> None:
    @_compiled
    def apply(_typing: Any, _a: Any, _b: Any) -> Any:
        def emit(_context: Any, builder: Any, _signature: Any, given: Any) -> Any:
            return getattr(builder, instruction)(*given, flags=_FLAGS)

        return _LANES(_LANES, _LANES), emit

    for symbol in symbols:
        overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == _LANES else None)


_teach((operator.add, operator.iadd), "fadd")
_teach((operator.sub, operator.isub), "fsub")
_teach((operator.mul, operator.imul), "fmul")
_teach((operator.truediv, operator.itruediv), "fdiv")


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
