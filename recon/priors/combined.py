"""Priors that are made of other priors."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from scipy.optimize import nnls
from torch import Tensor

from snapcube.cubes.settings import Positive, Settings, Whole
from snapcube.recon.patches.grid import grid_turn
from snapcube.recon.priors.spec import AnyPrior, PriorSpec, Traits
from snapcube.recon.solvers import Prior
from snapcube.sim.kernels.jit import Array
from snapcube.sim.operators.subspace import cosines

Family = list[tuple[Prior, float]]  # each member, and the multiple of sigma at which it works


class ChainSpec(PriorSpec):
    """Several priors, one after another. A plain list means the same.

    Attributes
    ----------
    priors
        The priors, in order.
    """

    priors: Annotated[tuple[AnyPrior, ...], Field(min_length=1)]

    def make(self) -> Prior:
        return Chain([prior.make() for prior in self.priors])

    @property
    def traits(self) -> Traits:
        reach, copies, _, joins, _ = zip(*(prior.traits for prior in self.priors), strict=True)
        return Traits(max(reach), sum(copies), joins_planes=any(joins))


@dataclass
class Chain:
    priors: list[Prior]

    def __call__(self, cube: Tensor, sigma: float) -> Tensor:
        for prior in self.priors:
            cube = prior(cube, sigma)
        return cube


class AcrossSpec(PriorSpec):
    """Lets a grey prior use what planes have in common, by giving it their cosine transform.

    Attributes
    ----------
    prior
        The grey prior.
    planes
        The length of the runs of planes that are transformed. By default it is all of them.
    differences
        Multiplies sigma for all but the means.
    """

    prior: AnyPrior
    planes: Annotated[Whole, Field(ge=1)] | None = None
    differences: Positive = 1.0

    def make(self) -> Prior:
        return Across(self.prior.make(), self.prior.make(), self.planes, self.differences)

    @property
    def traits(self) -> Traits:
        return Traits(self.prior.traits.reach, 3 + self.prior.traits.copies, joins_planes=True)


@dataclass(frozen=True)
class Across:
    """Transform runs of ``planes``, or all. The runs move whenever sigma does.

    For three colours that gives brightness and two opponent colours. All but the means are denoised
    at ``differences`` times sigma.
    """

    for_means: Prior
    for_others: Prior
    planes: int | None = None
    differences: float = 1.0

    def __call__(self, cube: Tensor, sigma: float) -> Tensor:
        count, run = len(cube), min(self.planes or len(cube), len(cube))
        if run == 1:
            return self.for_means(cube, sigma)
        level = float(torch.as_tensor(sigma).max())
        shift = grid_turn(level) % run if run < count and level else 0
        edges = sorted({0, *range(shift, count, run), count})
        blocks = [cosines(n, n).T for n in torch.tensor(edges).diff().tolist()]
        transform = torch.block_diag(*blocks).to(cube)
        mixed, means = torch.tensordot(transform, cube, 1), edges[:-1]
        others = sorted(set(range(count)) - set(means))
        mixed[means] = self.for_means(mixed[means] / run**0.5, sigma / run**0.5) * run**0.5
        if others:
            mixed[others] = self.for_others(mixed[others] + 0.5, sigma * self.differences) - 0.5
        return torch.tensordot(transform.T, mixed, 1)  # type: ignore[no-any-return]


class FamilySpec(Settings):
    """One prior, at several strengths.

    Attributes
    ----------
    prior
        The prior.
    scales
        The multiples of sigma at which it works.
    """

    prior: AnyPrior
    scales: Annotated[tuple[Positive, ...], Field(min_length=1, max_length=32)] = (1.0,)


class FusionSpec(PriorSpec):
    """The midpoint of the nearest weighted means of two families (Qiu, Wang and Meng).

    Attributes
    ----------
    families
        The two families.
    clip
        Whether each output is first clipped to [0, 1].
    """

    families: tuple[FamilySpec, FamilySpec]
    clip: bool = False

    def make(self) -> Prior:
        one, other = (
            [(each.prior.make(), scale) for scale in each.scales] for each in self.families
        )
        return Fusion(one, other, self.clip)

    @property
    def traits(self) -> Traits:
        copies = sum(2 * len(each.scales) + each.prior.traits.copies for each in self.families)
        return Traits(max(each.prior.traits.reach for each in self.families), copies)


@dataclass
class Fusion:
    """The midpoint of the two nearest weighted means, one of each family's outputs.

    With ``clip``, each output is first clipped to [0, 1].
    """

    one: Family
    other: Family
    clip: bool = False

    def __call__(self, cube: Tensor, sigma: float) -> Tensor:
        outputs = cube.new_empty(len(self.one) + len(self.other), *cube.shape)
        for index, (prior, scale) in enumerate(self.one + self.other):
            output = prior(cube, scale * sigma)
            outputs[index] = output.clamp(0, 1) if self.clip else output
        # Both sets of weights sum to one, so the mean cancels. Left in, it would swamp float32.
        offsets = (plane - plane.mean(0) for plane in outputs.detach().flatten(2).unbind(1))
        gram = sum((offset @ offset.T).cpu().double().numpy() for offset in offsets)
        weights = nearest_means(np.asarray(gram), len(self.one))
        return torch.tensordot(torch.from_numpy(weights / 2).to(cube), outputs, 1)  # type: ignore[no-any-return]


def nearest_means(gram: Array, count: int) -> Array:
    """Weights w on two simplices that minimise ``|sum w_i a_i - sum w_j b_j|``.

    ``gram`` holds the inner products of the ``count`` vectors a, followed by the vectors b. The two
    sums are heavily weighted rows of a non-negative least-squares problem.
    """
    first = np.arange(len(gram)) < count
    weights = np.ones(len(gram))
    if np.isfinite(gram).all() and gram.trace() > 0:
        signs = np.where(first, 1.0, -1.0)
        values, vectors = np.linalg.eigh(gram * np.outer(signs, signs) / gram.trace())
        rows = np.vstack([(vectors * np.sqrt(values.clip(1e-12))).T, 1e3 * first, 1e3 * ~first])
        weights = nnls(rows, np.r_[np.zeros(len(gram)), 1e3, 1e3])[0]
    return weights / np.where(first, weights[first].sum(), weights[~first].sum())
