"""Load an instrument: from YAML, by name, or from a capture that describes its own."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from snapcube import instruments
from snapcube.cubes.errors import InputError, about, reading, size_text
from snapcube.cubes.files import READERS, Layout, find, read_variables
from snapcube.cubes.formats.lazy import Variables
from snapcube.cubes.formats.stores import is_store
from snapcube.cubes.labelled import wavelengths_beside
from snapcube.cubes.locations import Location, absolute, suffix
from snapcube.cubes.settings import find_settings, read_settings, validated
from snapcube.cubes.wavelengths import in_nanometres
from snapcube.sim.curves import Curve
from snapcube.sim.detector import FRAMES
from snapcube.sim.instrument import Instrument, recorded_instrument
from snapcube.sim.jit import Array
from snapcube.sim.measured import mask_from, read_frame
from snapcube.sim.schema import ArrayFile, InstrumentSpec, Mask

SHIPPED = Path(instruments.__file__).parent

InstrumentLike = Instrument | str | PathLike[str] | Mapping[str, Any]


def shipped_instruments() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.yaml"))


def load_instrument(source: InstrumentLike) -> Instrument:
    """The instrument in a YAML file, a dictionary of the same keys, or a shipped one by name.

    A zarr store that snapcube wrote, or a .mat file with ``meas`` and a 3-D ``mask``, also serves.
    """
    if isinstance(source, Instrument):
        return source
    if isinstance(source, Mapping):
        return built(validated(InstrumentSpec, dict(source)), Path())
    if suffix(source) in READERS or is_store(source):
        return own_instrument(source, read_variables(source))
    path = find_settings(source if isinstance(source, str) else Path(source), SHIPPED, "instrument")
    with about(path):
        return built(
            validated(InstrumentSpec, {"name": path.stem, **read_settings(path)}), path.parent
        )


def holds_instrument(variables: Variables) -> bool:
    mask = find(variables, "mask")
    return mask is not None and (
        "instrument" in mask.attrs or (mask.ndim == 3 and find(variables, "meas") is not None)
    )


def own_instrument(
    location: Location, variables: Variables, layout: Layout | None = None
) -> Instrument:
    """The instrument that a file of snapshots carries with it."""
    plane_axis, wavelengths = (layout.plane_axis, layout.wavelengths) if layout else (None, None)
    path, mask, snapshots = Path(location), find(variables, "mask"), find(variables, "meas")
    with reading(location, "an instrument"):
        if instrument := recorded_instrument(variables):
            return instrument
        if mask is None or snapshots is None or not holds_instrument(variables):
            raise InputError(
                "does not describe its instrument, as it would with 'meas' and a 3-D 'mask'. "
                "Give an instrument file with -i."
            )
        if plane_axis is None:  # MATLAB's custom, planes last, is tried first
            sides = [snapshots.shape[:2], snapshots.shape[-2:]]
            plane_axis = 2 if mask.shape[:2] in sides else 0 if mask.shape[1:] in sides else None
        if plane_axis is None:
            raise InputError(
                f"'mask' is {size_text(mask.shape)} and 'meas' is {size_text(snapshots.shape)}, "
                "so the codes do not cover the snapshot. Give an instrument file with -i."
            )
        source = {"file": path.name, "plane_axis": plane_axis}
        kind: dict[str, Any] = {"kind": "video", "frames": mask.shape[plane_axis]}
        if wavelengths := wavelengths or wavelengths_beside(mask, variables):
            kind = {
                "kind": "dd-cassi",
                "wavelengths_nm": in_nanometres(wavelengths, kind["frames"]).tolist(),
            }
        spec = validated(InstrumentSpec, {"name": path.stem, "mask": source, **kind})
        return Instrument(spec, mask_from({"mask": mask}, spec))


def built(
    spec: InstrumentSpec, folder: Path, arrays: Mapping[str, Array] | None = None
) -> Instrument:
    """With its files read from ``folder``, but for those whose ``arrays`` are at hand."""
    arrays = arrays or {}

    def located(file: str) -> Path:
        return folder / Path(file.replace("\\", "/")).expanduser()

    def with_tables(value: Any) -> Any:
        if isinstance(value, Curve) and value.file:
            value = value.read(located(value.file))
        if isinstance(value, BaseModel):
            return {key: with_tables(getattr(value, key)) for key in value.model_fields_set}
        return [*map(with_tables, value)] if isinstance(value, tuple) else value

    spec = validated(InstrumentSpec, with_tables(spec))
    read: dict[str, Array] = {}
    files: set[str] = set()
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
        files |= {absolute(path)} if len(variables) == 1 else set()
    frames = {key: read[key] for key in FRAMES if key in read}
    instrument = Instrument(spec, read.get("mask", arrays.get("mask")), frames, frozenset(files))
    if instrument.mask is None and spec.mask.scene_size:
        instrument = instrument.for_scene(spec.mask.scene_size)
    elif instrument.mask is None and frames:
        instrument = instrument.for_snapshot(next(iter(frames.values())).shape)
    if instrument.mask is not None:
        instrument.detector  # noqa: B018 - a frame of the wrong size is reported now
    return instrument
