"""The one loop that runs a solver: it keeps the history, stops, and guards against divergence."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from torch import Tensor

from snapcube.cubes.errors import WorkError
from snapcube.recon.solvers import Step
from snapcube.sim.kernels.arithmetic import lengths

_MOST_GROWTH = 1e3  # of an estimate over its start, or of a residual over the snapshot

# converged: the state came to rest, at a fixed sigma. finished: the steps ran out while they were
# shrinking, which proves nothing. unsettled: they ran out while large, or growing.
Stop = Literal["converged", "finished", "unsettled"]
STOPS = get_args(Stop)  # the best first
_FIXED = 6  # steps at one sigma, before a rate or a rest means anything
_DIM = 0.01  # an estimate counts as at least this bright, so that a black tile is no failure
_LARGE_STEP = 0.1
_MOST_BRIGHTNESS = 8  # of a result, whose peak is about one
_MOST_RESIDUAL = 2  # a black result leaves 1
_ROUNDING = 2**-22  # allowed for float32, in one step, relative to the estimate


class DivergedError(WorkError):
    """The iteration blew up, or gave values that are not finite."""


class Record(NamedTuple):
    stage: int
    sigma: float
    residual: float  # |y - Hx| / |y|
    change: float  # the step's length, relative to the estimate's


@dataclass
class Driver:
    """Runs every stage of one solve. ``size`` is the length of the snapshot that they work on."""

    size: float = 1.0
    on_step: Callable[[], None] = lambda: None
    history: list[Record] = field(default_factory=list)
    stages: list[str] = field(default_factory=list)  # the name of each that has run
    stop: Stop = "finished"
    error_bound: float = math.nan  # proved, on the distance to the fixed point

    @property
    def rate(self) -> float:
        """The factor by which the last steps shrank, if the map was the same for enough of them."""
        last = self.history[-1]
        changes = [each.change for each in self.history[-20:] if each[:2] == last[:2]]
        if len(changes) < _FIXED or not changes[0]:
            return math.nan
        return float((changes[-1] / changes[0]) ** (1 / (len(changes) - 1)))

    def run(
        self,
        name: str,
        steps: Iterable[Step],
        start: Step,
        sigmas: Sequence[float],
        tolerance: float = 0,
        rate: float | None = None,
    ) -> Step:
        """The last step. It stops early once the whole state rests at the final sigma.

        While sigma still falls, a short step shows only that the prior has grown weak. If the map
        is proved to contract at ``rate``, the tolerance applies to Banach's bound on the distance
        to the fixed point, ``(rate * step + rounding) / (1 - rate)``.
        """
        self.stages.append(name)
        stage, self.stop, self.error_bound = len(self.stages), "finished", math.nan
        last, limit = start, _MOST_GROWTH * math.sqrt(start.estimate.numel())
        for sigma, step in zip(sigmas, steps, strict=False):
            length, moved = lengths(step.estimate, last.estimate)
            residual = 0.0 if step.residual is None else lengths(step.residual, step.residual)[0]
            if not math.isfinite(length):
                raise self.diverged("is not finite")
            if rate is None and (length > limit or residual > _MOST_GROWTH * self.size):
                raise self.diverged("grew without bound")
            length = max(length, _DIM * math.sqrt(step.estimate.numel()))
            change = moved / length
            self.history.append(Record(stage, sigma, residual / self.size, change))
            self.on_step()
            if rate is None:
                fixed = len(self.history) > _FIXED and self.history[-_FIXED][:2] == (stage, sigma)
                rests = fixed and change < tolerance and _memory_rests(step, last, tolerance)
            else:
                self.error_bound = (rate * moved + _ROUNDING * length) / (1 - rate)
                rests = self.error_bound <= tolerance * length
            last = step
            if rests and sigma == sigmas[-1]:
                self.stop = "converged"
                return last
        if tolerance and (rate is not None or self.rate > 1.01 or change > _LARGE_STEP):
            self.stop = "unsettled"
        return last

    def accept(self, cube: Tensor, least: float) -> None:
        """Refuse a result that has run far from the data, though too slowly to trip the guard.

        ``least`` is about the length of the shortest cube that fits.
        """
        far = lengths(cube, cube)[0] > _MOST_BRIGHTNESS * max(math.sqrt(cube.numel()), 2 * least)
        if far or self.history[-1].residual > _MOST_RESIDUAL:
            raise self.diverged("has left the data")

    def diverged(self, how: str) -> DivergedError:
        return DivergedError(
            f"the reconstruction diverged: the estimate {how} after {len(self.history)} steps. "
            "Check the prior, or raise the recipe's rho."
        )


def _memory_rests(step: Step, last: Step, tolerance: float) -> bool:
    if step.memory is None or last.memory is None:
        return step.memory is None
    length, moved = lengths(step.memory, last.memory)
    return moved <= tolerance * max(length, lengths(step.estimate, step.estimate)[0])
