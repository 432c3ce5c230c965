"""One zarr group of a batch's output: the captures of one instrument and size.

Pictures are written by the tasks, each to chunks that no other touches. Everything else is the
ledger, which only the run's own process writes, with ``done`` last. So whatever moment a run dies
at, a tile that is marked done is whole, and any other is simply made again.
"""

import itertools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import xarray as xr
import zarr

from snapcube.cubes.io.paths import join
from snapcube.cubes.io.stores import open_store
from snapcube.cubes.labels import LABELS, label_coords, storable
from snapcube.pipelines.execution.inputs import Capture
from snapcube.pipelines.execution.jobs import Field, Job, Values, described, shape_of
from snapcube.pipelines.execution.tiles import Tile
from snapcube.sim.kernels.jit import Array

_TEXT = Field((), object, "")
_BOOKS = {"done": Field(("tile",), np.bool_, False)}
_BOOKS |= dict.fromkeys(("error", "fingerprint", "input"), _TEXT)
_PLANES_A_CHUNK = 8  # so that reading one band does not read them all
_VALUES_A_CHUNK = 2**15  # of the ledger


@dataclass(frozen=True)
class PictureWriter:
    """A group's pictures, as a task writes them."""

    arrays: Mapping[str, zarr.Array[Any]]
    batch: bool

    def write(self, job: Job, number: int, tile: Tile, values: Values) -> Values:
        """Write the tile's pictures, its quality last, and return the other values."""
        for name in sorted(self.arrays, key=lambda name: name == "quality"):
            place: Any = (*[number] * self.batch, ..., *job.fields[name].region(tile))
            self.arrays[name][place] = values[name]
        return {name: value for name, value in values.items() if name not in self.arrays}


