"""Find the captures in an array, and read what the detector recorded of a part of the scene."""

from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np
import torch
import xarray as xr
from numpy.typing import ArrayLike

from snapcube.cubes.cube import Variables, as_labelled, find, find_plane_axis, in_order, sides_of
from snapcube.cubes.errors import InputError, check_sides, size_text
from snapcube.cubes.io.read import pick, without_nodata
from snapcube.cubes.io.stores import variables_of
from snapcube.cubes.labels import Quality, proportional
from snapcube.pipelines.execution.jobs import window_of
from snapcube.pipelines.execution.tiles import Box
from snapcube.recon.filling import blurred
from snapcube.recon.preprocess import Levels, Readings, estimate_levels
from snapcube.sim.detector import Detector
from snapcube.sim.inferred import SNAPSHOT_NAMES
from snapcube.sim.instrument import SNAPSHOT_DIMS, Instrument
from snapcube.sim.kernels.jit import Array
from snapcube.sim.operators.base import Operator

SIDE_NAMES = ("side_snapshot", "side")

CaptureLike = xr.Dataset | xr.DataArray | ArrayLike


def as_variables(capture: CaptureLike) -> Variables:
    if isinstance(capture, xr.Dataset):
        return variables_of(capture)
    array = as_labelled(capture)
    if array.ndim not in (2, 3, 4) or array.dtype.kind not in "buif" or not array.size:
        raise _no_snapshot(array)
    return {"snapshot": array}


def captures_in(
    variables: Variables,
    instrument: Instrument,
    axis: int | None = None,
    source: object = "snapshot",
    name: str | None = None,
) -> tuple[list[xr.DataArray], bool]:
    """The captures, unread, and whether they came as a stack, whose ``axis`` counts them.

    A capture of several pictures is 3-D: its shots, then the side camera's channels.
    """
    spec = instrument.spec
    ndims = (2, 3, 4) if spec.shots > 1 or len(variables) == 1 else (2, 3)
    array = pick(variables, name, SNAPSHOT_NAMES, ndims)
    array = array.assign_coords({key: coord.compute() for key, coord in array.coords.items()})
    if not spec.detector.model_fields_set and "band_offset" in array.coords:
        array = proportional(without_nodata(array.compute()))  # a declared detector takes counts
    stacked = array.ndim > 2 + (spec.shots > 1)
    if array.ndim > 3 + (spec.shots > 1):
        raise _no_snapshot(array)
    if not stacked:
        captures = [array]
    else:
        dim = array.dims[_capture_axis(array, instrument, source) if axis is None else axis]
        captures = [array.isel({dim: index}) for index in range(array.sizes[dim])]
    captures = [_upright(each) for each in captures]
    if spec.shots > 1:
        captures = [_planes_first(each, spec.shots, "snapshot", "shots") for each in captures]
    check_sides(captures[0].shape)
    if spec.side_camera:
        if (side := find(variables, *SIDE_NAMES)) is not None and "capture" in side.dims:
            side = side.transpose("capture", ...)
        if side is None or (stacked and len(side) != len(captures)):
            raise InputError(
                "the instrument has a side camera, so each capture needs its picture. Store it "
                "beside the snapshot as 'side_snapshot', in a data set or a .zarr, .nc, .mat or "
                ".npz file."
            )
        sides = [*map(_upright, side if stacked else [side])]
        captures = [_with_side(*pair, instrument) for pair in zip(captures, sides, strict=True)]
    return captures, stacked


def _upright(picture: xr.DataArray) -> xr.DataArray:
    """With its axes as their names say. Only a picture that must be turned is read."""
    is_upright = sides_of(picture) in (None, picture.dims[-2:])
    return picture if is_upright else in_order(picture.compute())


def _capture_axis(array: xr.DataArray, instrument: Instrument, source: object) -> int:
    if "capture" in array.dims:
        return array.dims.index("capture")
    if array.ndim == 4:  # MATLAB has (row, column, shot, capture)
        return 0 if array.shape[1] == instrument.spec.shots else 3
    if "band" in array.dims or "shot" in array.dims:
        raise InputError(
            f"has {len(array)} bands, colour channels or shots, but the instrument takes one grey "
            "snapshot. Convert it, or give --plane-axis 0 if each is a snapshot."
        )
    if instrument.mask is not None and not sides_of(array):
        due = instrument.camera.snapshot_shape
        axes = [a for a in (0, 2) if array.shape[:a] + array.shape[a + 1 :] == due]
        if len(axes) == 1:
            return axes[0]
    return find_plane_axis(array, None, source)


def _planes_first(array: xr.DataArray, count: int, name: str, unit: str) -> xr.DataArray:
    if array.ndim == 2 and count == 1:
        return array.expand_dims("picture")
    if array.ndim != 3 or count not in (len(array), array.shape[2]):
        raise InputError(
            f"the {name} is {size_text(array.shape)}, but the instrument has {count} {unit}. Give "
            "a stack of that many."
        )
    return array if len(array) == count else array.transpose(array.dims[2], ...)


