"""Run a grey denoising network on each plane of a cube."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from snapcube.recon.networks.pieces import in_pieces
from snapcube.recon.networks.weights import State, trained

_PIXELS_A_CALL = 512 * 512  # on a CPU; the activations of more no longer fit its last cache


@dataclass(frozen=True)
class Planewise:
    """With ``rescale``, the cube's whole range is first brought into [0.15, 0.85]."""

    build: Callable[[State], Any]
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
        parts = [
            in_pieces(network, part, pixels, network.reach)
            for part in zip(images.split(count), sigmas.split(count), strict=True)
        ]
        return torch.cat(parts)[:, 0].to(cube.dtype)
