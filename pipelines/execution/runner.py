"""The one loop over captures and tiles, and the two sinks that keep its results in arrays.

The third sink, which writes to a store, is in ``batch.py``.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import xarray as xr

from snapcube.cubes.errors import MEMORY_MB
from snapcube.cubes.labels import LABELS, Labels, label_coords
from snapcube.pipelines.execution.executors import Done, Executor, Work, local_threads, same
from snapcube.pipelines.execution.jobs import (
    Job,
    Values,
    conclusions,
    described,
    shape_of,
    tile_numbers,
)
from snapcube.pipelines.execution.tiles import size_of
from snapcube.sim.runtime import usual_defaults


class Task(NamedTuple):
    """Work on one capture: a ``tile``, or with None only the values that its tiles share."""

    group: int  # which of the sink's jobs
    number: int  # of the capture, in that group
    source: Any  # what reads the capture
    tile: int | None = None
    shared: Values | None = None


class Sink(Protocol):
    """Where the results of some ``jobs`` go. Workers call its ``work``, which calls ``perform``."""

    jobs: Sequence[Job]
    work: Work[Task]

    def left(self) -> list[tuple[Task, Sequence[int]]]:
        """Each capture that is unfinished, and the tiles that it lacks."""

    def record(self, task: Task, outcome: Any) -> Values | None:
        """Keep an outcome. Return what the capture's tiles share, or None if the task failed."""


def run_job(sink: Sink, executor: Executor) -> None:
    """Prepare each capture of several tiles, and then make each tile that the sink lacks."""
    shared: dict[tuple[int, int], Values | None] = {}
    left, failed = sink.left(), set[tuple[int, int]]()

    def done(task: Task, outcome: object) -> None:
        if (values := sink.record(task, outcome)) is None:
            failed.add(task[:2])
        elif task.tile is None:
            shared[task[:2]] = values

    executor.run(
        sink.work, (task for task, _ in left if len(sink.jobs[task.group].tiling) > 1), done
    )
    tiles = (t._replace(tile=n, shared=shared.get(t[:2])) for t, numbers in left for n in numbers)
    executor.run(sink.work, (task for task in tiles if task[:2] not in failed), done)


def perform(job: Job, task: Task, on_step: Callable[[], None]) -> tuple[Values, Values]:
    """What the capture's tiles share, and the tile's own values."""
    with usual_defaults():
        data = task.source()
        shared = job.prepare(data) if task.shared is None else task.shared
        if task.tile is None:
            return shared, {}
        return shared, job.run(data, task.number, job.tiling[task.tile], shared, on_step)


