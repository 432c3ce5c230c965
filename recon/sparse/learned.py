"""Models made of a few steps of convolutional sparse coding.

Their filters and penalty are learned through those steps, which then serve better than a whole
solve does. A filter's length is free, and acts as its weight in the penalty.
"""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from snapcube.recon.networks.denoisers import MOST_CHANGE
from snapcube.recon.networks.weights import Weights
from snapcube.recon.sparse.convolutional import Coder, TracedCoder

SMOOTHNESS = 5.0
SCALES = (2, 3, 4)


class Filters(nn.Module):
    start: tuple[float, float, float]  # the penalty, its beta and rho, before training

    def __init__(self, count: int, side: int) -> None:
        super().__init__()
        noise = torch.randn(count, side * side)
        noise = functional.normalize(noise - noise.mean(1, keepdim=True)) / count**0.5
        self.filters = nn.Parameter(noise.view(count, 1, side, side))
        self.numbers = nn.Parameter(torch.tensor(self.start).log() / 2)  # to learn twice as fast

    @classmethod
    def sized_for(cls, state: Weights) -> Self:
        count, _, side, _ = state["filters"].shape
        return cls(count, side)

    @property
    def atoms(self) -> Tensor:
        return self.filters

    def coder(
        self, planes: Tensor, smoothness: float = SMOOTHNESS, beta: float = 1, rho: float = 1
    ) -> Coder:
        """For ``(n, y, x)`` on the CPU. ``beta`` and ``rho`` multiply the learned values."""
        numbers = (2 * self.numbers.cpu()).exp() * torch.tensor([1, beta, rho])
        penalty, beta, rho = numbers if numbers.requires_grad else numbers.tolist()
        if numbers.requires_grad:
            return TracedCoder(self.filters.cpu(), planes, penalty, smoothness, rho, beta)
        return Coder(self.filters.detach().cpu(), planes, penalty, smoothness, rho, beta)


class Denoiser(Filters):
    start, steps = (1, 0.3, 1), 2

    def forward(self, planes: Tensor, steps: int = steps, **changes: float) -> Tensor:
        """The noise of ``(n, y, x)``, whose sigma is one and whose edges wrap around."""
        noise = self.coder(planes, **changes).run(steps)
        return noise if self.training else noise.clamp_(-MOST_CHANGE, MOST_CHANGE)


class Upscaler(Filters):
    """Super-resolution (Gu et al. 2015).

    Codes of the small picture are mapped to new ones, which large filters turn into detail. That
    is added to the bicubic enlargement. A large filter is stored as its phases.
    """

    start, steps = (0.01, 0.1, 0.7), 4

    def __init__(self, count: int, side: int) -> None:
        super().__init__(count, side)
        self.reach = 4 * side
        self.maps = nn.ParameterDict({str(scale): torch.eye(count) for scale in SCALES})
        self.maps.requires_grad_(False)  # they lie on a simplex, which Adam would leave
        self.large = nn.ParameterDict(
            {str(scale): torch.zeros(scale**2, count, 3, 3) for scale in SCALES}
        )

    def codes(self, images: Tensor) -> Tensor:
        """Those that are centred on the ``(n, 1, y, x)`` images, or within a pixel of them."""
        side = self.filters.shape[-1]
        coder = self.coder(functional.pad(images.cpu(), [side] * 4, "replicate")[:, 0])
        coder.run(self.steps)
        kept = slice(side - side // 2 - 1, 1 - side - side // 2)
        return coder.codes()[..., kept, kept].to(images.device, memory_format=torch.channels_last)

    @staticmethod
    def detail(codes: Tensor, mapping: Tensor, large: Tensor) -> Tensor:
        """``(n, phase, y, x)``. The map is linear, so it is applied to the filters."""
        return functional.conv2d(codes, torch.einsum("pmyx,mk->pkyx", large, mapping))

    def forward(self, images: Tensor, scale: int) -> Tensor:
        """``(n, phase, y, x)``: what the bicubic enlargement lacks."""
        return self.detail(self.codes(images), self.maps[str(scale)], self.large[str(scale)])
