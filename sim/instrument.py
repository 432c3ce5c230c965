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

from snapcube.cubes.cube import Variables
from snapcube.cubes.errors import InputError, size_text
from snapcube.cubes.settings import validated
from snapcube.sim.detector import FRAMES, Detector
from snapcube.sim.geometry import Geometry, Size
from snapcube.sim.kernels.jit import Array
from snapcube.sim.masks import generate
from snapcube.sim.operators.base import Operator
from snapcube.sim.operators.bayer import Bayer, bayer_sites
from snapcube.sim.optics import camera
from snapcube.sim.schema import InstrumentSpec

_MOST_SIZES_KEPT = 4
SNAPSHOT_DIMS = ("row", "column")


@dataclass(frozen=True, eq=False)
class Instrument:
    """A camera, as ``load_instrument`` gives it. It cannot be changed; ``varied`` makes another.

    Attributes
    ----------
    spec
        The keys of its YAML file, as attributes.
    mask
        2-D, or one code for each plane. A generated mask is None until its size is known.
    frames
        The detector's measured frames, by key.
    files
        The identities of the files that hold nothing but its arrays.
    sources
        All the files that it was read from.
    """

    spec: InstrumentSpec
    mask: Array | None = None
    frames: Mapping[str, Array] = field(default_factory=dict)
    files: frozenset[Hashable] = frozenset()
    sources: tuple[str, ...] = ()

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
    def plane_coords(self) -> dict[str, xr.Variable[Any, Any]]:
        """Each plane's ``wavelength`` or ``time``. With no interval given, time counts frames."""
        if self.spec.kind != "video":
            nm = np.array(self.spec.wavelengths)
            return {"wavelength": xr.Variable("band", nm, {"units": "nm"})}
        interval = self.spec.frame_interval_s
        times = np.arange(self.geometry.planes) * (interval or 1.0)
        return {"time": xr.Variable("frame", times, {"units": "s" if interval else "frame"})}

    @property
    def channels(self) -> int:
        """The values that a cube has for each plane and pixel: three for colour video, else one."""
        return 3 if self.spec.bayer else 1

    @property
    def plane_dims(self) -> tuple[str, ...]:
        """Those of a cube, before y and x."""
        return (self.plane_dim, "channel") if self.channels > 1 else (self.plane_dim,)

    @property
    def operator(self) -> InstrumentOperator:
        """The linear part H, on torch, with ``forward(cube)`` and ``adjoint(snapshot)``."""
        return InstrumentOperator(self)

    @cached_property
    def whole(self) -> Operator:
        """The operator of the whole scene."""
        return self.part(slice(None), slice(None))

    @cached_property
    def camera(self) -> Operator:
        """The operator, less any Bayer filter."""
        assert self.mask is not None, "size the instrument first"
        return camera(self.spec, torch.tensor(self.mask))

    @cached_property
    def fine_camera(self) -> Operator:
        """The one that simulation uses, which may divide each band."""
        assert self.mask is not None, "size the instrument first"
        fineness = self.spec.optics.oversampling
        return camera(self.spec, torch.tensor(self.mask), fineness) if fineness > 1 else self.camera

    def part(self, rows: slice, columns: slice, fine: bool = False) -> Operator:
        """The operator of a window of the scene."""
        operator = self.fine_camera if fine else self.camera
        spans = zip((rows, columns), operator.scene_shape, strict=True)
        rows, columns = (slice(*span.indices(length)[:2]) for span, length in spans)
        if (rows.stop - rows.start, columns.stop - columns.start) != operator.scene_shape:
            operator = operator.cropped(rows, columns)
        pattern = self.spec.bayer
        return Bayer(operator, bayer_sites(pattern, rows, columns)) if pattern else operator

    @cached_property
    def detector(self) -> Detector:
        assert self.mask is not None, "size the instrument first"
        white = self.geometry.planes * (1 if self.spec.mask.filters else float(self.mask.max()))
        return Detector.build(self.spec.detector, self.frames, self.camera.snapshot_shape, white)

    @cached_property
    def side_detector(self) -> Detector:
        assert self.spec.side_camera
        return Detector.build(self.spec.side_camera.detector, {}, self.camera.scene_shape, 1)

    def for_scene(self, size: Size) -> Instrument:
        """This instrument with a mask for scenes of ``size``, if it can have one."""
        if self.mask is not None:
            self._require(size, self.camera.scene_shape, "scene")
            return self
        if (sized := self._sized.get(size)) is None:
            if len(self._sized) >= _MOST_SIZES_KEPT:
                self._sized.clear()
            if not (mask := generate(self.spec, size)).any():
                raise InputError(
                    f"a scene of {size_text(size)} is so small that its mask is closed everywhere. "
                    "Give a larger one."
                )
            sized = self._sized[size] = replace(self, mask=mask)
        return sized

    def sized(self, size: Size = (256, 256)) -> Instrument:
        """This instrument, with a mask for scenes of ``size`` if it takes any size."""
        return self.for_scene(size) if self.mask is None else self

    def for_snapshot(self, shape: Sequence[int]) -> Instrument:
        size = shape[-2], shape[-1]
        if self.mask is None:
            return self.for_scene(self.geometry.scene_size(size))
        self._require(size, self.camera.snapshot_shape, "snapshot")
        return self

    def record(self) -> tuple[dict[str, xr.Variable[Any, Any]], dict[str, Any]]:
        """The variables and attributes from which ``recorded_instrument`` rebuilds this one."""
        assert self.mask is not None, "size the instrument first"
        shots = ("shot",) * (self.spec.shots > 1)
        dims = shots + (self.plane_dim, "mask_y", "mask_x")[len(shots) - self.mask.ndim :]
        arrays: dict[str, Any] = {k: xr.Variable(SNAPSHOT_DIMS, a) for k, a in self.frames.items()}
        arrays["mask"] = xr.Variable(dims, self.mask)
        return arrays, {"instrument": self._description}

    @cached_property
    def _description(self) -> str:
        return self.spec.model_dump_json(exclude_defaults=True)

    @cached_property
    def digest(self) -> str:
        """Changes with anything that can change a snapshot or a result."""
        names: Any = {"name": True, "description": True, "mask": {"file"}}
        settings = self.spec.model_dump_json(exclude=names, exclude_defaults=True)
        digest = hashlib.sha256(settings.encode())
        for values in (*self.frames.values(), *([] if self.mask is None else [self.mask])):
            digest.update(str(values.shape).encode())
            digest.update(np.ascontiguousarray(values).data)
        return digest.hexdigest()[:16]

    def __reduce__(self) -> tuple[Any, ...]:
        return Instrument, (self.spec, self.mask, dict(self.frames))  # leaving the caches behind

    @cached_property
    def _sized(self) -> dict[Size, Instrument]:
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


