"""Masks and calibration frames that come from files."""

import logging
from pathlib import Path
from typing import Literal

import numpy as np
import xarray as xr

from snapcube.cubes.axes import in_order, plane_dims
from snapcube.cubes.errors import InputError, about, size_text
from snapcube.cubes.files import pick, read_variables, without_nodata
from snapcube.cubes.formats.lazy import Variables
from snapcube.cubes.labelled import as_cube, find_plane_axis
from snapcube.cubes.labels import proportional
from snapcube.cubes.limits import check_size
from snapcube.sim.geometry import Geometry
from snapcube.sim.jit import Array
from snapcube.sim.schema import ArrayFile, InstrumentSpec, Mask

log = logging.getLogger(__name__)

MASK_NAMES = ("mask", "mask_bayer", "mask_3d_shift")
_DARK = 0.15  # of the mask's mean: a margin that no band lights


def mask_from(variables: Variables, instrument: InstrumentSpec) -> Array:
    """A 2-D mask, or one code a plane in scene coordinates, in the file's own units.

    Several shots add a leading axis.
    """
    spec, geometry, shots = instrument.mask, instrument.geometry, instrument.shots
    array = pick(variables, spec.variable, MASK_NAMES, (2, 3, 4) if shots > 1 else (2, 3))
    check_size(array.shape)
    array = proportional(without_nodata(array.compute()))
    if instrument.kind == "video" and shots == 1 and array.ndim == 3:
        array = _first_frames(array, spec, geometry.planes)
    if shots == 1:
        return _one_mask(array, spec, geometry)
    if array.ndim == 2 or shots not in (array.shape[0], array.shape[-1]):
        raise InputError(
            f"the mask is {size_text(array.shape)}, but there are {shots} shots. Give a stack with "
            "one mask a shot, on its first or last axis."
        )
    dim = "shot" if "shot" in array.dims else array.dims[0 if len(array) == shots else -1]
    return np.stack([_one_mask(array.isel({dim: n}), spec, geometry) for n in range(shots)])


def _first_frames(stack: xr.DataArray, spec: Mask, frames: int) -> xr.DataArray:
    """A video camera's mask is often recorded for longer than one exposure."""
    axis = spec.plane_axis
    if axis is None and frames in stack.shape and not plane_dims(stack):
        return stack
    dim = stack.dims[find_plane_axis(stack, None, spec.file) if axis is None else axis]
    if stack.sizes[dim] <= frames:
        return stack
    log.info(
        "%s: taking the first %d of the mask's %d frames.", spec.file, frames, stack.sizes[dim]
    )
    first = stack.isel({dim: slice(frames)})
    return first if dim in plane_dims(first) else first.rename({dim: "frame"})


def _one_mask(array: xr.DataArray, spec: Mask, geometry: Geometry) -> Array:
    if array.ndim == 3:
        if geometry.planes not in array.shape:
            raise _miscounted(array.shape, geometry)
        axis = spec.plane_axis
        axis = find_plane_axis(array, geometry.planes, spec.file) if axis is None else axis
        array = as_cube(array, plane_axis=axis)
        if len(array) != geometry.planes:
            raise _miscounted(array.shape, geometry)
    mask = np.array(in_order(array), np.float32, order="C")
    if not np.isfinite(mask).all():
        raise InputError("the mask has NaN or infinite values. Set them to zero.")
    if not 1e-12 < mask.max() < 1e12 or mask.min() < -0.25 * mask.max():
        raise InputError(
            f"a mask says how much light passes, but this runs from {mask.min():g} to "
            f"{mask.max():g}. Give values from zero (closed) upwards, in ordinary units."
        )
    if spec.filters and (mask.ndim == 3 or not np.isin(mask, range(spec.filter_count + 1)).all()):
        raise InputError(
            f"with mask.filters, a mask is 2-D and holds each cell's filter, from 1 to "
            f"{spec.filter_count}, or 0 where it is opaque. Correct it, or remove that key."
        )
    if mask.ndim == 3:
        return _in_scene_coordinates(mask, spec, geometry) if geometry.shears else mask
    if not geometry.step and geometry.planes > 1:
        raise InputError(
            f"one {size_text(mask.shape)} mask cannot code {geometry.planes} planes unless it "
            "moves. Give a 3-D mask, or add 'dispersion' (spectra) or 'mask.shift' (video)."
        )
    if not geometry.shears:
        geometry.narrowed(mask.shape, "mask")
    return mask


