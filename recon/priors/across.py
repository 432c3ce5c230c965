"""Let a grey prior use what planes have in common, by working on their cosine transform."""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from snapcube.cubes.settings import Positive, Whole
from snapcube.recon.patches.canvas import grid_turn
from snapcube.recon.priors.spec import AnyPrior, PriorSpec
from snapcube.recon.solvers import Prior
from snapcube.recon.statistics import cosines


class Spec(PriorSpec):
    prior: AnyPrior
    planes: Annotated[Whole, Field(ge=1)] | None = None
    differences: Positive = 1.0

    def make(self) -> Prior:
        return Across(self.prior.make(), self.prior.make(), self.planes, self.differences)

    @property
    def joins_planes(self) -> bool:
        return True

    @property
    def reach(self) -> int:
        return self.prior.reach

    @property
    def copies(self) -> int:
        return 3 + self.prior.copies


@dataclass(frozen=True)
class Across:
    """Transform runs of ``planes``, or all. The runs move whenever sigma does.

    For three colours that gives brightness and two opponent colours. All but the means are denoised
    at ``differences`` times sigma.
    """

    for_means: Prior
    for_others: Prior
    planes: int | None = None
    differences: float = 1.0

    def __call__(self, cube: Tensor, sigma: float) -> Tensor:
        count, run = len(cube), min(self.planes or len(cube), len(cube))
        if run == 1:
            return self.for_means(cube, sigma)
        level = float(torch.as_tensor(sigma).max())
        shift = grid_turn(level) % run if run < count and level else 0
        edges = sorted({0, *range(shift, count, run), count})
        blocks = [cosines(n, n).T for n in torch.tensor(edges).diff().tolist()]
        transform = torch.block_diag(*blocks).to(cube)
        mixed, means = torch.tensordot(transform, cube, 1), edges[:-1]
        others = sorted(set(range(count)) - set(means))
        mixed[means] = self.for_means(mixed[means] / run**0.5, sigma / run**0.5) * run**0.5
        if others:
            mixed[others] = self.for_others(mixed[others] + 0.5, sigma * self.differences) - 0.5
        return torch.tensordot(transform.T, mixed, 1)  # type: ignore[no-any-return]
