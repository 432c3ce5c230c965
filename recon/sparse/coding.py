"""Sparse coding and dictionary learning on plain matrices, with one signal a row."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from snapcube.cubes.errors import InputError, size_text
from snapcube.recon.sparse.dictionary import Dictionary
from snapcube.recon.sparse.pursuit import Pursuit
from snapcube.sim.kernels.jit import Array
from snapcube.sim.kernels.simd import aligned, whole
from snapcube.sim.runtime import usual_defaults

MOST_ATOMS = 2**14  # their Gram matrix then takes 1 GiB


@usual_defaults()
def omp(
    atoms: ArrayLike,
    signals: ArrayLike,
    sparsity: int | None = None,
    error: float = 0.0,
    weights: ArrayLike | None = None,
) -> Any:
    """Write each signal as a sum of a few atoms, by orthogonal matching pursuit.

    Each step takes the atom that is most like the residual, and then refits all that it has taken.

    Parameters
    ----------
    atoms
        ``(atom, value)``.
    signals
        ``(signal, value)``.
    sparsity
        The most atoms for a signal.
    error
        A signal is also done at this squared residual.
    weights
        How much each value of each signal counts. Zero leaves it out.

    Returns
    -------
    scipy.sparse.csr_array
        ``(signal, atom)`` codes, such that ``codes @ atoms`` is near the signals.

    References
    ----------
    Rubinstein, Zibulevsky and Elad (2008), "Efficient implementation of the K-SVD algorithm using
    batch orthogonal matching pursuit".

    Examples
    --------
    >>> snapcube.omp(np.eye(3), [[1, 5, 2]], sparsity=1).toarray().tolist()
    [[0.0, 5.0, 0.0]]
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
    errors, most = np.full(len(values), error, np.float32), sparsity or len(dictionary)
    trust = None if trust is None else padded(trust)[:, 0]
    counts, chosen, amounts = Pursuit(dictionary).code_all(padded(values), most, errors, trust)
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
    r"""Learn a dictionary D, a few of whose atoms make each signal.

    K-SVD lowers :math:`\|Y - AD\|^2` in rounds. It finds sparse codes A by ``omp``, and then refits
    each atom.

    Parameters
    ----------
    signals
        Y, as ``(signal, value)``.
    atoms
        The number of atoms.
    sparsity
        The most atoms for a signal.
    rounds
        The number of rounds.
    seed
        Seeds the choice of the signals that are the first atoms.
    start
        The first atoms, in place of those.

    Returns
    -------
    numpy.ndarray
        ``(atom, value)``, each of norm one.

    References
    ----------
    Aharon, Elad and Bruckstein (2006), "K-SVD: an algorithm for designing overcomplete dictionaries
    for sparse representation".

    Examples
    --------
    >>> signals = np.random.default_rng(0).normal(size=(200, 8))
    >>> snapcube.ksvd(signals, atoms=12, sparsity=2, rounds=3).shape
    (12, 8)
    """
    values = _matrix(signals, "signals")
    if not (0 < atoms <= min(len(values), MOST_ATOMS) and sparsity > 0):
        raise InputError(f"{len(values)} signals cannot give {atoms} atoms, {sparsity} at a time.")
    dictionary, rng = Dictionary(1, 1, 2), np.random.default_rng(seed)
    start = values[rng.choice(len(values), atoms, replace=False)] if start is None else start
    first = _matrix(start, "atoms")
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


def fista(
    atoms: Tensor,
    signals: Tensor,
    penalty: Tensor | float,
    steps: int,
    weights: Tensor | None = None,
    start: Tensor | None = None,
    momentum: bool = True,
) -> Tensor:
    """Codes a that approach ``argmin sum w (x - a D)^2 / 2 + sum penalty |a|`` for each signal.

    It is ISTA without ``momentum``. The weights are at most one. See Beck and Teboulle 2009.
    """
    rate = 1 / float(torch.linalg.eigvalsh(atoms.T @ atoms)[-1])
    codes = ahead = signals.new_zeros(len(signals), len(atoms)) if start is None else start
    bound, t = torch.as_tensor(penalty * rate).to(signals), 1.0
    for _ in range(steps):
        residual = torch.addmm(signals, ahead, atoms, alpha=-1)
        residual = residual if weights is None else residual * weights
        moved = torch.addmm(ahead, residual, atoms.T, alpha=rate)
        previous, codes = codes, moved.sub_(moved.clamp(-bound, bound))
        before, t = t, (1 + (1 + 4 * t * t) ** 0.5) / 2
        ahead = codes.lerp(previous, (1 - before) / t) if momentum else codes
    return codes


def universal(
    atoms: Tensor,
    signals: Tensor,
    penalty: Tensor,
    beta: Tensor,
    steps: int,
    weights: Tensor | None,
) -> Tensor:
    """The same under ``penalty * beta * sum log(|a| + beta)``, by three rounds of reweighted l1."""
    codes = None
    for _ in range(3):
        each = penalty if codes is None else penalty * beta / (codes.abs() + beta)
        codes = fista(atoms, signals, each, -(-steps // 3), weights, codes)
    assert codes is not None
    return codes
