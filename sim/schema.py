"""What an instrument file may say."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from snapcube.cubes.errors import MAX_SIDE
from snapcube.cubes.io.read import Layout
from snapcube.cubes.settings import Amount, Numbers, Positive, Real, Settings, Whole, Word, either
from snapcube.sim.curves import Curve, Filter, Optic
from snapcube.sim.dispersion import Dispersion
from snapcube.sim.geometry import Geometry

MAX_PLANES = 2048
MAX_BLUR = 8

Axis = Annotated[Literal["x", "y"], Word]
Kind = Annotated[Literal["sd-cassi", "dd-cassi", "video"], Word]
Pattern = Annotated[Literal["bernoulli", "blue-noise", "complementary", "shifting", "tiled"], Word]
Planes = Annotated[Whole, Field(ge=1, le=MAX_PLANES)]
Seed = Annotated[Whole, Field(ge=0)]
Side = Annotated[Whole, Field(ge=1, le=MAX_SIDE)]


def _moves(step: int) -> int:
    if not 0 < abs(step) <= 256:
        raise ValueError("should be a whole number of pixels from -256 to 256, and not zero.")
    return step


Stride = Annotated[Whole, AfterValidator(_moves)]


class Span(Settings):
    """Evenly spaced wavelengths.

    Attributes
    ----------
    start, stop
        The first and the last, in nm.
    count
        The number of bands.
    """

    start: Positive
    stop: Positive
    count: Planes


class Slide(Settings):
    """How a video camera's one 2-D mask moves during the exposure.

    Attributes
    ----------
    axis
        The direction of the motion.
    pixels_per_frame
        A whole number. A negative one reverses the direction.
    """

    axis: Axis = "y"
    pixels_per_frame: Stride = 1


class _Source(Settings):
    """Where an array lies in a file.

    Attributes
    ----------
    variable
        The array to read, if the file holds several.
    plane_axis
        The axis that counts the planes, if the file leaves that open.
    shape, dtype
        The rows and columns, and the type of number, of a raw file with no header.
    """

    shorthand = "file"
    variable: str | None = None
    plane_axis: Annotated[Whole, Field(ge=-3, le=2)] | None = None
    shape: tuple[Side, Side] | None = None
    dtype: str | None = None

    @property
    def layout(self) -> Layout:
        return Layout(self.variable, self.plane_axis, None, self.shape, self.dtype)


class ArrayFile(_Source):
    """A detector frame in a file. A stack of frames is averaged.

    Attributes
    ----------
    file
        The path, relative to the YAML file.
    """

    file: str


class Mask(_Source):
    """The coded aperture. Give either a measured one (``file``) or a generated one (``pattern``).

    Attributes
    ----------
    file
        A 2-D mask, or one code for each plane. It may be grey, in any units. The path is relative
        to the YAML file. If a video mask has more codes than ``frames``, the first are used.
    coordinates
        Where a single disperser's 3-D mask lies. This is rarely needed: dark margins, or planes
        that match once the dispersion is undone, mark a stack on the detector.
    pattern
        ``bernoulli`` opens each cell at random, and ``blue-noise`` keeps open cells apart.
        ``complementary`` opens every pixel for the same number of planes. ``shifting`` is one
        sliding mask, for video. ``tiled`` repeats the ``tile``.
    open
        The share of the generated cells that are open.
    seed
        Seeds the pattern. The same seed and size always give the same mask.
    scene_size
        Rows and columns. Without it, a generated mask takes its size from the data.
    shift
        For video, the motion of a 2-D mask.
    tile
        Layers of rows such as ``oxxo``, where o is open and x is closed. ``snapcube design`` writes
        it.
    cell_px
        The side of a generated mask's cells. It may be fractional.
    contrast
        Open over closed transmission. Without it, closed cells are opaque.
    offset_px
        How far the mask has moved, in rows and columns. Its edge values continue beyond it.
    rotation_deg
        How far it has turned about its middle, anticlockwise, before it moved.
    filters
        A colour-coded aperture: a number of equal band-passes, or a list of curves. Generated cells
        take one at random. A mask file holds their numbers, from 1, with 0 for opaque.
    """

    file: str | None = None
    coordinates: Annotated[Literal["scene", "detector"], Word] | None = None
    pattern: Pattern | None = None
    open: Annotated[Real, Field(gt=0, le=1)] = 0.5
    seed: Seed = 0
    scene_size: tuple[Side, Side] | None = None
    shift: Slide | None = None
    tile: tuple[tuple[Annotated[str, Field(pattern="^[oxOX]+$")], ...], ...] = ()
    cell_px: Annotated[Real, Field(ge=1, le=256)] = 1.0
    contrast: Annotated[Real, Field(gt=1)] | None = None
    offset_px: tuple[Real, Real] = (0.0, 0.0)
    rotation_deg: Annotated[Real, Field(ge=-45, le=45)] = 0.0
    filters: Annotated[
        Annotated[Whole, Field(ge=2, le=64)] | tuple[Curve, ...] | None,
        BeforeValidator(
            lambda given: [*map(Curve.model_validate, given)] if isinstance(given, list) else given
        ),
    ] = None

    @property
    def filter_count(self) -> int:
        return len(self.filters) if isinstance(self.filters, tuple) else self.filters or 0

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.file is None) == (self.pattern is None):
            raise ValueError("give either 'file' or 'pattern'.")
        sizes = {(len(layer), len(row)) for layer in self.tile for row in layer}
        if (self.pattern == "tiled") != bool(self.tile) or (
            self.tile and (len(sizes) != 1 or not all(self.tile))
        ):
            raise ValueError(
                "the pattern 'tiled', and no other, takes a 'tile' of layers of one size."
            )
        source = "pattern" if self.file is None else "file"
        foreign = {
            "file": {"open", "seed", "scene_size", "cell_px", "tile"},
            "pattern": {"variable", "plane_axis", "coordinates", "shape", "dtype"},
        }
        if stray := sorted(self.model_fields_set & foreign[source]):
            raise ValueError(f"'{stray[0]}' has no meaning beside '{source}'. Remove it.")
        return self


class DetectorSpec(Settings):
    """How light becomes counts: ``gain * (flat * throughput * light + noise) + dark``.

    Attributes
    ----------
    photons
        What a pixel collects from a scene of ones behind a fully open mask. It turns shot noise on.
        Without it, the light is Hx itself.
    throughput
        The share of the light that arrives.
    read_noise
        Its standard deviation, in electrons.
    gain
        Counts for each electron.
    dark_level
        The counts with no light.
    saturation
        The count at which a pixel clips.
    bits
        Counts are rounded, and clip at the largest that so many bits hold.
    auto_exposure
        Simulation puts the brightest pixel at this share of saturation. It records the factor as
        the snapshot's ``exposure``.
    dead_pixels
        A share of the pixels, drawn at random, or a file that is not zero at them.
    dark_frame
        The counts with no light, for each pixel. It replaces ``dark_level``.
    flat_frame
        An evenly lit frame, taken without the mask.
    seed
        Seeds the choice of dead pixels.
    """

    photons: Annotated[Real, Field(gt=0, le=1e12)] | None = None
    throughput: Annotated[Real, Field(gt=0, le=1)] = 1.0
    read_noise: Amount = 0.0
    gain: Positive = 1.0
    dark_level: Amount | None = None
    saturation: Positive | None = None
    bits: Annotated[Whole, Field(ge=1, le=24)] | None = None
    auto_exposure: Annotated[Real, Field(gt=0, le=1)] | None = None
    dead_pixels: Annotated[
        Annotated[Real, Field(ge=0, lt=1)] | ArrayFile,
        either(lambda given: ArrayFile if isinstance(given, dict | str) else None),
    ] = 0.0
    dark_frame: ArrayFile | None = None
    flat_frame: ArrayFile | None = None
    seed: Seed = 0

    @property
    def ceiling(self) -> float:
        """The count at which a pixel is saturated."""
        return min(self.saturation or np.inf, 2**self.bits - 1 if self.bits else np.inf)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.dark_frame and self.dark_level is not None:
            raise ValueError("a dark frame includes the dark level. Remove one of the two keys.")
        if (self.dark_level or 0) >= self.ceiling:
            raise ValueError(f"'dark_level' should be below saturation, which is {self.ceiling:g}.")
        if self.auto_exposure and self.ceiling == np.inf:
            raise ValueError(
                "'auto_exposure' is a share of saturation. Add 'bits' or 'saturation'."
            )
        return self


class Motion(Settings):
    """How the scene moves over the mask in one exposure. The result is the scene at mid-exposure.

    Attributes
    ----------
    axis
        The direction of the motion.
    pixels
        The whole distance.
    """

    axis: Axis = "y"
    pixels: Annotated[Positive, Field(le=64)]


class OpticsSpec(Settings):
    """What else the light meets between the scene and the detector.

    Attributes
    ----------
    blur_px
        A Gaussian's sigma, or a curve of them. Light that it carries off the detector is lost.
    quantum_efficiency
        A curve from 0 to 1.
    filters
        A list of transmission curves, from 0 to 1.
    white_reference
        The lamp's spectrum, as ``snapcube calibrate --white`` finds it.
    motion
        The motion of the scene.
    oversampling
        Simulation divides each band into this many. Reconstruction does not, so that a shared model
        cannot flatter a score.
    """

    blur_px: Annotated[
        Annotated[Amount, Field(le=MAX_BLUR)] | Curve,
        either(lambda given: Curve if isinstance(given, dict | str) else None),
    ] = 0.0
    quantum_efficiency: Filter | None = None
    filters: tuple[Filter, ...] = ()
    white_reference: Filter | None = None
    motion: Motion | None = None
    oversampling: Annotated[Whole, Field(ge=1, le=16)] = 1

    @property
    def elements(self) -> list[Optic]:
        """The optics that these keys hold."""
        values = (value if isinstance(value, tuple) else (value,) for _, value in self)
        return [each for value in values for each in value if isinstance(each, Optic)]


class SideCamera(Settings):
    """An uncoded camera on the scene's own grid. A scene of ones gives one in each channel.

    Attributes
    ----------
    kind
        Grey or colour.
    curves
        The response of each channel, red first. By default they are like a usual sensor's.
    detector
        Its own detector, which takes no frames, dead pixels or ``auto_exposure``.
    """

    shorthand = "kind"
    kind: Annotated[Literal["grey", "gray", "rgb"], Word] = "rgb"
    curves: tuple[Curve, ...] = ()
    detector: DetectorSpec = Field(default_factory=DetectorSpec)

    @property
    def channels(self) -> int:
        return 3 if self.kind == "rgb" else 1

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.curves) not in (0, self.channels):
            raise ValueError(f"curves: a {self.kind} camera has {self.channels}. Give as many.")
        detector = self.detector
        frames = detector.dark_frame or detector.flat_frame or detector.dead_pixels
        if frames or detector.auto_exposure:
            raise ValueError("detector: this one takes no frames, dead pixels or 'auto_exposure'.")
        return self


class InstrumentSpec(Settings):
    """The keys at the top of an instrument file.

    Attributes
    ----------
    name
        By default it is the file's own.
    description
        Any text.
    kind
        A single disperser, a dual disperser, or a video camera.
    wavelengths_nm
        The centre of each band: a list that rises or falls, or a span.
    frames
        For video, the number of frames in one exposure.
    frame_interval_s
        The time between frames. Without it, ``time`` counts frames.
    mask
        The coded aperture.
    dispersion
        For spectra, how far each band is displaced.
    detector
        By default it is ideal.
    optics
        By default they are ideal.
    shots
        The number of exposures, each through its own mask. A mask file stacks them on its first or
        last axis.
    side_camera
        A second, uncoded camera.
    bayer
        A video camera's colour filter, row by row. It excludes ``shots`` and ``side_camera``.
    """

    name: str = "unnamed"
    description: str = ""
    kind: Kind
    wavelengths_nm: Annotated[
        Annotated[tuple[Positive, ...], Field(min_length=1, max_length=MAX_PLANES)] | Span | None,
        either(lambda given: Span if isinstance(given, dict) else None),
        Numbers,
    ] = None
    frames: Planes | None = None
    frame_interval_s: Positive | None = None
    mask: Mask
    dispersion: Dispersion | None = None
    detector: DetectorSpec = Field(default_factory=DetectorSpec)
    optics: OpticsSpec = Field(default_factory=OpticsSpec)
    shots: Annotated[Whole, Field(ge=1, le=32)] = 1
    side_camera: SideCamera | None = None
    bayer: Annotated[Literal["rggb", "bggr", "grbg", "gbrg"], Word] | None = None

    @property
    def wavelengths(self) -> tuple[float, ...]:
        """One a band, in nm. A video camera has none."""
        given = self.wavelengths_nm or ()
        if isinstance(given, Span):
            return tuple(np.linspace(given.start, given.stop, given.count).tolist())
        return given

    @cached_property
    def geometry(self) -> Geometry:
        planes = self.frames or len(self.wavelengths)
        if self.dispersion:
            law, nm = self.dispersion, self.wavelengths
            shifts, extent = law.shifts(nm), law.extent(nm)
            size = max(1, round(extent / max(planes - 1, 1)))
            step = int(np.copysign(size, shifts[-1] - shifts[0]))
            whole = tuple(shifts.round().clip(0, extent).astype(int).tolist())
            return Geometry(planes, law.axis, step, self.kind == "sd-cassi", whole, extent)
        slide = self.mask.shift or (Slide() if self.mask.pattern == "shifting" else None)
        return Geometry(planes, slide.axis, slide.pixels_per_frame) if slide else Geometry(planes)

    @model_validator(mode="after")
    def _fits_kind(self) -> Self:
        video = self.kind == "video"
        needed = ["frames"] if video else ["wavelengths_nm"]
        if self.kind == "sd-cassi" or (self.kind == "dd-cassi" and self.mask.pattern):
            needed.append("dispersion")
        for key in ("wavelengths_nm", "dispersion") if video else ("frames", "frame_interval_s"):
            if getattr(self, key) is not None:
                raise ValueError(f"'{key}' has no meaning for kind {self.kind}. Remove it.")
        for key in needed:
            if getattr(self, key) is None:
                raise ValueError(f"kind {self.kind} needs the key '{key}'. Add it.")
        if not video and (self.mask.shift or self.mask.pattern == "shifting"):
            raise ValueError(
                "mask: only a video camera's mask shifts. Use 'dispersion' for spectra."
            )
        steps = {np.sign(b - a) for a, b in pairwise(self.wavelengths)}
        if 0 in steps or len(steps) > 1:
            raise ValueError(
                "wavelengths_nm: should rise throughout or fall throughout. Check their order, "
                "and write decimals with a point."
            )
        return self

    @model_validator(mode="after")
    def _possible_optics(self) -> Self:
        optics, side, nm = self.optics, self.side_camera, self.wavelengths
        filters = self.mask.filters if isinstance(self.mask.filters, tuple) else ()
        ranges: dict[str, tuple[Sequence[object], float]] = {
            "optics.blur_px": ([optics.blur_px], MAX_BLUR),
            "optics.quantum_efficiency": ([optics.quantum_efficiency], 1),
            "optics.white_reference": ([optics.white_reference], np.inf),
            "optics.filters": (optics.filters, 1),
            "mask.filters": (filters, 1),
            "side_camera.curves": (side.curves if side else (), np.inf),
        }
        for key, (curves, most) in ranges.items():
            for curve in (each for each in curves if isinstance(each, Curve)):
                if not nm:
                    raise ValueError(f"{key}: a video camera has no wavelengths. Remove the curve.")
                curve.require(key, nm, 0, most)
        if self.dispersion:
            self.dispersion.require(nm)
            if self.dispersion.table and self.dispersion.table.file:
                return self  # the rest is checked once it has been read
        rgb = side is not None and side.kind == "rgb"
        layers = 1 if self.geometry.step else self.geometry.planes
        unfit = [
            (len(self.mask.tile) not in (0, layers), f"mask.tile: it should have {layers} layers"),
            (self.mask.filters and not nm, "mask.filters: video has no wavelengths"),
            (optics.oversampling > 1 and not nm, "optics.oversampling: video has no bands"),
            (rgb and not nm, "side_camera: beside a video camera it must be grey"),
            (
                self.bayer and (nm or side or self.shots > 1),
                "bayer: only a video camera with one shot and no side camera has that filter",
            ),
            (
                rgb and nm and side and not side.curves and (min(nm) > 500 or max(nm) < 580),
                "side_camera: the usual RGB curves need bands near 460, 540 and 610 nm",
            ),
        ]
        if problem := next((text for holds, text in unfit if holds), None):
            raise ValueError(f"{problem}. Change or remove it.")
        return self
