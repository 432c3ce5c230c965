"""Run a recipe on one snapshot, measure its priors and its last map, and give the verdicts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from snapcube.cubes.errors import WorkError
from snapcube.recon.convergence.conditions import Facts, instrument_facts, published_conditions
from snapcube.recon.convergence.jacobians import Jacobian, Stretch
from snapcube.recon.convergence.maps import IterationMap, apply_from, saved_states
from snapcube.recon.data import DataTerm
from snapcube.recon.driver import DivergedError, Driver
from snapcube.recon.networks.execution import full_precision
from snapcube.recon.priors.user import bounds_of, proved_rate
from snapcube.recon.recipe import Recipe
from snapcube.recon.solve import run_stages
from snapcube.recon.solvers import Prior
from snapcube.recon.stages import Problem
from snapcube.recon.unfolded import Network
from snapcube.sim.kernels.arithmetic import lengths
from snapcube.sim.operators.base import Operator

MARGIN = 2e-3  # by which a float32 measurement must pass a bound in order to refute it
_BANACH = (
    "Banach's fixed-point theorem: plain GAP contracts at the prior's declared Lipschitz bound"
)
_SIGMAS_A_STAGE, _SMALL = 3, 20_000
_FROZEN_STEPS, _AT_REST = 400, 1e-5


@dataclass
class _Watcher:
    """Stands between each solver and its prior, and measures the prior at real iterates."""

    rows: list[Facts] = field(default_factory=list)
    residual_ratio: float = 0.0
    problem: Problem | None = None
    cubes: dict[str, Tensor] = field(default_factory=dict)
    states: list[Tensor] = field(default_factory=list)
    stages: int = 0

    def __call__(self, problem: Problem) -> Prior:
        self.problem, self.cubes, self.stages = problem, {}, self.stages + 1
        distinct = list(dict.fromkeys(problem.sigmas))
        small = problem.term.snapshot.numel() < 1024
        count = min(len(distinct), _SIGMAS_A_STAGE * (4 if small else 1))
        due = {distinct[-1 - round(at)] for at in np.linspace(0, len(distinct) - 1, count)}

        def watched(cube: Tensor, sigma: float) -> Tensor:
            fresh = not saved_states(problem.prior)
            if fresh and not self.cubes:  # a first call makes the prior's state, if it has any
                problem.prior(torch.zeros_like(cube), sigma)
            before = saved_states(problem.prior)
            if sigma in due:
                due.remove(sigma)
                row = _measured(problem.prior, before, cube, sigma)
                self.rows.append(row | {"stage": self.stages})
            clean = problem.prior(cube, sigma)
            if sigma and math.isfinite(moved := lengths(clean, cube)[1]):
                self.residual_ratio = max(self.residual_ratio, moved**2 / (cube.numel() * sigma**2))
            if problem.stage.has_dual:
                self.cubes, self.states = {"w": cube}, before
            elif clean.isfinite().all():
                earlier = self.cubes.get("z", clean)
                previous = {"previous z": earlier} if problem.stage.momentum else {}
                self.cubes, self.states = {"z": clean, **previous}, saved_states(problem.prior)
            return clean

        return watched


def analyse(
    recipe: Recipe, data: DataTerm[Operator], wavelengths: Sequence[float]
) -> tuple[Facts, dict[str, Any]]:
    """The report, and the pair of states that refutes contraction if there is one."""
    watcher, driver, diverged = _Watcher(), Driver(), False
    with full_precision(), torch.no_grad():
        try:
            run_stages(data, recipe, driver, wavelengths, watch=watcher)
        except DivergedError:
            diverged = True
        facts, problem = instrument_facts(data.operator), watcher.problem
        report: Facts = {
            "contraction": "inconclusive",
            "convergence": "diverged" if diverged else "inconclusive",
            "theorem": None,
            "rate": None,
            "reason": "",
            "instrument": facts,
            "conditions": [],
            "prior": watcher.rows,
            "map": None,
            "run": {
                "stop": "diverged" if diverged else driver.stop,
                "steps": [each.change for each in driver.history],
            },
        }
        if isinstance((recipe.stages or ())[-1], Network):
            reason = "The recipe ends in an unfolded network, which has no iteration to repeat."
            return report | {"reason": reason}, {}
        if not (
            problem and watcher.cubes and all(c.isfinite().all() for c in watcher.cubes.values())
        ):
            return report | {"reason": "The prior gave values that are not finite."}, {}
        stage, rho = problem.stage, problem.rho * float(problem.term.mean_gram)
        report["conditions"] = published_conditions(
            facts, watcher.rows[-1], watcher.residual_ratio, stage, rho
        )
        if stage.has_dual and not facts["diagonal"]:
            reason = "Under these optics ADMM's state is more than one cube, and is not analysed."
            seen = "observed" if report["run"]["stop"] == "converged" else report["convergence"]
            return report | {"reason": reason, "convergence": seen}, {}
        step = IterationMap.at(problem, watcher.cubes, watcher.states)
        if not _is_repeatable(step):
            reason = "The prior gave two answers for one input, so it is no fixed map."
            return report | {"reason": reason}, {}
        stretch, report["map"] = _measured_map(step, facts["diagonal"])
        frozen = _frozen_run(step)
        report["run"] |= frozen
        seen = "diverged" if diverged else frozen["outcome"]
        report |= _verdicts(problem, watcher.rows, stretch, seen)
        if report["contraction"] != "refuted":
            return report, {}
        pair = {"first": stretch.first, "second": stretch.second}
        pair |= {f"{name}_mapped": step(state) for name, state in pair.items()}
        return report, {name: state.cpu().numpy() for name, state in pair.items()}


def _measured(prior: Prior, states: list[Tensor], cube: Tensor, sigma: float) -> Facts:
    def denoised(vector: Tensor) -> Tensor:
        return apply_from(prior, states, vector.view(cube.shape), sigma)[0].flatten()

    jacobian = Jacobian(denoised, cube.flatten(), 60 if cube.numel() < _SMALL else 10)
    bounds = bounds_of(prior)
    lower = jacobian.stretch().ratio, jacobian.stretch(less_identity=True).ratio
    pairs = zip(lower, bounds[:2], strict=True)
    return {
        "sigma": sigma,
        "lipschitz_lower": lower[0],
        "lipschitz_upper": bounds.lipschitz,
        "residual_lipschitz_lower": lower[1],
        "residual_lipschitz_upper": bounds.residual_lipschitz,
        "declaration_refuted": any(bound is not None and s > bound + MARGIN for s, bound in pairs),
    }


def _is_repeatable(step: IterationMap) -> bool:
    size, apart = lengths(step(step.start), step(step.start))
    return apart <= 1e-6 * size


def _measured_map(step: IterationMap, exact: bool) -> tuple[Stretch, Facts]:
    """The null space is known only where the data step is ``exact``."""
    jacobian = Jacobian(step, step.start, 120 if len(step.start) < _SMALL else 24)
    overall, unseen = jacobian.stretch(), jacobian.stretch(step.unseen_part) if exact else None
    stretch = max(overall, unseen or overall, key=lambda each: each.ratio)
    return stretch, {
        "state": {name: list(shape) for name, shape in step.parts.items()},
        "sigma": step.problem.sigmas[-1],
        "method": "Krylov" if jacobian.matrix is None else "dense",
        "jacobian_norm": stretch.ratio,
        "spectral_radius": jacobian.radius(),
        "null_space_jacobian_norm": unseen and unseen.ratio,
        "null_space_spectral_radius": unseen and jacobian.radius(step.unseen_part),
    }


def _frozen_run(step: IterationMap) -> Facts:
    """Carry on from the run's end, at its last sigma."""
    state, size = step.start, max(lengths(step.start, step.start)[0], 1e-30)
    moves: list[float] = []
    outcome = "inconclusive"
    for _ in range(_FROZEN_STEPS):
        try:
            following = step(state)
        except WorkError:
            break
        state, moved = following, lengths(following, state)[1] / size
        if not moved < 1e3 * max(min(moves, default=moved), _AT_REST):
            outcome = "diverged"
            break
        moves.append(moved)
        rests = len(moves) >= 10 and max(moves[-10:]) < _AT_REST
        if rests and (moved <= moves[-10] or moved < _AT_REST / 30):
            outcome = "observed"
            break
    clear = [move for move in moves if move > _AT_REST / 10]  # of rounding
    late = clear[len(clear) // 2 :]
    rate = (late[-1] / late[0]) ** (1 / (len(late) - 1)) if len(late) > 2 else None
    return {"outcome": outcome, "observed_rate": rate, "frozen_steps": moves}


def _verdicts(problem: Problem, rows: list[Facts], stretch: Stretch, seen: str) -> Facts:
    stage = problem.stage
    rate = proved_rate(problem.prior) if stage.is_plain_gap else None
    last_rows = [row for row in rows if row["stage"] == rows[-1]["stage"]]
    false = any(row["declaration_refuted"] for row in last_rows) or (
        rate is not None and (stretch.ratio > rate + MARGIN or seen == "diverged")
    )
    if rate is not None and not false:
        reason = f"The prior declares a Lipschitz bound of {rate:g}, which no sample contradicts."
        proved = dict.fromkeys(("contraction", "convergence"), "proved")
        return proved | {"theorem": _BANACH, "rate": rate, "reason": reason}
    refuted = stretch.ratio > 1 + MARGIN
    reasons = ["The prior's declared bound is false: a sample passes it."] if false else []
    if refuted:
        reasons.append(f"One step moves two states {stretch.ratio:.4g} times as far apart.")
    else:
        reasons.append(
            "No two states were seen to move apart, but no declared bound proves that none do."
        )
    firm = bounds_of(problem.prior).firmly_nonexpansive and not false
    if firm and not stage.momentum and stage.relaxation < 2:
        reasons.append("The map is averaged, so it converges if it has a fixed point.")
    contraction = "refuted" if refuted else "inconclusive"
    return {"contraction": contraction, "convergence": seen, "reason": " ".join(reasons)}
