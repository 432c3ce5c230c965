"""Several priors, one after another."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field
from torch import Tensor

from snapcube.recon.priors.spec import AnyPrior, PriorSpec
from snapcube.recon.solvers import Prior


class Spec(PriorSpec):
    priors: Annotated[tuple[AnyPrior, ...], Field(min_length=1)]

    def make(self) -> Prior:
        return Chain([prior.make() for prior in self.priors])

    @property
    def joins_planes(self) -> bool:
        return any(prior.joins_planes for prior in self.priors)

    @property
    def reach(self) -> int:
        return max(prior.reach for prior in self.priors)

    @property
    def copies(self) -> int:
        return sum(prior.copies for prior in self.priors)


@dataclass
class Chain:
    priors: list[Prior]

    def __call__(self, cube: Tensor, sigma: float) -> Tensor:
        for prior in self.priors:
            cube = prior(cube, sigma)
        return cube
