"""An instrument: its description, the arrays that were measured on it, and what follows."""

import hashlib
import html
import json
import textwrap
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
import xarray as xr
import yaml
from torch import Tensor

from snapcube.cubes.errors import InputError, size_text
from snapcube.cubes.formats.lazy import Variables
from snapcube.cubes.settings import validated
from snapcube.sim.compound import Camera, Mosaicked
from snapcube.sim.detector import FRAMES, Detector
from snapcube.sim.filtering import bayer_sites
from snapcube.sim.geometry import Geometry, Size
from snapcube.sim.jit import Array
from snapcube.sim.optics import camera
from snapcube.sim.patterns import generate
from snapcube.sim.schema import InstrumentSpec

_MOST_SIZES_KEPT = 4


@dataclass(frozen=True, eq=False)
class Instrument:
    """``mask`` is 2-D, or one code a plane. A generated one is None until the size is known."""

    spec: InstrumentSpec
    mask: Array | None = None
    frames: Mapping[str, Array] = field(default_factory=dict)
    files: frozenset[Hashable] = frozenset()  # the identities of those that hold only its arrays
    sources: tuple[str, ...] = ()  # all the files that it was read from

    def __post_init__(self) -> None:
        """Its arrays cannot be changed, since all that follows from them is computed once."""
        object.__setattr__(self, "frames", {k: _read_only(a) for k, a in self.frames.items()})
        if self.mask is not None:
            object.__setattr__(self, "mask", _read_only(self.mask))

    def __repr__(self) -> str:
        size = "any size" if self.mask is None else size_text(self.camera.scene_shape)
        return f"<Instrument {self.name}: {self.spec.kind}, {self.geometry.planes} planes, {size}>"

    def _repr_html_(self) -> str:
        settings = self.spec.model_dump(mode="json", exclude_defaults=True)
        rows = (
            f"<tr><th>{key}</th><td style='text-align: left'>{html.escape(_brief(value))}</td></tr>"
            for key, value in settings.items()
        )
        return f"<table><caption>{html.escape(repr(self)[1:-1])}</caption>{''.join(rows)}</table>"

    @property
    def name(self) -> str:
        return self.spec.name

    @cached_property
    def geometry(self) -> Geometry:
        return self.spec.geometry

    @property
    def plane_dim(self) -> str:
        return "frame" if self.spec.kind == "video" else "band"

    @cached_property
    def plane_coords(self) -> dict[str, xr.Variable]:
        """Each plane's ``wavelength`` or ``time``. With no interval given, time counts frames."""
        if self.spec.kind != "video":
            return {
                "wavelength": xr.Variable("band", np.array(self.spec.wavelengths), {"units": "nm"})
            }
        interval = self.spec.frame_interval_s
        times = np.arange(self.geometry.planes) * (interval or 1.0)
        return {"time": xr.Variable("frame", times, {"units": "s" if interval else "frame"})}

    @property
    def plane_dims(self) -> tuple[str, ...]:
        """Those of a cube, before y and x."""
        return (self.plane_dim, "channel") if self.spec.bayer else (self.plane_dim,)

    @property
    def operator(self) -> "Camera | Mosaicked | AnySizeOperator":
        """The linear part, on torch, with ``forward(cube)`` and ``adjoint(snapshot)``."""
        return AnySizeOperator(self) if self.mask is None else self.part(slice(None), slice(None))

    @cached_property
    def camera(self) -> Camera:
        """The operator, less any Bayer filter."""
        assert self.mask is not None, "size the instrument first"
        return camera(self.spec, torch.tensor(self.mask))

    @cached_property
    def fine_camera(self) -> Camera:
        """The one that simulation uses, which may divide each band."""
        assert self.mask is not None, "size the instrument first"
        fineness = self.spec.optics.oversampling
        return camera(self.spec, torch.tensor(self.mask), fineness) if fineness > 1 else self.camera

    def part(self, rows: slice, columns: slice, fine: bool = False) -> Camera | Mosaicked:
        """The operator of a window of the scene."""
        whole = self.fine_camera if fine else self.camera
        rows, columns = (
            slice(*s.indices(n)[:2])
            for s, n in zip((rows, columns), whole.scene_shape, strict=True)
        )
        if not self.spec.bayer:
            return whole.cropped(rows, columns)
        return Mosaicked(whole.cropped(rows, columns), bayer_sites(self.spec.bayer, rows, columns))

    @cached_property
    def detector(self) -> Detector:
        assert self.mask is not None, "size the instrument first"
        white = self.geometry.planes * (1 if self.spec.mask.filters else float(self.mask.max()))
        return Detector.build(self.spec.detector, self.frames, self.camera.snapshot_shape, white)

    @cached_property
    def side_detector(self) -> Detector:
        assert self.spec.side_camera
        return Detector.build(self.spec.side_camera.detector, {}, self.camera.scene_shape, 1)

    def for_scene(self, size: Size) -> "Instrument":
        """This instrument with a mask for scenes of ``size``, if it can have one."""
        if self.mask is not None:
            self._require(size, self.camera.scene_shape, "scene")
            return self
        sized = self._sized.get(size)
        if sized is None:
            if len(self._sized) >= _MOST_SIZES_KEPT:
                self._sized.clear()
            if not (mask := generate(self.spec, size)).any():
                raise InputError(
                    f"a scene of {size_text(size)} is so small that its mask is closed everywhere. "
                    "Give a larger one."
                )
            sized = replace(self, mask=mask)
            self._sized[size] = sized
        return sized

    def for_snapshot(self, shape: Sequence[int]) -> "Instrument":
        size = shape[-2], shape[-1]
        if self.mask is None:
            return self.for_scene(self.geometry.scene_size(size))
        self._require(size, self.camera.snapshot_shape, "snapshot")
        return self

    def record(self) -> tuple[dict[str, xr.Variable], dict[str, Any]]:
        """The variables and attributes from which ``recorded_instrument`` rebuilds this one."""
        assert self.mask is not None, "size the instrument first"
        shots = ("shot",) * (self.spec.shots > 1)
        dims = shots + (self.plane_dim, "mask_y", "mask_x")[len(shots) - self.mask.ndim :]
        arrays = {key: xr.Variable(SNAPSHOT_DIMS, a) for key, a in self.frames.items()}
        arrays["mask"] = xr.Variable(dims, self.mask)
        return arrays, {"instrument": self._description}

    @cached_property
    def _description(self) -> str:
        return self.spec.model_dump_json(exclude_defaults=True)

    @cached_property
    def digest(self) -> str:
        """Changes with anything that can change a snapshot or a result."""
        names: Any = {"name": True, "description": True, "mask": {"file"}}
        digest = hashlib.sha256(
            self.spec.model_dump_json(exclude=names, exclude_defaults=True).encode()
        )
        for values in (*self.frames.values(), *([] if self.mask is None else [self.mask])):
            digest.update(str(values.shape).encode())
            digest.update(np.ascontiguousarray(values).data)
        return digest.hexdigest()[:16]

    def __reduce__(self) -> tuple[Any, ...]:
        return Instrument, (self.spec, self.mask, dict(self.frames))  # leaving the caches behind

    @cached_property
    def _sized(self) -> dict[Size, "Instrument"]:
        return {}

    def _require(self, size: Size, due: Size, name: str) -> None:
        if size != due:
            remedy = f"Crop the {name} or the mask, or check the dispersion."
            if name == "snapshot" and self.mask is not None and self.mask.shape[1:] == size:
                remedy = "If this mask lies as on the detector, add 'coordinates: detector' to it."
            raise InputError(
                f"the {name} is {size_text(size)}, but the mask of the instrument '{self.name}' "
                f"needs {size_text(due)}. {'Transpose it.' if size == due[::-1] else remedy}"
            )


