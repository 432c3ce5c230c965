"""Plug-and-play solvers. Each yields one step per noise level, and the caller decides when to stop.

A new solver is a generator like these, and a line in ``SOLVERS``.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from snapcube.recon.data import DataTerm
from snapcube.sim.kernels.arithmetic import combined
from snapcube.sim.operators.base import LinearMap

Prior = Callable[[Tensor, float], Tensor]


class Step(NamedTuple):
    """A solver's whole state. Given one, the solver carries on from it."""

    estimate: Tensor
    memory: Tensor | None = None  # GAP's previous estimate, or ADMM's dual variable
    residual: Tensor | None = None  # y - Hx, at or near the estimate


def gap(
    data: DataTerm[LinearMap],
    prior: Prior,
    start: Step,
    sigmas: Iterable[float],
    rho: float = 0,
    momentum: float = 0,
    relaxation: float = 1,
) -> Iterator[Step]:
    """Generalised alternating projection (Yuan 2016): ``z <- D(prox(z + momentum * (z - z_old)))``.

    The projection is exact for zero rho, and gives way to noise above that. A
    ``relaxation`` above one steps past it, which pays while the prior smooths strongly.
    """
    weigh = data.gram_inverse(rho)
    z, previous = start.estimate, start.memory
    for sigma in sigmas:
        v = z
        if momentum and previous is not None:
            v = combined(1 + momentum, z, -momentum, previous)
        r = data.residual(v)
        previous = z if momentum else None
        c = weigh(r if relaxation == 1 else combined(relaxation, r, 0, r))
        z = prior(data.operator.adjoint(c, onto=v), sigma)
        yield Step(z, previous, r)


def admm(
    data: DataTerm[LinearMap], prior: Prior, start: Step, sigmas: Iterable[float], rho: float = 0
) -> Iterator[Step]:
    """Plug-and-play ADMM: ``x = prox(z - u)``, ``z = D(x + u)``, ``u += x - z``.

    The dual u only ever acts through ``s = Hu``, so that one snapshot is kept in place of a cube.
    For zero rho, s is the running sum of the residuals, and this is accelerated GAP.
    """
    weigh, ridge = data.gram_inverse(rho), rho * float(data.mean_gram.detach())
    z, r = start.estimate, data.residual(start.estimate)
    s = torch.zeros_like(r) if start.memory is None else start.memory
    for sigma in sigmas:
        c = weigh(combined(1, r, 1, s))
        z = prior(data.operator.adjoint(c, onto=z), sigma)
        r = data.residual(z)
        s = combined(
            1, combined(1, s, 1, r), -ridge, c if data.variance is None else c * data.variance
        )
        yield Step(z, s, r)


class Solver(NamedTuple):
    """A row of ``SOLVERS``.

    Attributes
    ----------
    steps
        Takes the data term, the prior, the start and the sigmas, and then the ``keys``.
    keys
        The keys of a stage that it takes, among ``rho``, ``momentum`` and ``relaxation``.
    has_dual
        Whether its state includes a dual variable, as ADMM's does.
    """

    steps: Callable[..., Iterator[Step]]
    keys: tuple[str, ...]
    has_dual: bool


SOLVERS = {
    "gap": Solver(gap, ("rho", "momentum", "relaxation"), has_dual=False),
    "accelerated-gap": Solver(admm, (), has_dual=True),
    "admm": Solver(admm, ("rho",), has_dual=True),
}
