"""Batch orthogonal matching pursuit (Rubinstein, Zibulevsky and Elad 2008), on the CPU.

One kernel serves single signals, groups that share a support, and weights on the values.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from snapcube.sim.kernels.jit import Array, in_parallel, kernel
from snapcube.sim.kernels.simd import (
    WIDTH,
    add_rows,
    aligned,
    dot,
    greatest,
    load,
    product,
    splat,
    store,
    where_above,
    whole,
)

_DEPENDENT = 1e-5  # an atom with a lesser share of its energy outside the span ends the search


class Codes(NamedTuple):
    """For each group: how many atoms, which, and ``(group, member, slot)`` how much of each."""

    counts: Array
    atoms: Array
    amounts: Array


@dataclass(frozen=True, eq=False)
class Pursuit:
    """``atoms`` is ``(atom, value)``. Each step takes the one most correlated with the residual."""

    atoms: Array

    @cached_property
    def rows(self) -> Array:
        """The atoms, padded to whole vectors."""
        rows = aligned(len(self.atoms), whole(self.atoms.shape[1]))
        rows[:, : self.atoms.shape[1]] = self.atoms
        return rows

    @cached_property
    def _tables(self) -> tuple[Array, Array, Array]:
        count, length = self.rows.shape
        columns, squares = aligned(2, length, whole(count))
        columns[:, :count], squares[:, :count] = self.rows.T, self.rows.T**2
        gram = aligned(count, whole(count))
        product(self.rows, columns, gram)
        return columns, squares, gram

    def code(
        self,
        groups: Array,
        most: int,
        errors: Array,
        weights: Array | None = None,
        noise: Array | None = None,
    ) -> Codes:
        """Code ``(group, member, value)``, padded as ``rows`` is, in this thread.

        A group stops at ``most`` atoms, or when its summed squared residual is within its error.
        Given each group's ``noise`` variance, its members' amounts are drawn towards their mean.
        """
        codes = self._blank(groups, most)
        _pursue(groups, self.rows, *self._tables, errors, weights, noise, *codes, 0, len(groups))
        return codes

    def code_all(self, groups: Array, most: int, errors: Array, weights: Array | None) -> Codes:
        """The same, on all threads."""
        codes, tables = self._blank(groups, most), (self.rows, *self._tables)
        work = groups.size * len(self.rows) // 8
        in_parallel(_pursue, len(groups), work, groups, *tables, errors, weights, None, *codes)
        return codes

    def rebuild(self, codes: Codes, out: Array) -> None:
        _rebuild(self.rows, *codes, out)

    def _blank(self, groups: Array, most: int) -> Codes:
        (count, members, _), most = groups.shape, min(most, *self.atoms.shape)
        amounts = np.zeros((count, members, most), np.float32)
        return Codes(np.zeros(count, np.int32), np.zeros((count, most), np.int32), amounts)


@kernel
def _best(correlations: Array, first: int, members: int, gains: Array, places: Array) -> int:
    """The atom whose summed squared correlations, times its gain, are greatest; or -1 if none."""
    span, top, place = len(gains), splat(0), splat(-1)
    for x in range(0, span, WIDTH):
        score = splat(0)
        for member in range(first, first + members):
            value = load(correlations, member * span + x)
            score += value * value
        score *= load(gains, x)
        place = where_above(score, top, load(places, x), place)
        top = where_above(score, top, score, top)
    return int(greatest(where_above(splat(greatest(top)), top, splat(-1), place)))


@kernel
def _pursue(
    groups: Array,
    rows: Array,
    columns: Array,
    squares: Array,
    gram: Array,
    errors: Array,
    weights: Array | None,
    noise: Array | None,
    counts: Array,
    chosen: Array,
    amounts: Array,
    start: int,
    stop: int,
) -> None:
    """Row k of ``spans`` holds every atom's inner product with the k-th orthonormalised choice."""
    (_, members, length), span, most = groups.shape, gram.shape[1], chosen.shape[1]
    batch = max(1, 16 // members)
    correlations, spans = np.empty((batch * members, span), np.float32), np.empty_like(gram[:most])
    places, factors = np.arange(span).astype(np.float32), np.empty(max(most, length), np.float32)
    norms, gains = squares.sum(0), np.empty(span, np.float32)
    signals = np.empty((batch * members, length), np.float32)
    for atom in range(span):
        gains[atom] = 1 / (norms[atom] + np.float32(1e-12))
    for group in range(start, stop):
        first, at = (group - start) % batch * members, group * members * length
        if not first:
            some = min(batch, stop - group) * members
            for row in range(some):
                for x in range(0, length, WIDTH):
                    value = load(groups, at + row * length + x)
                    if weights is not None:
                        value *= load(weights, (group + row // members) * length + x)
                    store(signals, row * length + x, value)
            product(signals[:some], columns, correlations)
        if weights is not None:
            norms[:] = 0
            add_rows(squares, length, weights[group], norms, 0)
            least = np.float32(1e-3) * norms.max() + np.float32(1e-20)
            for atom in range(span):
                gains[atom] = 1 / max(norms[atom], least)
        energy, count = dot(signals, first * length, groups, at, members * length), 0
        enough = max(errors[group], np.float32(1e-6) * energy)
        while count < most and energy > enough:
            atom = _best(correlations, first, members, gains, places)
            if atom < 0:
                break
            for x in range(0, span, WIDTH):
                known = load(gram, atom * span + x) if weights is None else splat(0)
                store(spans, count * span + x, known)
            if weights is not None:
                for i in range(length):
                    factors[i] = weights[group, i] * rows[atom, i]
                add_rows(columns, length, factors, spans, count * span)
            for earlier in range(count):
                factors[earlier] = -spans[earlier, atom]
            add_rows(spans, count, factors, spans, count * span)
            if not spans[count, atom] > _DEPENDENT * norms[atom]:
                break
            scale = np.float32(1) / np.sqrt(spans[count, atom])
            for x in range(count * span, (count + 1) * span, WIDTH):
                store(spans, x, load(spans, x) * splat(scale))
            for member in range(members):
                amounts[group, member, count] = amount = correlations[first + member, atom] * scale
                energy -= amount * amount
                for x in range(0, span, WIDTH):
                    to, along = (first + member) * span + x, load(spans, count * span + x)
                    store(correlations, to, load(correlations, to) - splat(amount) * along)
            chosen[group, count] = atom
            count += 1
        counts[group] = count
        if noise is not None:
            _draw_together(amounts[group], count, noise[group])
        for slot in range(count - 1, -1, -1):
            atom = chosen[group, slot]
            for member in range(members):
                amounts[group, member, slot] = amount = (
                    amounts[group, member, slot] / spans[slot, atom]
                )
                for earlier in range(slot):
                    amounts[group, member, earlier] -= amount * spans[earlier, atom]


@kernel
def _draw_together(amounts: Array, count: int, noise: float) -> None:
    """Wiener's filter on the members' differences from their mean, along orthonormal directions."""
    for slot in range(count):
        mean, spread = amounts[:, slot].mean(), amounts[:, slot].var()
        gain = 1 - noise / spread if spread > noise else 0.0
        for member in range(len(amounts) if len(amounts) > 1 else 0):
            amounts[member, slot] = mean + gain * (amounts[member, slot] - mean)


@kernel
def _rebuild(rows: Array, counts: Array, chosen: Array, amounts: Array, out: Array) -> None:
    _, members, length = out.shape
    for group in range(len(out)):
        for member in range(members):
            for x in range(0, length, WIDTH):
                value = splat(0)
                for slot in range(counts[group]):
                    atom = load(rows, chosen[group, slot] * length + x)
                    value += splat(amounts[group, member, slot]) * atom
                store(out, (group * members + member) * length + x, value)
