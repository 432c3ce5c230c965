"""Convolutional sparse coding of each plane, beside a smooth part."""

from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from snapcube.cubes.settings import Positive, Whole
from snapcube.recon.networks.pieces import in_pieces
from snapcube.recon.networks.weights import bundled, trained
from snapcube.recon.priors.spec import PriorSpec
from snapcube.recon.solvers import Prior
from snapcube.recon.sparse.convolutional import Coder, Filters

_PIXELS_A_CALL, _RIM = 600 * 600, 8


class Spec(PriorSpec):
    """The penalty and its ``beta`` are multiples of sigma. Each call starts ADMM from zero."""

    weights: Path | None = None
    strength: Positive = 2.0
    smoothness: Positive = 8.0
    beta: Positive = 7.5
    rho: Positive = 1.9
    steps: Annotated[Whole, Field(ge=1, le=10_000)] = 5

    @classmethod
    def alone(cls, planes: int, sigma: float) -> dict[str, Any]:
        return {"steps": 25, "strength": 2.85, "smoothness": 3.3, "rho": 15, "beta": 3.6}

    def make(self) -> Prior:
        path = self.weights or bundled("csc")
        filters = trained(Filters.sized_for, path, torch.device("cpu")).atoms

        def denoised(cube: Tensor, sigma: float) -> Tensor:
            def coded(planes: Tensor) -> Tensor:
                wide = functional.pad(planes, [_RIM] * 4, "replicate")
                coder = Coder(
                    filters,
                    wide,
                    self.strength * sigma,
                    self.smoothness,
                    self.rho,
                    self.beta * sigma,
                )
                return planes - coder.run(self.steps)[:, _RIM:-_RIM, _RIM:-_RIM]

            if not sigma:
                return cube
            parts = cube.detach().cpu().float().split(max(1, _PIXELS_A_CALL // cube[0].numel()))
            clean = [in_pieces(coded, [part], _PIXELS_A_CALL, self.reach) for part in parts]
            return torch.cat(clean).to(cube)

        return denoised

    @property
    def reach(self) -> int:
        return 24
