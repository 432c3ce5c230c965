"""Run a job over files, into a store that survives a stop at any moment."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from typing import Any

from snapcube.cubes.errors import InputError, WorkError
from snapcube.cubes.io.paths import Location
from snapcube.pipelines.execution.executors import Progress, Running, Work, executor_for
from snapcube.pipelines.execution.inputs import Capture, Reader, expanded, survey
from snapcube.pipelines.execution.jobs import Job, Values, tile_numbers
from snapcube.pipelines.execution.locks import Lock, LostLeaseError, locked
from snapcube.pipelines.execution.outputs import Output
from snapcube.pipelines.execution.placement import Placed, Plan
from snapcube.pipelines.execution.runner import Task, perform, run_job
from snapcube.pipelines.execution.store import PictureWriter, column
from snapcube.sim.instrument import Instrument

FLUSH_SECONDS = 2.0  # the most finished work that a killed run loses


@dataclass(frozen=True)
class Batch:
    """What is to be done. ``settings`` identify it, so that only the same job resumes a store."""

    reader: Reader
    settings: dict[str, Any]
    make_job: Callable[[Instrument], Job]
    most_workers: int | None = None  # local ones, unless their number is given


@dataclass
class Summary:
    """What a batch came to.

    Attributes
    ----------
    outputs
        The files that were written, or the store's groups of this run.
    captures
        The number of captures, with those that failed.
    resumed
        How many were whole before this run.
    failures
        Why each failure failed, by its input.
    unsettled
        The inputs on which some tile ended while its steps were large or growing.
    converged
        How many converged in every tile.
    remarks
        Notes on how scenes were resampled.
    mismatches, doubts
        By their inputs, why those captures whose ``fit`` is a mismatch or doubtful are so.
    """

    outputs: list[str] = field(default_factory=list)
    captures: int = 0
    resumed: int = 0
    failures: dict[str, str] = field(default_factory=dict)
    unsettled: list[str] = field(default_factory=list)
    converged: int = 0
    remarks: set[str] = field(default_factory=set)
    mismatches: dict[str, str] = field(default_factory=dict)
    doubts: dict[str, str] = field(default_factory=dict)


def run_batch(
    sources: Sequence[Location] | Location, target: Location, work: Batch, running: Running
) -> Summary:
    output = Output(target, running.overwrite)
    with _writing(output.place), locked(output.place) as lock:
        output.check(work.settings["command"])
        plan = _planned([sources] if isinstance(sources, str | PathLike) else sources, output, work)
        output.check(work.settings["command"])  # now that all the inputs are known
        jobs = [plan.jobs[c.instrument.digest] for c in plan.captures if c.instrument]
        tasks = sum(len(job.tiling) for job in jobs)
        tasks = tasks if running.workers else min(tasks, work.most_workers or tasks)
        with executor_for(running, tasks) as executor:
            lock.confirm()
            groups = output.open(plan)
            run = _Store(groups, work.reader, running.progress, lock)
            try:
                run_job(run, executor)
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


def _perform_and_write(
    reader: Reader,
    groups: list[tuple[Job, PictureWriter]],
    lock: Lock,
    task: Task,
    on_step: Callable[[], None],
) -> tuple[Values, Values] | Exception:
    """What the capture's tiles share, and the tile's row of the ledger; or why it failed."""
    job, writer = groups[task.group]
    try:
        data = reader.data(*task.source)
        data = data.compute() if len(job.tiling) == 1 and not data.chunks else data
        shared, values = perform(job, task._replace(source=lambda: data), on_step)
    except (InputError, WorkError) as error:
        return type(error)(str(error))
    except (MemoryError, RuntimeError) as error:  # torch reports a lack of memory as the latter
        cause = str(error).partition("\n")[0]
        return WorkError(f"{type(error).__name__}: {cause}. Try a lower --memory.")
    try:
        if task.tile is not None:
            lock.confirm()
            values = writer.write(job, task.number, job.tiling[task.tile], values)
    except (OSError, LostLeaseError) as error:
        return error
    return shared, values


class _Store:
    """The sink of a batch. Workers write the pictures, and this keeps the ledger."""

    def __init__(
        self, groups: list[Placed], reader: Reader, progress: Progress, lock: Lock
    ) -> None:
        self.groups, self.progress, self.lock = groups, progress, lock
        self.jobs: Sequence[Job] = [group.ledger.job for group in groups]
        writers = [(group.ledger.job, group.ledger.writer) for group in groups]
        self.work: Work[Task] = partial(_perform_and_write, reader, writers, lock)
        self.errors: dict[tuple[int, int], Exception] = {}
        self.captures: dict[tuple[int, int], Capture] = {}
        self.unfinished: list[tuple[Task, Sequence[int]]] = []
        self.total, self.flushed = 0, time.monotonic()
        self.numbers = [  # as the ledger will have them, once it is flushed
            {name: column(g.ledger.group, name) for name in ("done", *tile_numbers(g.ledger.job))}
            for g in groups
        ]
        for index, group in enumerate(groups):
            done = self.numbers[index]["done"]
            for capture, number in zip(group.captures, group.numbers, strict=True):
                if not capture.error:
                    self.captures[index, number] = capture
                    self.total += done.shape[1]
                    if tiles := (~done[number]).nonzero()[0].tolist():
                        task = Task(index, number, (capture.location, capture.index))
                        self.unfinished.append((task, tiles))
                        group.ledger.note((number,), {"error": ""})
        self.done = self.total - sum(len(tiles) for _, tiles in self.unfinished)
        progress(self.done, self.total)

    def left(self) -> list[tuple[Task, Sequence[int]]]:
        return self.unfinished

    def record(self, task: Task, outcome: tuple[Values, Values] | Exception) -> Values | None:
        ledger = self.groups[task.group].ledger
        if isinstance(outcome, OSError | LostLeaseError):
            raise outcome
        if isinstance(outcome, Exception):
            self.errors[task[:2]] = outcome
            ledger.note((task.number,), {"error": str(outcome)})
        elif task.tile is not None:
            stored = {
                name: value for name, value in outcome[0].items() if name in ledger.job.fields
            }
            ledger.note((task.number,), stored)
            ledger.note((task.number, task.tile), {**outcome[1], "done": True})
            tiles = {name: rows[task.number] for name, rows in self.numbers[task.group].items()}
            for name, row in tiles.items():
                row[task.tile] = outcome[1].get(name, True)
            if tiles.pop("done").all():
                ledger.note((task.number,), ledger.job.conclude(outcome[0], tiles))
        self.done += task.tile is not None
        self.progress(self.done, self.total)
        if time.monotonic() - self.flushed >= FLUSH_SECONDS:
            self.flush()
        return None if isinstance(outcome, Exception) else outcome[0]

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
        resumed = len(self.captures) - len(self.unfinished)
        summary = Summary([], len(captures), resumed, failures)
        summary.remarks = {c.labels["resampling"] for c in captures if "resampling" in c.labels}
        for group in self.groups:
            if "stop" in group.ledger.job.fields:
                stops, fits, reasons = (
                    column(group.ledger.group, name) for name in ("stop", "fit", "fit_reason")
                )
                for capture, number in zip(group.captures, group.numbers, strict=True):
                    summary.converged += bool((stops[number] == "converged").all())
                    summary.unsettled += [capture.key] * bool((stops[number] == "unsettled").any())
                    if reasons[number]:
                        mismatch = fits[number] == "mismatch"
                        listed = summary.mismatches if mismatch else summary.doubts
                        listed[capture.key] = str(reasons[number])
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
