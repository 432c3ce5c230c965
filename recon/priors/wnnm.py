"""Weighted nuclear norm minimisation on groups of similar patches (Gu et al. 2014)."""

from typing import Any

from torch import Tensor

from snapcube.recon.patches.canvas import Canvas
from snapcube.recon.patches.grouped import Clean, GroupPrior
from snapcube.recon.patches.shrinkage import shrink_groups
from snapcube.sim.jit import Array


class Spec(GroupPrior):
    """At a ``strength`` of one, singular values vanish below the largest that noise alone gives."""

    def cleaner(self, canvas: Canvas, cube: Tensor, sigma: Tensor) -> Clean:
        def clean(groups: Array, sigmas: Array, ranks: Array) -> None:
            edge = groups.shape[1] ** 0.5 + canvas.size**0.5
            shrink_groups(groups, (sigmas * edge) ** 2 / 4, True, ranks)

        return clean

    @classmethod
    def alone(cls, sigma: float) -> dict[str, Any]:
        patch = 6 if sigma < 0.08 else 7 if sigma < 0.16 else 8
        return {
            "patch": patch,
            "stride": 3,
            "members": 100,
            "window": 64,
            "rounds": 9,
            "thinning": 0.35,
            "strength": 0.58,
            "later": 0.6,
            "feedback": 0.105,
            "taper": 0.8,
        }
