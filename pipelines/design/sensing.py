"""Learn a dictionary and a mask together (Duarte-Carvajalino and Sapiro 2009)."""

import torch
from torch import Tensor
from torch.nn import functional

from snapcube.pipelines.design.tile import Loss
from snapcube.pipelines.design.windows import Windows
from snapcube.recon.sparse.coding import ksvd

_ALPHA = 0.25  # the weight of the patches beside their snapshots
_PATCHES, _ATOMS, _SPARSITY, _PLACES = 4096, 384, 8, 32
_STEPS_A_ROUND = 50


def sensing_loss(windows: Windows) -> Loss:
    """``|G - I|^2``, where G is the Gram matrix of the atoms' snapshots.

    Every so many steps, K-SVD refits the dictionary to the patches and their snapshots together.
    """
    patches, atoms = windows.patches(_PATCHES), torch.zeros(0)

    def joined(values: Tensor, codes: Tensor) -> Tensor:
        return torch.cat([_ALPHA * values.flatten(1), (values * codes).sum(2)], 1)

    def loss(cells: Tensor, step: int) -> Tensor:
        nonlocal atoms
        if step % _STEPS_A_ROUND == 0:
            codes = windows.codes(cells.detach(), 1) / len(windows.waves) ** 0.5
            start = joined(atoms, codes) if step else None
            learned = ksvd(joined(patches, codes), _ATOMS, _SPARSITY, 2 if step else 6, start=start)
            atoms = functional.normalize(torch.from_numpy(learned[:, : patches[0].numel()]))
            atoms = atoms.view(-1, *patches.shape[1:])
        seen = torch.einsum("aik,wik->wai", atoms, windows.codes(cells, _PLACES))
        seen = functional.normalize(seen, dim=2)
        return (seen.mT @ seen).square().sum().log()  # which differs from |G - I|^2 by a constant

    return loss
