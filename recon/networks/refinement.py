"""A spectral capture and its first estimate, in the terms of the spectral network.

The network works on a few coefficients of the spectrum, so nothing in it is tied to a band count.
What lies outside their span stays as the first estimate had it.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from snapcube.recon.data import DataTerm
from snapcube.recon.networks.views import View
from snapcube.sim.operators.base import LinearMap, Operator
from snapcube.sim.operators.linalg import Map
from snapcube.sim.operators.subspace import cosines, expand

FACTS = 12
# Of each coefficient's usual error.
_SIZES = (1, 0.7, 0.5, 0.35, 0.25, 0.18, 0.14, 0.11, 0.1, 0.09, 0.08, 0.07, 0.06, 0.06, 0.05, 0.05)
MOST_SPECTRA = len(_SIZES)
_BROAD = 0.05  # of the range: the blur of the mean spectrum that leaves what cosines can follow
_DARK = 0.03  # of the mean spectrum's level; it keeps empty bands within reach


@dataclass(frozen=True, eq=False)
class DataStep:
    """From ``(capture, k, y, x)`` coefficients, to the change that fits them to the ``target``.

    Several captures lie one below the other, as the rows of one.
    """

    operator: LinearMap
    seen: Tensor
    ridge: Tensor
    target: Tensor

    def __call__(self, coefficients: Tensor) -> Tensor:
        return self.towards(self.target, coefficients)

    def towards(self, target: Tensor | float, coefficients: Tensor) -> Tensor:
        """The same step, for another target."""
        misfit = target - self.operator.forward(coefficients.transpose(0, 1).flatten(1, 2))
        step = self.operator.adjoint(self._weigh(misfit))
        return step.unflatten(1, (len(coefficients), -1)).transpose(0, 1)  # type: ignore[no-any-return]

    @cached_property
    def _weigh(self) -> Map:
        return self.operator.gram_solver(self.seen, self.ridge)


@dataclass(frozen=True)
class Refinement[AnyStep: Map]:
    """Captures through one operator. Each tensor has a first axis that counts them."""

    basis: Tensor  # (band, k), with zero columns where there are fewer bands
    start: Tensor  # (k, y, x): the estimate's coefficients
    openness: Tensor  # (1, y, x): how much light each pixel passes, about zero on average
    gains: Tensor  # (k,): what brings each part of a data step to about one
    facts: Tensor
    data_step: AnyStep

    def viewed(self, view: View) -> Refinement[Map]:
        """The same captures, in a mirror."""

        def data_step(coefficients: Tensor) -> Tensor:
            return view.into(self.data_step(view.back(coefficients)))

        start, openness = view.into(self.start), view.into(self.openness)
        return Refinement(self.basis, start, openness, self.gains, self.facts, data_step)


def refinement(
    data: DataTerm[Operator], cube: Tensor, span: tuple[float, float], spectra: int, fine: bool
) -> Refinement[DataStep]:
    """The basis is so many cosines, from blue to red.

    If ``fine``, each is multiplied by the fine features of the scene's mean spectrum, such as the
    lines of its lamp or of the air.
    """
    bands, sheared = len(cube), data.operator.nominal.is_sheared
    waves = cosines(bands, spectra).to(cube)
    waves = waves if span[0] <= span[1] else waves.flip(0)
    waves, sizes = functional.pad(waves, (0, spectra - waves.shape[1])), _SIZES[:spectra]
    lengths = cube.new_tensor(sizes) * bands**0.5
    features = _fine_features(cube.mean((1, 2)))[:, None] if fine else 1
    basis, start = waves * lengths * features, expand((waves / lengths / features).T, cube)
    operator = data.operator.in_basis(basis)
    ridge = data.ridge((1e-3 + 8 * data.noise**2) * bands)
    step = DataStep(operator, data.seen, ridge, data.residual(cube) + operator.forward(start))
    openness = operator.adjoint(data.seen)[:1]
    openness = openness / (openness.mean() + 1e-12) - 1
    gains = 30 * bands**0.5 / lengths
    gains[1:] *= 0.5 if sheared else bands**0.5
    facts = cube.new_tensor(_facts(data, span))
    return Refinement(basis[None], start[None], openness[None], gains[None], facts[None], step)


def _fine_features(mean: Tensor) -> Tensor:
    mean = mean.detach().clamp(min=0)
    mean = mean + _DARK * mean.mean() + 1e-12
    places = torch.linspace(0, 1, len(mean)).to(mean)
    weights = (-0.5 * ((places[:, None] - places) / _BROAD).square()).softmax(1)
    return mean / (weights @ mean)


def _facts(data: DataTerm[Operator], span: tuple[float, float]) -> list[float]:
    operator, noise = data.operator, min(data.noise, 0.2)
    sheared, visible = operator.nominal.is_sheared, min(span) > 380 and max(span) < 760
    limits = [(min(span) - 425) / 50, (max(span) - 675) / 50] if visible else [0, 0]
    spread = int(operator.nominal.places[:, 3:].max())
    return [
        *(sheared, not sheared, visible, *limits, math.log(operator.cube_shape[0] / 30)),
        *(20 * noise, math.log(noise + 3e-3) + 4, math.log(min(data.roughness, 0.2) + 3e-3) + 4),
        math.log(min(len(operator.shots), 8)),
        min(operator.pictures - len(operator.shots), 3) ** 0.5,
        math.log(spread / 40) if sheared else 0,
    ]
