"""What the networks share: their activation, their residual connection and their first weights."""

import torch
from torch import Tensor, nn
from torch.nn import functional

LEAK = 0.2  # with a plain ReLU, whole layers die under the optimiser's large steps
_BRANCH = 0.4  # the weight of a residual branch


def bent(features: Tensor) -> Tensor:
    """The activation, in place."""
    return functional.leaky_relu_(features, LEAK)


def joined(features: Tensor, branch: Tensor) -> Tensor:
    """A residual block's output. It reuses the input's memory, unless a gradient needs that."""
    add = torch.add if branch.requires_grad else Tensor.add_
    return add(features, branch, alpha=_BRANCH)


def start_layers(network: nn.Module) -> None:
    """Give each convolution a gain of one, but the last of a stack an output near zero."""
    last = [stack[-1] for stack in network.modules() if isinstance(stack, nn.Sequential)]
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            resamples = layer.stride[0] > 1
            nn.init.orthogonal_(layer.weight, 0.05 if layer in last else 1 if resamples else 2**0.5)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


@torch.no_grad()
def see_detail(layer: nn.Module, channels: int, gain: float) -> None:
    """Make a first layer respond to the detail in its leading channels more than to their level."""
    weight = layer.get_parameter("weight")[:, :channels]
    weight.sub_(0.9 * weight.mean((1, 2, 3), keepdim=True)).mul_(gain)
