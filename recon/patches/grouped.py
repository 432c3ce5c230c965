"""What the priors on groups of similar patches share: matching, and rounds of denoising."""

from collections.abc import Callable
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from snapcube.cubes.settings import Amount, Positive, Whole
from snapcube.recon.patches.canvas import Canvas, grid_turn
from snapcube.recon.patches.matching import Grouping
from snapcube.recon.priors.spec import PriorSpec
from snapcube.recon.solvers import Prior
from snapcube.sim.jit import Array

# Denoises ``(group, member, value)`` in place, at these sigmas, and sets each group's rank.
Clean = Callable[[Array, Array, Array], None]


class GroupPrior(PriorSpec, Grouping):
    """Each of the ``rounds`` adds back a share ``feedback`` of what the last one removed.

    It then works at ``later`` times the noise that is estimated to remain (Gu et al. 2014). Sigma
    may be a map. The prior has no state, and its grid of patches moves whenever sigma does.
    """

    strength: Positive = 1.0
    rounds: Annotated[Whole, Field(ge=1, le=100)] = 1
    feedback: Annotated[Amount, Field(le=1)] = 0.1
    later: Positive = 0.54
    thinning: Annotated[Positive, Field(le=1)] = 1.0  # the last round's share of the members

    def cleaner(self, canvas: Canvas, cube: Tensor, sigma: Tensor) -> Clean:
        raise NotImplementedError

    def guide(self, cube: Tensor, sigma: Tensor) -> Tensor:
        """The picture on which patches are matched."""
        return cube

    def make(self) -> Prior:
        return self._denoised

    @property
    def takes_maps(self) -> bool:
        return True

    @property
    def joins_planes(self) -> bool:
        return self.joint or self.depth > 0

    @property
    def reach(self) -> int:
        return self.window // 2 + self.patch + 8

    @property
    def copies(self) -> int:
        return 6 + (0 if self.joint else self.members // min(self.stride, self.patch) ** 2)

    def _denoised(self, cube: Tensor, sigma: float | Tensor) -> Tensor:
        level = torch.as_tensor(sigma).to(cube)
        if not level.any():
            return cube
        canvas, turn = self.canvas(cube), grid_turn(float(level.max()))
        clean, estimate = self.cleaner(canvas, cube, level), cube
        for index in range(self.rounds):
            noisy = estimate.lerp(cube, self.feedback) if index else cube
            share = self.thinning ** (index / max(self.rounds - 1, 1))
            fewer = self.model_copy(update={"members": max(1, round(share * self.members))})
            members = fewer.match(self.guide(noisy, level), turn + index)
            if index or level.ndim:
                left = canvas.at(level**2 - (cube - noisy) ** 2, members[:, 0])
                sigmas = abs(left) ** 0.5 * (self.later if index else 1)
            else:
                sigmas = level.cpu().float().numpy().repeat(len(members))
            estimate = self._round(canvas, clean, noisy, members, self.strength * sigmas)
        return estimate

    def _round(
        self, canvas: Canvas, clean: Clean, cube: Tensor, members: Array, sigmas: Array
    ) -> Tensor:
        def change(groups: Array, weights: Array, which: slice) -> None:
            clean(groups, sigmas[which], weights)
            weights[:] = 1 / (1 + weights)  # a group that keeps less has less noise left in it

        return canvas.changed(cube, members, change, self.taper)
