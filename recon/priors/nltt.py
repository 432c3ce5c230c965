"""Non-local low tensor-train rank (Wang, Han, Wang and Zhao)."""

from functools import partial

import numpy as np
from torch import Tensor

from snapcube.cubes.settings import Amount
from snapcube.recon.patches.canvas import Canvas
from snapcube.recon.patches.grouped import Clean, GroupPrior
from snapcube.recon.patches.shrinkage import shrink_groups
from snapcube.sim.jit import Array, kernel
from snapcube.sim.lanes import aligned, whole


class Spec(GroupPrior):
    """A group is a tensor of rows x columns x planes x members, with three unfoldings.

    They part it after the rows, the columns and the planes. Each is shrunk in turn, with C in
    proportion to the root of its shorter side, and to its entry of ``unfoldings``.
    """

    joint: bool = True
    unfoldings: tuple[Amount, Amount, Amount] = (1.0, 1.0, 1.0)

    def cleaner(self, canvas: Canvas, cube: Tensor, sigma: Tensor) -> Clean:
        return partial(self._clean, canvas)

    def _clean(self, canvas: Canvas, groups: Array, sigmas: Array, ranks: Array) -> None:
        count, members, _ = groups.shape
        groups -= (mean := groups.mean(1, keepdims=True))
        for rows, weight in zip((canvas.side, canvas.side**2), self.unfoldings, strict=False):
            if weight:
                unfolded = aligned(count, rows, whole(members * canvas.size // rows))
                _unfold(groups, canvas.size, unfolded, False)
                shrink_groups(unfolded, weight * rows**0.5 * sigmas**2, False, ranks)
                _unfold(groups, canvas.size, unfolded, True)
        strengths = self.unfoldings[2] * min(members, canvas.size) ** 0.5 * sigmas**2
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
