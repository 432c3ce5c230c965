"""Iterative methods for symmetric maps that are known only by what they do to a tensor."""

from collections.abc import Callable

import torch
from torch import Tensor

Map = Callable[[Tensor], Tensor]


def conjugate_gradients(
    apply: Map, precondition: Map, target: Tensor, steps: int, tolerance: float = 1e-3
) -> Tensor:
    """Approach the solution of ``apply(x) = target``, in the preconditioner's norm."""
    direction = precondition(target)
    x, residual, energy = 0 * target, target, (target * direction).sum()
    enough = tolerance**2 * float(energy.detach())
    for left in reversed(range(steps)):
        if not energy > enough:
            break
        image = apply(direction)
        length = energy / (direction * image).sum().clamp(min=1e-30)
        x = x + length * direction
        if left:
            residual = residual - length * image
            improved, before = precondition(residual), energy
            energy = (residual * improved).sum()
            direction = improved + energy / before * direction
    return x


def largest_eigenvalue(apply: Map, precondition: Map, like: Tensor, steps: int = 6) -> float:
    """Of ``precondition(apply(.))``, by Lanczos steps from noise. Both maps are symmetric."""
    vector = torch.randn(like.shape, generator=torch.Generator().manual_seed(0)).to(like) * like
    previous = torch.zeros_like(vector)
    small = torch.zeros(steps + 1, steps + 1, dtype=torch.float64)
    for step in range(steps):
        paired = precondition(vector)
        length = max(float((vector * paired).sum()), 0) ** 0.5
        if length <= 1e-4 * float(small.max()):
            break
        if step:
            small[step, step - 1] = length
        vector, paired = vector / length, paired / length
        image = apply(paired)
        small[step, step] = value = float((image * paired).sum())
        vector, previous = image - value * vector - length * previous, vector
    return float(torch.linalg.eigvalsh(small)[-1]) or 1.0
