"""What the priors on groups of similar patches share: matching, and rounds of denoising."""

from collections.abc import Callable
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from snapcube.cubes.settings import Amount, Positive, Whole
from snapcube.recon.patches.grid import PatchGrid, grid_turn
from snapcube.recon.patches.matching import Grouping
from snapcube.recon.priors.spec import PriorSpec, Traits
from snapcube.recon.solvers import Prior
from snapcube.sim.kernels.jit import Array

# Denoises ``(group, member, value)`` in place, at these sigmas, and sets each group's rank.
Clean = Callable[[Array, Array, Array], None]


class GroupPrior(PriorSpec, Grouping):
    """A prior on groups of patches. It has no state, and its grid moves whenever sigma does.

    Attributes
    ----------
    strength
        Multiplies sigma.
    rounds
        How often the picture is denoised in each call.
    feedback
        Each later round first adds back this share of what has been removed.
    later
        It works at this many times the noise that is estimated to remain.
    thinning
        The last round's share of the members.
    """

    strength: Positive = 1.0
    rounds: Annotated[Whole, Field(ge=1, le=100)] = 1
    feedback: Annotated[Amount, Field(le=1)] = 0.1
    later: Positive = 0.54
    thinning: Annotated[Positive, Field(le=1)] = 1.0

    def cleaner(self, grid: PatchGrid, cube: Tensor, sigma: Tensor) -> Clean:
        raise NotImplementedError

    def guide(self, cube: Tensor, sigma: Tensor) -> Tensor:
        """The picture on which patches are matched."""
        return cube

    def make(self) -> Prior:
        return self._denoised

    @property
    def traits(self) -> Traits:
        copies = 6 + (0 if self.joint else self.members // min(self.stride, self.patch) ** 2)
        return Traits(self.window // 2 + self.patch + 8, copies, True, self.joint or self.depth > 0)

    def _denoised(self, cube: Tensor, sigma: float | Tensor) -> Tensor:
        level = torch.as_tensor(sigma).to(cube)
        if not level.any():
            return cube
        grid, turn = self.grid(cube), grid_turn(float(level.max()))
        clean, estimate = self.cleaner(grid, cube, level), cube
        for index in range(self.rounds):
            noisy = estimate.lerp(cube, self.feedback) if index else cube
            share = self.thinning ** (index / max(self.rounds - 1, 1))
            fewer = self.model_copy(update={"members": max(1, round(share * self.members))})
            members = fewer.match(self.guide(noisy, level), turn + index)
            if index or level.ndim:
                left = grid.at(level**2 - (cube - noisy) ** 2, members[:, 0])
                sigmas = abs(left) ** 0.5 * (self.later if index else 1)
            else:
                sigmas = level.cpu().float().numpy().repeat(len(members))
            estimate = self._round(grid, clean, noisy, members, self.strength * sigmas)
        return estimate

    def _round(
        self, grid: PatchGrid, clean: Clean, cube: Tensor, members: Array, sigmas: Array
    ) -> Tensor:
        def change(groups: Array, weights: Array, which: slice) -> None:
            clean(groups, sigmas[which], weights)
            weights[:] = 1 / (1 + weights)  # a group that keeps less has less noise left in it

        return grid.changed(cube, members, change, self.taper)
