"""The data step under real optics, where HH' has no inverse that is quick to apply."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from snapcube.sim.kernels.banded import banded_solver
from snapcube.sim.operators.base import bearable
from snapcube.sim.operators.linalg import Map, largest_eigenvalue

if TYPE_CHECKING:
    from snapcube.sim.operators.blurred import Blurred

_FLOOR = 0.12  # of the blur's power: the preconditioner sharpens no more than this allows
_DIMMEST = 0.03  # of the mean of R: the preconditioner takes no pixel to be dimmer
_MARGIN = 1.05  # for an eigenvalue that is approached from below


def approximate_solver(operator: Blurred, seen: Tensor, ridge: Tensor) -> Map:
    """A symmetric P that is near ``(HH' + ridge I)^-1``, and scaled to stay below it.

    The solvers converge with it as with the inverse. It is exact along a single disperser's
    lines, and undoes the mean blur in any other direction.
    """
    least = bearable(ridge, operator.gram)
    sharpen, gain = _sharpener(operator)
    inner = _unblurred_solver(operator, seen, gain * least)

    def guess(residual: Tensor) -> Tensor:
        return seen * sharpen(inner(seen * sharpen(seen * residual)))

    def normal(values: Tensor) -> Tensor:
        return seen * operator.forward(operator.adjoint(values)) + least * values

    with torch.no_grad():
        scale = 1 / (_MARGIN * largest_eigenvalue(normal, guess, seen))
    return lambda residual: guess(residual).mul_(scale)


def _unblurred_solver(operator: Blurred, seen: Tensor, ridge: Tensor) -> Map:
    if operator.basis is None or not operator.extent:
        gram = operator.gram
        if operator.basis is not None:
            gains = torch.from_numpy(operator.along.weights.sum(2)[0]).to(operator.basis)
            masks = operator.masks.expand(len(gains), -1, -1)
            codes = torch.einsum("pk,pyx->kyx", gains[:, None] * operator.basis, masks)
            gram = operator.turn(codes.square().sum(0))
        gain = seen / (gram.clamp(min=_DIMMEST * float(gram.mean())) + ridge)
        return lambda residual: gain * residual
    return _line_solver(operator, operator.basis, seen, ridge)


def _line_solver(operator: Blurred, basis: Tensor, seen: Tensor, ridge: Tensor) -> Map:
    """Each tap along a line is a plane of its own, and those that share a mask and a place join."""
    lines, planes, taps = operator.along.weights.shape
    offsets = operator.along.starts[..., None] + np.arange(taps)
    which = np.arange(planes)[:, None].clip(max=len(operator.masks) - 1)
    lowest, span = int(offsets.min()), int(np.ptp(offsets)) + 1
    keys, virtual = np.unique(which * span + offsets - lowest, return_inverse=True)
    alike = not (np.ptp(offsets, axis=0).any() or np.ptp(operator.along.weights, axis=0).any())
    kept = 1 if alike else lines
    mixing = np.zeros((kept, len(keys), planes), np.float32)
    line, key = np.arange(kept)[:, None, None], virtual.reshape(offsets.shape)[:kept]
    mixing[line, key, np.arange(planes)[:, None]] = operator.along.weights[:kept]
    spectra = torch.from_numpy(mixing).to(basis) @ basis
    places = np.zeros((len(keys), 5), np.int64)
    places[:, 0], places[:, 4] = np.divmod(keys, span)
    margins = (-lowest, span - 1 + lowest - operator.extent)
    ridge = functional.pad(operator.turn(ridge.expand_as(seen)), margins)
    seen = functional.pad(operator.turn(seen), margins)
    solve = banded_solver(operator.masks, places, (spectra @ spectra.mT).squeeze(0), seen, ridge)
    back = [-margin for margin in margins]
    return lambda r: operator.turn(
        functional.pad(solve(functional.pad(operator.turn(r), margins)), back)
    )


def _sharpener(operator: Blurred) -> tuple[Map, float]:
    """A short filter whose square undoes the blur's power, and that square's greatest gain."""
    exact = operator.basis is not None and operator.extent
    across, along = (-1, -2) if operator.turned else (-2, -1)
    axes = [(operator.across, across), (operator.along, along)]
    amounts = []
    for taps, axis in axes[: 1 if exact else 2]:
        frequencies = torch.linspace(0.05, 0.5, 10)
        wanted = ((1 + _FLOOR) / (taps.power(frequencies) + _FLOOR)).sqrt() - 1
        amount = float((wanted / (2 * (torch.pi * frequencies).sin()) ** 2).min())
        amounts += [(axis, amount)] * (amount > 1e-3 and operator.snapshot_shape[axis] > 1)

    def sharpen(values: Tensor) -> Tensor:
        for axis, amount in amounts:
            steps, count = values.diff(dim=axis), values.shape[axis] - 1
            values = values.clone()
            values.narrow(axis, 0, count).sub_(steps, alpha=amount)
            values.narrow(axis, 1, count).add_(steps, alpha=amount)
        return values

    return sharpen, float(np.prod([(1 + 4 * amount) ** 2 for _, amount in amounts]))
