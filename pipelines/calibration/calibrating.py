"""``calibrate``: correct an instrument by whatever was measured on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from snapcube.cubes.cube import Variables
from snapcube.cubes.errors import InputError, about, size_text
from snapcube.cubes.io.read import Layout
from snapcube.pipelines.calibration.alignment import DETERMINED, align
from snapcube.pipelines.calibration.frames import with_frames, with_white
from snapcube.pipelines.snapshots import CaptureLike, Readout, as_variables, captures_in
from snapcube.recon.preprocess import data_terms
from snapcube.sim.instrument import Instrument, recorded_instrument
from snapcube.sim.kernels.jit import Array
from snapcube.sim.loading import InstrumentLike, load_instrument, varied
from snapcube.sim.runtime import usual_defaults

MOST_SNAPSHOTS = 16  # more add little
_NAMES = "mask offset, rows", "mask offset, columns", "mask rotation, degrees", "dispersion scale"


class Estimate(NamedTuple):
    """If it is not ``determined``, the instrument keeps the value that it had."""

    value: float
    error: float
    determined: bool


@dataclass(frozen=True)
class Calibration:
    """What ``calibrate`` found.

    Attributes
    ----------
    instrument
        The corrected instrument.
    estimates
        Each quantity that the snapshots were asked for, with its ``value``, its standard ``error``,
        and whether it was ``determined``.
    """

    instrument: Instrument
    estimates: dict[str, Estimate] = field(default_factory=dict)

    def rows(self) -> dict[str, str]:
        """Each estimate as text."""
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
    """Correct an instrument by what was measured on it.

    The frames and lines are applied first, then the snapshots, and then the white target. A stack
    of frames is averaged.

    Parameters
    ----------
    instrument
        A YAML file, a shipped name, a dictionary of keys, or what ``load_instrument`` gave.
    snapshots
        Captures of any scenes. They give the mask's offset and rotation, the dispersion's scale,
        the blur and the dark level.
    dark, flat
        The detector's frames. Take the flat one without the mask.
    lines
        Frames of the mask, evenly lit by lasers, by their wavelengths in nm. Two or more give the
        mask and the dispersion.
    white
        A snapshot of a white target, at the scenes' exposure. Results are then reflectance.

    Returns
    -------
    Calibration
        The corrected ``instrument``, and the ``estimates``.

    Examples
    --------
    >>> calibration = snapcube.calibrate("cacti", dark=np.full((32, 32), 100))
    >>> calibration.instrument.frames["dark_frame"].shape
    (32, 32)
    """
    given: Any = snapshots if isinstance(snapshots, list | tuple | None) else [snapshots]
    sources = {f"snapshot {n + 1}": as_variables(each) for n, each in enumerate(given or ())}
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
    near = extent > 0 and abs(extent - geometry.extent) <= 3 + 0.1 * extent
    if instrument.spec.dispersion and near:
        instrument = varied(instrument, {"dispersion.extent_px": extent})
    return instrument


def _aligned(instrument: Instrument, captures: Sequence[xr.DataArray]) -> Calibration:
    spec, lights = instrument.spec, []
    for capture in captures:
        readout = Readout.of(instrument, capture)
        hot = data_terms(readout.readings(), readout.operator, readout.levels(False), True)[1]
        lights.append(np.where(hot, np.nan, readout.light[0]))
    found = align(instrument, lights)
    known = found.errors * found.pixels < DETERMINED
    scale = spec.dispersion.scale if spec.dispersion else 1
    values = np.array([*spec.mask.offset_px, spec.mask.rotation_deg, 1])
    values = ((values + np.where(known, found.changes, 0)) * [1, 1, 1, scale]).round(4).tolist()
    changes: dict[str, Any] = {"mask.offset_px": values[:2], "mask.rotation_deg": values[2]}
    instrument = varied(instrument, changes | ({"dispersion.scale": values[3]} if known[3] else {}))
    estimates = {
        name: Estimate(value, float(error), bool(sure))
        for name, value, error, sure in zip(_NAMES, values, found.errors, known, strict=True)
        if not np.isnan(error)
    }
    if found.blur and known.any():
        estimates["blur, pixels"] = Estimate(blur := round(found.blur, 2), 0, True)
        instrument = varied(instrument, {"optics.blur_px": blur})
    if spec.detector.dark_level is None and not spec.detector.dark_frame:
        unit = float(np.mean(instrument.detector.response)) * spec.detector.gain
        darks = [unit * Readout.of(instrument, each).levels(True).dark for each in captures]
        dark = float(f"{np.median(darks):.4g}") * bool(known.any())
        estimates["dark level"] = Estimate(dark, float(np.std(darks) / len(darks) ** 0.5), dark > 0)
        instrument = varied(instrument, {"detector.dark_level": dark}) if dark else instrument
    return Calibration(instrument, estimates)
