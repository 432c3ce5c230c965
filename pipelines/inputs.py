"""Survey the inputs of a batch: which captures they hold, and whether each can be used."""

import hashlib
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import xarray as xr

from snapcube.cubes.errors import InputError, about, reading
from snapcube.cubes.files import (
    RAW_SUFFIXES,
    READERS,
    Layout,
    header_of,
    read_variables,
    without_nodata,
)
from snapcube.cubes.formats.stores import is_store
from snapcube.cubes.labelled import read_cube
from snapcube.cubes.labels import Labels, labels_of
from snapcube.cubes.locations import Location, absolute, exists, join, names_in, suffix
from snapcube.pipelines.jobs import window_of
from snapcube.pipelines.simulation import exposures_of
from snapcube.pipelines.snapshots import captures_in
from snapcube.sim.instrument import Instrument
from snapcube.sim.loading import own_instrument

_VALUES_A_READ = 2**24


class Part(NamedTuple):
    """One capture's worth of a file, unread."""

    data: xr.DataArray
    labels: Labels
    instrument: Instrument


@dataclass(frozen=True, eq=False)
class Reader:
    """Reads scenes or snapshots, in any process. With no instrument, each file holds its own."""

    scenes: bool
    layout: Layout
    instrument: Instrument | None
    run: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __hash__(self) -> int:
        return hash(self.run)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reader) and other.run == self.run

    @lru_cache(maxsize=2)  # noqa: B019 - a file of many captures is parsed once, not once for each
    def parts(self, location: str) -> tuple[list[Part], bool]:
        """The file's captures, and whether it is a stack."""
        with about(location):
            return self._scenes(location) if self.scenes else self._snapshots(location)

    def data(self, location: str, index: int) -> xr.DataArray:
        return without_nodata(self.parts(location)[0][index].data)

    def _scenes(self, location: str) -> tuple[list[Part], bool]:
        assert self.instrument is not None
        cube = read_cube(
            location,
            self.layout,
            self.instrument.geometry.planes,
            colour=bool(self.instrument.spec.bayer),
        )
        sized = self.instrument.for_scene((cube.shape[-2], cube.shape[-1]))
        parts = [Part(data, labels, sized) for data, labels in exposures_of(cube, sized)]
        return parts, cube.ndim == 4 or len(parts) > 1

    def _snapshots(self, location: str) -> tuple[list[Part], bool]:
        variables = read_variables(location, self.layout)
        instrument = self.instrument or own_instrument(location, variables, self.layout)
        if instrument.spec.side_camera:  # joining the two pictures must not read a whole stack
            variables = {name: array.chunk() for name, array in variables.items()}
        with reading(location, "snapshots"):
            axis, name = self.layout.plane_axis, self.layout.variable
            captures, stacked = captures_in(variables, instrument, axis, location, name)
        sized = instrument.for_snapshot(captures[0].shape[-2:])
        return [
            Part(each, {"source": location} | labels_of(each), sized) for each in captures
        ], stacked


@dataclass(frozen=True, slots=True)
class Capture:
    """``key`` says where a capture lies, and ``fingerprint`` what it held. One that cannot be used
    has an ``error`` and no instrument."""

    location: str
    index: int = 0
    stacked: bool = False
    fingerprint: str = ""
    labels: Labels = field(default_factory=dict)
    instrument: Instrument | None = None
    error: str = ""

    @property
    def key(self) -> str:
        return f"{self.location}#{self.index + 1}" if self.index else self.location


def expanded(
    sources: Sequence[Location], *, scenes: bool, instrument: Instrument | None = None
) -> tuple[list[str], bool]:
    """The files, and whether any came from a folder of them.

    A folder of pictures is one scene, but many snapshots. The instrument's own mask and frames
    may lie among them, and are passed over.
    """
    files, listed = [], False
    for source in map(absolute, sources):
        if not exists(source):
            raise InputError(f"{source}: no such file or folder. Check the path.")
        names = None if suffix(source) in READERS or is_store(source) else names_in(source)
        if names is None or (
            scenes and any(READERS.get(suffix(n), "").startswith("pictures") for n in names)
        ):
            files.append(source)
            continue
        known, everything = (*READERS, *RAW_SUFFIXES, ".zarr"), set(names)
        found = [
            join(source, name)
            for name in names
            if name[0] != "."
            and not (instrument and join(source, name) in instrument.files)
            and not header_of(name, everything)
            and (suffix(name) in known or (scenes and names_in(join(source, name))))
        ]
        if not found:
            raise InputError(
                f"{source}: holds no file of a known type ({', '.join(known)}). Check the path."
            )
        files, listed = files + found, True
    return list(dict.fromkeys(files)), listed


def read_scenes(
    sources: Sequence[Location], layout: Layout, planes: int, colour: bool
) -> list[xr.DataArray]:
    files = expanded(sources, scenes=True)[0]
    return [read_cube(each, layout, planes, colour=colour) for each in files]


def survey(locations: Sequence[str], reader: Reader) -> Iterator[Capture]:
    """Read every capture once. A bad one is described, and the others are not affected."""
    instruments: dict[str, Instrument] = {}  # so that a thousand files share one copy of their mask
    for location in locations:
        try:
            parts, stacked = reader.parts(location)
        except InputError as error:
            yield Capture(location, labels={"source": location}, error=str(error))
            continue
        for index, (data, labels, instrument) in enumerate(parts):
            try:
                with reading(location, "a capture"):
                    mark = fingerprint(data, instrument.digest)
            except InputError as error:
                yield Capture(location, index, stacked, labels=labels, error=str(error))
            else:
                yield Capture(
                    location,
                    index,
                    stacked,
                    mark,
                    labels,
                    instruments.setdefault(instrument.digest, instrument),
                )


def fingerprint(data: xr.DataArray, instrument_digest: str) -> str:
    settings = [
        data.coords[name].values.tolist()
        for name in ("wavelength", "exposure")
        if name in data.coords
    ]
    digest = hashlib.sha256(
        repr((instrument_digest, data.shape, settings, data.attrs.get("nodata"))).encode()
    )
    step = max(1, _VALUES_A_READ * data.shape[-2] // data.size)
    for top in range(0, data.shape[-2], step):
        digest.update(window_of(data, slice(top, top + step), slice(None)).tobytes())
    return digest.hexdigest()[:24]
