"""Priors that lower the rank of groups of similar patches."""

from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from snapcube.cubes.settings import Amount
from snapcube.recon.patches.grid import PatchGrid
from snapcube.recon.patches.grouped import Clean, GroupPrior
from snapcube.recon.patches.shrinkage import shrink_groups
from snapcube.sim.kernels.jit import Array, kernel
from snapcube.sim.kernels.simd import aligned, whole


class WnnmSpec(GroupPrior):
    """Weighted nuclear norm minimisation on groups of similar patches (Gu et al.).

    At a ``strength`` of one, singular values vanish below the largest that noise alone gives.
    """

    def cleaner(self, grid: PatchGrid, cube: Tensor, sigma: Tensor) -> Clean:
        def clean(groups: Array, sigmas: Array, ranks: Array) -> None:
            edge = groups.shape[1] ** 0.5 + grid.size**0.5
            shrink_groups(groups, (sigmas * edge) ** 2 / 4, True, ranks)

        return clean

    @classmethod
    def alone(cls, sigma: float) -> dict[str, Any]:
        patch = 6 if sigma < 0.08 else 7 if sigma < 0.16 else 8
        groups = {"patch": patch, "stride": 3, "members": 100, "window": 64, "taper": 0.8}
        rounds = {"rounds": 9, "thinning": 0.35, "later": 0.6, "feedback": 0.105}
        return groups | rounds | {"strength": 0.58}


class NlttSpec(GroupPrior):
    """Low tensor-train rank of groups of similar patches.

    A group is a tensor of rows, columns, planes and members. It is unfolded into a matrix after the
    rows, the columns and the planes, and each is shrunk in turn.

    Attributes
    ----------
    unfoldings
        The weight of each of the three.
    """

    joint: bool = True
    unfoldings: tuple[Amount, Amount, Amount] = (1.0, 1.0, 1.0)

    def cleaner(self, grid: PatchGrid, cube: Tensor, sigma: Tensor) -> Clean:
        return partial(self._clean, grid)

    def _clean(self, grid: PatchGrid, groups: Array, sigmas: Array, ranks: Array) -> None:
        count, members, _ = groups.shape
        groups -= (mean := groups.mean(1, keepdims=True))
        for rows, weight in zip((grid.side, grid.side**2), self.unfoldings, strict=False):
            if weight:
                unfolded = aligned(count, rows, whole(members * grid.size // rows))
                _unfold(groups, grid.size, unfolded, False)
                shrink_groups(unfolded, weight * rows**0.5 * sigmas**2, False, ranks)
                _unfold(groups, grid.size, unfolded, True)
        strengths = self.unfoldings[2] * min(members, grid.size) ** 0.5 * sigmas**2
        shrink_groups(groups, strengths.astype(np.float32), False, ranks)
        groups += mean


@kernel
def _unfold(groups: Array, size: int, unfolded: Array, back: bool) -> None:
    """A patch's values run through rows, columns and planes, so each unfolding cuts it in runs."""
    count, rows, _ = unfolded.shape
    run = size // rows
    for index in range(count):
        for member in range(groups.shape[1]):
            patch = groups[index, member]
            for row in range(rows):
                source, target = patch[row * run :], unfolded[index, row, member * run :]
                if back:
                    source, target = target, source
                for i in range(run):
                    target[i] = source[i]
