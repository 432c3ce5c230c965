"""A few steps of convolutional sparse coding, with filters and penalty learned for denoising."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from snapcube.recon.sparse.convolutional import Coder, Filters, TracedCoder

RIM = 8  # pixels that the periodic edges spoil
STEPS, SMOOTHNESS = 2, 5.0
_MOST_CHANGE = 5  # sigmas. Unbounded, its small errors at a low sigma build up inside a solver.


class Denoiser(Filters):
    """Trained through these few steps, it denoises better than a whole solve does.

    A filter's length is free, and acts as its weight in the penalty.
    """

    def __init__(self, count: int = 64, side: int = 8) -> None:
        super().__init__(count, side)
        noise = torch.randn(count, side * side)
        noise = functional.normalize(noise - noise.mean(1, keepdim=True)) / count**0.5
        self.filters = nn.Parameter(noise.view(count, 1, side, side))
        # Half the logarithms of the penalty, its beta (both in sigmas) and rho.
        self.numbers = nn.Parameter(torch.tensor([1, 0.3, 1]).log() / 2)

    def forward(
        self,
        planes: Tensor,
        smoothness: float = SMOOTHNESS,
        beta: float = 1,
        rho: float = 1,
        steps: int = STEPS,
    ) -> Tensor:
        """The noise of ``(n, y, x)``, whose sigma is one. ``beta`` and ``rho`` scale the learned."""
        numbers = (2 * self.numbers.cpu()).exp() * torch.tensor([1, beta, rho])
        penalty, beta, rho = numbers if self.training else numbers.tolist()
        coder = TracedCoder if self.training else Coder
        noise = coder(self.filters.cpu(), planes, penalty, smoothness, rho, beta).run(steps)
        return noise if self.training else noise.clamp_(-_MOST_CHANGE, _MOST_CHANGE)
