"""A user's own prior: its copies, its faults, and the bounds that it declares.

Nothing is ever proved from samples.
"""

import copy
import math
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from snapcube.cubes.errors import InputError, WorkError, size_text
from snapcube.recon.solvers import Prior


class Bounds(NamedTuple):
    """Proved upper bounds on the Lipschitz constants of D and of D - I."""

    lipschitz: float | None
    residual_lipschitz: float | None
    firmly_nonexpansive: bool


@dataclass(frozen=True)
class Declared:
    prior: Prior
    lipschitz: float | None
    residual_lipschitz: float | None
    firmly_nonexpansive: bool

    def __call__(self, cube: Tensor, sigma: float) -> Tensor:
        return self.prior(cube, sigma)


def declare(
    prior: Prior,
    *,
    lipschitz: float | None = None,
    residual_lipschitz: float | None = None,
    firmly_nonexpansive: bool = False,
) -> Prior:
    r"""Attach bounds that you have proved to your own prior D, for ``check`` to use.

    They must hold for every input and sigma. Attributes of these names on the prior itself do the
    same.

    Parameters
    ----------
    prior
        A function ``(cube, sigma) -> cube``.
    lipschitz
        An L with :math:`\|D(a) - D(b)\| \le L \|a - b\|`. Below one, plain GAP contracts at that
        rate.
    residual_lipschitz
        The same for D - I.
    firmly_nonexpansive
        Whether 2D - I moves no two cubes apart.

    Returns
    -------
    callable
        The prior, with its bounds.

    Examples
    --------
    >>> halve = snapcube.declare(lambda cube, sigma: 0.5 * cube, lipschitz=0.5)
    """
    return Declared(prior, lipschitz, residual_lipschitz, firmly_nonexpansive)


def bounds_of(prior: Prior) -> Bounds:
    """What the prior declares, and what follows from that by the triangle inequality."""
    firm = bool(getattr(prior, "firmly_nonexpansive", False))
    plain, residual = (
        min(_number(prior, name), 1 if firm else math.inf) for name in Bounds._fields[:2]
    )
    plain, residual = min(plain, residual + 1), min(residual, plain + 1)
    return Bounds(plain, residual, firm) if plain < math.inf else Bounds(None, None, False)


def proved_rate(prior: Prior) -> float | None:
    """The rate at which plain GAP contracts: its data step moves no two cubes apart, so D's own."""
    lipschitz = bounds_of(prior).lipschitz
    return lipschitz if lipschitz is not None and lipschitz < 1 else None


def _number(prior: Prior, name: str) -> float:
    value = getattr(prior, name, None)
    if value is not None and not (isinstance(value, int | float) and value >= 0):
        raise InputError(
            f"the prior declares {name} = {value!r:.40}. Declare a number that is zero or more."
        )
    return math.inf if value is None else float(value)


@dataclass(frozen=True)
class UserPrior:
    """A user's prior. It gets a copy, may return any array, and is blamed for its faults."""

    prior: Prior

    def __getattr__(self, name: str) -> object:
        """The bounds that it declares."""
        if name not in Bounds._fields:
            raise AttributeError(name)
        return getattr(self.prior, name)

    def __call__(self, cube: Tensor, sigma: float) -> Tensor:
        try:
            result = self.prior(cube.clone(), sigma)
        except Exception as error:
            raise WorkError(f"the prior failed with {type(error).__name__}: {error}") from error
        if getattr(result, "shape", None) != cube.shape:
            found = size_text(result.shape) if hasattr(result, "shape") else type(result).__name__
            raise InputError(
                f"the prior was given {size_text(cube.shape)}, and returned {found}. Return the "
                "same shape."
            )
        return torch.as_tensor(result).to(cube).clone()


def afresh(prior: Prior) -> Prior:
    """A copy for one solve, so that no state passes from one capture to the next.

    A network's weights are shared. A plain function cannot be copied, and stays itself.
    """
    weights = prior.parameters() if isinstance(prior, torch.nn.Module) else ()
    with suppress(Exception):  # it may hold a lock, a session or a device's handle
        return copy.deepcopy(prior, {id(each): each for each in weights})
    with suppress(Exception):
        return copy.copy(prior)
    return prior
