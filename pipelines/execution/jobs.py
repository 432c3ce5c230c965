"""What simulation and reconstruction share: work that is done a tile at a time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import xarray as xr

from snapcube import __version__
from snapcube.cubes.io.stores import FORMAT_VERSION, VERSION_KEY
from snapcube.pipelines.execution.tiles import Tile, Tiling, within
from snapcube.sim.instrument import SNAPSHOT_DIMS, Instrument
from snapcube.sim.kernels.jit import Array

Values = dict[str, Any]


@dataclass(frozen=True)
class Field:
    """One variable of a job's output, for one capture. ``fill`` marks what is unfinished."""

    dims: tuple[str, ...]
    dtype: type = np.float32
    fill: object = np.nan
    attrs: Mapping[str, Any] = field(default_factory=dict)
    is_coordinate: bool = False
    is_conclusion: bool = False

    @property
    def is_picture(self) -> bool:
        return self.dims[-2:] in (("y", "x"), SNAPSHOT_DIMS)

    def region(self, tile: Tile) -> tuple[slice, slice]:
        """Of a picture, the part that a tile gives."""
        return tile.pixels if self.dims[-2:] == SNAPSHOT_DIMS else tile.core


class Job(Protocol):
    """The work on any capture of one instrument and size.

    ``prepare`` gives the fields that have no dimensions, which a capture's tiles share. ``run``
    gives a tile's part of each picture, and its row of each field that has the dimension ``tile``.
    ``conclude`` gives the fields that are conclusions, once all the capture's tiles are made.
    """

    @property
    def instrument(self) -> Instrument: ...

    @property
    def tiling(self) -> Tiling: ...

    @property
    def fields(self) -> Mapping[str, Field]: ...

    @property
    def attrs(self) -> dict[str, Any]: ...

    @property
    def identity(self) -> dict[str, Any]:
        """What must stay the same for a stored run to be resumed, by the names that users know."""

    @property
    def steps(self) -> int:
        """The length of the dimension ``step``."""

    def prepare(self, data: xr.DataArray) -> Values: ...

    def run(
        self,
        data: xr.DataArray,
        number: int,
        tile: Tile,
        shared: Values,
        on_step: Callable[[], None],
    ) -> Values:
        """``number`` counts the captures. ``on_step`` is called often, and may raise to cancel."""

    def conclude(self, shared: Values, tiles: Mapping[str, Array]) -> Values:
        """``tiles`` has each field that is one number for each tile."""


def tile_numbers(job: Job) -> list[str]:
    """The names of the fields that are one number for each tile."""
    return [k for k, f in job.fields.items() if f.dims == ("tile",) and f.dtype is not object]


def conclusions(job: Job, shared: Values, *tiles: Values) -> Values:
    """Those of a capture, from the values of all its tiles."""
    return job.conclude(shared, {k: np.array([t[k] for t in tiles]) for k in tile_numbers(job)})


def picture_fields(instrument: Instrument) -> dict[str, Field]:
    """Those of a capture."""
    spec = instrument.spec
    fields = {"snapshot": Field(("shot",) * (spec.shots > 1) + SNAPSHOT_DIMS)}
    if spec.side_camera:
        fields["side_snapshot"] = Field(("channel",) * (spec.side_camera.channels > 1) + ("y", "x"))
    return fields


def picture_values(instrument: Instrument, pictures: Array, tile: Tile) -> Values:
    """A tile's part of those fields, from the ``(picture, row, column)`` stack of its window."""
    stacks = np.split(pictures, [instrument.spec.shots])
    values = {}
    for (name, spec), stack in zip(picture_fields(instrument).items(), stacks, strict=False):
        pictures = stack if len(spec.dims) > 2 else stack[0]
        values[name] = pictures[..., *within(spec.region(tile), tile.window)].copy()
    return values


def shape_of(job: Job, spec: Field) -> tuple[int, ...]:
    rig, tiling = job.instrument, job.tiling
    sizes = dict(zip(("y", "x", *SNAPSHOT_DIMS), tiling.scene + tiling.snapshot, strict=True))
    sizes |= {rig.plane_dim: rig.geometry.planes, "shot": rig.spec.shots, "channel": 3}
    sizes |= {"tile": len(tiling), "step": job.steps}
    return tuple(sizes[dim] for dim in spec.dims)


def described(
    job: Job,
    variables: Mapping[str, xr.Variable[Any, Any]],
    coords: Mapping[str, xr.Variable[Any, Any]],
) -> xr.Dataset:
    """These variables with the job's instrument, settings and version."""
    arrays, attrs = job.instrument.record()
    attrs |= {**job.attrs, "snapcube_version": __version__, VERSION_KEY: FORMAT_VERSION}
    return xr.Dataset({**variables, **arrays}, {**job.instrument.plane_coords, **coords}, attrs)


def window_of(data: xr.DataArray, rows: slice, columns: slice) -> Array:
    """Read a window as float32, in the calling thread."""
    window = data.variable[..., rows, columns]
    values = window.data.compute(scheduler="synchronous") if window.chunks else window.values
    return np.asarray(values, np.float32)