SNAPSHOT_DIMS = ("row", "column")


@dataclass(frozen=True)
class AnySizeOperator:
    """The operator of a generated mask, which takes its size from what it is given."""

    instrument: Instrument

    def forward(self, cube: Tensor) -> Tensor:
        return self.instrument.for_scene((cube.shape[-2], cube.shape[-1])).operator.forward(cube)

    def adjoint(self, snapshot: Tensor) -> Tensor:
        return self.instrument.for_snapshot(snapshot.shape).operator.adjoint(snapshot)


def recorded_instrument(variables: Variables) -> Instrument | None:
    """The instrument that a capture or a result holds, if it holds one."""
    if "mask" not in variables or "instrument" not in variables["mask"].attrs:
        return None
    spec = validated(InstrumentSpec, json.loads(variables["mask"].attrs["instrument"]))
    frames = {key: np.array(variables[key], np.float32) for key in FRAMES if key in variables}
    return Instrument(spec, np.array(variables["mask"], np.float32), frames)


def _brief(value: object) -> str:
    text = yaml.safe_dump([value], default_flow_style=True, sort_keys=False, allow_unicode=True)
    return textwrap.shorten(text.strip()[1:-1], 300)


def _read_only(array: Array) -> Array:
    if array.flags.writeable:
        array = array.copy()
        array.flags.writeable = False
    return array
