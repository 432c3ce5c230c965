"""Sparse coding and dictionary learning on plain matrices, with one signal a row."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from snapcube.cubes.errors import InputError, size_text
from snapcube.recon.sparse.dictionary import Dictionary
from snapcube.recon.sparse.pursuit import Pursuit
from snapcube.sim.jit import Array
from snapcube.sim.lanes import aligned, whole
from snapcube.sim.usual_torch import usual_defaults

MOST_ATOMS = 2**14  # their Gram matrix then takes 1 GiB


@usual_defaults()
def omp(
    atoms: ArrayLike,
    signals: ArrayLike,
    sparsity: int | None = None,
    error: float = 0.0,
    weights: ArrayLike | None = None,
) -> Any:
    """Codes A, as a sparse ``(signal, atom)`` array, such that ``A @ atoms`` is near the signals.

    Each stops at ``sparsity`` atoms, or at a squared residual of ``error``. ``weights``, shaped as
    the signals, say how much each value counts.
    """
    from scipy.sparse import csr_array

    dictionary, values = _matrix(atoms, "atoms"), _matrix(signals, "signals")
    if dictionary.shape[1] != values.shape[1] or (sparsity is not None and sparsity < 1):
        raise InputError(
            f"the atoms are {size_text(dictionary.shape)}, the signals {size_text(values.shape)}, "
            f"and the sparsity {sparsity}. Give rows of one length, and at least one atom a signal."
        )
    if len(dictionary) > MOST_ATOMS:
        raise InputError(
            f"{len(dictionary):,} atoms are past the limit of {MOST_ATOMS:,}. Use fewer."
        )
    trust = None if weights is None else _matrix(weights, "weights")
    if trust is not None and (trust.shape != values.shape or trust.min() < 0):
        raise InputError(f"the weights must be {size_text(values.shape)}, and zero or more.")
    counts, chosen, amounts = Pursuit(dictionary).code_all(
        padded(values),
        sparsity or len(dictionary),
        np.full(len(values), error, np.float32),
        None if trust is None else padded(trust)[:, 0],
    )
    used = np.arange(chosen.shape[1]) < counts[:, None]
    parts = amounts[:, 0][used], chosen[used], np.r_[0, counts.cumsum()]
    return csr_array(parts, (len(values), len(dictionary)))


@usual_defaults()
def ksvd(
    signals: ArrayLike,
    atoms: int,
    sparsity: int,
    rounds: int = 50,
    seed: int = 0,
    start: ArrayLike | None = None,
) -> Array:
    """``(atom, value)`` atoms of norm one, a few of which make each signal."""
    values = _matrix(signals, "signals")
    if not (0 < atoms <= min(len(values), MOST_ATOMS) and sparsity > 0):
        raise InputError(f"{len(values)} signals cannot give {atoms} atoms, {sparsity} at a time.")
    dictionary, rng = Dictionary(1, 1, 2), np.random.default_rng(seed)
    first = (
        values[rng.choice(len(values), atoms, replace=False)]
        if start is None
        else _matrix(start, "atoms")
    )
    if first.shape != (atoms, values.shape[1]):
        raise InputError(
            f"the start is {size_text(first.shape)}. Give {atoms} atoms as long as the signals."
        )
    dictionary.levels[0].data = torch.tensor(first)[:, None, None]
    dictionary.channels, laid = values.shape[1], padded(values)
    for _ in range(rounds):
        dictionary.learn(laid, sparsity, np.zeros(len(values), np.float32))
    return dictionary.placed()


def padded(signals: Array) -> Array:
    """``(signal, 1, value)``, in whole vectors."""
    count, size = signals.shape
    if size == whole(size):
        return np.ascontiguousarray(signals, np.float32)[:, None]
    out = aligned(count, 1, whole(size))
    out[:, 0, :size] = signals
    return out


def _matrix(given: ArrayLike, name: str) -> Array:
    values = np.require(given, np.float32, ["C", "W"])
    if values.ndim != 2 or not values.size or not np.isfinite(values.sum(dtype=np.float32)):
        raise InputError(
            f"the {name} must be a finite 2-D array, but are {size_text(values.shape)}, or have "
            "NaN."
        )
    return values