@dataclass
class Ledger:
    """A group that is open for writing."""

    group: zarr.Group
    job: Job
    batch: bool
    _arrays: dict[str, zarr.Array[Any]]
    _pending: dict[str, list[tuple[tuple[int, ...], object]]] = field(default_factory=dict)

    @classmethod
    def create(cls, store: str, path: str, job: Job, first: Capture, *, batch: bool) -> Ledger:
        """A group with no captures yet, or if it is no batch with its one capture unfinished."""
        group = zarr.open_group(store, path=path, mode="a", use_consolidated=False)
        single_cube = not batch and "cube" in job.fields
        place = label_coords(first.labels, job.tiling.scene) if single_cube else {}
        fixed = described(job, {}, {k: value for k, value in place.items() if k not in LABELS})
        for name, variable in fixed.variables.items():
            chunks = tuple(min(length, 2048) for length in variable.shape)
            group.create_array(
                str(name),
                data=np.asarray(variable),
                chunks=chunks,
                dimension_names=map(str, variable.dims),
                attributes=variable.attrs,
                overwrite=True,
            )
        labels = [*LABELS, *(name for name in place if name.startswith("pixel_"))]
        labels += [name for name, spec in job.fields.items() if spec.is_coordinate]
        for name, spec in _fields(job).items():
            shape = shape_of(job, spec)
            extra: dict[str, Any] = {}
            if name == next(iter(job.fields)):
                extra["coordinates"] = " ".join([*job.instrument.plane_coords, *labels])
            if name == "cube" and "spatial_ref" in place:
                extra["grid_mapping"] = "spatial_ref"
            chunks = (max(1, _VALUES_A_CHUNK // max(32, int(np.prod(shape)))), *shape)
            if spec.is_picture:
                chunks = (1, *(min(n, _PLANES_A_CHUNK) for n in shape[:-2]), *job.tiling.chunk)
            group.create_array(
                name,
                shape=(0, *shape)[not batch :],
                chunks=chunks[not batch :],
                dtype=str if spec.dtype is object else spec.dtype,
                fill_value=spec.fill,
                compressors=None if spec.is_picture and spec.dtype is np.float32 else "auto",
                dimension_names=("capture", *spec.dims)[not batch :],
                attributes={**spec.attrs, **extra},
                overwrite=True,
            )
        made_by = {"identity": json.dumps(job.identity), "instrument_digest": job.instrument.digest}
        group.update_attributes({**fixed.attrs, **made_by})
        return cls.open(store, path, job)

    @classmethod
    def open(cls, store: str, path: str, job: Job) -> Ledger:
        group = zarr.open_group(store, path=path, mode="r+", use_consolidated=False)
        arrays: dict[str, Any] = {name: group[name] for name in _fields(job)}
        return cls(group, job, arrays["input"].ndim == 1, arrays)

    @property
    def writer(self) -> PictureWriter:
        options: Any = {"write_empty_chunks": True}  # which spares comparing each chunk with NaN
        pictures = [name for name, spec in self.job.fields.items() if spec.is_picture]
        return PictureWriter(
            {k: self._arrays[k].with_config(options) for k in pictures}, self.batch
        )

    def enter(self, captures: Sequence[Capture], numbers: Sequence[int | None]) -> list[int]:
        """Give each capture that has no number one at the end, and record where each now lies."""
        keys, marks = (column(self.group, name).tolist() for name in ("input", "fingerprint"))
        count = max((n + 1 for n, key in enumerate(keys) if key), default=0) if self.batch else 0
        new = itertools.count(count)
        given = [next(new) if number is None else number for number in numbers]
        total = next(new)
        for array in self._arrays.values():
            if self.batch and array.shape[0] != total:
                array.resize((total, *array.shape[1:]))
        for capture, number in zip(captures, given, strict=True):
            books = {"fingerprint": capture.fingerprint, "input": capture.key}
            new_row = capture.error or number >= count
            if new_row or [marks[number], keys[number]] != [*books.values()]:
                labels = {key: capture.labels.get(key, "") for key in LABELS}
                self.note((number,), {**labels, **books, "error": capture.error})
        self.flush()
        return given

    def note(self, place: tuple[int, ...], values: Values) -> None:
        """Record values of a capture, or of one of its tiles, at the next ``flush``."""
        for name, value in values.items():
            entry = place, storable(value) if isinstance(value, str) else value
            self._pending.setdefault(name, []).append(entry)

    def flush(self) -> None:
        for name in sorted(self._pending, key=lambda name: name in ("done", "input")):
            array, entries = self._arrays[name], self._pending[name]
            first = min(numbers := [place[0] for place, _ in entries])
            span = slice(first, max(numbers) + 1) if self.batch else ...
            text = _fields(self.job)[name].dtype is object
            rows = np.array(array[span], object if text else None)
            for (number, *rest), value in entries:
                rows[(*[number - first] * self.batch, *rest)] = value
            array[span] = rows
        self._pending.clear()


def column(group: zarr.Group, name: str) -> Array:
    """A variable of the ledger, with the dimension ``capture`` even if the group has none."""
    values = np.asarray(group[name][...])  # type: ignore[index]
    return values if group["input"].ndim else values[None]  # type: ignore[union-attr]


def settings_in(node: zarr.Group | zarr.Array[Any], key: str) -> dict[str, Any]:
    """An attribute that holds JSON. Version 0.1 stored a dictionary, which NetCDF cannot hold."""
    stated: Any = node.attrs.get(key)
    settings = json.loads(stated) if isinstance(stated, str) and stated[:1] == "{" else stated
    return dict(settings) if isinstance(settings, dict) else {}


def groups_in(store: str, mode: Literal["r", "r+"] = "r") -> dict[str, zarr.Group]:
    """The groups that are wholly made, by their paths."""
    root = zarr.open_group(store, mode=mode, use_consolidated=False)
    paths: Any = root.attrs.get("groups", [])
    found: dict[str, Any] = {"": root, **{path: root.get(path) for path in paths}}
    begun = {path: group for path, group in found.items() if group is not None}
    return {path: group for path, group in begun.items() if "instrument_digest" in group.attrs}


def is_batch(store: str) -> bool:
    """Whether it has the dimension ``capture``."""
    return all(group["input"].ndim for group in groups_in(store).values())  # type: ignore[union-attr]


def open_groups(store: str) -> dict[str, xr.Dataset]:
    """Every group of a result, lazily. A data set that no batch wrote is one group."""
    # A run that was killed may have made a group, and put no capture into it.
    paths = [
        path for path, group in groups_in(store).items() if any(column(group, "input").tolist())
    ]
    return {path: open_store(join(store, path)) for path in paths or [""]}


def _fields(job: Job) -> dict[str, Field]:
    return {**job.fields, **dict.fromkeys(LABELS, _TEXT), **_BOOKS}
