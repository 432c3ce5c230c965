"""``calibrate``: correct an instrument by whatever was measured on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from snapcube.cubes.errors import InputError, about, size_text
from snapcube.cubes.files import Layout
from snapcube.cubes.formats.lazy import Variables
from snapcube.pipelines.calibration.alignment import DETERMINED, align
from snapcube.pipelines.calibration.frames import with_frames, with_white
from snapcube.pipelines.snapshots import CaptureLike, as_variables, captures_in
from snapcube.pipelines.windows import Window
from snapcube.sim.editing import varied
from snapcube.sim.instrument import Instrument, recorded_instrument
from snapcube.sim.jit import Array
from snapcube.sim.loading import InstrumentLike, load_instrument
from snapcube.sim.usual_torch import usual_defaults

MOST_SNAPSHOTS = 16  # more add little


class Estimate(NamedTuple):
    """If it is not ``determined``, the instrument keeps the value that it had."""

    value: float
    error: float
    determined: bool


@dataclass(frozen=True)
class Calibration:
    instrument: Instrument
    estimates: dict[str, Estimate] = field(default_factory=dict)

    def rows(self) -> dict[str, str]:
        return {
            name: f"{value:.4g}" + (f" +/- {error:.1g}" if error else "")
            if determined
            else f"not determined by these snapshots; left at {value:.4g}"
            for name, (value, error, determined) in self.estimates.items()
        }

    def __repr__(self) -> str:
        return "\n".join([repr(self.instrument), *(f"{k}: {v}" for k, v in self.rows().items())])


def calibrate(
    instrument: InstrumentLike,
    snapshots: CaptureLike | Sequence[CaptureLike] | None = None,
    *,
    dark: ArrayLike | None = None,
    flat: ArrayLike | None = None,
    lines: Mapping[float, ArrayLike] | None = None,
    white: ArrayLike | None = None,
) -> Calibration:
    """Apply the frames, then align by the snapshots, then take the white reference.

    ``lines`` maps wavelengths in nm to frames of the evenly lit mask. A stack is averaged.
    """
    given: Any = (
        []
        if snapshots is None
        else snapshots
        if isinstance(snapshots, list | tuple)
        else [snapshots]
    )
    sources = {f"snapshot {n + 1}": as_variables(each) for n, each in enumerate(given)}
    return calibrate_from(
        load_instrument(instrument), sources, Layout(), dark, flat, lines or {}, white
    )


@usual_defaults()
def calibrate_from(
    instrument: Instrument,
    sources: Mapping[str, Variables],
    layout: Layout,
    dark: ArrayLike | None,
    flat: ArrayLike | None,
    lines: Mapping[float, ArrayLike],
    white: ArrayLike | None,
) -> Calibration:
    given = {"dark_frame": dark, "flat_frame": flat}
    frames = {key: _frame(each, key) for key, each in given.items() if each is not None}
    if not (frames or lines or sources or white is not None):
        raise InputError("there is nothing to calibrate by. Give snapshots, or calibration frames.")
    if frames or lines:
        instrument = with_frames(
            instrument, frames, {nm: _frame(f, "line") for nm, f in lines.items()}
        )
    captures: list[xr.DataArray] = []
    for name, variables in islice(sources.items(), MOST_SNAPSHOTS):
        with about(name):
            found = captures_in(variables, instrument, layout.plane_axis, name, layout.variable)[0]
            if not captures:
                instrument = _sized(instrument, found[0].shape[-2:], recorded_instrument(variables))
            instrument.for_snapshot(found[0].shape)
        captures += found
    result = (
        _aligned(instrument, captures[:MOST_SNAPSHOTS]) if captures else Calibration(instrument)
    )
    if white is None:
        return result
    counts = _frame(white, "white reference")
    with about("the white reference"):
        return Calibration(
            with_white(result.instrument.for_snapshot(counts.shape), counts), result.estimates
        )


def _frame(given: ArrayLike, name: str) -> Array:
    values = np.asarray(given, np.float32)
    if values.ndim not in (2, 3) or not values.size:
        raise InputError(
            f"the {name} is {size_text(values.shape)}. Give a frame, or a stack of them."
        )
    return values if values.ndim == 2 else values.mean(0)


def _sized(instrument: Instrument, size: Sequence[int], recorded: Instrument | None) -> Instrument:
    """The snapshot's size fixes the room for the spectrum, whatever the dispersion may be."""
    geometry, axis = instrument.geometry, "yx".index(instrument.geometry.axis)
    if instrument.mask is None:
        scene = recorded.camera.scene_shape if recorded else geometry.scene_size((size[0], size[1]))
        instrument = varied(instrument, {"mask.scene_size": scene})
    assert instrument.mask is not None
    extent = (size[axis] - instrument.mask.shape[axis - 2]) * (1 if geometry.shears else -1)
    if (
        instrument.spec.dispersion
        and extent > 0
        and abs(extent - geometry.extent) <= 3 + 0.1 * extent
    ):
        instrument = varied(instrument, {"dispersion.extent_px": extent})
    return instrument


def _aligned(instrument: Instrument, captures: Sequence[xr.DataArray]) -> Calibration:
    spec, lights = instrument.spec, []
    for capture in captures:
        window = Window.read(instrument, capture)
        lights.append(
            np.where(window.terms(window.levels(False), True)[1], np.nan, window.light[0])
        )
    found = align(instrument, lights)
    known = found.errors * found.pixels < DETERMINED
    scale = spec.dispersion.scale if spec.dispersion else 1
    values = np.array([*spec.mask.offset_px, spec.mask.rotation_deg, 1]) + np.where(
        known, found.changes, 0
    )
    values = (values * [1, 1, 1, scale]).round(4).tolist()
    changes: dict[str, Any] = {"mask.offset_px": values[:2], "mask.rotation_deg": values[2]}
    instrument = varied(instrument, changes | ({"dispersion.scale": values[3]} if known[3] else {}))
    names = (
        "mask offset, rows",
        "mask offset, columns",
        "mask rotation, degrees",
        "dispersion scale",
    )
    estimates = {
        name: Estimate(value, float(error), bool(sure))
        for name, value, error, sure in zip(names, values, found.errors, known, strict=True)
        if not np.isnan(error)
    }
    if found.blur and known.any():
        estimates["blur, pixels"] = Estimate(blur := round(found.blur, 2), 0, True)
        instrument = varied(instrument, {"optics.blur_px": blur})
    if spec.detector.dark_level is None and not spec.detector.dark_frame:
        unit = float(np.mean(instrument.detector.response)) * spec.detector.gain
        darks = [unit * Window.read(instrument, each).levels(True).dark for each in captures]
        dark = float(f"{np.median(darks):.4g}") * bool(known.any())
        estimates["dark level"] = Estimate(dark, float(np.std(darks) / len(darks) ** 0.5), dark > 0)
        instrument = varied(instrument, {"detector.dark_level": dark}) if dark else instrument
    return Calibration(instrument, estimates)
