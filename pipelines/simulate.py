"""From scenes to snapshots."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
import xarray as xr
from numpy.typing import ArrayLike

from snapcube.cubes.cube import as_cube
from snapcube.cubes.errors import InputError, about
from snapcube.cubes.io.paths import Location, guarding_reads
from snapcube.cubes.io.read import Layout
from snapcube.pipelines.execution.batch import Batch, Summary, run_batch
from snapcube.pipelines.execution.executors import Running
from snapcube.pipelines.execution.inputs import Reader
from snapcube.pipelines.execution.jobs import Field, Values, picture_fields
from snapcube.pipelines.execution.runner import arrays_for, run_job
from snapcube.pipelines.execution.tiles import Tile, Tiling, within
from snapcube.pipelines.scenes import as_seen_by, exposures_of
from snapcube.sim.instrument import Instrument
from snapcube.sim.kernels.jit import Array
from snapcube.sim.loading import InstrumentLike, load_instrument

log = logging.getLogger(__name__)

_VOXELS_A_STRIP = 2**24


def simulate(
    scene: xr.DataArray | ArrayLike, instrument: InstrumentLike, seed: int = 0
) -> xr.Dataset:
    r"""Make the snapshot that an instrument would take of a scene.

    Each plane :math:`x_p` is multiplied by its code :math:`m_p` and shifted by :math:`S_p`, and the
    detector adds them up:

    .. math:: y = \sum_p S_p (m_p \odot x_p).

    Any further optics, and the detector's noise, follow the instrument's keys.

    Parameters
    ----------
    scene
        ``(plane, y, x)``, as an array or from ``open_cube``. It is resampled to the instrument's
        wavelengths. A video that is longer than one exposure gives a batch. A dask array gives a
        lazy result.
    instrument
        A YAML file, a shipped name, a dictionary of keys, or what ``load_instrument`` gave.
    seed
        Seeds the detector's noise.

    Returns
    -------
    xarray.Dataset
        ``snapshot`` in counts, with the ``mask`` and all else that ``reconstruct`` needs.

    References
    ----------
    Gehm et al. (2007) and Wagadarikar et al. (2008) for spectra, and Llull et al. (2013) for video.

    Examples
    --------
    >>> snapcube.simulate(np.ones((28, 32, 32)), "lab-cassi")["snapshot"].shape
    (32, 86)
    """
    instrument, cube = load_instrument(instrument), as_cube(scene)
    with about(cube.attrs.get("source", "scene")):
        exposures, labels = zip(*exposures_of(cube, instrument), strict=True)
        job = Simulation(instrument.for_scene(cube.shape[-2:]), seed)  # type: ignore[arg-type]
        sink = arrays_for(exposures)(job, exposures)
        run_job(sink, sink)
    return sink.dataset(labels, cube.ndim == 4 or len(exposures) > 1)


@dataclass(frozen=True, eq=False)
class Simulation:
    """Works in strips of rows. Each has its own noise, so the way it is run changes nothing."""

    instrument: Instrument
    seed: int
    steps: int = 0

    @cached_property
    def tiling(self) -> Tiling:
        operator = self.instrument.fine_camera
        planes, rows, columns = operator.cube_shape
        side = max(8, _VOXELS_A_STRIP // (planes * columns)), columns
        halo = operator.snapshot_shape[0] - rows + operator.bleed[0], 0
        return Tiling((rows, columns), operator.snapshot_shape, side, halo)

    @property
    def fields(self) -> dict[str, Field]:
        fields = picture_fields(self.instrument)
        if self.instrument.spec.detector.auto_exposure:
            fields["exposure"] = Field((), float, is_coordinate=True)
        return fields

    @property
    def attrs(self) -> dict[str, Any]:
        return {"seed": self.seed}

    @property
    def identity(self) -> dict[str, Any]:
        return self.attrs

    def prepare(self, data: xr.DataArray) -> Values:
        share, detector = self.instrument.spec.detector.auto_exposure, self.instrument.detector
        if not share:
            return {}
        tiles = (self.tiling[index] for index in range(len(self.tiling)))
        fullest = max(
            detector.cropped(*t.pixels).fill(self._light(data, t)[0]).max() for t in tiles
        )
        return {"exposure": share / float(fullest) if fullest > 0 else 1.0}

    def run(
        self,
        data: xr.DataArray,
        number: int,
        tile: Tile,
        shared: Values,
        on_step: Callable[[], None],
    ) -> Values:
        exposure = np.float32(shared.get("exposure", 1))
        light, side = (each * exposure for each in self._light(data, tile))
        detector = self.instrument.detector.cropped(*tile.pixels)
        fill = detector.fill(light)
        if np.mean(fill >= 1) > 0.5 and len(self.tiling) == 1:
            raise InputError(
                f"the scene saturates most of the detector, by up to {fill.max():.3g} times. Scale "
                "it to [0, 1], or give the detector 'auto_exposure: 0.9'."
            )
        if (share := np.mean(fill >= 1)) > 0.01:
            rows = tile.pixels[0].start, tile.pixels[0].stop - 1
            log.warning("%.0f%% of the pixels in rows %d to %d are saturated.", 100 * share, *rows)
        rng = np.random.default_rng([self.seed, number, tile.index])
        values = {"snapshot": detector.capture(light if len(light) > 1 else light[0], rng)}
        if len(side):
            side = side if len(side) > 1 else side[0]
            values["side_snapshot"] = self.instrument.side_detector.capture(side, rng)
        return values

    def conclude(self, shared: Values, tiles: Mapping[str, Array]) -> Values:
        return {}

    def _light(self, data: xr.DataArray, tile: Tile) -> tuple[Array, Array]:
        """The tile's part of each shot, and of each channel of a side camera."""
        spec = self.instrument.spec
        planes = as_seen_by(self.instrument, data, *tile.window, spec.optics.oversampling)
        cube = torch.from_numpy(np.require(planes, requirements=["C", "W"]))
        operator = self.instrument.part(*tile.window, fine=True)
        light = operator.forward(cube.view(operator.cube_shape)).numpy()
        shots, side = np.split(light.reshape(-1, *light.shape[-2:]), [spec.shots])
        pixels, core = (within(box, tile.window) for box in (tile.pixels, tile.core))
        return shots[..., *pixels], side[..., *core]


@guarding_reads()
def simulate_files(
    scenes: Sequence[Location] | Location,
    instrument: InstrumentLike,
    output: Location,
    *,
    seed: int = 0,
    layout: Layout | None = None,
    running: Running | None = None,
) -> Summary:
    """Simulate each scene into ``output``. The same call resumes, and takes in new scenes.

    Parameters
    ----------
    scenes
        Files, folders of planes, folders of files, or URLs.
    instrument
        As ``load_instrument`` takes it.
    output
        A .zarr store, or a file of any format that ``save`` writes.
    seed
        Seeds the detector's noise.
    layout
        What the files leave open.
    running
        The workers, and whether to replace an earlier output.

    Returns
    -------
    Summary
        The paths written, and the scenes that failed.

    Examples
    --------
    >>> np.save("clip.npy", np.ones((8, 32, 32)))
    >>> snapcube.simulate_files("clip.npy", "cacti", "capture.nc").outputs
    ['capture.nc']
    """
    instrument = load_instrument(instrument)
    settings = {"command": "simulate", "instrument": instrument.digest}
    reader = Reader(True, layout or Layout(), instrument)
    work = Batch(reader, settings, lambda sized: Simulation(sized, seed))
    return run_batch(scenes, output, work, running or Running())