def read_frame(path: Path, spec: ArrayFile, usual: str) -> Array:
    """A detector frame. A stack of exposures is averaged."""
    variables = read_variables(path, spec.layout)
    with about(path):
        array = pick(variables, spec.variable, (usual,), (2, 3))
        check_size(array.shape)
        array = without_nodata(array.compute())
        if array.ndim == 2:
            return np.array(in_order(array), np.float32)
        axis = find_plane_axis(array, None, path) if spec.plane_axis is None else spec.plane_axis
        return np.asarray(as_cube(array, plane_axis=axis).values.mean(axis=0), np.float32)


def shear_of(stack: Array) -> tuple[Literal["x", "y"], int] | None:
    """The axis and the step of a stack in detector coordinates, if it has dark margins."""
    for axis, lines in (("x", stack.mean(1)), ("y", stack.mean(2))):
        lit = lines > _DARK * lines.max(1, keepdims=True)
        spread = int(lit[-1].argmax()) - int(lit[0].argmax())
        step = round(spread / max(len(stack) - 1, 1))
        geometry = Geometry(len(stack), "x" if axis == "x" else "y", step, True)
        fits = step and geometry.extent < lines.shape[1]
        if fits and _has_dark_margins(stack, _windows(stack, geometry, geometry.shifts)):
            return geometry.axis, step
    return None


def _in_scene_coordinates(stack: Array, spec: Mask, geometry: Geometry) -> Array:
    """A stack in detector coordinates is known by its dark margins, or by planes that match better
    once the dispersion is undone. The margins are cut off."""
    size = (stack.shape[1], stack.shape[2])
    if spec.coordinates == "scene" or (
        not spec.coordinates and min(geometry.widened(size, -1)) < 1
    ):
        return stack
    inner, mirrored = (_windows(stack, geometry, geometry.shifts[::way]) for way in (1, -1))
    if _has_dark_margins(stack, inner):
        return inner
    if _has_dark_margins(stack, mirrored) or _unlikeness(mirrored) < _unlikeness(inner, stack) / 4:
        raise InputError(
            "the planes of this stack move the other way on the detector. Change the sign of "
            "dispersion.pixels_per_band."
        )
    return inner if spec.coordinates or _unlikeness(inner) < _unlikeness(stack) / 4 else stack


def _windows(stack: Array, geometry: Geometry, shifts: Array) -> Array:
    rows, columns = geometry.narrowed((stack.shape[1], stack.shape[2]), "mask")
    places = zip(stack, shifts, strict=True)
    return np.stack([code[y : y + rows, x : x + columns] for code, (y, x) in places])


def _has_dark_margins(stack: Array, inner: Array) -> bool:
    outside = stack.sum(dtype=float) - inner.sum(dtype=float)
    return bool(outside < _DARK * inner.mean() * (stack.size - inner.size))


def _unlikeness(*stacks: Array) -> float:
    """The mean squared difference of the first plane from the middle one, in the best stack."""
    return min(float(np.square(each[0] - each[len(each) // 2]).mean()) for each in stacks)


def _miscounted(shape: tuple[int, ...], geometry: Geometry) -> InputError:
    return InputError(
        f"the mask is {size_text(shape)}, but the instrument has {geometry.planes} planes. Give "
        "one code a plane, or correct the number of planes or 'plane_axis'."
    )
