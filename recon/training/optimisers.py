"""The optimisers: Muon for a network's wide convolutions, and Adam for all else."""

from collections import defaultdict

import torch
from torch import Tensor, nn

from snapcube.recon.networks.execution import reduced_precision

_LEAST_CHANNELS = 16  # a layer with fewer is an input or an output, and suits Adam better


def optimisers(network: nn.Module) -> list[torch.optim.Optimizer]:
    """Optimisers that cover every parameter between them, and take the same learning rate."""
    hidden: list[Tensor] = []
    others: list[Tensor] = []
    layers = (m for m in network.modules() if isinstance(m, nn.Conv2d | nn.ConvTranspose2d))
    kernels = {id(layer.weight) for layer in layers}
    for weight in network.parameters():
        wide = id(weight) in kernels and min(weight.shape[:2]) >= _LEAST_CHANNELS
        (hidden if wide else others).append(weight)
    return [Muon([{"params": hidden}], {"lr": 0.0}), torch.optim.Adam(others, betas=(0.9, 0.99))]


class Muon(torch.optim.Optimizer):
    """Nesterov momentum with all its singular values set to about one (Jordan et al. 2024).

    torch's own takes no convolution kernels, and is newer than the oldest torch we support.
    Kernels of one shape are worked on together, since a GPU is idle between small calls.
    """

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            alike = defaultdict(list)
            for weight in group["params"]:
                alike[weight.shape].append(weight)
            for weights in alike.values():
                gradients = torch.stack([weight.grad for weight in weights])
                momenta = self.state[weights[0]].setdefault("momenta", torch.zeros_like(gradients))
                momenta.lerp_(gradients, 0.05)
                updates = _orthogonalised(gradients.lerp_(momenta, 0.95).flatten(2))
                size = 0.2 * max(updates.shape[1:]) ** 0.5  # which matches the size of Adam's steps
                for weight, update in zip(weights, updates.reshape(momenta.shape), strict=True):
                    weight.mul_(1 - 0.04 * group["lr"]).sub_(update, alpha=group["lr"] * size)


def _orthogonalised(matrices: Tensor) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT
    x: Tensor = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    with reduced_precision(x.device):
        for _ in range(5):  # Newton-Schulz steps, with the authors' coefficients
            gram = x @ x.mT
            cubic = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
            x = torch.baddbmm(x, cubic, x, beta=3.4445)
    return x.float()
