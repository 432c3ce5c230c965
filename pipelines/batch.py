"""Run a job over files, into a store that survives a stop at any moment."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from snapcube.cubes.defaults import MEMORY_MB
from snapcube.cubes.errors import InputError, WorkError
from snapcube.cubes.locations import Location, absolute, join
from snapcube.pipelines.inputs import Capture, Reader, expanded, survey
from snapcube.pipelines.jobs import Job, Values
from snapcube.pipelines.locks import locked
from snapcube.pipelines.placement import Placed, check_output, place, remove
from snapcube.pipelines.scheduling import scheduler_for
from snapcube.pipelines.store import Canvas, column
from snapcube.sim.instrument import Instrument

FLUSH_SECONDS = 2.0  # the most finished work that a killed run loses

Progress = Callable[[int, int], None]  # takes the tiles done, and the tiles in all


@dataclass(frozen=True)
class Running:
    """How to run a batch. None of it changes what the job is."""

    workers: int | None = None
    scheduler: str | None = None
    overwrite: bool = False
    memory_mb: int = MEMORY_MB
    progress: Progress = lambda done, total: None


@dataclass(frozen=True)
class Batch:
    """What is to be done. ``settings`` identify it, so that only the same job resumes a store."""

    reader: Reader
    settings: dict[str, Any]
    make_job: Callable[[Instrument], Job]
    most_workers: int | None = None  # local ones, unless their number is given


@dataclass
class Summary:
    outputs: list[str] = field(default_factory=list)  # the store's groups that this run touched
    captures: int = 0
    resumed: int = 0  # were whole before this run
    failures: dict[str, str] = field(default_factory=dict)  # by input
    unsettled: list[str] = field(
        default_factory=list
    )  # a tile's steps were still growing at its end
    converged: int = 0
    remarks: set[str] = field(default_factory=set)


class _Work(NamedTuple):
    group: int
    number: int
    location: str
    part: int
    tile: int | None  # None asks only for what the capture's tiles share
    shared: Values | None


class _Context(NamedTuple):
    reader: Reader
    jobs: list[Job]
    canvases: list[Canvas]


def run_batch(
    sources: Sequence[Location], output: Location, work: Batch, running: Running
) -> Summary:
    store, reader, make_job = absolute(output), work.reader, cache(work.make_job)
    check_output(store)
    locations, listed = expanded(sources, scenes=reader.scenes, instrument=reader.instrument)
    if store in locations and not listed:
        raise InputError(f"{store}: is both an input and the output. Choose another output.")
    captures = list(survey([each for each in locations if each != store], reader))
    if all(capture.error for capture in captures):
        raise InputError(
            captures[0].error if captures else f"{sources[0]}: holds no captures. Check the path."
        )
    batch = listed or len(captures) > 1 or captures[0].stacked
    jobs = {c.instrument: None for c in captures if c.instrument}
    tiles = {instrument: len(make_job(instrument).tiling) for instrument in jobs}
    tasks = sum(tiles[capture.instrument] for capture in captures if capture.instrument)
    tasks = tasks if running.workers else min(tasks, work.most_workers or tasks)
    with (
        scheduler_for(running.scheduler, running.workers, tasks, running.memory_mb) as scheduler,
        _writing(store),
        locked(store),
    ):
        groups = place(
            store, work.settings, captures, make_job, batch=batch, overwrite=running.overwrite
        )
        run = _Run(groups, running.progress)
        context = _Context(
            reader, [g.ledger.job for g in groups], [g.ledger.canvas for g in groups]
        )
        try:
            scheduler.run(_perform, context, run.preparations(), run.record)
            scheduler.run(_perform, context, run.tiles(), run.record)
        except BaseException:
            with suppress(OSError):
                run.flush()
            raise
        run.flush()
        if not batch and run.errors and not column(groups[0].ledger.group, "done").any():
            remove(store)  # a failure is no output
            error = next(iter(run.errors.values()))
            raise type(error)(f"{captures[0].key}: {error}")
        return run.summary(store, captures)


def _perform(
    context: _Context, work: _Work, pulse: Callable[[], None]
) -> tuple[Values, Values] | Exception:
    """What the capture's tiles share, and the tile's row of the ledger; or why it failed."""
    job = context.jobs[work.group]
    try:
        data = context.reader.data(work.location, work.part)
        if len(job.tiling) == 1 and not data.chunks:
            data = data.compute()
        shared = job.prepare(data) if work.shared is None else work.shared
        if work.tile is None:
            return shared, {}
        tile = job.tiling[work.tile]
        values = job.run(data, work.number, tile, shared, pulse)
    except (InputError, WorkError) as error:
        return type(error)(str(error))
    except (MemoryError, RuntimeError) as error:  # torch reports a lack of memory as the latter
        return WorkError(
            f"{type(error).__name__}: {str(error).partition(chr(10))[0]}. Try a lower --memory."
        )
    try:
        return shared, context.canvases[work.group].write(job, work.number, tile, values)
    except OSError as error:
        return error


class _Run:
    """The books of one run: what is left to do, and what came of each task."""

    def __init__(self, groups: list[Placed], progress: Progress) -> None:
        self.groups, self.progress = groups, progress
        self.shared: dict[tuple[int, int], Values] = {}
        self.errors: dict[tuple[int, int], Exception] = {}
        self.left: dict[tuple[int, int], list[int]] = defaultdict(list)
        self.captures: dict[tuple[int, int], Capture] = {}
        self.total, self.flushed = 0, time.monotonic()
        for index, group in enumerate(groups):
            done = column(group.ledger.group, "done")
            for capture, number in zip(group.captures, group.numbers, strict=True):
                if not capture.error:
                    self.captures[index, number] = capture
                    self.total += done.shape[1]
                    if not done[number].all():
                        self.left[index, number] = (~done[number]).nonzero()[0].tolist()
                        group.ledger.note((number,), {"error": ""})
        self.done = self.total - sum(map(len, self.left.values()))
        progress(self.done, self.total)

    def preparations(self) -> Iterator[_Work]:
        """A capture of one tile needs none: its only task prepares it."""
        for key in self.left:
            if len(self.groups[key[0]].ledger.job.tiling) > 1:
                yield _Work(*key, self.captures[key].location, self.captures[key].index, None, None)

    def tiles(self) -> Iterator[_Work]:
        for key, tiles in self.left.items():
            for tile in tiles:
                if key not in self.errors:
                    yield _Work(
                        *key,
                        self.captures[key].location,
                        self.captures[key].index,
                        tile,
                        self.shared.get(key),
                    )

    def record(self, work: _Work, outcome: tuple[Values, Values] | Exception) -> None:
        ledger = self.groups[work.group].ledger
        if isinstance(outcome, OSError):
            raise outcome
        if isinstance(outcome, Exception):
            self.errors[work.group, work.number] = outcome
            ledger.note((work.number,), {"error": str(outcome)})
        elif work.tile is None:
            self.shared[work.group, work.number] = outcome[0]
        else:
            ledger.note(
                (work.number,), {k: v for k, v in outcome[0].items() if k in ledger.job.fields}
            )
            ledger.note((work.number, work.tile), {**outcome[1], "done": True})
        self.done += work.tile is not None
        self.progress(self.done, self.total)
        if time.monotonic() - self.flushed >= FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        for group in self.groups:
            group.ledger.flush()
        self.flushed = time.monotonic()

    def summary(self, store: str, captures: Sequence[Capture]) -> Summary:
        failures = {capture.key: capture.error for capture in captures if capture.error}
        failures |= {self.captures[key].key: str(error) for key, error in self.errors.items()}
        remarks = {
            capture.labels["resampling"] for capture in captures if "resampling" in capture.labels
        }
        outputs = [join(store, group.path) for group in self.groups]
        summary = Summary(
            outputs, len(captures), len(self.captures) - len(self.left), failures, remarks=remarks
        )
        for group in self.groups:
            if "stop" in group.ledger.job.fields:
                stops = column(group.ledger.group, "stop")
                for capture, number in zip(group.captures, group.numbers, strict=True):
                    summary.converged += bool((stops[number] == "converged").all())
                    summary.unsettled += [capture.key] * bool((stops[number] == "unsettled").any())
        return summary


@contextmanager
def _writing(store: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WorkError(
            f"{store}: writing failed ({error}). Make room or restore access, then run the same "
            "command to resume."
        ) from error
