"""From snapshots to cubes."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr

from snapcube.cubes.defaults import MEMORY_MB
from snapcube.cubes.errors import InputError
from snapcube.cubes.files import Layout, read_variables, without_nodata
from snapcube.cubes.labels import labels_of
from snapcube.cubes.quality import Quality
from snapcube.pipelines.jobs import (
    Field,
    Values,
    no_pulse,
    picture_fields,
    picture_values,
)
from snapcube.pipelines.memory import run_in_memory
from snapcube.pipelines.snapshots import CaptureLike, as_variables, captures_in
from snapcube.pipelines.tiles import Tile, Tiling, plan_tiles, samples, within
from snapcube.pipelines.windows import Window
from snapcube.recon.colour_video import ColourVideo
from snapcube.recon.conditioning import Levels
from snapcube.recon.data import DataTerm
from snapcube.recon.devices import find_device, most_threads, this_threads
from snapcube.recon.driver import Driver, Record
from snapcube.recon.method import Method, choose_method
from snapcube.recon.recipe import RecipeLike
from snapcube.recon.solvers import Prior
from snapcube.recon.subspace import Character
from snapcube.sim.compound import Camera, Mosaicked
from snapcube.sim.instrument import Instrument
from snapcube.sim.jit import Array
from snapcube.sim.loading import (
    InstrumentLike,
    holds_instrument,
    instrument_in,
    is_data_file,
    load_instrument,
)
from snapcube.sim.usual_torch import usual_defaults

_CHARACTERS = "characters"  # shared by a capture's tiles, but not stored


def reconstruct(
    capture: CaptureLike,
    instrument: InstrumentLike | None = None,
    recipe: RecipeLike = "default",
    *,
    prior: Prior | None = None,
    weights: str | Path | None = None,
    plane_axis: int | None = None,
    tile: int | None = None,
    memory_mb: int = MEMORY_MB,
    device: str | torch.device = "cpu",
) -> xr.Dataset:
    """Unfold a snapshot, or a stack of them: a data set with ``cube``, in the scene's units.

    NaN marks a missing pixel. A capture from ``simulate`` brings its own instrument. ``prior`` is a
    denoiser ``(cube, sigma) -> cube`` to use in place of the recipe's, and ``weights`` a file in
    place of the bundled ones. A dask-backed snapshot gives a lazy result.
    """
    variables = as_variables(capture)
    if instrument is None and not holds_instrument(variables):
        raise InputError("the capture does not hold its instrument. Pass one.")
    if instrument is None or is_data_file(instrument):
        held = variables if instrument is None else read_variables(str(instrument))
        instrument = instrument_in(
            str(instrument or "capture"), held, variables, Layout(None, plane_axis)
        )
    instrument = load_instrument(instrument)
    captures, stacked = captures_in(variables, instrument, plane_axis)
    captures = [*map(without_nodata, captures)]
    sized = instrument.for_snapshot(captures[0].shape[-2:])
    method = choose_method(recipe, sized.spec.kind, prior, weights)
    job = Reconstruction(sized, method, tile, memory_mb, find_device(device))
    labels = [labels_of(each) for each in captures]
    most = 1 if prior else most_threads(job.device)  # a user's function may not suit threads
    return run_in_memory(
        job, captures, labels, batch=stacked, memory_mb=memory_mb, most_workers=most
    )


@dataclass(frozen=True, eq=False)
class Reconstruction:
    """A capture's tiles share its levels and spectral bases, so that no seams show."""

    instrument: Instrument
    method: Method
    side: int | None
    memory_mb: int
    device: torch.device

    @cached_property
    def tiling(self) -> Tiling:
        camera = self.instrument.camera
        reach = self.method.reach * (2 if self.instrument.spec.bayer else 1) + max(camera.bleed)
        return plan_tiles(
            self.instrument.geometry,
            camera.scene_shape,
            reach,
            self._most_pixels,
            self.side or self.method.local_px,
        )

    @cached_property
    def fields(self) -> dict[str, Field]:
        flags = {
            "flag_masks": [f.value for f in Quality],
            "flag_meanings": " ".join(str(f.name).lower() for f in Quality),
        }
        return {
            "cube": Field((*self.instrument.plane_dims, "y", "x")),
            **picture_fields(self.instrument),
            "quality": Field(("y", "x"), np.uint8, int(Quality.UNFINISHED), flags),
            **dict.fromkeys(("exposure", *Levels.__annotations__), Field((), float)),
            **dict.fromkeys(Record._fields, Field(("tile", "step"))),
            **dict.fromkeys(("rate", "error_bound"), Field(("tile",))),
            "stop": Field(("tile",), object, ""),
        }

    @property
    def steps(self) -> int:
        return self.method.steps

    @property
    def attrs(self) -> dict[str, Any]:
        return {**self.method.attrs, "tile_size": list(self.tiling.chunk)}

    @property
    def identity(self) -> dict[str, Any]:
        return {
            "recipe or weights file": self.method.digest,
            "--tile or --memory": list(self.tiling.chunk),
        }

    @usual_defaults()
    def prepare(self, data: xr.DataArray) -> Values:
        levels = Window.read(self.instrument, data).levels(self.method.recipe.estimate_dark)
        shared: Values = {"exposure": float(data.coords.get("exposure", 1)), **asdict(levels)}
        if len(self.tiling) > 1 and (scout := self.method.scout):
            found = [
                self._solved(
                    scout, Window.read(self.instrument, data, box).inside(box), shared, no_pulse
                )[1].characters
                for box in samples(self.tiling, self._most_pixels)
            ]
            shared[_CHARACTERS] = [
                each[0] and Character(*map(_mean, zip(*each, strict=True)))
                for each in zip(*found, strict=True)
            ]
        return shared

    @usual_defaults()
    def run(
        self, data: xr.DataArray, number: int, tile: Tile, shared: Values, pulse: Callable[[], None]
    ) -> Values:
        window = Window.read(self.instrument, data, tile.window)
        cube, driver, hot = self._solved(self.method, window.inside(tile.window), shared, pulse)
        core, unit = within(tile.core, tile.window), self._levels(shared).peak / shared["exposure"]
        cube = cube[(..., *core)].mul_(unit)
        history = np.full((len(Record._fields), self.steps), np.nan, np.float32)
        history[:, : len(driver.history)] = np.array(driver.history).T
        return {
            "cube": (cube if shared["signed"] else cube.clamp_(min=0)).cpu().numpy(),
            **picture_values(self.instrument, window.counts, tile),
            "quality": window.quality(hot)[core],
            **dict(zip(Record._fields, history, strict=True)),
            "rate": driver.rate,
            "error_bound": driver.error_bound * unit / cube.numel() ** 0.5,
            "stop": driver.stop,
        }

    @property
    def _most_pixels(self) -> int:
        spec, planes = self.instrument.spec, self.instrument.geometry.planes
        extra = 0 if self.instrument.camera is self.instrument.camera.nominal else 12 * planes
        return self.memory_mb * 2**20 // (self.method.bytes_per_pixel(planes) + extra * spec.shots)

    def _levels(self, shared: Values) -> Levels:
        peak = self.method.recipe.peak
        levels = Levels(**{key: shared[key] for key in Levels.__annotations__})
        return replace(levels, peak=peak * shared["exposure"]) if peak else levels

    def _solved(
        self, method: Method, window: Window, shared: Values, pulse: Callable[[], None]
    ) -> tuple[torch.Tensor, Driver, Array]:
        """The cube at unit scale, the driver of its worst solve, and the hot pixels."""
        terms, hot = window.terms(self._levels(shared), method.recipe.drop_hot_pixels)
        drivers: list[Driver] = []

        def solve(term: DataTerm[Camera]) -> torch.Tensor:
            drivers.append(driver := Driver(term.size, pulse, shared=shared.get(_CHARACTERS, ())))
            on_device = term.to(this_threads(self.device))
            driver.accept(cube := method.solve(on_device, driver, self.instrument.spec.wavelengths))
            return cube

        if isinstance(window.operator, Mosaicked):
            cube = ColourVideo(window.operator).solve(terms, solve)
        else:
            cube = solve(terms[0])
        worst = max(drivers, key=lambda each: (each.stop == "unsettled", each.history[-1].change))
        return cube, worst, hot


def _mean(values: tuple[torch.Tensor, ...]) -> torch.Tensor:
    return torch.stack(values).mean(0).cpu()
