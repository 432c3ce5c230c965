"""Find the captures in an array: one, or a stack of them."""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from snapcube.cubes.axes import in_order, sides_of
from snapcube.cubes.errors import InputError, size_text
from snapcube.cubes.files import find, pick, without_nodata
from snapcube.cubes.formats.lazy import Variables
from snapcube.cubes.formats.stores import variables_of
from snapcube.cubes.labelled import as_labelled, find_plane_axis
from snapcube.cubes.labels import proportional
from snapcube.cubes.limits import check_sides
from snapcube.sim.inferred import SNAPSHOT_NAMES
from snapcube.sim.instrument import SNAPSHOT_DIMS, Instrument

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
    array = pick(
        variables,
        name,
        SNAPSHOT_NAMES,
        (2, 3, 4) if spec.shots > 1 or len(variables) == 1 else (2, 3),
    )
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
        side = find(variables, *SIDE_NAMES)
        side = (
            None if side is None else side.transpose(*["capture"] * ("capture" in side.dims), ...)
        )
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
    return (
        picture if sides_of(picture) in (None, picture.dims[-2:]) else in_order(picture.compute())
    )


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
