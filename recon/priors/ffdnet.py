"""FFDNet as a prior: each plane is denoised by itself."""

from pathlib import Path

from snapcube.recon.networks.ffdnet import FFDNet
from snapcube.recon.networks.planewise import Planewise
from snapcube.recon.networks.weights import bundled
from snapcube.recon.priors.spec import PriorSpec
from snapcube.recon.solvers import Prior


class Spec(PriorSpec):
    weights: Path | None = None
    rescale: bool = False

    def make(self) -> Prior:
        return Planewise(FFDNet.sized_for, self.weights or bundled("ffdnet"), self.rescale)

    @property
    def takes_maps(self) -> bool:
        return True

    @property
    def reach(self) -> int:
        return 32
