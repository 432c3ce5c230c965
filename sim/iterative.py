"""Solve with HH' where it has no closed form."""

from collections.abc import Callable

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
