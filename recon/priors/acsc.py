"""Approximate convolutional sparse coding: a few learned steps on each plane."""

from pathlib import Path

from snapcube.recon.networks.planewise import Planewise
from snapcube.recon.networks.unrolled import Acsc
from snapcube.recon.networks.weights import bundled
from snapcube.recon.priors.spec import PriorSpec
from snapcube.recon.solvers import Prior


class Spec(PriorSpec):
    weights: Path | None = None

    def make(self) -> Prior:
        return Planewise(Acsc.sized_for, self.weights or bundled("acsc"))

    @property
    def takes_maps(self) -> bool:
        return True

    @property
    def reach(self) -> int:
        return 32
