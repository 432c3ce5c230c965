"""The detector: from light to counts, and back."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from snapcube.cubes.errors import InputError, size_text
from snapcube.sim.kernels.jit import Array
from snapcube.sim.schema import DetectorSpec

FRAMES = ("dark_frame", "flat_frame", "dead_pixels")


@dataclass(frozen=True, eq=False)
class Detector:
    spec: DetectorSpec
    response: Array  # electrons per unit of Hx, one value or one a pixel
    dark: Array  # counts, likewise
    alive: Array  # likewise

    @classmethod
    def build(
        cls, spec: DetectorSpec, frames: Mapping[str, Array], shape: tuple[int, int], white: float
    ) -> Detector:
        """``white`` is Hx for a scene of ones behind a fully open mask."""
        for key, frame in frames.items():
            if frame.shape != shape:
                raise InputError(
                    f"detector.{key} is {size_text(frame.shape)}, but the snapshot is "
                    f"{size_text(shape)}. Give a frame of the snapshot's size."
                )
        dark = frames.get("dark_frame", np.asarray(spec.dark_level or 0, np.float32))
        response = np.asarray(spec.throughput * (spec.photons or white) / white, np.float32)
        alive = np.isfinite(dark)
        if "dead_pixels" in frames:
            alive = alive & (frames["dead_pixels"] == 0)
        elif isinstance(spec.dead_pixels, float) and spec.dead_pixels:
            alive = alive & (np.random.default_rng(spec.seed).random(shape) >= spec.dead_pixels)
        if "flat_frame" in frames:
            flat = frames["flat_frame"] - dark
            alive = alive & np.isfinite(flat) & (flat > 0)
            if not alive.any():
                raise InputError(
                    "detector.flat_frame is nowhere above the dark level. Give a lit frame."
                )
            alive &= flat > 0.02 * np.median(flat[alive])
            response = response * np.where(alive, flat / flat[alive].mean(), 1)
        return cls(spec, response, np.nan_to_num(dark), alive)

    def cropped(self, rows: slice, columns: slice) -> Detector:
        parts = (self.response, self.dark, self.alive)
        return Detector(
            self.spec, *(part[rows, columns] if np.ndim(part) else part for part in parts)
        )

    def fill(self, light: Array) -> Array:
        """The share of each pixel's range that ``light = Hx`` takes up."""
        room = np.maximum(self.spec.ceiling - self.dark, 1e-9)
        return np.asarray(np.nan_to_num(light * self.response * self.alive * self.spec.gain / room))

    def capture(self, light: Array, rng: np.random.Generator) -> Array:
        """Counts for ``light = Hx``. A dead pixel reads the dark level, and NaN stays NaN."""
        spec, electrons = self.spec, light * self.response * self.alive
        if spec.photons:
            counted = rng.poisson(np.nan_to_num(electrons).clip(0, 1e18))
            electrons = np.where(np.isnan(electrons), np.nan, counted)
        if spec.read_noise:
            electrons = electrons + rng.normal(0, spec.read_noise, light.shape)
        counts = electrons * spec.gain + self.dark
        if spec.bits:
            counts = counts.round().clip(0)
        return np.minimum(counts, spec.ceiling).astype(np.float32)  # type: ignore[no-any-return]

    def light(self, counts: Array) -> Array:
        """Hx for these counts, with NaN at dead and saturated pixels."""
        light = self.in_light(counts - self.dark)
        light[~(self.alive & (counts < self.spec.ceiling))] = np.nan
        return light

    def in_light(self, counts: ArrayLike) -> Array:
        """A difference of counts, in units of Hx."""
        return np.asarray(np.divide(counts, self.response * np.float32(self.spec.gain)))

    def noise(self, light: Array) -> Array | None:
        """Its standard deviation where Hx is ``light``, if the detector declares any."""
        spec = self.spec
        if not (spec.photons or spec.read_noise):
            return None
        electrons = np.maximum(light * self.response, 0) * bool(spec.photons)
        rounding = bool(spec.bits) / (12 * spec.gain**2)
        return np.asarray(np.sqrt(electrons + spec.read_noise**2 + rounding) / self.response)