@dataclass
class Arrays:
    """A sink that fills NumPy arrays. It is also the executor that suits them."""

    job: Job
    inputs: Sequence[xr.DataArray]
    memory_mb: int = MEMORY_MB
    most_workers: int | None = None
    values: dict[Any, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.jobs: Sequence[Job] = [self.job]
        self._made: dict[int, list[Values]] = {}
        self.work: Work[Task] = partial(perform, self.job)

    def left(self) -> list[tuple[Task, Sequence[int]]]:
        tiles = range(len(self.job.tiling))
        return [(Task(0, n, self._source(data)), tiles) for n, data in enumerate(self.inputs)]

    def run[Item](self, work: Work[Item], items: Iterable[Item], done: Done[Item]) -> None:
        """Whole tiles share out the cores better than the steps of one do."""
        items = list(items)
        threads = local_threads(
            None, min(len(items), self.most_workers or len(items)), self.memory_mb
        )
        if threads.workers > 1:
            threads.run(work, items, done)
        else:
            for item in items:
                done(item, work(item, lambda: None))

    def record(self, task: Task, outcome: Any) -> Values | None:
        job, count, found = self.job, len(self.inputs), outcome[0] | outcome[1]
        if task.tile is not None:
            made = self._made.setdefault(task.number, [])
            made.append({name: found[name] for name in tile_numbers(job)})
            if len(made) == len(job.tiling):
                found |= conclusions(job, outcome[0], *self._made.pop(task.number))
        for name, spec in job.fields.items() if task.tile is not None else ():
            if spec.is_conclusion and name not in found:
                continue
            if spec.is_picture and count == len(job.tiling) == 1:
                self.values[name] = found[name][None]  # which spares a copy
                continue
            if name not in self.values:
                self.values[name] = np.empty((count, *shape_of(job, spec)), spec.dtype)
            tile = job.tiling[task.tile or 0]
            place = (
                (..., *spec.region(tile)) if spec.is_picture else (tile.index,)[: len(spec.dims)]
            )
            self.values[name][task.number, *place] = found[name]
        return outcome[0]  # type: ignore[no-any-return]

    def dataset(self, labels: Sequence[Labels], batch: bool) -> xr.Dataset:
        """The output, with each input's labels. Only a ``batch`` has the dimension ``capture``."""
        job, variables = self.job, {}
        for name, spec in job.fields.items():
            variable = xr.Variable(("capture", *spec.dims), self._stack(name), spec.attrs)
            variables[name] = variable if batch else variable[0]
        if batch:
            texts = {
                k: [e.get(k, "") for e in labels] for k in LABELS if any(k in e for e in labels)
            }
            coords = {k: xr.Variable("capture", np.array(t, object)) for k, t in texts.items()}
        else:
            coords = label_coords(labels[0], job.tiling.scene if "cube" in variables else None)
        coords |= {name: variables.pop(name) for name, f in job.fields.items() if f.is_coordinate}
        return described(job, variables, coords)

    def _source(self, data: xr.DataArray) -> Any:
        return partial(same, data)

    def _stack(self, name: str) -> Any:
        return self.values[name]


class LazyArrays(Arrays):
    """A sink that builds dask arrays. As an executor, it runs nothing and only notes the tasks."""

    def run[Item](self, work: Work[Item], items: Iterable[Item], done: Done[Item]) -> None:
        from dask.delayed import delayed

        later = delayed(lambda item: work(item, lambda: None))
        for item in items:
            done(item, later(item))

    def record(self, task: Task, outcome: Any) -> Values | None:
        self.values.setdefault(task.number, {})[task.tile] = outcome
        return outcome[0]  # type: ignore[no-any-return]

    def _source(self, data: xr.DataArray) -> Any:
        """A snapshot is computed once. A scene would not fit, so each task reads its own window."""
        from dask.delayed import delayed

        return partial(same, data) if data.ndim == 3 else delayed(partial)(same, data)

    def _stack(self, name: str) -> Any:
        import dask.array as da
        from dask.delayed import delayed

        spec, tiling = self.job.fields[name], self.job.tiling
        shape, across = shape_of(self.job, spec), tiling.grid[1]

        def piece(values: Any, size: Sequence[int]) -> Any:
            return da.from_delayed(delayed(np.asarray)(values[name], spec.dtype), size, spec.dtype)

        def capture(outcomes: dict[int | None, Any]) -> Any:
            if spec.is_conclusion:
                numbers = delayed(lambda values, keys: {key: values[key] for key in keys})
                made = [numbers(outcomes[n][1], tile_numbers(self.job)) for n in range(len(tiling))]
                return piece(delayed(partial(conclusions, self.job))(outcomes[0][0], *made), ())
            if not spec.dims:
                return piece(next(iter(outcomes.values()))[0], ())
            tiles = [(outcomes[n][1], tiling[n]) for n in range(len(tiling))]
            if not spec.is_picture:
                return da.stack([piece(values, shape[1:]) for values, _ in tiles])
            blocks = [piece(v, (*shape[:-2], *size_of(spec.region(tile)))) for v, tile in tiles]
            whole = da.block([blocks[at : at + across] for at in range(0, len(blocks), across)])
            return whole.rechunk((*shape[:-2], *tiling.chunk))

        return da.stack([*map(capture, self.values.values())])


def arrays_for(inputs: Sequence[xr.DataArray]) -> type[Arrays]:
    """The sink for these inputs: a lazy one, if they are dask arrays."""
    return LazyArrays if inputs[0].chunks else Arrays
