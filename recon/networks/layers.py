"""Pieces that the unfolded networks share."""

import torch
from torch import Tensor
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
