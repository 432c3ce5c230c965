"""Load an instrument: from YAML, by name, or from a capture that describes its own."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import xarray as xr
from pydantic import BaseModel

from snapcube import instruments
from snapcube.cubes.errors import InputError, about, reading
from snapcube.cubes.files import READERS, Layout, find, pick, read_variables
from snapcube.cubes.formats.lazy import Variables
from snapcube.cubes.formats.pictures import pictures_in
from snapcube.cubes.formats.stores import is_store, variables_of
from snapcube.cubes.locations import Location, identity, suffix, typed
from snapcube.cubes.reads import guarding_reads, note_read, places_in
from snapcube.cubes.settings import find_settings, read_settings, validated
from snapcube.sim.curves import Curve
from snapcube.sim.detector import FRAMES
from snapcube.sim.inferred import SNAPSHOT_NAMES, inferred_instrument
from snapcube.sim.instrument import Instrument, recorded_instrument
from snapcube.sim.jit import Array
from snapcube.sim.measured import MASK_NAMES, mask_from, read_frame
from snapcube.sim.schema import ArrayFile, InstrumentSpec, Mask

SHIPPED = Path(instruments.__file__).parent

InstrumentLike = Instrument | str | PathLike[str] | Mapping[str, Any] | xr.Dataset


def shipped_instruments() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.yaml"))


def load_instrument(source: InstrumentLike) -> Instrument:
    """Load an instrument.

    Parameters
    ----------
    source
        A YAML file, a dictionary of the same keys, or a shipped name. Or a capture or a result
        that snapcube made, in memory or stored. Or a file that holds a video camera's 3-D mask.

    Returns
    -------
    Instrument
        Its ``operator`` has ``forward`` and ``adjoint``. It cannot be changed; see ``varied``.
    """
    if isinstance(source, Instrument):
        note_read(*source.sources)
        return source
    with guarding_reads() as read:
        return replace(_loaded(source), sources=places_in(read))


def is_data_file(source: object) -> bool:
    """Whether an instrument was given as arrays in a file, and not by its keys."""
    if not isinstance(source, str | PathLike):
        return False
    place = typed(source)
    shipped = source in shipped_instruments()
    return (
        suffix(place) in READERS
        or is_store(place)
        or (not shipped and bool(pictures_in(Path(place))))
    )


def holds_instrument(variables: Variables) -> bool:
    mask = find(variables, *MASK_NAMES)
    return mask is not None and (
        "instrument" in mask.attrs
        or (mask.ndim == 3 and find(variables, *SNAPSHOT_NAMES) is not None)
    )


def instrument_in(
    location: Location, variables: Variables, capture: Variables | None, layout: Layout
) -> Instrument:
    """The instrument that a file records, or that its mask implies for the ``capture``."""
    with reading(location, "an instrument"):
        if instrument := recorded_instrument(variables):
            return instrument
        if capture is variables and find(variables, *MASK_NAMES) is None:
            raise InputError(
                "does not describe its instrument, as it would with 'meas' and 'mask'. Give an "
                "instrument file with -i, or the file of its mask."
            )
        if capture is None:
            return inferred_instrument(
                location, variables, find(variables, *SNAPSHOT_NAMES), layout
            )
        snapshots = pick(capture, layout.variable, SNAPSHOT_NAMES, (2, 3))
        return inferred_instrument(location, variables, snapshots, layout)


def _loaded(source: Location | Mapping[Any, Any]) -> Instrument:
    if isinstance(source, xr.Dataset):
        variables = variables_of(source)
        return instrument_in("the data set", variables, variables, Layout())
    if isinstance(source, Mapping):
        return built(validated(InstrumentSpec, dict(source)), Path())
    if not isinstance(source, str | PathLike):
        raise InputError(
            f"an instrument is a file, a name or a dictionary of keys, but this is {source!r:.60}."
        )
    if is_data_file(source):
        return instrument_in(source, read_variables(source), None, Layout())
    path = find_settings(source if isinstance(source, str) else Path(source), SHIPPED, "instrument")
    with about(path):
        return built(
            validated(InstrumentSpec, {"name": path.stem, **read_settings(path)}), path.parent
        )


def built(
    spec: InstrumentSpec, folder: Path, arrays: Mapping[str, Array] | None = None
) -> Instrument:
    """With its files read from ``folder``, but for those whose ``arrays`` are at hand."""
    arrays = arrays or {}

    def located(file: str) -> Path:
        return folder / typed(file.replace("\\", "/"))

    def with_tables(value: Any) -> Any:
        if isinstance(value, Curve) and value.file:
            value = value.read(located(value.file))
        if isinstance(value, BaseModel):
            return {key: with_tables(getattr(value, key)) for key in value.model_fields_set}
        return [*map(with_tables, value)] if isinstance(value, tuple) else value

    spec = validated(InstrumentSpec, with_tables(spec))
    read: dict[str, Array] = {}
    files: set[Hashable] = set()
    for key in (*FRAMES, "mask"):
        source = spec.mask if key == "mask" else getattr(spec.detector, key)
        if not isinstance(source, ArrayFile | Mask) or source.file is None:
            continue
        if key in arrays:
            read[key] = arrays[key]
            continue
        path = located(source.file)
        with about(path):
            variables = read_variables(path, source.layout)
            read[key] = (
                mask_from(variables, spec)
                if isinstance(source, Mask)
                else read_frame(path, source, key.partition("_")[0])
            )
        files |= {identity(path)} if len(variables) == 1 else set()
    frames = {key: read[key] for key in FRAMES if key in read}
    instrument = Instrument(spec, read.get("mask", arrays.get("mask")), frames, frozenset(files))
    if instrument.mask is None and spec.mask.scene_size:
        instrument = instrument.for_scene(spec.mask.scene_size)
    elif instrument.mask is None and frames:
        instrument = instrument.for_snapshot(next(iter(frames.values())).shape)
    if instrument.mask is not None:
        instrument.detector  # noqa: B018 - a frame of the wrong size is reported now
    return instrument
