"""The weighted nuclear norm on one matrix: its prox, robust PCA and completion (Gu et al. 2017)."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import ArrayLike

from snapcube.cubes.errors import InputError, WorkError, size_text
from snapcube.sim.kernels.jit import Array

_STRENGTHS, _GROSS = (1.0, 3.0, 9.0), 0.1  # an error is gross above this share of a usual entry
_GROWTH, _MOST_STEPS = 1.1, 600
_WEIGHT = 0.35  # C, over the root of the number of entries. At 0.1, outliers enter the low rank.


def nuclear_prox(matrix: ArrayLike, weights: ArrayLike) -> Array:
    r"""Shrink a matrix's singular values, each by its own weight.

    .. math:: \arg\min_X \tfrac12 \|X - Y\|^2 + \sum_i w_i d_i(X)

    Here d are the singular values of X. They are the falling isotonic fit to those of Y less the
    weights, clipped at zero.

    Parameters
    ----------
    matrix
        Y, a 2-D array.
    weights
        One number, or one for each singular value, in any order. The first belongs to the largest.

    Returns
    -------
    numpy.ndarray
        X.

    References
    ----------
    Gu, Xie, Meng, Zuo, Feng and Zhang (2017), "Weighted nuclear norm minimization and its
    applications to low level vision".

    Examples
    --------
    >>> snapcube.nuclear_prox(np.diag([3.0, 1.0]), [1, 2]).diagonal().tolist()
    [2.0, 0.0]
    """
    from scipy.optimize import isotonic_regression

    values, w = _checked(matrix), np.asarray(weights, float)
    if w.shape not in ((), (min(values.shape),)) or not np.isfinite(w).all():
        raise InputError(
            f"a {size_text(values.shape)} matrix takes one finite weight or {min(values.shape)}, "
            f"but these are {size_text(w.shape)}, or have NaN. Give one a singular value."
        )
    return _mapped(values, lambda s: isotonic_regression(s - w, increasing=False).x.clip(0))


def reweighted_prox(matrix: ArrayLike, strength: float, eps: float = 0.0) -> Array:
    r"""Shrink a matrix's small singular values strongly, and its large ones little.

    This is the fixed point of ``nuclear_prox`` under the weights :math:`C / (d + \epsilon)`. Each
    singular value s becomes

    .. math:: d = \left(s - \epsilon + \sqrt{(s + \epsilon)^2 - 4C}\right) / 2,

    or zero if that is negative or not real.

    Parameters
    ----------
    matrix
        A 2-D array.
    strength
        C.
    eps
        :math:`\epsilon`.

    Returns
    -------
    numpy.ndarray
        The shrunk matrix.

    References
    ----------
    Gu, Xie, Meng, Zuo, Feng and Zhang (2017), "Weighted nuclear norm minimization and its
    applications to low level vision".

    Examples
    --------
    >>> snapcube.reweighted_prox(np.diag([5.0, 1.0]), 4).diagonal().tolist()
    [4.0, 0.0]
    """
    if not (0 <= strength < np.inf and 0 <= eps < np.inf):
        raise InputError(f"strength and eps must be zero or more, but are {strength} and {eps}.")
    return _mapped(_checked(matrix), lambda s: _reweighted(s, strength, eps))


def robust_pca(
    matrix: ArrayLike,
    strength: float | None = None,
    *,
    weighted: bool = True,
    tolerance: float = 1e-7,
) -> tuple[Array, Array]:
    """Split a matrix into one of low rank and a sparse one.

    With one frame in each row, that parts the background of a video from what moves.

    Parameters
    ----------
    matrix
        A 2-D array. NaN marks a missing entry.
    strength
        A higher one gives a lower rank. By default a few are tried, and the simplest split is kept.
    weighted
        Whether to use the reweighted nuclear norm, or else the plain one.
    tolerance
        The relative misfit at which to stop.

    Returns
    -------
    low, sparse : numpy.ndarray
        The two parts, whose sum is the matrix.

    References
    ----------
    Gu, Xie, Meng, Zuo, Feng and Zhang (2017), "Weighted nuclear norm minimization and its
    applications to low level vision".

    Examples
    --------
    >>> low, sparse = snapcube.robust_pca(np.ones((30, 30)) + 5 * np.eye(30))
    >>> np.allclose(low, 1, atol=0.01)
    True
    """
    values = _checked(matrix, gaps=True)
    strengths = _STRENGTHS[: None if weighted else 1] if strength is None else [strength]
    size = np.sqrt(np.nanmean(values**2)) if np.isfinite(values).any() else 0

    def numbers(low: Array) -> int:
        """How many it takes to describe the split."""
        rank = np.linalg.matrix_rank(low)
        return int(rank * (sum(low.shape) - rank) + np.sum(abs(values - low) > _GROSS * size))

    low = min(
        (_split(values, s, weighted, tolerance, outliers=True) for s in strengths), key=numbers
    )
    return low, values - low


def complete_matrix(
    matrix: ArrayLike, noise: float = 0.0, *, weighted: bool = True, tolerance: float = 1e-7
) -> Array:
    """Fill the gaps in a matrix, from the matrix of lowest rank that fits the other entries.

    Parameters
    ----------
    matrix
        A 2-D array, with NaN at the gaps. Each row and column needs a known entry.
    noise
        The known entries are fitted only this closely, in the matrix's units.
    weighted
        Whether to use the reweighted nuclear norm, or else the plain one.
    tolerance
        The relative misfit at which to stop.

    Returns
    -------
    numpy.ndarray
        The matrix, with its gaps filled.

    References
    ----------
    Gu, Xie, Meng, Zuo, Feng and Zhang (2017), "Weighted nuclear norm minimization and its
    applications to low level vision".

    Examples
    --------
    >>> gaps = np.where(np.eye(20), np.nan, 3.0)
    >>> np.allclose(snapcube.complete_matrix(gaps), 3, atol=0.01)
    True
    """
    values = _checked(matrix, gaps=True)
    missing = np.isnan(values)
    for axis, name in ((1, "row"), (0, "column")):
        if (empty := missing.all(axis)).any():
            raise InputError(
                f"{name} {empty.argmax()} has no known entry, so no rank can tell what it held. "
                "Remove it, or unfold the data so that each row and column has some."
            )
    if not 0 <= noise < np.inf:
        raise InputError(f"the noise must be zero or more, but is {noise}.")
    tolerance = max(tolerance, noise / (np.sqrt(np.nanmean(values**2)) or 1))
    return np.where(missing, _split(values, 1, weighted, tolerance, outliers=False), values)


def _split(
    values: Array, strength: float, weighted: bool, tolerance: float, *, outliers: bool
) -> Array:
    """The low-rank part, by the inexact augmented Lagrangian method, at unit scale."""
    if not 0 < strength < np.inf:
        raise InputError(f"the strength must be above zero, but is {strength}.")
    known = ~np.isnan(values)
    scale = float(np.sqrt(np.mean(values[known] ** 2))) if known.any() else 0.0
    if not scale:
        return np.zeros_like(values)
    data = np.where(known, values / scale, 0)
    root = max(data.shape) ** 0.5
    weight = strength * root * (_WEIGHT * min(data.shape) ** 0.5 if weighted else 1)
    top = float(torch.linalg.matrix_norm(torch.from_numpy(data), 2))
    step = (top**2 / 5 if weighted else top / 1.25) / weight  # one over the penalty mu
    low, dual, size = np.zeros_like(data), np.zeros_like(data), np.linalg.norm(data)

    def shrink(s: Array) -> Array:
        return _reweighted(s, weight * step, 0) if weighted else (s - weight * step).clip(0)

    for _ in range(_MOST_STEPS):
        rest = data - low + dual
        errors = np.where(known, rest - rest.clip(-step, step) if outliers else 0, rest)
        low = _mapped(data - errors + dual, shrink)
        misfit = data - low - errors
        if np.linalg.norm(misfit) <= tolerance * size:
            return low * scale
        dual, step = (dual + misfit) / _GROWTH, step / _GROWTH
    raise WorkError(f"the split did not reach a tolerance of {tolerance:g}. Raise it.")


def _reweighted(s: Array, strength: float, eps: float) -> Array:
    squares = (s + eps) ** 2 - 4 * strength
    return np.where(squares >= 0, (s - eps + np.sqrt(squares.clip(0))) / 2, 0).clip(0)


def _mapped(matrix: Array, change: Callable[[Array], Array]) -> Array:
    u, s, v = (part.numpy() for part in torch.linalg.svd(torch.from_numpy(matrix), False))
    rank = np.count_nonzero(d := change(s))
    return (u[:, :rank] * d[:rank]) @ v[:rank]  # type: ignore[no-any-return]


def _checked(matrix: ArrayLike, gaps: bool = False) -> Array:
    values = np.asarray(matrix)
    if values.ndim != 2 or not values.size or values.dtype.kind not in "buif":
        raise InputError(
            f"a matrix is a 2-D array of real numbers, but this is {size_text(values.shape)} "
            f"({values.dtype}). Reshape it, for example to one row a frame."
        )
    if (np.isinf(values) if gaps else ~np.isfinite(values)).any():
        raise InputError("the matrix has values that are not finite. Replace them.")
    return np.array(values, float)
