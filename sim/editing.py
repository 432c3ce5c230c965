"""Change an instrument's keys, and write an instrument file."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from snapcube.cubes.errors import InputError
from snapcube.cubes.output import check_new_file, staged
from snapcube.cubes.settings import as_word, validated
from snapcube.sim.instrument import Instrument
from snapcube.sim.jit import Array
from snapcube.sim.loading import InstrumentLike, built, load_instrument
from snapcube.sim.schema import InstrumentSpec

_ARRAYS = ("mask", "dark_frame", "flat_frame", "dead_pixels")


def varied(
    instrument: InstrumentLike,
    changes: Mapping[str, Any],
    arrays: Mapping[str, Array] | None = None,
) -> Instrument:
    """The instrument with new values at dotted keys, such as ``mask.open``. None removes a key.

    Arrays that it has read stay, unless their file changes or ``arrays`` has new ones.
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
    kept = {
        k: v
        for k, v in old.frames.items()
        if getattr(spec.detector, k) == getattr(old.spec.detector, k)
    }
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
    """Write its YAML, with any measured arrays in .npy files beside it, all or nothing."""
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
