"""A recipe's stage of plug-and-play steps: its keys, and how it runs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from snapcube.cubes.settings import Amount, Positive, Real, Settings, Whole, Word, either
from snapcube.recon.data import DataTerm
from snapcube.recon.driver import Driver
from snapcube.recon.filling import blurred
from snapcube.recon.priors.spec import AnyPrior
from snapcube.recon.priors.user import proved_rate
from snapcube.recon.solvers import SOLVERS, Prior, Step, gap
from snapcube.recon.subspace import Factored, Spectra, SpectralStatistics, Subspace, fitted_basis
from snapcube.sim.kernels.arithmetic import combined
from snapcube.sim.operators.base import LinearMap, Operator

_HEAVY = 0.03  # noise, as a share of the scene's peak

# The share of a stage's result that is the estimate from which it began. Two methods err in
# different ways, so their mean is often better than either.
Keep = Annotated[Amount, Field(lt=1)]
_DOUBT_PX = 12.0  # the blur over which the views' variance is judged


class Needs(NamedTuple):
    """What a stage or a whole recipe takes, at most. Tiles and stores are planned by it."""

    steps: int
    reach: int  # about how many pixels it looks around each pixel
    bytes_per_pixel: int  # with the result
    guides: tuple[str, ...] = ()  # the recipes that it may run first


class Schedule(Settings):
    """A sigma that falls geometrically.

    Attributes
    ----------
    start, stop
        The first and the last.
    steps
        It falls over this many steps, and then stays. By default it falls over all the stage's.
    """

    start: Positive
    stop: Positive
    steps: Annotated[Whole, Field(ge=1)] | None = None


class NoiseResponse(Settings):
    """How a stage gives way to the snapshot's noise, which is a share of the scene's peak.

    Attributes
    ----------
    sigma
        Sigma grows by this times the noise.
    rho
        Rho grows by this times the squared noise.
    steps
        So many steps are added if the noise is above 3%.
    """

    sigma: Amount = 0.0
    rho: Amount = 0.0
    steps: Annotated[Whole, Field(ge=0, le=100_000)] = 0


@dataclass(frozen=True)
class Problem:
    """What one stage solves, in the coordinates in which it works."""

    stage: Iteration
    term: DataTerm[LinearMap]
    prior: Prior
    sigmas: list[float]
    rho: float

    def steps(self, prior: Prior, start: Step, sigmas: Sequence[float]) -> Iterator[Step]:
        """The stage's solver, with this prior and from this start."""
        solver, given = SOLVERS[self.stage.solver], {**vars(self.stage), "rho": self.rho}
        return solver.steps(self.term, prior, start, sigmas, **{k: given[k] for k in solver.keys})


Watch = Callable[[Problem], Prior]  # gives the prior that the solver is to call


@dataclass
class State:
    """What the stages of one pass through a recipe work on, and hand to each other.

    Attributes
    ----------
    guide
        Gives the result of another recipe on the same data, by that recipe's name.
    prior
        The user's own, which replaces that of every stage.
    spectra
        What each stage in a subspace fits its basis to. A stage that finds none adds its own.
    memories
        The last step's memory, by solver. A stage with the same solver carries on from it.
    network
        The last video network's cube, and the variance among its views.
    """

    data: DataTerm[Operator]
    driver: Driver
    estimate: Factored
    wavelengths: Sequence[float]
    guide: Callable[[str], Factored]
    prior: Prior | None
    watch: Watch | None
    spectra: Spectra
    memories: dict[object, Tensor | None]
    network: tuple[Tensor, Tensor] | None = None


