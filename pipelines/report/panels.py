"""What the page shows of one capture, packed for a browser: its cube, pictures and history."""

import base64
import io
import math
import zlib
from typing import Any

import numpy as np
import torch
import xarray as xr
from PIL import Image

from snapcube.cubes.colour import linear_colour, true_colour, white_level
from snapcube.cubes.io.stores import variables_of
from snapcube.cubes.labels import Quality, labels_of
from snapcube.pipelines.execution.jobs import window_of
from snapcube.sim.instrument import Instrument, recorded_instrument
from snapcube.sim.kernels.jit import Array

_THUMBNAIL_PX, _MOST_CURVES, _MOST_POINTS = 64, 16, 600
_STRIP_VOXELS = 2**24
_LEVELS, _MISSING, _OFFSET = 1023, -2048, 4096 + 128  # so that small steps share their high byte


def thumbnail(cube: xr.DataArray) -> str:
    stride = math.ceil(max(cube.shape[-2:]) / _THUMBNAIL_PX)
    return _encoded(_in_colour(cube[..., ::stride, ::stride].compute(), None), "jpeg")


def panels(capture: xr.Dataset, truth: Array | None, stride: int) -> dict[str, Any]:
    """From every ``stride``-th pixel. The residual is a share of the snapshot's RMS."""
    instrument = recorded_instrument(variables_of(capture))
    assert instrument is not None
    cube, light, residual = _cube_and_residual(capture, instrument, stride)
    residual = residual / (_root_mean_square(light) or 1)
    cubes = {"cube": cube}
    if truth is not None:
        cubes["truth"] = truth[..., ::stride, ::stride].reshape(cube.shape)
    dims = (*instrument.plane_dims, "y", "x")
    labelled = {k: xr.DataArray(v, instrument.plane_coords, dims) for k, v in cubes.items()}
    white = _white(labelled["cube"])
    axis = next(iter(instrument.plane_coords.values()))
    quality, labels = capture["quality"].values, labels_of(capture["cube"])
    flags = [
        f"{np.mean(quality & flag > 0):.2%} {str(flag.name).lower().replace('_', ' ')}"
        for flag in Quality
        if (quality & flag).any()
    ]
    notes = [labels[key] for key in ("acquired", "resampling") if key in labels]
    notes += [f"Pixels flagged: {', '.join(flags)}"] * bool(flags)
    notes += [f"Too large to show whole: this is one pixel in {stride}, each way"] * (stride > 1)
    pictures = {"snapshot": _first_shot(capture), "residual": residual}
    return {
        "video": instrument.spec.kind == "video",
        "axis": axis.values.tolist(),
        "unit": axis.attrs["units"],
        "units": labels.get("units", ""),
        "stride": stride,
        "white": white_level(cube[..., ::3, ::3]),
        "brightest": white_level(pictures["snapshot"]),
        "misfit": _root_mean_square(residual),
        "limit": white_level(np.abs(residual)),
        "notes": notes,
        "colours": {k: _encoded(_in_colour(v, white), "png") for k, v in labelled.items()},
        "arrays": {k: _packed(v.mean(1) if v.ndim == 4 else v) for k, v in cubes.items()}
        | {k: _packed(v[None, ::stride, ::stride]) for k, v in pictures.items()},
        **_history(capture),
    }


