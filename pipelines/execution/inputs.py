"""Survey the inputs of a batch: which captures they hold, and whether each can be used."""

import hashlib
import logging
import uuid
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import xarray as xr

from snapcube.cubes.cube import Variables, find
from snapcube.cubes.errors import InputError, about, reading
from snapcube.cubes.io import paths
from snapcube.cubes.io.formats import (
    PICTURES,
    RAW_SUFFIXES,
    READERS,
    TIFF_SUFFIXES,
    format_function,
)
from snapcube.cubes.io.paths import Location
from snapcube.cubes.io.read import (
    Layout,
    header_of,
    pick,
    read_cube,
    read_variables,
    without_nodata,
)
from snapcube.cubes.io.stores import is_store
from snapcube.cubes.labels import BAND_COORDS, Labels, labels_of, storable
from snapcube.pipelines.execution.jobs import window_of
from snapcube.pipelines.scenes import exposures_of
from snapcube.pipelines.snapshots import captures_in
from snapcube.pipelines.verdict import check_own_instrument
from snapcube.sim.inferred import SNAPSHOT_NAMES
from snapcube.sim.instrument import Instrument, recorded_instrument
from snapcube.sim.loading import InstrumentLike, instrument_in, is_data_file, load_instrument
from snapcube.sim.masks import MASK_NAMES

log = logging.getLogger(__name__)

_VALUES_A_READ = 2**24


class Part(NamedTuple):
    """One capture's worth of a file, unread."""

    data: xr.DataArray
    labels: Labels
    instrument: Instrument


@dataclass(frozen=True, eq=False)
class Reader:
    """Reads scenes or snapshots, in any process.

    With no instrument, it follows from the mask in ``mask_file``, or else each file holds its own.
    """

    scenes: bool
    layout: Layout
    instrument: Instrument | None
    mask_file: str | None = None
    run: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def of_snapshots(cls, instrument: InstrumentLike | None, layout: Layout) -> Reader:
        if is_data_file(instrument) and not recorded_instrument(read_variables(str(instrument))):
            return cls(False, layout, None, paths.absolute(str(instrument)))
        return cls(False, layout, None if instrument is None else load_instrument(instrument))

    @property
    def digest(self) -> str | None:
        """Of the instrument or the mask that was given."""
        if self.mask_file:
            with about(self.mask_file):
                return fingerprint(pick(self._mask_variables, None, MASK_NAMES, (2, 3)), "")
        return self.instrument.digest if self.instrument else None

    @property
    def own_files(self) -> set[object]:
        """The identities of the instrument's files, which may lie among the captures."""
        if self.mask_file and find(self._mask_variables, *SNAPSHOT_NAMES) is None:
            return {paths.identity(self.mask_file)}
        return set(self.instrument.files) if self.instrument else set()

    def __reduce__(self) -> tuple[object, ...]:
        return Reader, (self.scenes, self.layout, self.instrument, self.mask_file, self.run)

    @cached_property
    def _mask_variables(self) -> Variables:
        return read_variables(self.mask_file) if self.mask_file else {}

    def __hash__(self) -> int:
        return hash(self.run)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reader) and other.run == self.run

    @lru_cache(maxsize=2)  # noqa: B019 - a file of many captures is parsed once, not once for each
    def variables(self, location: str) -> Variables:
        return read_variables(location, self.layout)

    @lru_cache(maxsize=2)  # noqa: B019
    def parts(self, location: str) -> tuple[list[Part], bool]:
        """The file's captures, and whether it is a stack."""
        with about(location):
            return self._scenes(location) if self.scenes else self._snapshots(location)

    def data(self, location: str, index: int) -> xr.DataArray:
        return without_nodata(self.parts(location)[0][index].data)

    def _scenes(self, location: str) -> tuple[list[Part], bool]:
        assert self.instrument is not None
        cube = read_cube(
            location, self.layout, self.instrument.geometry.planes, self.instrument.channels > 1
        )
        sized = self.instrument.for_scene((cube.shape[-2], cube.shape[-1]))
        parts = [Part(data, labels, sized) for data, labels in exposures_of(cube, sized)]
        return parts, cube.ndim == 4 or len(parts) > 1

    def _snapshots(self, location: str) -> tuple[list[Part], bool]:
        variables = self.variables(location)
        instrument = self.instrument or instrument_in(
            self.mask_file or location, self._mask_variables or variables, variables, self.layout
        )
        if instrument.spec.side_camera:  # joining the two pictures must not read a whole stack
            variables = {name: array.chunk() for name, array in variables.items()}
        with reading(location, "snapshots"):
            axis, name = self.layout.plane_axis, self.layout.variable
            captures, stacked = captures_in(variables, instrument, axis, location, name)
        sized = instrument.for_snapshot(captures[0].shape[-2:])
        if self.instrument:
            with reading(location, "an instrument"):
                check_own_instrument(sized, variables, location)
        parts = [Part(each, {"source": location} | labels_of(each), sized) for each in captures]
        return parts, stacked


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
        return storable(f"{self.location}#{self.index + 1}" if self.index else self.location)


