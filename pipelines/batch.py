"""Run a job over files, into a store that survives a stop at any moment."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, NamedTuple

from snapcube.cubes.defaults import MEMORY_MB
from snapcube.cubes.errors import InputError, WorkError
from snapcube.cubes.locations import Location
from snapcube.pipelines.inputs import Capture, Reader, expanded, survey
from snapcube.pipelines.jobs import Job, Values
from snapcube.pipelines.locks import Lock, LostLeaseError, locked
from snapcube.pipelines.outputs import Output
from snapcube.pipelines.placement import Placed, Plan
from snapcube.pipelines.scheduling import scheduler_for
from snapcube.pipelines.store import Canvas, column
from snapcube.sim.instrument import Instrument

FLUSH_SECONDS = 2.0  # the most finished work that a killed run loses

Progress = Callable[[int, int], None]  # takes the tiles done, and the tiles in all


@dataclass(frozen=True)
class Running:
    """How to run a batch. None of it changes what the job is.

    Attributes
    ----------
    workers
        The number of local workers. By default it is one a core, as far as memory allows.
    scheduler
        The address of a dask cluster to run on instead.
    overwrite
        Whether to replace an earlier output. That stays whole until the new one is ready.
    memory_mb
        The memory for one worker's tile.
    progress
        Is called with the tiles done, and the tiles in all.
    """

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
    outputs: list[str] = field(default_factory=list)  # files, or the store's groups of this run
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
    lock: Lock


def run_batch(
    sources: Sequence[Location] | Location, target: Location, work: Batch, running: Running
) -> Summary:
    output = Output(target, running.overwrite)
    with _writing(output.place), locked(output.place) as lock:
        output.check(work.settings["command"])
        plan = _planned([sources] if isinstance(sources, str | PathLike) else sources, output, work)
        output.check(work.settings["command"])  # now that all the inputs are known
        tasks = sum(
            len(plan.jobs[c.instrument.digest].tiling) for c in plan.captures if c.instrument
        )
        tasks = tasks if running.workers else min(tasks, work.most_workers or tasks)
        with scheduler_for(running.scheduler, running.workers, tasks, running.memory_mb) as workers:
            lock.confirm()
            groups = output.open(plan)
            run, ledgers = _Run(groups, running.progress, lock), [g.ledger for g in groups]
            context = _Context(
                work.reader, [each.job for each in ledgers], [each.canvas for each in ledgers], lock
            )
            try:
                workers.run(_perform, context, run.preparations(), run.record)
                workers.run(_perform, context, run.tiles(), run.record)
            except BaseException:
                with suppress(OSError, LostLeaseError):
                    run.flush()
                raise
            run.flush()
        if not plan.batch and run.errors and not run.has_begun(plan.captures[0]):
            output.discard()  # a failure is no output
            error = next(iter(run.errors.values()))
            raise type(error)(f"{plan.captures[0].key}: {error}")
        summary = run.summary(plan.captures)
        summary.outputs = output.close(groups, [*summary.failures])
        return summary


def _planned(sources: Sequence[Location], output: Output, work: Batch) -> Plan:
    """Read every input, and the weights that its job needs."""
    reader = work.reader
    files = expanded(sources, scenes=reader.scenes, passed_over=reader.own_files | output.own_files)
    for location, listed in files.items():
        if not listed:
            output.check_apart_from(location)
    captures = list(survey(files, reader))
    if all(capture.error for capture in captures):
        empty = f"{', '.join(map(str, sources)) or 'the list of inputs'}: holds no captures."
        raise InputError(captures[0].error if captures else f"{empty} Check the path.")
    instruments = {c.instrument.digest: c.instrument for c in captures if c.instrument}
    jobs = {digest: work.make_job(instrument) for digest, instrument in instruments.items()}
    batch = any(files.values()) or len(captures) > 1 or captures[0].stacked
    return Plan(work.settings, captures, jobs, batch)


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
        context.lock.confirm()
        return shared, context.canvases[work.group].write(job, work.number, tile, values)
    except (OSError, LostLeaseError) as error:
        return error


class _Run:
    """The books of one run: what is left to do, and what came of each task."""

    def __init__(self, groups: list[Placed], progress: Progress, lock: Lock) -> None:
        self.groups, self.progress, self.lock = groups, progress, lock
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
        if isinstance(outcome, OSError | LostLeaseError):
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

    def has_begun(self, capture: Capture) -> bool:
        """Whether any of its tiles is stored."""
        index, number = next(key for key, each in self.captures.items() if each is capture)
        return bool(column(self.groups[index].ledger.group, "done")[number].any())

    def flush(self) -> None:
        self.lock.confirm()
        for group in self.groups:
            group.ledger.flush()
        self.flushed = time.monotonic()

    def summary(self, captures: Sequence[Capture]) -> Summary:
        failures = {capture.key: capture.error for capture in captures if capture.error}
        failures |= {self.captures[key].key: str(error) for key, error in self.errors.items()}
        remarks = {
            capture.labels["resampling"] for capture in captures if "resampling" in capture.labels
        }
        summary = Summary(
            [], len(captures), len(self.captures) - len(self.left), failures, remarks=remarks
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
