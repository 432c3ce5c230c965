"""A loss for spectra: the error of a linear reconstruction, which has a closed form."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from snapcube.pipelines.design.tile import Loss
from snapcube.pipelines.design.windows import SIDE, Windows

_KINDS, _PATCHES, _PLACES = 8, 16_384, 4
_SLACK = 1e-4  # of a window's fine detail: what a real solver leaves unused counts as noise


def linear_loss(windows: Windows) -> Loss:
    """The error of the best linear reconstruction of a window, given which kind of scene it holds.

    Kinds are edges of each direction, textures and smooth parts. A solver's prior in effect finds
    the kind, and this error has a closed form, so its gradient has little noise.
    """
    patches = windows.patches(_PATCHES)
    # A solver finds broad colour from far around, so in a window it is fine colour that is scarce.
    orders = torch.arange(1, patches.shape[2])
    patches[..., 1:] *= orders / 20 if windows.tile.geometry.shears else orders**0.5
    kinds = _kinds(patches, windows.rng)
    moments = torch.stack(
        [(some := patches[kinds == k].flatten(1)).T @ some / len(some) for k in kinds.unique()]
    )
    shares, totals = (
        kinds.unique(return_counts=True)[1] / len(kinds),
        moments.diagonal(0, 1, 2).sum(1),
    )
    pixels, count = patches.shape[1:]
    both = torch.stack([moments, moments @ moments]).view(2, -1, pixels, count, pixels, count)
    both = both.permute(1, 2, 3, 0, 5, 4).contiguous()
    floors = windows.noise**2 + _SLACK * patches.new_tensor(
        [patches[kinds == k][..., 0].square().mean() for k in kinds.unique()]
    )

    def loss(cells: Tensor, _step: int) -> Tensor:
        codes = windows.codes(cells, len(moments) * _PLACES).reshape(
            len(moments), _PLACES, pixels, count
        )
        half = (codes.transpose(1, 2) @ both.flatten(3)).view(-1, pixels, _PLACES, 2, count, pixels)
        seen, weighted = (half * codes.mT[:, None, :, None]).sum(4).permute(3, 0, 2, 1, 4).double()
        seen = seen + floors[:, None, None, None] * torch.eye(pixels)
        errors = totals[:, None] - torch.linalg.solve(seen, weighted).diagonal(0, 2, 3).sum(2)
        return (shares @ errors.clamp(min=1e-12).sqrt().mean(1).float()).log()  # type: ignore[no-any-return]

    return loss


def _kinds(patches: Tensor, rng: np.random.Generator) -> Tensor:
    """k-means on the directions in which patches change, through space and colour."""
    cubes = patches.view(len(patches), SIDE, SIDE, -1)
    grey, first = cubes[..., 0], cubes[:, 1:, 1:, min(1, cubes.shape[3] - 1)]
    rest = cubes[..., 1:].std((1, 2)).norm(dim=1) if cubes.shape[3] > 1 else torch.zeros(len(cubes))
    slopes = torch.stack(
        [
            grey.diff(dim=1)[..., 1:],
            grey.diff(dim=2)[:, 1:],
            first - first.mean((1, 2), keepdim=True),
        ],
        1,
    ).flatten(2)
    structure = (slopes @ slopes.mT).flatten(1)
    size = structure.norm(dim=1, keepdim=True)
    features = torch.cat(
        [
            functional.normalize(structure),
            0.12 * (size + 1e-4).log(),
            0.2 * (rest[:, None] + 3e-3).log(),
        ],
        1,
    )
    centres = features[rng.choice(len(features), _KINDS, replace=False)]
    for _ in range(15):
        kinds = torch.cdist(features, centres).argmin(1)
        centres = functional.normalize(functional.one_hot(kinds, _KINDS).T.float(), 1) @ features
    return kinds
