"""Run a method on one snapshot, measure its priors and its last map, and give the verdicts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from snapcube.cubes.errors import WorkError
from snapcube.recon.convergence.conditions import Facts, instrument_facts, published_conditions
from snapcube.recon.convergence.declared import bounds_of, proved_rate
from snapcube.recon.convergence.jacobians import Jacobian, Stretch
from snapcube.recon.convergence.maps import IterationMap, apply_from, saved_states
from snapcube.recon.data import DataTerm
from snapcube.recon.driver import DivergedError, Driver
from snapcube.recon.method import Method
from snapcube.recon.networks.precision import full_precision
from snapcube.recon.recipe import Network
from snapcube.recon.solvers import Prior
from snapcube.recon.stages import Problem
from snapcube.sim.arithmetic import lengths
from snapcube.sim.compound import Camera

MARGIN = 2e-3  # by which a float32 measurement must pass a bound in order to refute it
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
        count = min(
            len(distinct),
            4 * _SIGMAS_A_STAGE if problem.term.snapshot.numel() < 1024 else _SIGMAS_A_STAGE,
        )
        due = {distinct[-1 - round(at)] for at in np.linspace(0, len(distinct) - 1, count)}

        def watched(cube: Tensor, sigma: float) -> Tensor:
            fresh = not saved_states(problem.prior)
            if fresh and not self.cubes:  # a first call makes the prior's state, if it has any
                problem.prior(torch.zeros_like(cube), sigma)
            before = saved_states(problem.prior)
            if sigma in due:
                due.remove(sigma)
                self.rows.append(
                    _measured(problem.prior, before, cube, sigma) | {"stage": self.stages}
                )
            clean = problem.prior(cube, sigma)
            if sigma and math.isfinite(moved := lengths(clean, cube)[1]):
                self.residual_ratio = max(self.residual_ratio, moved**2 / (cube.numel() * sigma**2))
            if problem.stage.solver != "gap":
                self.cubes, self.states = {"w": cube}, before
            elif clean.isfinite().all():
                previous = (
                    {"previous z": self.cubes.get("z", clean)} if problem.stage.momentum else {}
                )
                self.cubes, self.states = {"z": clean, **previous}, saved_states(problem.prior)
            return clean

        return watched


def analyse(
    method: Method, data: DataTerm[Camera], wavelengths: Sequence[float]
) -> tuple[Facts, dict[str, Any]]:
    """The report, and the pair of states that refutes contraction if there is one."""
    watcher, driver, diverged = _Watcher(), Driver(data.size), False
    with full_precision(), torch.no_grad():
        try:
            method.solve(data, driver, wavelengths, watcher)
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
        if isinstance(method.stages[-1], Network):
            return report | {
                "reason": (
                    "The recipe ends in an unfolded network, which has no iteration to repeat."
                )
            }, {}
        if (
            problem is None
            or not watcher.cubes
            or not all(c.isfinite().all() for c in watcher.cubes.values())
        ):
            return report | {"reason": "The prior gave values that are not finite."}, {}
        stage, rho = problem.stage, problem.rho * float(problem.term.mean_gram)
        report["conditions"] = published_conditions(
            facts, watcher.rows[-1], watcher.residual_ratio, stage.solver, stage.momentum, rho
        )
        if stage.solver != "gap" and not facts["diagonal"]:
            reason = "Under these optics ADMM's state is more than one cube, and is not analysed."
            seen = (
                "observed" if driver.stop == "converged" and not diverged else report["convergence"]
            )
            return report | {"reason": reason, "convergence": seen}, {}
        step = IterationMap.at(problem, watcher.cubes, watcher.states)
        if not _is_repeatable(step):
            return report | {
                "reason": "The prior gave two answers for one input, so it is no fixed map."
            }, {}
        stretch, report["map"] = _measured_map(step, facts["diagonal"])
        frozen = _frozen_run(step)
        report["run"] |= frozen
        report |= _verdicts(
            problem, watcher.rows, stretch, "diverged" if diverged else frozen["outcome"]
        )
        if report["contraction"] != "refuted":
            return report, {}
        pair = {"first": stretch.first, "second": stretch.second}
        pair |= {f"{name}_mapped": step(state) for name, state in pair.items()}
        return report, {name: state.cpu().numpy() for name, state in pair.items()}


def _measured(prior: Prior, states: list[Tensor], cube: Tensor, sigma: float) -> Facts:
    def denoised(vector: Tensor) -> Tensor:
        return apply_from(prior, states, vector.view(cube.shape), sigma)[0].flatten()

    jacobian, bounds = (
        Jacobian(denoised, cube.flatten(), 60 if cube.numel() < _SMALL else 10),
        bounds_of(prior),
    )
    lower = jacobian.stretch().ratio, jacobian.stretch(less_identity=True).ratio
    return {
        "sigma": sigma,
        "lipschitz_lower": lower[0],
        "lipschitz_upper": bounds.lipschitz,
        "residual_lipschitz_lower": lower[1],
        "residual_lipschitz_upper": bounds.residual_lipschitz,
        "declaration_refuted": any(
            bound is not None and seen > bound + MARGIN
            for seen, bound in zip(lower, bounds[:2], strict=True)
        ),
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
        if (
            len(moves) >= 10
            and max(moves[-10:]) < _AT_REST
            and (moved <= moves[-10] or moved < _AT_REST / 30)
        ):
            outcome = "observed"
            break
    clear = [move for move in moves if move > _AT_REST / 10]  # of rounding
    late = clear[len(clear) // 2 :]
    rate = (late[-1] / late[0]) ** (1 / (len(late) - 1)) if len(late) > 2 else None
    return {"outcome": outcome, "observed_rate": rate, "frozen_steps": moves}


def _verdicts(problem: Problem, rows: list[Facts], stretch: Stretch, seen: str) -> Facts:
    stage = problem.stage
    rate = proved_rate(problem.prior, stage.solver, stage.momentum)
    last_rows = [row for row in rows if row["stage"] == rows[-1]["stage"]]
    false = any(row["declaration_refuted"] for row in last_rows) or (
        rate is not None and (stretch.ratio > rate + MARGIN or seen == "diverged")
    )
    if rate is not None and not false:
        theorem = (
            "Banach's fixed-point theorem: plain GAP contracts at the prior's declared "
            "Lipschitz bound"
        )
        return {
            "contraction": "proved",
            "convergence": "proved",
            "theorem": theorem,
            "rate": rate,
            "reason": (
                f"The prior declares a Lipschitz bound of {rate:g}, which no sample contradicts."
            ),
        }
    refuted = stretch.ratio > 1 + MARGIN
    reasons = ["The prior's declared bound is false: a sample passes it."] if false else []
    if refuted:
        reasons.append(f"One step moves two states {stretch.ratio:.4g} times as far apart.")
    else:
        reasons.append(
            "No two states were seen to move apart, but no declared bound proves that none do."
        )
    if (
        bounds_of(problem.prior).firmly_nonexpansive
        and not (false or stage.momentum)
        and stage.relaxation < 2
    ):
        reasons.append("The map is averaged, so it converges if it has a fixed point.")
    return {
        "contraction": "refuted" if refuted else "inconclusive",
        "convergence": seen,
        "reason": " ".join(reasons),
    }
