"""An instrument from calibration frames: dark, flat, laser lines, and a white target."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from snapcube.cubes.errors import InputError, size_text
from snapcube.sim.detector import Detector
from snapcube.sim.instrument import Instrument
from snapcube.sim.kernels.jit import Array
from snapcube.sim.loading import varied
from snapcube.sim.schema import InstrumentSpec

_NEW = {"file": "measured"}  # stands in the settings for an array that is given with them
_LEAST_MATCH = 0.2  # the correlation of two pictures of one mask


def with_frames(
    instrument: Instrument, frames: Mapping[str, Array], lines: Mapping[float, Array]
) -> Instrument:
    """``frames`` are the detector's. Each line is the mask, lit evenly at one wavelength."""
    shapes = {frame.shape for frame in (*frames.values(), *lines.values())}
    if len(shapes) > 1:
        listed = " and ".join(sorted(map(size_text, shapes)))
        raise InputError(
            f"the calibration frames are {listed}. Crop them all as the snapshots are."
        )
    changes: dict[str, Any] = {f"detector.{key}": _NEW for key in frames}
    if "dark_frame" in frames:
        changes["detector.dark_level"] = None
    arrays = dict(frames)
    if lines:
        spec = instrument.spec
        detector = Detector.build(spec.detector, {**instrument.frames, **frames}, shapes.pop(), 1)
        arrays["mask"], law = _from_lines(
            spec, {nm: detector.light(frame) for nm, frame in lines.items()}
        )
        changes |= {"mask": _NEW, "dispersion": law}
    return varied(instrument, changes, arrays)


def with_white(instrument: Instrument, counts: Array) -> Instrument:
    """The instrument whose results are reflectance, given its snapshot of a white target.

    The lamp's spectrum becomes ``optics.white_reference``, and its unevenness joins the flat frame.
    """
    from scipy.ndimage import gaussian_filter

    nm, detector = instrument.spec.wavelengths, instrument.detector
    if not nm:
        raise InputError("a white reference needs a spectral instrument. Give --flat instead.")
    light = detector.light(counts)
    seen = np.isfinite(light)
    if seen.mean() < 0.5:
        raise InputError("most of the white reference is saturated or missing. Expose it for less.")
    bands = np.stack([instrument.camera.response(one).numpy() for one in torch.eye(len(nm))])
    light, field = np.where(seen, light, 0), np.ones_like(light)
    width = max(4, max(light.shape) / 40)
    for _ in range(4):
        terms = (bands * field)[:, seen].astype(float)
        gains = np.linalg.lstsq(terms @ terms.T, terms @ light[seen], rcond=1e-9)[0]
        model = np.tensordot(gains, bands, 1) * seen
        floor = 1e-4 * np.mean(model**2) + 1e-30
        matched, energy = (gaussian_filter(each * model, width) + floor for each in (light, model))
        field = matched / energy
        gains, field = gains * field[seen].mean(), field / field[seen].mean()
    if gains.min() <= 1e-3 * gains.max():
        raise InputError(
            f"the white reference has no light at {nm[gains.argmin()]:g} nm. Use a broader lamp, "
            "or check that the mask and dispersion are calibrated."
        )
    earlier = instrument.spec.optics.white_reference
    flat = field * detector.response / np.mean(detector.response)
    alive = np.broadcast_to(detector.alive, flat.shape)
    gains *= (earlier.at(np.array(nm)) if earlier else 1) * flat[alive].mean()
    curve = {"wavelengths_nm": list(nm), "values": [float(f"{gain:.6g}") for gain in gains]}
    frame = np.where(
        detector.alive, detector.dark + flat * (1000 + 10 * np.max(detector.dark)), np.nan
    )
    changes = {"optics.white_reference": curve, "detector.flat_frame": _NEW}
    return varied(instrument, changes, {"flat_frame": frame.astype(np.float32)})


