"""Run a job on arrays, at once or lazily."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import getitem
from typing import Any

import numpy as np
import xarray as xr

from snapcube.cubes.defaults import MEMORY_MB
from snapcube.cubes.labels import LABELS, Labels, label_coords
from snapcube.pipelines.jobs import Job, Values, described, no_pulse, shape_of
from snapcube.pipelines.scheduling import local_threads
from snapcube.sim.jit import Array


def run_in_memory(
    job: Job,
    inputs: Sequence[xr.DataArray],
    labels: Sequence[Labels],
    *,
    batch: bool,
    memory_mb: int = MEMORY_MB,
    most_workers: int | None = None,
) -> xr.Dataset:
    """The job's output. If the inputs are dask arrays, it is one too, and nothing has run yet."""
    if inputs[0].chunks:
        lazy = [_lazily(job, data, number) for number, data in enumerate(inputs)]
        stacks = {name: np.stack([each[name] for each in lazy]) for name in job.fields}
    else:
        stacks = _now(job, inputs, memory_mb, most_workers)
    variables = {
        name: xr.Variable(("capture", *spec.dims), stacks[name], spec.attrs)
        if batch
        else xr.Variable(spec.dims, stacks[name][0, ...], spec.attrs)
        for name, spec in job.fields.items()
    }
    if batch:
        coords = {
            key: xr.Variable("capture", np.array([each.get(key, "") for each in labels], object))
            for key in LABELS
            if any(key in each for each in labels)
        }
    else:
        coords = label_coords(labels[0], job.tiling.scene if "cube" in variables else None)
    scalars = [name for name, spec in job.fields.items() if spec.is_coordinate]
    coords |= {name: variables.pop(name) for name in scalars}
    return described(job, variables, coords)


def _now(
    job: Job, inputs: Sequence[xr.DataArray], memory_mb: int, most_workers: int | None
) -> dict[str, Array]:
    """Whole tiles share out the cores better than the steps of one do."""
    tiling, count = job.tiling, len(inputs)
    shared: list[Values] = [{}] * count
    output: dict[str, Array] = {
        name: np.empty((count, *shape_of(job, spec)), spec.dtype)
        for name, spec in job.fields.items()
    }

    def prepare(number: int, _pulse: Callable[[], None]) -> None:
        shared[number] = job.prepare(inputs[number])
        for name in shared[number].keys() & output.keys():
            output[name][number] = shared[number][name]

    def run(at: int, pulse: Callable[[], None]) -> None:
        number, tile = at // len(tiling), tiling[at % len(tiling)]
        for name, part in job.run(inputs[number], number, tile, shared[number], pulse).items():
            spec = job.fields[name]
            if spec.is_picture and count == len(tiling) == 1:
                output[name] = part[None]
            else:
                where = (..., *spec.region(tile)) if spec.is_picture else tile.index
                output[name][number][where] = part

    for task, tasks in ((prepare, count), (run, count * len(tiling))):
        local_threads(None, min(tasks, most_workers or tasks), memory_mb).each(task, tasks)
    return output


def _lazily(job: Job, data: xr.DataArray, number: int) -> dict[str, Array]:
    import dask.array as da
    from dask.delayed import delayed

    held, tiling = delayed(job, traverse=False), job.tiling
    # Held whole, a lazy scene would be computed by dask before each task. It reads its own windows.
    source = delayed(_Opaque(data), traverse=False) if data.ndim == 3 else delayed(_Opaque)(data)
    shared = delayed(_prepare)(held, source)
    parts = [delayed(_run)(held, source, number, index, shared) for index in range(len(tiling))]

    def piece(values: object, name: str, shape: tuple[int, ...]) -> Any:
        dtype = job.fields[name].dtype
        return da.from_delayed(
            delayed(np.asarray)(delayed(getitem)(values, name), dtype), shape, dtype
        )

    output = {}
    for name, spec in job.fields.items():
        shape = shape_of(job, spec)
        if not spec.dims:
            output[name] = piece(shared, name, ())
        elif not spec.is_picture:
            output[name] = da.stack([piece(part, name, shape[1:]) for part in parts])
        else:
            sizes = ([s.stop - s.start for s in spec.region(tiling[i])] for i in range(len(tiling)))
            blocks = [
                piece(part, name, (*shape[:-2], *size))
                for part, size in zip(parts, sizes, strict=True)
            ]
            across = tiling.grid[1]
            whole = da.block([blocks[at : at + across] for at in range(0, len(blocks), across)])
            output[name] = whole.rechunk((*shape[:-2], *tiling.chunk))
    return output


@dataclass(frozen=True)
class _Opaque:
    data: xr.DataArray


def _prepare(job: Job, source: _Opaque) -> Values:
    return job.prepare(source.data)


def _run(job: Job, source: _Opaque, number: int, index: int, shared: Values) -> Values:
    return job.run(source.data, number, job.tiling[index], shared, no_pulse)
