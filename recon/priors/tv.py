"""Total variation, in 2-D or 3-D, by projected steps on its dual (Chambolle 2005)."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from snapcube.cubes.settings import Amount, Positive, Whole
from snapcube.recon.priors.spec import PriorSpec
from snapcube.recon.solvers import Prior
from snapcube.sim.kernels.jit import Array, array, blank, in_parallel, kernel, suits_kernels


class TvSpec(PriorSpec):
    """Total variation (TV), which favours flat areas with sharp edges.

    It approaches ``argmin |z - x|^2 / 2 + strength * sigma * TV(z)``, by steps on the dual.

    Attributes
    ----------
    strength
        Multiplies sigma.
    across
        The weight of differences between planes. Above zero, TV is 3-D.
    smoothing
        Rounds TV's corner at zero, as Huber's penalty does.
    sweeps
        The steps on the dual in each call.
    isotropic
        Whether TV sums the gradient's lengths, or else the sizes of its entries.
    warm
        Whether the dual is kept between calls. Inside a solver, one sweep a call is then enough.
    step
        A share of the longest stable step.
    """

    strength: Amount = 1.0
    across: Amount = 0.0
    smoothing: Amount = 0.0
    sweeps: Annotated[Whole, Field(ge=1, le=10_000)] = 5
    isotropic: bool = True
    warm: bool = True
    step: Annotated[Positive, Field(le=1)] = 0.9

    @classmethod
    def alone(cls, sigma: float) -> dict[str, Any]:
        return {"sweeps": 40}

    def make(self) -> Prior:
        return TotalVariation(self)


@dataclass
class TotalVariation:
    """The prior itself. ``state`` is the dual variable."""

    spec: TvSpec
    state: Tensor | None = None

    def __call__(self, cube: Tensor, sigma: float) -> Tensor:
        spec, weight = self.spec, self.spec.strength * sigma
        if weight < 1e-12:
            return cube
        rate = spec.step / (4 + 2 * spec.across**2)
        keep = 1 / (1 + rate * spec.smoothing)
        if self.state is None or not spec.warm:
            self.state = cube.new_zeros(3 if spec.across else 2, *cube.shape)
        if not suits_kernels(cube, self.state):
            for _ in range(spec.sweeps):
                slopes = self._gradient(cube + self._divergence(self.state))
                dual = keep * (self.state + rate * slopes)
                squares = dual.square().sum(0) if spec.isotropic else dual.square()
                self.state = dual * weight / squares.clamp(min=weight**2).sqrt()
            return cube + self._divergence(self.state)
        out, values = blank(cube.shape, cube), array(cube)
        numbers = np.array([weight, spec.across, rate, keep], values.dtype)
        arguments = values, numbers, spec.isotropic, spec.sweeps, self.state.numpy(), out.numpy()
        work = 0 if spec.across else 2 * spec.sweeps * cube.numel()
        in_parallel(_sweep, len(cube), work, *arguments)
        return out

    def _axes(self) -> list[tuple[int, float]]:
        return [(-1, 1.0), (-2, 1.0), (-3, self.spec.across)][: 3 if self.spec.across else 2]

    def _gradient(self, z: Tensor) -> Tensor:
        ahead = [w * z.diff(dim=axis, append=z.narrow(axis, -1, 1)) for axis, w in self._axes()]
        return torch.stack(ahead)

    def _divergence(self, dual: Tensor) -> Tensor:
        """The last entry along each axis is always zero, so rolling brings in nothing."""
        parts = [w * (p - p.roll(1, axis)) for p, (axis, w) in zip(dual, self._axes(), strict=True)]
        return torch.stack(parts).sum(0)


@kernel
def _primal(
    cube: Array, dual: Array, across: float, plane: int, row: int, zeros: Array, out: Array
) -> None:
    """One row of ``cube + div(dual)``."""
    x, px, py = cube[plane, row], dual[0, plane, row], dual[1, plane, row]
    above = dual[1, plane, row - 1] if row else zeros
    pz = dual[2, plane, row] if across else zeros
    before = dual[2, plane - 1, row] if across and plane else zeros
    out[0] = x[0] + px[0] + py[0] - above[0] + across * (pz[0] - before[0])
    for i in range(len(out) - 1):
        j = i + 1
        out[j] = x[j] + px[j] - px[i] + py[j] - above[j] + across * (pz[j] - before[j])


@kernel
def _sweep(
    cube: Array,
    numbers: Array,
    isotropic: bool,
    sweeps: int,
    dual: Array,
    out: Array,
    start: int,
    stop: int,
) -> None:
    """Each dual step takes one pass, which keeps two rows of the primal.

    A plane that stands alone takes all its sweeps while it is in the cache.
    """
    weight, across, rate, keep = numbers[0], numbers[1], numbers[2], numbers[3]
    planes, rows, columns = cube.shape
    lines = np.empty((2, planes, columns + 1), cube.dtype)
    zeros, spare = np.zeros(columns, cube.dtype), np.zeros(columns, cube.dtype)
    group = stop - start if across else 1
    for turn in range((stop - start) // group * sweeps):
        first = start + turn // sweeps * group
        for row in range(-1, rows):
            for plane in range(first, first + group):
                below = lines[(row + 1) % 2, plane]
                if row + 1 < rows:
                    _primal(cube, dual, across, plane, row + 1, zeros, below[:columns])
                    below[columns] = below[columns - 1]
                if row < 0:
                    continue
                z = lines[row % 2, plane]
                below = below if row + 1 < rows else z
                after = lines[row % 2, plane + 1] if across and plane + 1 < planes else z
                px, py = dual[0, plane, row], dual[1, plane, row]
                pz = dual[2, plane, row] if across else spare
                for i in range(columns):
                    px[i] = keep * (px[i] + rate * (z[i + 1] - z[i]))
                    py[i] = keep * (py[i] + rate * (below[i] - z[i]))
                for i in range(columns if across else 0):
                    pz[i] = keep * (pz[i] + rate * across * (after[i] - z[i]))
                if isotropic:
                    for i in range(columns):
                        a, b, c = px[i], py[i], pz[i]
                        shrink = weight / np.sqrt(max(a * a + b * b + c * c, weight * weight))
                        px[i], py[i], pz[i] = a * shrink, b * shrink, c * shrink
                else:
                    for i in range(columns):
                        px[i] = min(max(px[i], -weight), weight)
                        py[i] = min(max(py[i], -weight), weight)
                        pz[i] = min(max(pz[i], -weight), weight)
                if turn % sweeps == sweeps - 1:
                    _primal(cube, dual, across, plane, row, zeros, out[plane, row])