class Iteration(Settings):
    """A stage of plug-and-play steps. Each fits the snapshot, and then applies the prior.

    Attributes
    ----------
    solver
        ``gap``, ``accelerated-gap`` or ``admm``.
    prior
        A prior's name, a section with ``name`` and that prior's keys, or a list to apply in turn.
    steps
        The most steps that the stage takes.
    sigma
        The noise level that the prior is told to remove, on a scale where the scene's peak is one.
    rho
        Softens the data step, relative to the mean of R = HH'. Zero fits the snapshot exactly.
    momentum
        For ``gap``: the share of the last step that is added to the next.
    relaxation
        For ``gap``: above one, the data step goes past the projection.
    noise
        How the stage gives way to noise.
    tolerance
        The stage stops once its relative step is below this, at the final sigma.
    subspace
        Solve for a few coefficient images in place of the bands.
    when
        Run the stage only if the noise is below 3% of the peak, or only if it is above.
    average
        The result is the mean over this last share of the steps.
    keep
        The result is then mixed with this share of the stage's start.
    doubt
        For a stage after a video network with several views. The network's squared error is taken
        as this many times the variance among its views. Where the stage differs from it by more, it
        is drawn back.
    """

    solver: Annotated[str, Word]
    prior: AnyPrior
    steps: Annotated[Whole, Field(ge=1, le=100_000)]
    sigma: Annotated[
        Amount | Schedule, either(lambda given: Schedule if isinstance(given, dict) else None)
    ]
    rho: Amount = 0.0
    momentum: Annotated[Real, Field(ge=0, le=1)] = 0.0
    relaxation: Annotated[Positive, Field(le=2)] = 1.0
    noise: NoiseResponse = Field(default_factory=NoiseResponse)
    tolerance: Amount = 1e-4
    subspace: Subspace | None = None
    when: Annotated[Literal["clean", "noisy"], Word] | None = None
    average: Annotated[Amount, Field(le=1)] = 0.0
    keep: Keep = 0.0
    doubt: Positive | None = None

    def sigmas(self, noise: float) -> list[float]:
        extra, steps = self.noise.sigma * noise, self.steps + self.noise.steps * (noise > _HEAVY)
        if not isinstance(self.sigma, Schedule):
            return [self.sigma + extra] * steps
        falling = min(self.sigma.steps or steps, steps)
        ends = self.sigma.start + extra, self.sigma.stop + extra
        sigmas: list[float] = np.geomspace(*ends, falling).tolist()
        return sigmas + sigmas[-1:] * (steps - falling)

    def runs_at(self, noise: float) -> bool:
        return self.when != ("clean" if noise > _HEAVY else "noisy")

    @property
    def has_dual(self) -> bool:
        return SOLVERS[self.solver].has_dual

    @property
    def is_plain_gap(self) -> bool:
        return SOLVERS[self.solver].steps is gap and not self.momentum

    def needs(self, planes: int) -> Needs:
        """What the stage takes, on a cube of so many planes."""
        traits, steps = self.prior.traits, self.steps + self.noise.steps
        floats = (7 + traits.copies) * planes + 20
        if self.subspace:
            floats = 3 * planes + (6 + traits.copies) * self.subspace.spectra + 30
        return Needs(steps, traits.reach, 4 * floats, (traits.guide,) if traits.guide else ())

    def run(self, state: State, number: int, name: str) -> None:
        """Improve the state's estimate. ``number`` is the stage's place in its recipe."""
        data, driver, solver, basis = state.data, state.driver, SOLVERS[self.solver], None
        term: DataTerm[LinearMap] = data
        rho = self.rho + self.noise.rho * data.noise**2
        if self.subspace:
            if data.operator.is_coded and data.operator.nominal.is_sheared:
                # Here a subspace cannot fit every snapshot, and it blows up what it tries to.
                rho = self.rho + self.noise.rho * max(data.noise, data.roughness / 2) ** 2
            if not state.spectra.get(number):
                state.spectra[number] = SpectralStatistics.of(data, state.estimate, self.subspace)
            planes = data.operator.cube_shape[0]
            basis = fitted_basis(planes, self.subspace, state.spectra[number]).to(data.snapshot)
            term, state.memories = replace(term, operator=data.operator.in_basis(basis)), {}
            # A recipe states rho against the instrument's own R, whatever the basis.
            rho *= len(basis) * float(data.mean_gram / term.mean_gram)
        if state.prior is None and (guide := self.prior.traits.guide):
            prior = self.prior.guided_by(state.guide(guide).in_basis(basis).coefficients)
        else:
            prior = state.prior or self.prior.make()
        problem = Problem(self, term, prior, self.sigmas(data.noise), rho)
        start = Step(state.estimate.in_basis(basis).coefficients, state.memories.get(solver.steps))
        called = state.watch(problem) if state.watch else prior
        bounded = (
            called if term.at_least is None else lambda x, sigma: called(term.lifted(x), sigma)
        )
        steps = problem.steps(bounded, start, problem.sigmas)
        # A bound on the last step would not hold for a mixed result.
        mixed = self.average or self.keep or self.doubt
        rate = proved_rate(prior) if self.is_plain_gap and not mixed else None
        mean = _LateMean(round(len(problem.sigmas) * (1 - self.average)))
        last = driver.run(name, map(mean.add, steps), start, problem.sigmas, self.tolerance, rate)
        result = last.estimate if mean.value is None or driver.stop == "converged" else mean.value
        state.estimate = Factored(basis, result)
        if basis is None:
            state.memories = {solver.steps: last.memory}
        else:
            driver.error_bound *= float(torch.linalg.matrix_norm(basis, 2))
        if self.doubt and state.network:
            cube = within_doubt(state.estimate.cube(), *state.network, self.doubt)
            state.estimate = Factored(None, cube)

    @model_validator(mode="after")
    def _fits_solver(self) -> Self:
        given = {"rho": self.rho or self.noise.rho, "momentum": self.momentum}
        for key, value in (given | {"relaxation": self.relaxation != 1}).items():
            if value and key not in SOLVERS[self.solver].keys:
                others = " or ".join(name for name, each in SOLVERS.items() if key in each.keys)
                raise ValueError(
                    f"only the solver {others} takes '{key}'. Remove it, or name that."
                )
        return self


def within_doubt(cube: Tensor, start: Tensor, variance: Tensor, most: float) -> Tensor:
    """``cube``, drawn back to the network's ``start`` where that is the surer of the two.

    The network's squared error is about ``most`` times the variance among its views. Where the
    two cubes differ by more than that, the rest is the other's error.
    """
    apart = (cube - start).square().mean(0)
    doubt, apart = blurred(torch.stack([variance, apart]), _DOUBT_PX)
    return start.lerp(cube, (most * doubt / (apart + 1e-12)).clamp(max=1))


@dataclass
class _LateMean:
    """The mean of the estimates that come after the first ``skipped``."""

    skipped: int
    count: int = 0
    value: Tensor | None = None

    def add(self, step: Step) -> Step:
        self.count += 1
        if self.count > self.skipped:
            share = 1 / (self.count - self.skipped)
            earlier = step.estimate if self.value is None else self.value
            self.value = combined(1 - share, earlier, share, step.estimate)
        return step
