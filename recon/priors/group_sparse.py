"""Similar patches share one support, found by simultaneous OMP (Mairal et al. 2009)."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field
from torch import Tensor

from snapcube.cubes.errors import InputError
from snapcube.cubes.settings import Amount, Positive, Whole
from snapcube.recon.patches.canvas import Canvas, at_least
from snapcube.recon.patches.grouped import Clean, GroupPrior
from snapcube.recon.priors import dictionary
from snapcube.recon.solvers import Prior
from snapcube.recon.sparse.pursuit import Pursuit
from snapcube.sim.jit import Array


class Spec(GroupPrior):
    """The members' codes are drawn towards their mean, as if under ``pull`` times the noise."""

    weights: Path | None = None
    strength: Positive = 0.92
    members: Annotated[Whole, Field(ge=1, le=256)] = 16
    sparsity: Annotated[Whole, Field(ge=1, le=256)] = 40
    pull: Amount = 0.8
    pilot: Annotated[Amount, Field(le=1)] = 0.0  # the share of a first denoising in the guide
    adapt: Annotated[Whole, Field(ge=0, le=1000)] = 0

    @classmethod
    def alone(cls, sigma: float) -> dict[str, Any]:
        return {
            "stride": 2,
            "window": 48,
            "taper": 0.4,
            "adapt": 10,
            "pilot": 0.55,
            "members": 22,
            "strength": 0.965,
        }

    def make(self) -> Prior:
        _, channels, side, _ = self._coder.model().atoms.shape
        if (side, channels, self.joint) != (self.patch, 1, False):
            raise InputError(
                f"{self.weights or 'the bundled dictionary'}: group-sparse takes grey atoms of its "
                f"patch size, {self.patch}, but these have {side} pixels a side and {channels} "
                "channels. Set 'patch', and not 'joint'."
            )
        return super().make()

    def guide(self, cube: Tensor, sigma: Tensor) -> Tensor:
        if not self.pilot:
            return cube
        first = dictionary.Spec(name="dictionary", weights=self.weights, stride=2).make()
        return cube.lerp(first(cube, sigma), self.pilot)  # type: ignore[arg-type]

    def cleaner(self, canvas: Canvas, cube: Tensor, sigma: Tensor) -> Clean:
        pursuit = Pursuit(self._coder.atoms_for(canvas, cube, sigma))

        def clean(groups: Array, sigmas: Array, ranks: Array) -> None:
            values = groups[..., : canvas.size]
            values -= (means := values.mean(2, keepdims=True))
            errors = (canvas.size - 1) * groups.shape[1] * sigmas**2
            codes = pursuit.code(groups, self.sparsity, errors, noise=(self.pull * sigmas) ** 2)
            pursuit.rebuild(codes, groups)
            values += means
            ranks[:] = codes.counts

        return clean

    @property
    def _coder(self) -> dictionary.Spec:
        return dictionary.Spec(name="dictionary", weights=self.weights, adapt=self.adapt)

    def _denoised(self, cube: Tensor, sigma: float | Tensor) -> Tensor:
        if isinstance(sigma, Tensor):
            sigma = at_least(sigma.expand(cube.shape), self.patch)
        clean = super()._denoised(at_least(cube, self.patch), sigma)
        return clean[:, : cube.shape[1], : cube.shape[2]]