def _with_side(main: xr.DataArray, side: xr.DataArray, instrument: Instrument) -> xr.DataArray:
    assert instrument.spec.side_camera
    side = _planes_first(
        side, instrument.spec.side_camera.channels, "side snapshot", "side channels"
    )
    rows, columns = main.shape[-2:]
    scene = instrument.geometry.scene_size((rows, columns))
    if side.shape[1:] != scene:
        raise InputError(
            f"the side snapshot is {size_text(side.shape[1:])}, but the scene is "
            f"{size_text(scene)}. Register it to the scene's grid."
        )
    padded = np.pad(
        side.data.astype(np.float32), ((0, 0), (0, rows - scene[0]), (0, columns - scene[1]))
    )
    values = np.concatenate([main.data.reshape(-1, rows, columns), padded])
    scalars = {name: coord for name, coord in main.coords.items() if not coord.ndim}
    return xr.DataArray(values, scalars, ("picture", *SNAPSHOT_DIMS), attrs=main.attrs)


def _no_snapshot(array: xr.DataArray) -> InputError:
    return InputError(
        f"a snapshot is a 2-D array of real numbers, but this is {size_text(array.shape)} "
        f"({array.dtype}). Give one snapshot, or a 3-D stack of them."
    )


@dataclass(frozen=True)
class Readout:
    """What the detector recorded of a window of the scene, and that window's operator.

    ``counts`` and ``light`` are ``(picture, row, column)``. The light is Hx, or NaN if unusable.
    ``detector`` is that of the window.
    """

    instrument: Instrument
    operator: Operator
    counts: Array
    light: Array
    detector: Detector

    @classmethod
    def of(cls, instrument: Instrument, capture: xr.DataArray, box: Box | None = None) -> Readout:
        """That of the whole scene, or of a ``box`` in it."""
        operator = instrument.part(*box) if box else instrument.whole
        corner, size = (box[0].start, box[1].start) if box else (0, 0), operator.snapshot_shape
        pixels = [slice(first, first + n) for first, n in zip(corner, size, strict=True)]
        counts, shots = window_of(capture, *pixels).reshape(-1, *size), instrument.spec.shots
        detector = instrument.detector.cropped(*pixels)
        light = detector.light(counts[:shots])
        if len(counts) > shots:
            light = np.concatenate([light, instrument.side_detector.light(counts[shots:])])
        return cls(instrument, operator, counts, light, detector)

    def readings(self, noise: float | None = None, box: Box | None = None) -> Readings:
        """Shaped as the operator gives them. ``noise`` is in counts, and replaces the detector's.

        With the window's ``box``, its outermost pixels are missing: they also see the scene beyond.
        """
        detector, shots, light = self.detector, self.instrument.spec.shots, self.light.copy()
        saturated = (
            (self.counts >= detector.spec.ceiling) & np.isfinite(self.counts) & detector.alive
        )
        saturated[shots:] = False
        if saturated.any():
            light = np.where(
                saturated, detector.in_light(detector.spec.ceiling - detector.dark), light
            ).astype(np.float32)
        stated = None if noise is None else detector.in_light(noise)
        if noise is None and (detector.spec.photons or detector.spec.read_noise):
            stated = detector.noise(self._expected(light))
        camera, scene = self.operator.grey, self.instrument.camera.scene_shape
        for axis, span in enumerate(box or ()):
            rim = camera.snapshot_shape[axis] - camera.scene_shape[axis] + camera.bleed[axis]
            lines = light[:shots].swapaxes(0, axis + 1)
            if span.start > 0:
                lines[:rim] = np.nan
            if span.stop < scene[axis]:
                lines[max(len(lines) - rim, 0) :] = np.nan
        readings = Readings.of(light, saturated, stated)
        return readings.mapped(itemgetter(0)) if len(light) == 1 else readings

    @staticmethod
    def _expected(light: Array) -> Array:
        """The light nearby. A pixel's own reading would give weight to those that read low."""
        known = np.isfinite(light)
        sums, counts = blurred(torch.from_numpy(np.stack([np.where(known, light, 0), known])), 0.8)
        return np.asarray(sums / (counts + 1e-9))

    def levels(self, dark: bool, noise: float | None = None) -> Levels:
        """With ``dark``, a dark level is estimated if the detector declares none."""
        declared = self.instrument.spec.detector
        dark = dark and declared.dark_level is None and not declared.dark_frame
        return estimate_levels(self.readings(noise), self.operator, dark=dark)

    def quality(self, hot: Array) -> Array:
        """``(y, x)``: the first shot's flags, at each scene pixel that lights a flagged one."""
        counts, nominal = self.counts[0], self.operator.grey.nominal
        saturated = (counts >= self.instrument.spec.detector.ceiling) & np.isfinite(counts)
        missing = ~np.isfinite(self.light[0]) & ~saturated
        flaws = {Quality.SATURATED: saturated, Quality.MISSING: missing, Quality.HOT: hot}
        flags: Any = sum(where.view(np.uint8) * np.uint8(flag) for flag, where in flaws.items())
        unlit = nominal.unlit & (len(self.counts) == 1 and not self.instrument.spec.optics.motion)
        quality = unlit.view(np.uint8) * np.uint8(Quality.NO_LIGHT)
        rows, columns = nominal.scene_shape
        always = np.full_like(quality, Quality.MISSING)
        for top, left in {(top, left) for top, left in nominal.places[:, 3:].tolist()}:
            window = flags[top : top + rows, left : left + columns]
            quality, always = quality | window, always & window
        if always.any():
            from scipy.ndimage import binary_opening

            quality[binary_opening(always, np.ones((3, 3)))] |= np.uint8(Quality.NO_DATA)
        return quality