@dataclass(frozen=True, eq=False)
class InstrumentOperator:
    """An instrument's linear part H, as ``instrument.operator`` gives it.

    Both methods take float32 or float64 tensors on any device, with any leading batch dimensions.
    They pass gradients. A generated mask takes its size from the tensor.

    Attributes
    ----------
    instrument
        The instrument. ``solve`` reads its kind and its wavelengths here.
    part
        The operator of one tile, where this stands for less than the whole scene.
    """

    instrument: Instrument
    part: Operator | None = None

    @property
    def cube_shape(self) -> tuple[int, ...]:
        """The shape that ``forward`` takes. For a mask of any size, an example: 256 x 256."""
        return self.instrument.sized().whole.cube_shape

    def forward(self, cube: Tensor) -> Tensor:
        """The snapshot Hx of a ``(plane, y, x)`` cube."""
        return self.instrument.sized((cube.shape[-2], cube.shape[-1])).whole.forward(cube)

    def adjoint(self, snapshot: Tensor) -> Tensor:
        """The cube H'y: each voxel gets its code times the pixel that it lights."""
        return self.for_snapshot(snapshot.shape).adjoint(snapshot)

    def for_snapshot(self, shape: Sequence[int]) -> Operator:
        """The full operator, for a snapshot of this shape."""
        return self.part or self.instrument.for_snapshot(shape).whole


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
