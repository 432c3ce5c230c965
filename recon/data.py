"""The data term: an operator bound to one snapshot."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, TypeVar

import torch
from torch import Tensor

from snapcube.sim.arithmetic import combined, lengths
from snapcube.sim.compound import Camera
from snapcube.sim.operator import CodedSum, Operator

AnyOperator = TypeVar("AnyOperator", bound=Operator, covariant=True)


@dataclass(frozen=True, eq=False)
class DataTerm(Generic[AnyOperator]):
    """``|seen * (y - Hx)|^2 / 2``, where ``seen`` is one at usable pixels and zero at the others.

    The snapshot is zero where it is unseen. ``noise`` is its standard deviation over the root of
    the mean of R, which is the noise that a projection puts into the cube.
    """

    operator: AnyOperator
    snapshot: Tensor
    seen: Tensor
    noise: float = 0.0

    @cached_property
    def mean_gram(self) -> Tensor:
        return self.operator.gram.mean((-2, -1), keepdim=True)

    @property
    def size(self) -> float:
        """The snapshot's length, or for a black one that of a very dim scene's."""
        dim = 0.03 * float(self.mean_gram.detach() * self.snapshot.numel()) ** 0.5
        return max(lengths(self.snapshot, self.snapshot)[0], dim, 1e-30)

    def to(self: "DataTerm[Camera]", device: torch.device) -> "DataTerm[Camera]":
        return DataTerm(
            self.operator.to(device), self.snapshot.to(device), self.seen.to(device), self.noise
        )

    def residual(self, cube: Tensor) -> Tensor:
        """``seen * (y - Hx)``."""
        return combined(1, self.snapshot, -1, self.operator.forward(cube), self.seen)

    def weigher(self, rho: float) -> Callable[[Tensor], Tensor]:
        """``r -> (HH' + rho * mean(R))^-1 r``, and zero at pixels that are unseen or never open."""
        if rho not in self._last_weigher:
            self._last_weigher.clear()
            self._last_weigher[rho] = self.operator.gram_solver(self.seen, rho * self.mean_gram)
        return self._last_weigher[rho]

    @cached_property
    def _last_weigher(self) -> dict[float, Callable[[Tensor], Tensor]]:
        return {}

    def prox(self, cube: Tensor, rho: float = 0.0) -> Tensor:
        """The x that minimises the term plus ``rho * mean(R) * |x - cube|^2 / 2``.

        For zero rho, that is the projection of ``cube`` on ``y = Hx``.
        """
        return self.operator.adjoint(self.weigher(rho)(self.residual(cube)), onto=cube)


def batched(terms: Sequence[DataTerm[CodedSum]], device: torch.device) -> DataTerm[CodedSum]:
    """One data term for captures that share a geometry."""
    masks, snapshots, seen, noise = (
        (torch.stack(parts) if len(parts) > 1 else parts[0][None]).to(device)
        for parts in zip(
            *((t.operator.masks, t.snapshot, t.seen, torch.tensor(t.noise)) for t in terms),
            strict=True,
        )
    )
    return DataTerm(replace(terms[0].operator, masks=masks), snapshots, seen, noise)  # type: ignore[arg-type]
