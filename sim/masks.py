"""Masks: those that are generated from a seed, and those that are read from files."""

import logging
from pathlib import Path
from typing import Literal

import numpy as np
import xarray as xr

from snapcube.cubes.cube import Variables, as_cube, find_plane_axis, in_order, plane_dims
from snapcube.cubes.errors import InputError, about, check_size, size_text
from snapcube.cubes.io.read import pick, read_variables, without_nodata
from snapcube.cubes.labels import proportional
from snapcube.sim.geometry import Geometry, Size
from snapcube.sim.kernels.jit import Array
from snapcube.sim.schema import ArrayFile, InstrumentSpec, Mask

log = logging.getLogger(__name__)
MASK_NAMES = ("mask", "mask_bayer", "mask_3d_shift")
_DARK = 0.15  # of the mask's mean: a margin that no band lights


def generate(spec: InstrumentSpec, scene: Size) -> Array:
    """A 2-D mask if the geometry displaces the planes, and else one code a plane.

    Several shots add a leading axis. Under colour filters, a cell holds its filter's number.
    """
    mask, geometry, rng = spec.mask, spec.geometry, np.random.default_rng(spec.mask.seed)
    shape = geometry.mask_size(scene) if geometry.step else (geometry.planes, *scene)
    check_size((spec.shots, *shape))
    coarse = (*shape[:-2], *(int(np.ceil(length / mask.cell_px)) for length in shape[-2:]))
    shots = [_enlarged(_cells(rng, mask, geometry, coarse), mask, shape) for _ in range(spec.shots)]
    return np.stack(shots) if spec.shots > 1 else shots[0]


def _cells(
    rng: np.random.Generator, mask: Mask, geometry: Geometry, shape: tuple[int, ...]
) -> Array:
    share = 1 if mask.filters and "open" not in mask.model_fields_set else mask.open
    if mask.tile:
        tile = np.array([[list(row.lower()) for row in layer] for layer in mask.tile]) == "o"
        y, x = (np.arange(n) % period for n, period in zip(shape[-2:], tile.shape[1:], strict=True))
        cells = tile[:, y[:, None], x].reshape(shape)
    elif mask.pattern == "complementary":
        cells = _complementary(rng, geometry, shape, share)
    elif mask.pattern == "blue-noise":
        cells = _blue_noise(rng, shape, share)
    else:
        cells = rng.random(shape, np.float32) < share
    if mask.filters:
        cells = cells * rng.integers(1, mask.filter_count + 1, shape)
    return cells.astype(np.float32)  # type: ignore[no-any-return]


def tile_text(cells: Array) -> list[list[str]]:
    """``(layer, y, x)`` as ``mask.tile`` has it: o is open, and x is closed."""
    return [["".join("xo"[int(cell)] for cell in row) for row in layer] for layer in cells]


def _enlarged(cells: Array, mask: Mask, shape: tuple[int, ...]) -> Array:
    """A pixel that two cells share gets each by its area, or under filters the greater one."""
    for axis in (-2, -1) if mask.cell_px > 1 else ():
        pixels = np.arange(shape[axis])
        first = (pixels / mask.cell_px).astype(int)
        share = ((first + 1) * mask.cell_px - pixels).clip(0, 1).astype(np.float32)
        share = (share.round() if mask.filters else share).reshape(-1, *[1] * (-1 - axis))
        second = cells.take(first + 1, axis, mode="clip")
        cells = share * cells.take(first, axis) + (1 - share) * second
    return cells


def _complementary(
    rng: np.random.Generator, geometry: Geometry, shape: tuple[int, ...], share: float
) -> Array:
    """Every detector pixel is open for the same number of planes."""
    opens = np.arange(geometry.planes) < max(1, round(share * geometry.planes))
    if not geometry.step:
        return rng.permuted(np.broadcast_to(opens[:, None, None], shape), axis=0)
    length, width = shape if geometry.axis == "y" else shape[::-1]
    period = np.broadcast_to(opens[:, None, None], (geometry.planes, abs(geometry.step), width))
    period = rng.permuted(period, axis=0).reshape(-1, width)
    cells = period[np.arange(length) % len(period)]
    return cells if geometry.axis == "y" else cells.T


def _blue_noise(rng: np.random.Generator, shape: tuple[int, ...], share: float) -> Array:
    """Open cells that keep apart. Each round, those of a random few move to the emptiest places."""
    from scipy.ndimage import gaussian_filter

    cells = (rng.random(shape, np.float32) < share).astype(np.float32)
    own = gaussian_filter(np.pad(np.ones((1,) * len(shape)), 6), 1.2).max()
    for _ in range(30):
        chosen = np.flatnonzero(rng.random(shape, np.float32) < 0.15)
        crowding = (gaussian_filter(cells, 1.2, mode="wrap") - own * cells).flat[chosen]
        count = int(cells.flat[chosen].sum())
        cells.flat[chosen[np.argsort(crowding, kind="stable")]] = np.arange(len(chosen)) < count
    return cells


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
