"""A window of one capture, made ready for a solver."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from snapcube.cubes.quality import Quality
from snapcube.pipelines.jobs import window_of
from snapcube.pipelines.tiles import Box
from snapcube.recon.colour_video import ColourVideo
from snapcube.recon.conditioning import Levels, data_term, measure
from snapcube.recon.data import DataTerm
from snapcube.sim.compound import Camera, Mosaicked
from snapcube.sim.instrument import Instrument
from snapcube.sim.jit import Array

WHOLE = (slice(None), slice(None))


@dataclass(frozen=True)
class Window:
    """``counts`` and ``light`` are ``(picture, row, column)``. Unusable light is NaN."""

    instrument: Instrument
    operator: Camera | Mosaicked
    counts: Array
    light: Array

    @classmethod
    def read(cls, instrument: Instrument, capture: xr.DataArray, box: Box = WHOLE) -> "Window":
        operator, scene = instrument.part(*box), instrument.camera.scene_shape
        camera = operator.grey if isinstance(operator, Mosaicked) else operator
        spans = [range(length)[span] for span, length in zip(box, scene, strict=True)]
        pixels = [
            slice(s.start, s.start + n) for s, n in zip(spans, camera.snapshot_shape, strict=True)
        ]
        counts = window_of(capture, *pixels).reshape(-1, *camera.snapshot_shape)
        shots = instrument.spec.shots
        light = instrument.detector.cropped(*pixels).light(counts[:shots])
        if len(counts) > shots:
            light = np.concatenate([light, instrument.side_detector.light(counts[shots:])])
        return cls(instrument, operator, counts, light)

    @property
    def camera(self) -> Camera:
        return self.operator.grey if isinstance(self.operator, Mosaicked) else self.operator

    def levels(self, dark: bool) -> Levels:
        declared = self.instrument.spec.detector
        dark = dark and declared.dark_level is None and not declared.dark_frame
        found = [
            measure(light if light.ndim == 2 else light[0], camera, dark=dark)
            for camera, light in self._greys()
        ]
        return replace(
            min(found, key=lambda each: each.noise), peak=max(each.peak for each in found)
        )

    def terms(self, levels: Levels, despeckle: bool) -> tuple[list[DataTerm[Camera]], Array]:
        """One data term, or several behind a Bayer filter; and the pixels that are hot."""
        terms, hot = zip(
            *(
                data_term(light, camera, levels, despeckle=despeckle)
                for camera, light in self._greys()
            ),
            strict=True,
        )
        if not isinstance(self.operator, Mosaicked):
            return list(terms), hot[0]
        return list(terms), ColourVideo(self.operator).on_detector(hot)

    def inside(self, box: Box) -> "Window":
        """Without the outermost pixels, which also see the scene beyond the box."""
        camera, scene = self.camera, self.instrument.camera.scene_shape
        if camera.scene_shape == scene:
            return self
        light = self.light.copy()
        for axis, span in enumerate(box):
            rim = camera.snapshot_shape[axis] - camera.scene_shape[axis] + camera.bleed[axis]
            lines = light[: self.instrument.spec.shots].swapaxes(0, axis + 1)
            if span.start > 0:
                lines[:rim] = np.nan
            if span.stop < scene[axis]:
                lines[max(len(lines) - rim, 0) :] = np.nan
        return replace(self, light=light)

    def quality(self, hot: Array) -> Array:
        """``(y, x)``: the first shot's flags, at each scene pixel that lights a flagged one."""
        counts, nominal = self.counts[0], self.camera.nominal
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

    def _greys(self) -> list[tuple[Camera, Array]]:
        light = self.light[0] if len(self.light) == 1 else self.light
        if isinstance(self.operator, Mosaicked):
            return ColourVideo(self.operator).split(light)
        return [(self.operator, light)]
