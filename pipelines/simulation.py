"""From scenes to snapshots."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
import xarray as xr
from numpy.typing import ArrayLike

from snapcube.cubes.errors import InputError, about
from snapcube.cubes.files import without_nodata
from snapcube.cubes.labelled import as_cube
from snapcube.cubes.labels import Labels, labels_of, proportional
from snapcube.cubes.resample import resample, resampling_matrix
from snapcube.pipelines.jobs import Field, Values, picture_fields, window_of
from snapcube.pipelines.memory import run_in_memory
from snapcube.pipelines.tiles import Tile, Tiling, within
from snapcube.sim.dispersion import wavelengths_at
from snapcube.sim.instrument import Instrument
from snapcube.sim.jit import Array
from snapcube.sim.loading import InstrumentLike, load_instrument
from snapcube.sim.optics import fine_places
from snapcube.sim.usual_torch import usual_defaults

log = logging.getLogger(__name__)

_VOXELS_A_STRIP = 2**24


def simulate(
    scene: xr.DataArray | ArrayLike, instrument: InstrumentLike, seed: int = 0
) -> xr.Dataset:
    """What the instrument records of a ``(plane, y, x)`` scene: a data set with ``snapshot``.

    The scene is resampled to the instrument's wavelengths, and ``resampling`` then says how. A
    video longer than one exposure gives a batch. A dask-backed scene gives a lazy result.
    """
    instrument, cube = load_instrument(instrument), as_cube(scene)
    with about(cube.attrs.get("source", "scene")):
        exposures, labels = zip(*exposures_of(cube, instrument), strict=True)
        job = Simulation(instrument.for_scene(cube.shape[-2:]), seed)  # type: ignore[arg-type]
        return run_in_memory(job, exposures, labels, batch=cube.ndim == 4 or len(exposures) > 1)


def exposures_of(
    scene: xr.DataArray, instrument: Instrument
) -> Iterator[tuple[xr.DataArray, Labels]]:
    """Each part of a scene that makes one snapshot, with its labels."""
    channels = scene.attrs.get("channels", 1)
    if channels != (3 if instrument.spec.bayer else 1):
        raise InputError(
            "a camera with a Bayer filter takes colour video, (frame, 3, y, x), and any other "
            "takes "
            "one value a voxel. Give such a scene, or change the key 'bayer'."
        )
    planes = instrument.geometry.planes * channels
    scene = proportional(without_nodata(scene))
    for cube in scene if scene.ndim == 4 else [scene]:
        labels = labels_of(cube)
        if instrument.spec.kind != "video":
            remark = _band_weights(cube, instrument)[1]
            yield cube, labels | ({"resampling": remark} if remark else {})
            continue
        count, extra = divmod(len(cube), planes)
        if not count:
            raise InputError(
                f"the scene has {len(cube) // channels} frames, but one exposure takes "
                f"{planes // channels}. Give a "
                "longer one."
            )
        if extra:
            labels["resampling"] = (
                f"the last {extra // channels} of {len(cube) // channels} frames were left out"
            )
        for first in range(0, count * planes, planes):
            yield cube[first : first + planes], labels


def as_seen_by(
    instrument: Instrument,
    exposure: xr.DataArray,
    rows: slice = slice(None),
    columns: slice = slice(None),
    fineness: int = 1,
) -> Array:
    """A window of one exposure's scene, at the instrument's planes or at parts of its bands."""
    planes = window_of(exposure, rows, columns)
    if fineness > 1:
        bands = instrument.spec.wavelengths
        given = (
            exposure["wavelength"].values if "wavelength" in exposure.coords else np.array(bands)
        )
        wanted = wavelengths_at(bands, fine_places(len(bands), fineness)).clip(
            given.min(), given.max()
        )
        return resample(
            planes, _from_good_bands(exposure, resampling_matrix(given.tolist(), wanted.tolist()))
        )
    matrix = None if instrument.spec.kind == "video" else _band_weights(exposure, instrument)[0]
    return planes if matrix is None else resample(planes, matrix)


def _band_weights(cube: xr.DataArray, instrument: Instrument) -> tuple[Array | None, str]:
    """From the scene's bands to the instrument's, or None if they are the same; and a remark."""
    wanted, remarks = instrument.spec.wavelengths, []
    if "wavelength" not in cube.coords and len(cube) != len(wanted):
        raise InputError(
            f"the scene has {len(cube)} bands of unknown wavelength, and the instrument has "
            f"{len(wanted)}. State the scene's with --wavelengths, as in 400:700."
        )
    given = cube["wavelength"].values if "wavelength" in cube.coords else np.array(wanted)
    matrix = None
    if len(given) != len(wanted) or not np.allclose(given, wanted, rtol=1e-6):
        spans = (f"{len(nm)} bands at {min(nm):g}-{max(nm):g} nm" for nm in (given, wanted))
        remarks.append("resampled from {} to {}".format(*spans))
        matrix = resampling_matrix(given.tolist(), wanted)
    if (bad := ~np.asarray(cube.coords.get("good_band", True), bool)).any():
        matrix = np.eye(len(cube), dtype=np.float32) if matrix is None else matrix
        if used := int(matrix[:, bad].any(0).sum()):
            remarks.append(f"{used} bands that are marked as bad were interpolated")
        matrix = _from_good_bands(cube, matrix)
    return matrix, ", and ".join(remarks)


def _from_good_bands(cube: xr.DataArray, matrix: Array) -> Array:
    """The weights, with each bad band's shared between the good ones on either side of it."""
    good = np.flatnonzero(np.broadcast_to(cube.coords.get("good_band", True), len(cube)))
    if len(good) == len(cube):
        return matrix
    if not len(good):
        raise InputError("every band is marked as bad. Correct the file's list of bad bands.")
    places = cube["wavelength"].values if "wavelength" in cube.coords else np.arange(len(cube))
    good = good[np.argsort(places[good], kind="stable")]
    shares = np.zeros((len(cube), len(cube)), np.float32)
    shares[:, good] = np.array(
        [np.interp(places, places[good], one) for one in np.eye(len(good))]
    ).T
    shares[good] = np.eye(len(cube))[good]
    return np.asarray(matrix @ shares)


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

    @usual_defaults()
    def prepare(self, data: xr.DataArray) -> Values:
        share, detector = self.instrument.spec.detector.auto_exposure, self.instrument.detector
        if not share:
            return {}
        tiles = (self.tiling[index] for index in range(len(self.tiling)))
        fullest = max(
            detector.cropped(*t.pixels).fill(self._light(data, t)[0]).max() for t in tiles
        )
        return {"exposure": share / float(fullest) if fullest > 0 else 1.0}

    @usual_defaults()
    def run(
        self, data: xr.DataArray, number: int, tile: Tile, shared: Values, pulse: Callable[[], None]
    ) -> Values:
        light, side = (
            each * np.float32(shared.get("exposure", 1)) for each in self._light(data, tile)
        )
        detector = self.instrument.detector.cropped(*tile.pixels)
        fill = detector.fill(light)
        if np.mean(fill >= 1) > 0.5 and len(self.tiling) == 1:
            raise InputError(
                f"the scene saturates most of the detector, by up to {fill.max():.3g} times. Scale "
                "it to [0, 1], or give the detector 'auto_exposure: 0.9'."
            )
        if np.mean(fill >= 1) > 0.01:
            log.warning(
                "%.0f%% of the pixels in rows %d to %d are saturated.",
                100 * np.mean(fill >= 1),
                tile.pixels[0].start,
                tile.pixels[0].stop - 1,
            )
        rng = np.random.default_rng([self.seed, number, tile.index])
        values = {"snapshot": detector.capture(light if len(light) > 1 else light[0], rng)}
        if len(side):
            values["side_snapshot"] = self.instrument.side_detector.capture(
                side if len(side) > 1 else side[0], rng
            )
        return values

    def _light(self, data: xr.DataArray, tile: Tile) -> tuple[Array, Array]:
        """The tile's part of each shot, and of each channel of a side camera."""
        spec = self.instrument.spec
        planes = as_seen_by(self.instrument, data, *tile.window, spec.optics.oversampling)
        cube = torch.from_numpy(np.require(planes, requirements=["C", "W"]))
        operator = self.instrument.part(*tile.window, fine=True)
        light = operator.forward(cube.unflatten(0, (-1, 3)) if spec.bayer else cube).numpy()
        shots, side = np.split(light.reshape(-1, *light.shape[-2:]), [spec.shots])
        return shots[(..., *within(tile.pixels, tile.window))], side[
            (..., *within(tile.core, tile.window))
        ]
