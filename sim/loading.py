"""Load, change and save instruments."""

import copy
from collections.abc import Hashable, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import yaml
from pydantic import BaseModel

from snapcube import instruments
from snapcube.cubes.cube import Variables, find
from snapcube.cubes.errors import InputError, about, reading
from snapcube.cubes.io import paths
from snapcube.cubes.io.formats import READERS
from snapcube.cubes.io.paths import Location
from snapcube.cubes.io.pictures import pictures_in
from snapcube.cubes.io.read import Layout, pick, read_variables
from snapcube.cubes.io.stores import is_store, variables_of
from snapcube.cubes.io.write import check_new_file, staged
from snapcube.cubes.settings import as_word, find_settings, read_settings, validated
from snapcube.sim.curves import Curve
from snapcube.sim.detector import FRAMES
from snapcube.sim.inferred import SNAPSHOT_NAMES, inferred_instrument
from snapcube.sim.instrument import Instrument, recorded_instrument
from snapcube.sim.kernels.jit import Array
from snapcube.sim.masks import MASK_NAMES, mask_from, read_frame
from snapcube.sim.schema import ArrayFile, InstrumentSpec, Mask

SHIPPED = Path(instruments.__file__).parent

InstrumentLike = Instrument | str | PathLike[str] | Mapping[str, Any] | xr.Dataset
_ARRAYS = ("mask", "dark_frame", "flat_frame", "dead_pixels")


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

    Examples
    --------
    >>> snapcube.load_instrument({"kind": "video", "frames": 8, "mask": {"pattern": "bernoulli"}})
    <Instrument unnamed: video, 8 planes, any size>
    """
    if isinstance(source, Instrument):
        paths.note_read(*source.sources)
        return source
    with paths.guarding_reads() as read:
        return replace(_loaded(source), sources=paths.places_in(read))


def is_data_file(source: object) -> bool:
    """Whether an instrument was given as arrays in a file, and not by its keys."""
    if not isinstance(source, str | PathLike):
        return False
    place = paths.typed(source)
    folder = source not in shipped_instruments() and pictures_in(Path(place))
    return paths.suffix(place) in READERS or is_store(place) or bool(folder)


def holds_instrument(variables: Variables) -> bool:
    mask = find(variables, *MASK_NAMES)
    with_snapshots = find(variables, *SNAPSHOT_NAMES) is not None
    return mask is not None and ("instrument" in mask.attrs or (mask.ndim == 3 and with_snapshots))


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
        snapshots = find(variables, *SNAPSHOT_NAMES)
        if capture is not None:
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
    path = find_settings(source, SHIPPED, "instrument")
    with about(path):
        spec = validated(InstrumentSpec, {"name": path.stem, **read_settings(path)})
        return built(spec, path.parent)


def built(
    spec: InstrumentSpec, folder: Path, arrays: Mapping[str, Array] | None = None
) -> Instrument:
    """With its files read from ``folder``, but for those whose ``arrays`` are at hand."""
    arrays = arrays or {}

    def located(file: str) -> Path:
        return folder / paths.typed(file.replace("\\", "/"))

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
        files |= {paths.identity(path)} if len(variables) == 1 else set()
    frames = {key: read[key] for key in FRAMES if key in read}
    instrument = Instrument(spec, read.get("mask", arrays.get("mask")), frames, frozenset(files))
    if instrument.mask is None and spec.mask.scene_size:
        instrument = instrument.for_scene(spec.mask.scene_size)
    elif instrument.mask is None and frames:
        instrument = instrument.for_snapshot(next(iter(frames.values())).shape)
    if instrument.mask is not None:
        instrument.detector  # noqa: B018 - a frame of the wrong size is reported now
    return instrument


def varied(
    instrument: InstrumentLike,
    changes: Mapping[str, Any],
    arrays: Mapping[str, Array] | None = None,
) -> Instrument:
    """Make a copy of an instrument, with some keys changed.

    Parameters
    ----------
    instrument
        A YAML file, a shipped name, a dictionary of keys, or what ``load_instrument`` gave.
    changes
        New values by dotted key, such as ``mask.open``. None removes a key.
    arrays
        Arrays to use in place of files, by key: ``mask``, ``dark_frame``, ``flat_frame`` or
        ``dead_pixels``. Those that the instrument has read stay, unless their file changes.

    Returns
    -------
    Instrument
        The changed instrument.

    Examples
    --------
    >>> snapcube.varied("cacti", {"frames": 16}).spec.frames
    16
    """
    old = load_instrument(instrument)
    settings = _settings(old)
    for key, value in changes.items():
        section, names = settings, [str(as_word(name)).replace("-", "_") for name in key.split(".")]
        for name in names[:-1]:
            section = section.setdefault(name, {})
            if not isinstance(section, dict):
                raise InputError(f"{key}: '{name}' holds no keys. Give its whole value.")
        section[names[-1]] = copy.deepcopy(value)
    spec = validated(InstrumentSpec, settings)
    was, now = old.spec.detector, spec.detector
    kept = {k: frame for k, frame in old.frames.items() if getattr(now, k) == getattr(was, k)}
    if old.mask is not None and spec.mask.file and spec.mask.file == old.spec.mask.file:
        if spec.shots != old.spec.shots or (
            old.mask.ndim > 2 + (spec.shots > 1) and spec.geometry.planes != old.geometry.planes
        ):
            raise InputError(
                "the mask's file has one layer for each plane or shot, so their number cannot "
                "change. Use a mask.pattern, or give another mask.file too."
            )
        kept["mask"] = old.mask
    new = built(spec, Path(), kept | dict(arrays or {}))
    return replace(new, files=new.files | old.files, sources=old.sources)


def check_instrument_target(path: Path, overwrite: bool) -> None:
    check_new_file(path, (".yaml", ".yml"), overwrite)
    for key in _ARRAYS:
        check_new_file(_beside(path, key), [".npy"], overwrite)


def save_instrument(instrument: Instrument, path: str | Path, *, overwrite: bool = False) -> None:
    """Write an instrument as a YAML file, with any measured arrays in .npy files beside it.

    Either all the files are written, or none.

    Parameters
    ----------
    instrument
        What ``load_instrument``, ``varied``, ``design`` or ``calibrate`` gave.
    path
        A .yaml file.
    overwrite
        Whether to replace files that are there.

    Examples
    --------
    >>> snapcube.save_instrument(snapcube.varied("cacti", {"frames": 16}), "faster.yaml")
    """
    path, settings = Path(path), _settings(instrument)
    check_instrument_target(path, overwrite)
    with staged(path) as scratch:
        for key, frame in instrument.frames.items():
            np.save(_beside(scratch, key), frame)
            settings["detector"][key] = _beside(path, key).name
        if instrument.spec.mask.file and instrument.mask is not None:
            np.save(_beside(scratch, "mask"), instrument.mask)
            for key in ("variable", "plane_axis", "shape", "dtype", "coordinates"):
                settings["mask"].pop(key, None)
            settings["mask"]["file"] = _beside(path, "mask").name
            if instrument.mask.ndim > 2 + (instrument.spec.shots > 1):
                settings["mask"] |= {"plane_axis": 0, "coordinates": "scene"}
        text = yaml.safe_dump(
            settings, sort_keys=False, default_flow_style=None, allow_unicode=True
        )
        scratch.write_text(text, encoding="utf-8")


def _settings(instrument: Instrument) -> dict[str, Any]:
    return instrument.spec.model_dump(mode="json", exclude_unset=True, exclude_none=True)


def _beside(path: Path, key: str) -> Path:
    return path.with_name(f"{path.stem}-{key.partition('_')[0]}.npy")
