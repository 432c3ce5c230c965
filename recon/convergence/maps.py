"""A stage's iteration as a plain function of one vector, which holds all its state."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import torch
from torch import Tensor

from snapcube.recon.solvers import Prior, Step
from snapcube.recon.stages import Problem


def holders(prior: object) -> Iterator[Any]:
    """The priors, at any depth, that carry a tensor ``state`` from call to call."""
    if isinstance(getattr(prior, "state", None), Tensor):
        yield prior
    if is_dataclass(prior):
        for field in fields(prior):
            yield from holders(getattr(prior, field.name))
    elif isinstance(prior, list | tuple):
        for part in prior:
            yield from holders(part)


def saved_states(prior: Prior) -> list[Tensor]:
    return [holder.state.detach().clone() for holder in holders(prior)]


def apply_from(
    prior: Prior, states: list[Tensor], cube: Tensor, sigma: float
) -> tuple[Tensor, list[Tensor]]:
    """The prior's output and next states, from ``states``. Its own are left as they were."""
    owners = list(holders(prior))
    kept = [owner.state for owner in owners]
    try:
        for owner, state in zip(owners, states, strict=True):
            owner.state = state.clone()
        return prior(cube, sigma), [owner.state for owner in owners]
    finally:
        for owner, state in zip(owners, kept, strict=True):
            owner.state = state


@dataclass(frozen=True)
class IterationMap:
    """One step at the last sigma.

    GAP's state is the estimate z, followed by the previous one if there is momentum. ADMM's is the
    prior's input w = x + u, on which it is ``I/2 + (2P - I)(2D - I)/2``. Any state of the prior's
    own comes last.
    """

    problem: Problem
    parts: dict[str, torch.Size]
    start: Tensor

    @classmethod
    def at(cls, problem: Problem, cubes: dict[str, Tensor], states: list[Tensor]) -> IterationMap:
        parts = cubes | {f"prior state {n + 1}": state for n, state in enumerate(states)}
        shapes = {name: part.shape for name, part in parts.items()}
        return cls(problem, shapes, _joined(list(parts.values())))

    def split(self, vector: Tensor) -> list[Tensor]:
        pieces = vector.split([shape.numel() for shape in self.parts.values()])
        return [piece.view(shape) for piece, shape in zip(pieces, self.parts.values(), strict=True)]

    def __call__(self, vector: Tensor) -> Tensor:
        problem, pieces = self.problem, self.split(vector)
        cubes, states = pieces[: self._cubes], pieces[self._cubes :]
        sigma, term = problem.sigmas[-1], problem.term
        if not problem.stage.has_dual:
            x = next(problem.steps(_unchanged, Step(*cubes), [sigma])).estimate
            z, states = apply_from(problem.prior, states, x, sigma)
            return _joined([z, *cubes[:-1], *states])
        z, states = apply_from(problem.prior, states, cubes[0], sigma)
        dual = term.seen * term.operator.forward(cubes[0] - z)
        return _joined([next(problem.steps(_unchanged, Step(z, dual), [sigma])).estimate, *states])

    def unseen_part(self, vector: Tensor) -> Tensor:
        """The projection on the null space of H, with nothing in the prior's own state."""
        term, pieces = self.problem.term, self.split(vector)
        operator, weigh = term.operator, term.gram_inverse(0)
        cubes = [operator.adjoint(-weigh(operator.forward(x)), x) for x in pieces[: self._cubes]]
        return _joined([*cubes, *(0 * state for state in pieces[self._cubes :])])

    @property
    def _cubes(self) -> int:
        return sum(not name.startswith("prior") for name in self.parts)


def _unchanged(cube: Tensor, _sigma: float) -> Tensor:
    return cube


def _joined(parts: list[Tensor]) -> Tensor:
    return torch.cat([part.flatten() for part in parts])
