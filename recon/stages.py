"""Run the stages of a recipe on a data term."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import torch
from torch import Tensor

from snapcube.cubes.errors import InputError
from snapcube.recon.convergence.declared import proved_rate
from snapcube.recon.data import DataTerm
from snapcube.recon.driver import Driver
from snapcube.recon.heap import release_blocks
from snapcube.recon.plain import is_whole
from snapcube.recon.recipe import Iteration, Network, Recipe, load_recipe
from snapcube.recon.solvers import Prior, Step, admm, gap
from snapcube.recon.start import grey_estimate
from snapcube.recon.subspace import Character, Factored, fitted_basis
from snapcube.recon.unfolded import run_network, within_doubt
from snapcube.sim.arithmetic import combined
from snapcube.sim.compound import Camera, folded
from snapcube.sim.operator import Operator


@dataclass(frozen=True)
class Problem:
    """What one stage solves, in the coordinates in which it works."""

    stage: Iteration
    term: DataTerm[Operator]
    prior: Prior
    sigmas: list[float]
    rho: float

    def steps(self, prior: Prior, start: Step, sigmas: Sequence[float]) -> Iterator[Step]:
        if self.stage.solver == "gap":
            return gap(
                self.term,
                prior,
                start,
                sigmas,
                self.rho,
                self.stage.momentum,
                self.stage.relaxation,
            )
        return admm(self.term, prior, start, sigmas, self.rho)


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


Watch = Callable[[Problem], Prior]  # gives the prior that the solver is to call


def run_stages(
    data: DataTerm[Camera],
    recipe: Recipe,
    driver: Driver,
    kind: str,
    wavelengths: Sequence[float] = (),
    prior: Prior | None = None,
    watch: Watch | None = None,
) -> Factored:
    """The cube, by the recipe's stages for this kind. ``prior`` replaces their own."""
    given = iter(driver.shared)

    @cache
    def guide(name: str) -> Factored:
        guiding = load_recipe(name)
        if any(
            isinstance(each, Iteration) and each.prior.guide_recipe
            for each in guiding.stages_for(kind)
        ):
            raise InputError(
                f"the recipe '{name}' has a guide itself, so it cannot be one. Choose another."
            )
        return run_stages(data, guiding, Driver(driver.size, driver.on_step), kind, wavelengths)

    def iterated(
        stage: Iteration, estimate: Factored, memory: Tensor | None
    ) -> tuple[Factored, Tensor | None]:
        term: DataTerm[Operator] = data
        basis, rho, name = None, stage.rho_at(data.noise), stage.prior.guide_recipe
        if stage.subspace:
            character = next(given, None) or Character.of(data, estimate, stage.subspace)
            driver.characters.append(character)
            planes = data.operator.cube_shape[0]
            basis = fitted_basis(planes, stage.subspace, character).to(data.snapshot)
            term = replace(term, operator=folded(data.operator, basis))
            # A recipe states rho against the instrument's own R, whatever the basis.
            rho *= len(basis) * float(data.mean_gram / term.mean_gram)
        if prior is None and name:
            own = stage.prior.guided_by(guide(name).in_basis(basis).coefficients)
        else:
            own = prior or stage.prior.make()
        problem = Problem(stage, term, own, stage.sigmas(data.noise), rho)
        start = Step(estimate.in_basis(basis).coefficients, memory)
        steps = problem.steps(watch(problem) if watch else own, start, problem.sigmas)
        # A bound on the last step would not hold for a mixed result.
        mixed = stage.average or stage.keep or stage.doubt
        rate = None if mixed else proved_rate(own, stage.solver, stage.momentum)
        mean = _LateMean(round(len(problem.sigmas) * (1 - stage.average)))
        last = driver.run(map(mean.add, steps), start, problem.sigmas, stage.tolerance, rate)
        result = last.estimate if mean.value is None or driver.stop == "converged" else mean.value
        if basis is not None:
            driver.error_bound *= float(torch.linalg.matrix_norm(basis, 2))
        return Factored(basis, result), last.memory

    estimate, dual = _first_estimate(data, recipe)
    memories = {"admm": dual}  # a solver carries on from its own last step, if no basis intervenes
    sure: tuple[Tensor, Tensor] | None = None  # the last network's cube, and its views' variance
    for stage in recipe.stages_for(kind):
        if isinstance(stage, Iteration) and not stage.runs_at(data.noise):
            continue
        release_blocks(data.snapshot.numel())
        before = estimate if stage.keep else None
        if isinstance(stage, Network):
            if stage.solver == "video-network" and not is_whole(data):
                estimate = guide("gap-tv" if data.operator is data.operator.nominal else "admm-tv")
            cube, variance = run_network(stage, data, estimate, wavelengths, driver)
            sure = None if variance is None else (cube, variance)
            estimate, memories = Factored(None, cube), {}
        elif stage.subspace:
            estimate, memories = iterated(stage, estimate, None)[0], {}
        else:
            family = "gap" if stage.solver == "gap" else "admm"
            estimate, memory = iterated(stage, estimate, memories.get(family))
            memories = {family: memory}
        if sure and isinstance(stage, Iteration) and stage.doubt:
            estimate = Factored(None, within_doubt(estimate.cube(), *sure, stage.doubt))
        if before:
            estimate = Factored(None, estimate.cube().lerp(before.cube(), stage.keep))
    return estimate


def _first_estimate(data: DataTerm[Camera], recipe: Recipe) -> tuple[Factored, Tensor | None]:
    """The start, and ADMM's dual variable there."""
    if recipe.start == "published":  # the field's scripts leave y out of the running sum at first
        return Factored(None, data.operator.adjoint(data.snapshot)), -data.snapshot
    grey = grey_estimate(data)[None]
    ones = grey.new_ones(data.operator.cube_shape[0], 1)
    return Factored(ones, torch.zeros_like(grey) if recipe.start == "zero" else grey), None
