"""The data term: an operator bound to one snapshot, and the first estimate that it gives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter

import torch
from torch import Tensor
from torch.nn import functional

from snapcube.sim.kernels.arithmetic import combined, lengths
from snapcube.sim.operators.base import LinearMap, Operator
from snapcube.sim.operators.coded_sum import CodedSum
from snapcube.sim.operators.linalg import Map

_MOST_GRAM = 16  # times its mean over the lit pixels


@dataclass(frozen=True, eq=False)
class DataTerm[AnyOperator: LinearMap]:
    """``|seen * (y - Hx)|^2 / 2``, where ``seen`` is one at usable pixels and zero at the others.

    The snapshot is zero where it is unseen. ``noise`` is its standard deviation over the root of
    the mean of R, which is the noise that a projection puts into the cube. ``variance`` is each
    pixel's, relative to that. ``at_least`` is what saturated pixels read, and zero at the others.
    ``roughness`` is that of ``Levels``, on the scale of ``noise``.
    """

    operator: AnyOperator
    snapshot: Tensor
    seen: Tensor
    noise: float = 0.0
    variance: Tensor | None = None
    at_least: Tensor | None = None
    roughness: float = 0.0

    @cached_property
    def mean_gram(self) -> Tensor:
        return usual_gram(self.operator).mean((-2, -1), keepdim=True)

    @property
    def size(self) -> float:
        """The snapshot's length, or for a black one that of a very dim scene's."""
        dim = 0.03 * float(self.mean_gram.detach() * self.snapshot.numel()) ** 0.5
        return max(lengths(self.snapshot, self.snapshot)[0], dim, 1e-30)

    def to(self: DataTerm[Operator], device: torch.device) -> DataTerm[Operator]:
        return self.of_part(self.operator.to(device), lambda values: values.to(device))

    def of_part(self, operator: Operator, part: Map) -> DataTerm[Operator]:
        """The term of another operator, whose pixels are that ``part`` of these."""
        variance, at_least = (m if m is None else part(m) for m in (self.variance, self.at_least))
        snapshot, seen = part(self.snapshot), part(self.seen)
        return DataTerm(operator, snapshot, seen, self.noise, variance, at_least, self.roughness)

    def ridge(self, rho: float) -> Tensor:
        """How far a data step gives way at each pixel."""
        ridge = rho * self.mean_gram
        return ridge if self.variance is None else ridge * self.variance

    def residual(self, cube: Tensor) -> Tensor:
        """``seen * (y - Hx)``."""
        return combined(1, self.snapshot, -1, self.operator.forward(cube), self.seen)

    def gram_inverse(self, rho: float) -> Map:
        """``r -> (HH' + ridge)^-1 r``, and zero at pixels that are unseen or never open."""
        if rho not in self._last_inverse:
            self._last_inverse.clear()
            self._last_inverse[rho] = self.operator.gram_solver(self.seen, self.ridge(rho))
        return self._last_inverse[rho]

    @cached_property
    def _last_inverse(self) -> dict[float, Map]:
        return {}

    def prox(self, cube: Tensor, rho: float = 0.0) -> Tensor:
        """The x that minimises the term plus ``rho * mean(R) * |x - cube|^2 / 2``.

        For zero rho, that is the projection of ``cube`` on ``y = Hx``.
        """
        return self.operator.adjoint(self.gram_inverse(rho)(self.residual(cube)), onto=cube)

    def lifted(self, cube: Tensor) -> Tensor:
        """``cube``, made bright enough to saturate the pixels that are saturated."""
        if self.at_least is None:
            return cube
        short = (self.at_least - self.operator.forward(cube)).clamp(min=0) * (self.at_least > 0)
        return self.operator.adjoint(self._among_saturated(short), onto=cube)

    @cached_property
    def _among_saturated(self) -> Map:
        assert self.at_least is not None
        return self.operator.gram_solver((self.at_least > 0).to(self.seen), 1e-3 * self.mean_gram)


def usual_gram(operator: LinearMap) -> Tensor:
    """R, cut down at any hot pixel of a measured mask."""
    gram = operator.gram
    total, lit = (each.sum((-2, -1), keepdim=True) for each in (gram.detach(), gram > 0))
    return gram.minimum(_MOST_GRAM * total / lit.clamp(min=1))


def batched(terms: Sequence[DataTerm[CodedSum]], device: torch.device) -> DataTerm[CodedSum]:
    """One data term for captures that share a geometry."""
    rows = [(t.operator.masks, t.snapshot, t.seen, torch.tensor(t.noise)) for t in terms]
    stacks = (torch.stack(x) if len(x) > 1 else x[0][None] for x in zip(*rows, strict=True))
    masks, snapshots, seen, noise = (each.to(device) for each in stacks)
    return DataTerm(replace(terms[0].operator, masks=masks), snapshots, seen, noise)  # type: ignore[arg-type]


def shots_of(data: DataTerm[Operator]) -> list[DataTerm[Operator]]:
    """Each shot, as a capture by itself."""
    if data.operator.pictures == 1:
        return [data]
    return [data.of_part(shot, itemgetter(n)) for n, shot in enumerate(data.operator.shots)]


def without_optics(shot: DataTerm[Operator], cube: Tensor) -> DataTerm[CodedSum]:
    """One shot as the nominal camera would have seen it, if the scene is near ``cube``."""
    nominal, snapshot, seen = shot.operator.nominal, shot.snapshot, shot.seen
    if not shot.operator.is_diagonal:
        part = tuple(slice(length) for length in nominal.snapshot_shape)
        seen = seen[part] * (nominal.gram > 0)
        snapshot = seen * (nominal.forward(cube) + shot.residual(cube)[part])
    return DataTerm(nominal, snapshot, seen, shot.noise)


def grey_estimate(data: DataTerm[Operator]) -> Tensor:
    """``(y, x)``: the scene if all its planes were alike. Dim pixels follow their neighbours."""
    data = shots_of(data)[0]
    nominal = data.operator.nominal
    both = torch.stack([data.snapshot, data.operator.flat * data.seen])
    if nominal.is_sheared:
        rows, columns = nominal.scene_shape
        windows = [both[..., y : y + rows, x : x + columns] for y, x in nominal.places[:, 3:]]
        both = sum(windows[1:], windows[0])
    wide = functional.pad(both, (1, 1, 1, 1))
    wide = wide[..., :-2] + wide[..., 1:-1] + wide[..., 2:]
    around = wide[..., :-2, :] + wide[..., 1:-1, :] + wide[..., 2:, :]
    light, flat = torch.add(both, around, alpha=0.02) + 1e-4 * both.mean((-2, -1), keepdim=True)
    return light / flat.clamp(min=1e-30)  # type: ignore[no-any-return]


def least_squares_estimate(data: DataTerm[Operator]) -> Tensor:
    """For any operator: the constant cube that fits best, moved onto the data."""
    flat = data.operator.flat * data.seen
    level = (flat * data.snapshot).sum() / (flat.square().sum() + data.mean_gram.sum())
    return data.prox(level * flat.new_ones(data.operator.cube_shape), 0.01)