def _from_lines(spec: InstrumentSpec, lines: Mapping[float, Array]) -> tuple[Array, dict[str, Any]]:
    """The mask and the dispersion's keys."""
    nm, axis, shears = np.array(sorted(lines)), spec.geometry.axis, spec.kind == "sd-cassi"
    if not spec.wavelengths or spec.shots > 1 or len(nm) < 2:
        raise InputError(
            "laser lines calibrate a spectral instrument of one shot. Give two lines or more."
        )
    if max(nm[0] - min(spec.wavelengths), max(spec.wavelengths) - nm[-1]) > np.ptp(nm):
        raise InputError(
            f"lines at {nm[0]:g} to {nm[-1]:g} nm span too little of the instrument's range. Add "
            "one near each end, in nm."
        )
    pictures = [np.nan_to_num(lines[each].T if axis == "y" else lines[each]) for each in nm]
    middle = len(nm) // 2
    shifts = np.array([_shift(p, pictures[middle], at) for p, at in zip(pictures, nm, strict=True)])
    shifts *= 1 if shears else -1

    # A grating is nearly linear in the wavelength, and a prism in its inverse square.
    def powers(at: Array) -> Array:
        terms = [at**0, at / nm[middle], (nm[middle] / at) ** 2, (nm[middle] / at) ** 4]
        return np.stack(terms[: len(nm)], 1)

    bands = powers(np.array(spec.wavelengths)) @ np.linalg.lstsq(powers(nm), shifts)[0]
    first = int(np.floor(bands.min() + 0.05))  # whole, so the middle line needs no interpolation
    extent, length = int(np.ceil(bands.max() - first - 0.05)), pictures[0].shape[1]
    if shears:
        lit = np.flatnonzero(_lit_columns(pictures[middle]))
        first, extent = -int(lit[0]), length - int(lit[-1] + 1 - lit[0])
        mask = pictures[middle][:, lit[0] : lit[-1] + 1]
    else:
        mask = _stitched(pictures, shifts - first, length + extent, middle)
    law = {
        "axis": axis,
        "table": {"wavelengths_nm": list(spec.wavelengths), "values": bands.round(3).tolist()},
        "origin_px": round(float(bands.min() - first), 3),
        "extent_px": extent,
    }
    mask = mask.clip(0) / np.percentile(mask, 99.5)
    return np.ascontiguousarray(mask.T if axis == "y" else mask, np.float32), law


def _shift(picture: Array, reference: Array, nm: float) -> float:
    """How far the picture lies along its rows from the reference."""
    length = picture.shape[1]
    one, other = (np.fft.rfft(np.diff(each, axis=0), 2 * length) for each in (picture, reference))
    sizes = np.linalg.norm(np.diff(picture, axis=0)) * np.linalg.norm(np.diff(reference, axis=0))
    lags = np.fft.irfft((one * other.conj()).sum(0)) / (sizes or 1)
    if not lags.max() > _LEAST_MATCH:
        raise InputError(
            f"the frame at {nm:g} nm does not show the same mask as the others. Check that it is "
            "lit, and the dispersion's axis."
        )
    peak = int(lags.argmax())
    around = np.arange(-2, 3)
    weights = (lags[(peak + around) % len(lags)] - 0.02 * lags.max()).clip(0)
    return float((peak + length) % (2 * length) - length + weights @ around / weights.sum())


def _lit_columns(picture: Array) -> Array:
    profile = picture.mean(0)
    return np.asarray(profile > 0.3 * np.median(profile[profile > 0.3 * profile.max()]))


def _stitched(pictures: list[Array], offsets: Array, length: int, middle: int) -> Array:
    """The whole of a dual disperser's mask, from the windows that the lines see."""
    from scipy.ndimage import shift

    mask = np.full((len(pictures[0]), length), np.nan)
    for index in sorted(
        range(len(pictures)), key=lambda n: (n != middle, abs(offsets[n] - np.round(offsets[n])))
    ):
        wide = np.full((len(mask), max(length, pictures[0].shape[1])), np.nan)
        wide[:, : pictures[index].shape[1]] = pictures[index] / pictures[index].mean()
        placed = shift(wide, (0, offsets[index]), order=int(index != middle), cval=np.nan)
        mask = np.where(np.isnan(mask), placed[:, :length], mask)
    return np.nan_to_num(mask, nan=1)  # type: ignore[no-any-return]
