"""The optimiser: orthogonalised momentum for hidden convolutions, and Adam for the rest."""

import torch
from torch import Tensor, nn

from snapcube.recon.networks.precision import reduced_precision

_LEAST_CHANNELS = 16  # a layer with fewer is an input or an output, and suits Adam better


def optimisers(network: nn.Module) -> list[torch.optim.Optimizer]:
    """Optimisers that cover every parameter between them, and take the same learning rate."""
    hidden: list[Tensor] = []
    others: list[Tensor] = []
    layers = (
        each for each in network.modules() if isinstance(each, nn.Conv2d | nn.ConvTranspose2d)
    )
    kernels = {id(layer.weight) for layer in layers}
    for weight in network.parameters():
        wide = id(weight) in kernels and min(weight.shape[:2]) >= _LEAST_CHANNELS
        (hidden if wide else others).append(weight)
    return [Muon([{"params": hidden}], {"lr": 0.0}), torch.optim.Adam(others, betas=(0.9, 0.99))]


class Muon(torch.optim.Optimizer):
    """Nesterov momentum with all its singular values set to about one (Jordan et al. 2024).

    torch's own takes no convolution kernels, and is newer than the oldest torch we support.
    """

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                momentum.lerp_(weight.grad, 0.05)
                update = _orthogonalised(weight.grad.lerp(momentum, 0.95).flatten(1))
                size = 0.2 * max(update.shape) ** 0.5  # which matches the size of Adam's steps
                weight.mul_(1 - 0.04 * group["lr"])
                weight.sub_(update.view(weight.shape), alpha=group["lr"] * size)


def _orthogonalised(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T).T.contiguous()
    x: Tensor = matrix / (matrix.norm() + 1e-12)
    with reduced_precision(x.device):
        for _ in range(5):  # Newton-Schulz steps, with the authors' coefficients
            gram = x @ x.T
            x = torch.addmm(
                x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445
            )
    return x.float()
