"""Priors that run a trained denoiser on each plane."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from snapcube.cubes.settings import Positive, Whole
from snapcube.recon.networks.denoisers import Acsc, FFDNet
from snapcube.recon.networks.execution import in_pieces
from snapcube.recon.networks.weights import Weights, bundled, trained
from snapcube.recon.priors.spec import PriorSpec, Traits
from snapcube.recon.solvers import Prior
from snapcube.recon.sparse.learned import SMOOTHNESS, Denoiser

_PIXELS_A_CALL = 512 * 512  # on a CPU; the activations of more no longer fit its last cache
_CSC_PIXELS, _CSC_REACH, _RIM = 400 * 400, 24, 8


@dataclass(frozen=True)
class Planewise:
    """With ``rescale``, the cube's whole range is first brought into [0.15, 0.85]."""

    build: Callable[[Weights], Any]
    weights: Path
    rescale: bool = False

    def __post_init__(self) -> None:
        trained(self.build, self.weights, torch.device("cpu"))  # a bad file is reported now

    def __call__(self, cube: Tensor, sigma: float | Tensor) -> Tensor:
        """``sigma`` is a number, or a map that broadcasts to the cube."""
        if not self.rescale:
            return self._denoised(cube, sigma)
        least, most = cube.aminmax()
        gain = 0.7 / (most - least).clamp(min=1e-6)
        return (self._denoised((cube - least) * gain + 0.15, sigma * gain) - 0.15) / gain + least

    def _denoised(self, cube: Tensor, sigma: float | Tensor) -> Tensor:
        network = trained(self.build, self.weights, cube.device)
        images = cube.float()[:, None]
        sigmas = torch.as_tensor(sigma).to(images).expand(cube.shape)[:, None]
        pixels = _PIXELS_A_CALL * (1 if cube.is_cpu else 16)
        count = max(1, pixels // (4 * cube[0].numel()))
        batches = zip(images.split(count), sigmas.split(count), strict=True)
        parts = [in_pieces(network, batch, pixels, network.reach) for batch in batches]
        return torch.cat(parts)[:, 0].to(cube.dtype)


class FFDNetSpec(PriorSpec):
    """The network FFDNet (Zhang, Zuo and Zhang), on each plane.

    Attributes
    ----------
    weights
        A file in place of the bundled one. The published weights also load.
    rescale
        Whether the cube's range is first brought into [0.15, 0.85].
    """

    weights: Path | None = None
    rescale: bool = False

    def make(self) -> Prior:
        return Planewise(FFDNet.sized_for, self.weights or bundled("ffdnet"), self.rescale)

    @property
    def traits(self) -> Traits:
        return Traits(32, takes_maps=True)


class AcscSpec(PriorSpec):
    """Approximate convolutional sparse coding (Sreter and Giryes), on each plane.

    Attributes
    ----------
    weights
        A file in place of the bundled one.
    """

    weights: Path | None = None

    def make(self) -> Prior:
        return Planewise(Acsc.sized_for, self.weights or bundled("acsc"))

    @property
    def traits(self) -> Traits:
        return Traits(32, takes_maps=True)


class CscSpec(PriorSpec):
    """Convolutional sparse coding of each plane, by a few steps of ADMM from zero (Wohlberg).

    Attributes
    ----------
    weights
        A file in place of the bundled one.
    smoothness
        The cost of gradients in the smooth part, which the filters need not code.
    beta
        Multiplies the learned bend of the logarithmic penalty.
    rho
        Multiplies ADMM's learned rho.
    steps
        The steps of ADMM in each call.
    """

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
            parts = scaled.split(max(1, _CSC_PIXELS // cube[0].numel()))
            found = [in_pieces(noise, [part], _CSC_PIXELS, _CSC_REACH) for part in parts]
            return cube - sigma * torch.cat(found).to(cube)

        return denoised

    @property
    def traits(self) -> Traits:
        return Traits(_CSC_REACH)
