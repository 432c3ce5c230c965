"""The lasso on patches, and its reweighted form."""

import torch
from torch import Tensor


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
        moved = torch.addmm(
            ahead, residual if weights is None else residual * weights, atoms.T, alpha=rate
        )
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
