"""Convolutional sparse coding of each plane, beside a smooth part."""

from pathlib import Path
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from snapcube.cubes.settings import Positive, Whole
from snapcube.recon.networks.pieces import in_pieces
from snapcube.recon.networks.weights import bundled, trained
from snapcube.recon.priors.spec import PriorSpec
from snapcube.recon.solvers import Prior
from snapcube.recon.sparse.learned import SMOOTHNESS, Denoiser

_PIXELS_A_CALL, _RIM = 400 * 400, 8


class Spec(PriorSpec):
    """``beta`` and ``rho`` multiply the learned values. Each call starts ADMM from zero."""

    weights: Path | None = None
    smoothness: Positive = SMOOTHNESS
    beta: Positive = 1.0
    rho: Positive = 1.0
    steps: Annotated[Whole, Field(ge=1, le=10_000)] = Denoiser.steps

    def make(self) -> Prior:
        model = trained(Denoiser.sized_for, self.weights or bundled("csc"), torch.device("cpu"))
        options = self.model_dump(exclude={"name", "weights"})

        def noise(planes: Tensor) -> Tensor:
            wide = functional.pad(planes, [_RIM] * 4, "replicate")
            found: Tensor = model(wide, **options)
            return found[:, _RIM:-_RIM, _RIM:-_RIM]

        def denoised(cube: Tensor, sigma: float) -> Tensor:
            if not sigma:
                return cube
            scaled = cube.detach().cpu().float() / sigma
            parts = scaled.split(max(1, _PIXELS_A_CALL // cube[0].numel()))
            found = [in_pieces(noise, [part], _PIXELS_A_CALL, self.reach) for part in parts]
            return cube - sigma * torch.cat(found).to(cube)

        return denoised

    @property
    def reach(self) -> int:
        return 24