def expanded(
    sources: Sequence[Location], *, scenes: bool, passed_over: Container[object] = ()
) -> dict[str, bool]:
    """The files, and for each whether it was found in a folder of them.

    A folder of pictures is one scene, but many snapshots. In a folder, the files whose identities
    are ``passed_over`` do not count.
    """
    files: dict[str, bool] = {}
    for source in map(paths.absolute, sources):
        if not paths.exists(source):
            raise InputError(f"{source}: no such file or folder. Check the path.")
        names = (
            None if paths.suffix(source) in READERS or is_store(source) else paths.names_in(source)
        )
        if names is None or (scenes and any(paths.suffix(n) in PICTURES for n in names)):
            files[source] = False
            continue
        known, everything = (*READERS, *RAW_SUFFIXES, ".zarr"), set(names)
        found = [
            paths.join(source, name)
            for name in names
            if name[0] != "."
            and (
                paths.suffix(name) in known or (scenes and paths.names_in(paths.join(source, name)))
            )
            and not _is_data_of_a_header(source, name, everything)
            and paths.identity(paths.join(source, name)) not in passed_over
        ]
        if not found:
            raise InputError(
                f"{source}: holds no file of a known type ({', '.join(known)}). Check the path."
            )
        files |= {file: True for file in found if file not in files}
    return files


def _is_data_of_a_header(folder: str, name: str, names: Container[str]) -> bool:
    if not header_of(name, names):
        return False
    if paths.suffix(name) in TIFF_SUFFIXES and not paths.is_url(folder):
        return bool(format_function("tiff.header_of_tiff")(Path(folder, name)))
    return paths.suffix(name) not in READERS


def read_scenes(
    sources: Sequence[Location], layout: Layout, planes: int, colour: bool
) -> list[xr.DataArray]:
    """Each scene in these files and folders, as ``read_cube`` gives it."""
    return [read_cube(each, layout, planes, colour) for each in expanded(sources, scenes=True)]


def survey(files: Mapping[str, bool], reader: Reader) -> Iterator[Capture]:
    """Read every capture once. A bad one is described, and the others are not affected.

    A result of ours that was found in a folder of snapshots is passed over.
    """
    instruments: dict[str, Instrument] = {}  # so that a thousand files share one copy of their mask
    for location, listed in files.items():
        try:
            with paths.guarding_reads() as read:
                paths.note_read(location)
                if listed and not reader.scenes and _is_result(reader.variables(location)):
                    log.info("%s is a result, and is passed over.", location)
                    read.clear()
                    continue
                parts, stacked = reader.parts(location)
        except InputError as error:
            yield Capture(location, labels={"source": location}, error=str(error))
            continue
        for index, (data, labels, instrument) in enumerate(parts):
            try:
                with reading(location, "a capture"):
                    stated = {key: text for key, text in labels.items() if key != "source"}
                    mark = fingerprint(data, f"{instrument.digest} {sorted(stated.items())}")
            except InputError as error:
                yield Capture(location, index, stacked, labels=labels, error=str(error))
            else:
                shared = instruments.setdefault(instrument.digest, instrument)
                yield Capture(location, index, stacked, mark, labels, shared)


def _is_result(variables: Variables) -> bool:
    return "cube" in variables and "recipe" in variables["cube"].attrs


def fingerprint(data: xr.DataArray, context: str) -> str:
    """A digest of the values, of what is stated about them, and of the ``context``."""
    stated = [name for name in (*BAND_COORDS, "exposure") if name in data.coords]
    settings = [data.coords[name].values.tolist() for name in stated]
    settings += [data.attrs.get(key) for key in ("nodata", "valid_range")]
    digest = hashlib.sha256(repr((context, data.shape, settings)).encode())
    step = max(1, _VALUES_A_READ * data.shape[-2] // data.size)
    for top in range(0, data.shape[-2], step):
        digest.update(window_of(data, slice(top, top + step), slice(None)).tobytes())
    return digest.hexdigest()[:24]
