"""Super-resolution by convolutional sparse coding (Gu et al. 2015)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from snapcube.recon.sparse.convolutional import Coder, Filters

SCALES = (2, 3, 4)
PENALTY, SMOOTHNESS = 0.02, 5.0
_STEPS = 25


class Upscaler(Filters):
    """Codes of the small picture are mapped to new ones, which large filters turn into detail.

    That detail is added to the bicubic enlargement. A large filter is stored as its phases.
    """

    def __init__(self, count: int = 160, side: int = 5) -> None:
        super().__init__(count, side)
        self.reach = 4 * side
        self.maps = nn.ParameterDict({str(scale): torch.eye(count) for scale in SCALES})
        self.large = nn.ParameterDict(
            {str(scale): torch.zeros(scale**2, count, side + 2, side + 2) for scale in SCALES}
        )

    @property
    def atoms(self) -> Tensor:
        """Free to have a mean, most of these small filters would learn nothing else."""
        flat = self.filters.flatten(1)
        return functional.normalize(flat - flat.mean(1, keepdim=True)).view_as(self.filters)

    def codes(self, images: Tensor) -> Tensor:
        """Those that bear on the ``(n, 1, y, x)`` images, which are first extended."""
        side, rim = self.filters.shape[-1], 8
        wide = functional.pad(images.cpu(), [rim + side] * 4, "replicate")[:, 0]
        coder = Coder(self.atoms.detach().cpu(), wide, PENALTY, SMOOTHNESS)
        coder.run(_STEPS)
        kept = slice(rim, 1 - rim - side)
        return coder.codes()[..., kept, kept].to(images.device, memory_format=torch.channels_last)

    @staticmethod
    def detail(codes: Tensor, mapping: Tensor, large: Tensor) -> Tensor:
        """``(n, phase, y, x)``. The map is linear, so it is applied to the filters."""
        return functional.conv2d(codes, torch.einsum("pmyx,mk->pkyx", large, mapping))

    def forward(self, images: Tensor, scale: int) -> Tensor:
        """``(n, phase, y, x)``: what the bicubic enlargement lacks."""
        return self.detail(self.codes(images), self.maps[str(scale)], self.large[str(scale)])