def _cube_and_residual(
    capture: xr.Dataset, instrument: Instrument, stride: int
) -> tuple[Array, Array, Array]:
    """Every ``stride``-th pixel of the cube, and y and y - Hx of the first shot."""
    planes, rows, columns = instrument.camera.cube_shape
    light = instrument.detector.light(_first_shot(capture)) - float(capture["dark"])
    light /= float(capture["exposure"])
    step, strips = stride * max(1, _STRIP_VOXELS // (planes * columns * stride)), []
    residual = light.copy()
    for top in range(0, rows, step):
        window = slice(top, min(top + step, rows)), slice(0, columns)
        strip = np.require(window_of(capture["cube"], *window), requirements=["C", "W"])
        predicted = instrument.part(*window).forward(torch.from_numpy(strip)).numpy()
        predicted = predicted[0] if predicted.ndim == 3 else predicted
        residual[top : top + len(predicted)] -= predicted
        strips.append(strip[..., ::stride, ::stride].copy())
    return np.concatenate(strips, axis=-2), light, residual


def _first_shot(capture: xr.Dataset) -> Array:
    return capture["snapshot"].isel(shot=0, missing_dims="ignore").values


def _root_mean_square(values: Array) -> float:
    known = values[np.isfinite(values)].astype(float)
    return float(np.linalg.norm(known) / max(known.size, 1) ** 0.5)


def _white(cube: xr.DataArray) -> float:
    return white_level(cube.values.mean(0) if "channel" in cube.dims else linear_colour(cube))


def _in_colour(cube: xr.DataArray, white: float | None) -> Array:
    """``(y, x, 3)`` in 8 bits. That of a video is its mean over time."""
    if "channel" not in cube.dims:
        return true_colour(cube, white)
    mean = np.moveaxis(np.nan_to_num(cube.values).mean(0), 0, 2) / (white or _white(cube))
    return np.asarray((255 * mean.clip(0, 1)).round(), np.uint8)


def _encoded(picture: Array, form: str) -> str:
    Image.fromarray(picture).save(file := io.BytesIO(), form, compress_level=3, quality=85)
    return f"data:image/{form};base64,{base64.b64encode(file.getvalue()).decode()}"


def _packed(values: Array) -> dict[str, Any]:
    """Each value's signed root, in whole steps, as the deflated differences from the one before.

    The root keeps the spectra of the shadows usable. No value is off by over 0.1% of ``top``.
    """
    known = np.isfinite(values)
    top = float(np.abs(values).max(initial=0, where=known)) or 1.0
    steps = np.copysign(np.sqrt(np.abs(values) / top) * _LEVELS, values).round()
    codes = np.diff(np.where(known, steps, _MISSING).astype("<i2").ravel(), prepend=np.int16(0))
    halves = (codes + _OFFSET).view(np.uint8).reshape(-1, 2).T  # all low bytes, then all high ones
    packer = zlib.compressobj(strategy=zlib.Z_RLE)
    data = base64.b64encode(packer.compress(halves.tobytes()) + packer.flush()).decode()
    return {"shape": values.shape, "top": top, "levels": _LEVELS, "offset": _OFFSET, "data": data}


def _history(capture: xr.Dataset) -> dict[str, Any]:
    """The curves of the tiles that ended worst, and the first step of each stage in the worst."""
    residuals = capture["residual"].values
    lengths = np.isfinite(residuals).sum(1)
    begun = np.flatnonzero(lengths)
    worst = begun[np.argsort(-residuals[begun, lengths[begun] - 1])][:_MOST_CURVES]

    def curve(values: Array, length: int) -> dict[str, list[float]]:
        steps = np.arange(length)[:: -1 - length // _MOST_POINTS][::-1]
        steps = steps[values[steps] > 0]
        return {"x": (steps + 1).tolist(), "y": [float(f"{v:.3g}") for v in values[steps]]}

    stages = []
    for tile in worst[:1]:
        numbers = capture["stage"].values[tile, : lengths[tile]]
        firsts = np.flatnonzero(np.diff(numbers, prepend=0)) + 1
        names = str(capture["stages"].values[tile]).split("; ") if "stages" in capture else []
        names = names if len(names) == len(firsts) else [""] * len(firsts)
        stages = [*zip(firsts.tolist(), names, strict=True)]
    curves = {
        name: [curve(capture[name].values[tile], lengths[tile]) for tile in worst]
        for name in ("residual", "change")
    }
    return {"curves": curves, "stages": stages}
