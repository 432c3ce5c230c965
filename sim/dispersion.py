"""How far each wavelength is displaced: by a step, a table, a polynomial, a prism or a grating."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field, model_validator

from snapcube.cubes.errors import suggestion
from snapcube.cubes.settings import Positive, Real, Settings, Whole, Word
from snapcube.sim.curves import Curve
from snapcube.sim.kernels.jit import Array

MAX_EXTENT = 16_384

# Sellmeier's B and C (in um^2), and the range in nm over which they hold.
GLASSES = {
    "n-bk7": (
        (1.03961212, 0.231792344, 1.01046945),
        (0.00600069867, 0.0200179144, 103.560653),
        (300, 2500),
    ),
    "f2": (
        (1.34533359, 0.209073176, 0.937357162),
        (0.00997743871, 0.0470450767, 111.886764),
        (320, 2500),
    ),
    "n-sf11": (
        (1.73759695, 0.313747346, 1.89878101),
        (0.013188707, 0.0623068142, 155.23629),
        (370, 2500),
    ),
    "fused-silica": (
        (0.6961663, 0.4079426, 0.8974794),
        (0.0684043**2, 0.1162414**2, 9.896161**2),
        (210, 3710),
    ),
    "caf2": (
        (0.5675888, 0.4710914, 3.8484723),
        (0.050263605**2, 0.1003909**2, 34.64904**2),
        (230, 9700),
    ),
}

Angle = Annotated[Real, Field(gt=-90, lt=90)]
Pixels = Annotated[Real, Field(ge=-32, le=32)]


def _step(pixels: float) -> float:
    if not 0 < abs(pixels) <= 256:
        raise ValueError("should be from -256 to 256 pixels, and not zero.")
    return int(pixels) if pixels == int(pixels) else pixels


def _glass(name: str) -> str:
    name = f"n-{name}" if f"n-{name}" in GLASSES else name
    if name not in GLASSES:
        raise ValueError(f"unknown glass '{name}'. {suggestion(name, GLASSES)}")
    return name


def refractive_index(glass: str, nm: Array) -> Array:
    strengths, poles, _ = GLASSES[glass]
    squared = (np.asarray(nm)[..., None] / 1000) ** 2
    return np.asarray(np.sqrt(1 + (strengths * squared / (squared - poles)).sum(-1)))


class _Imaged(Settings):
    """A lens, aimed at the middle wavelength, turns an angle a into the distance ``f tan(a)``.

    Attributes
    ----------
    focal_length_mm
        That of the lens behind the disperser.
    pixel_um
        The detector's pitch.
    """

    focal_length_mm: Positive
    pixel_um: Positive

    def angles(self, nm: Array, middle: float) -> Array:
        """In radians, growing with the wavelength. NaN where no light leaves."""
        raise NotImplementedError

    def shifts(self, nm: Array, middle: float) -> Array:
        with np.errstate(invalid="ignore"):
            turn = self.angles(nm, middle) - self.angles(np.array(middle), middle)
        return np.asarray(1000 * self.focal_length_mm / self.pixel_um * np.tan(turn))


class Prism(_Imaged):
    """A prism. Red lands furthest along the axis.

    Attributes
    ----------
    glass
        N-BK7, F2, N-SF11, fused silica or CaF2.
    apex_deg
        The angle between its faces.
    incidence_deg
        By default, that of minimum deviation for the middle wavelength.
    """

    glass: Annotated[str, Word, AfterValidator(_glass)]
    apex_deg: Annotated[Positive, Field(lt=180)]
    incidence_deg: Angle | None = None

    def angles(self, nm: Array, middle: float) -> Array:
        apex, n = np.radians(self.apex_deg), refractive_index(self.glass, nm)
        if self.incidence_deg is None:
            sine = refractive_index(self.glass, np.array(middle)) * np.sin(apex / 2)
        else:
            sine = np.sin(np.radians(self.incidence_deg))
        return np.asarray(-np.arcsin(n * np.sin(apex - np.arcsin(sine / n))))


class Grating(_Imaged):
    """A grating, with ``sin(out) = order * wavelength / pitch - sin(incidence)``.

    Attributes
    ----------
    lines_per_mm
        One over the pitch.
    order
        In a positive order, red lands furthest along the axis.
    incidence_deg
        From the normal.
    """

    lines_per_mm: Positive
    order: Annotated[Whole, Field(ge=-100, le=100)] = 1
    incidence_deg: Angle = 0.0

    def angles(self, nm: Array, middle: float) -> Array:
        sine = self.order * nm * 1e-6 * self.lines_per_mm - np.sin(np.radians(self.incidence_deg))
        return np.asarray(np.arcsin(sine))


class Polynomial(Settings):
    """The displacement in pixels, as ``sum coefficients[k] * (wavelength - centre_nm)^k``.

    Attributes
    ----------
    coefficients
        The constant comes first.
    centre_nm
        The wavelength about which it is expanded.
    """

    coefficients: Annotated[tuple[Real, ...], Field(min_length=2, max_length=8)]
    centre_nm: Real = 0.0


class Dispersion(Settings):
    """How far each band is displaced. Give one of the five laws.

    A displacement that is not whole shares the light between two pixels.

    Attributes
    ----------
    axis
        The direction of the spectrum.
    pixels_per_band
        A law: the same signed step from each band to the next.
    table
        A law: a curve of pixels against wavelength.
    polynomial, prism, grating
        A law.
    scale
        Multiplies the law. -1 reverses it.
    origin_px
        Where the least displaced band lands.
    extent_px
        How much longer than the scene the snapshot is, or for a dual disperser the mask. By default
        it is just enough.
    smile_px
        How much further the spectrum lands at the field's edges than at its middle.
    keystone_px
        At the field's edges, how much further out the last band lands than the first.
    """

    axis: Annotated[Literal["x", "y"], Word] = "x"
    pixels_per_band: Annotated[Real, AfterValidator(_step)] | None = None
    table: Curve | None = None
    polynomial: Polynomial | None = None
    prism: Prism | None = None
    grating: Grating | None = None
    scale: Real = 1.0
    origin_px: Annotated[Real, Field(ge=-256, le=MAX_EXTENT)] = 0.0
    extent_px: Annotated[Whole, Field(ge=0, le=MAX_EXTENT)] | None = None
    smile_px: Pixels = 0.0
    keystone_px: Pixels = 0.0

    def shifts(self, wavelengths: tuple[float, ...], places: Array | None = None) -> Array:
        """Pixels, at the middle of the field, for bands whose ``places`` may be fractional."""
        bands = np.arange(len(wavelengths), dtype=float)
        least = self._unanchored(wavelengths, bands).min()
        shifts = self._unanchored(wavelengths, bands if places is None else places) - least
        return np.asarray(np.round(shifts + self.origin_px + max(0, -self.smile_px), 6))

    def extent(self, wavelengths: tuple[float, ...]) -> int:
        needed = self.shifts(wavelengths).max() + max(0, self.smile_px)
        return max(0, int(np.ceil(needed - 1e-3))) if self.extent_px is None else self.extent_px

    def require(self, nm: tuple[float, ...]) -> None:
        """Refuse what cannot be, at these wavelengths."""
        key = f"dispersion.{self._laws[0]}"
        if self.table:
            self.table.require(key, nm, -np.inf, np.inf)
            if self.table.file:
                return
        if self.prism:
            first, last = GLASSES[self.prism.glass][2]
            if min(nm) < first or max(nm) > last:
                raise ValueError(
                    f"{key}.glass: {self.prism.glass} is known from {first} to {last} nm, but the "
                    f"instrument needs {min(nm):g} to {max(nm):g} nm. Choose another glass."
                )
        shifts = self.shifts(nm)
        if not np.isfinite(shifts).all():
            raise ValueError(
                f"{key}: some wavelengths do not leave it at any angle. Check the angles, and the "
                "glass or the order."
            )
        if len(nm) > 1 and not 0.01 < np.ptp(shifts) <= MAX_EXTENT:
            raise ValueError(
                f"{key}: the bands spread over {np.ptp(shifts):.3g} pixels. Check its units, and "
                f"keep that above zero and within {MAX_EXTENT:,}."
            )

    def _unanchored(self, wavelengths: tuple[float, ...], places: Array) -> Array:
        nm, optic = wavelengths_at(wavelengths, places), self.prism or self.grating
        if optic:
            shifts = optic.shifts(nm, (wavelengths[0] + wavelengths[-1]) / 2)
        elif self.polynomial:
            shifts = np.polyval(self.polynomial.coefficients[::-1], nm - self.polynomial.centre_nm)
        else:
            shifts = self.table.at(nm) if self.table else places * self.pixels_per_band
        return self.scale * shifts

    @property
    def _laws(self) -> list[str]:
        keys = ("pixels_per_band", "table", "polynomial", "prism", "grating")
        return [key for key in keys if getattr(self, key) is not None]

    @model_validator(mode="after")
    def _one_law(self) -> Self:
        if len(self._laws) != 1:
            raise ValueError(
                "give one of 'pixels_per_band', 'table', 'polynomial', 'prism' and 'grating'."
            )
        return self


def wavelengths_at(wavelengths: tuple[float, ...], places: Array) -> Array:
    """Those of fractional band numbers, which may lie half a band beyond either end."""
    nm = np.array(wavelengths)
    ends = np.pad(nm, 1, "reflect", reflect_type="odd")
    return np.asarray(np.interp(places, np.arange(-1, len(nm) + 1), ends))
