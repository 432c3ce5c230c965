"""From snapshots to cubes."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr

from snapcube.cubes.errors import MEMORY_MB, InputError, about
from snapcube.cubes.io.paths import Location, guarding_reads
from snapcube.cubes.io.read import Layout, read_variables, without_nodata
from snapcube.cubes.labels import Quality, labels_of, storable
from snapcube.pipelines import verdict
from snapcube.pipelines.execution.batch import Batch, Summary, run_batch
from snapcube.pipelines.execution.executors import Running
from snapcube.pipelines.execution.inputs import Reader
from snapcube.pipelines.execution.jobs import Field, Job, Values, picture_fields, picture_values
from snapcube.pipelines.execution.runner import arrays_for, run_job
from snapcube.pipelines.execution.tiles import Box, Tile, Tiling, plan_tiles, samples, within
from snapcube.pipelines.snapshots import CaptureLike, Readout, as_variables, captures_in
from snapcube.recon.colour_video import MOST_PASSES
from snapcube.recon.driver import Record
from snapcube.recon.preprocess import Levels
from snapcube.recon.priors.fingerprints import prior_fingerprint
from snapcube.recon.recipe import Recipe, RecipeLike, load_recipe, resolve_recipe
from snapcube.recon.solve import Solution, solve
from snapcube.recon.solvers import Prior
from snapcube.recon.stages import Needs
from snapcube.recon.subspace import mean_statistics
from snapcube.sim import loading
from snapcube.sim.instrument import Instrument, InstrumentOperator
from snapcube.sim.kernels.jit import Array
from snapcube.sim.loading import InstrumentLike
from snapcube.sim.runtime import find_device, most_threads

_SPECTRA, _VERDICT = "spectra", "verdict"  # shared by a capture's tiles, but not stored
_CPU = torch.device("cpu")
_UNKNOWN_PRIOR = "prior (what determines this one cannot be told, so nothing is reused)"


def reconstruct(
    capture: CaptureLike,
    instrument: InstrumentLike | None = None,
    recipe: RecipeLike = "default",
    *,
    prior: Prior | None = None,
    weights: str | Path | None = None,
    noise: float | None = None,
    plane_axis: int | None = None,
    tile: int | None = None,
    memory_mb: int = MEMORY_MB,
    device: str | torch.device = "cpu",
) -> xr.Dataset:
    """Reconstruct the cube of a snapshot, or of each in a stack.

    The detector is undone first, and its dead pixels count as missing. The rest is
    ``solve``, in tiles if the capture is large.

    Parameters
    ----------
    capture
        A data set from ``simulate`` or from a file, or an array of counts. NaN marks a missing
        pixel. A dask array gives a lazy result.
    instrument
        A YAML file, a shipped name, a dictionary of keys, or what ``load_instrument`` gave. It may
        also be a mask's file. By default it is the one that the capture holds.
    recipe
        ``"fast"``, ``"default"``, ``"best"``, another shipped name, a YAML file or a dictionary.
    prior
        Your own denoiser ``(cube, sigma) -> cube``, in place of the recipe's priors.
    weights
        A weights file, in place of the recipe's bundled one.
    noise
        The noise's standard deviation, in counts. By default it is that of the declared detector,
        and failing that an estimate.
    plane_axis
        The axis of a stack that counts the snapshots, if its shape leaves that open.
    tile
        The side of a tile, in pixels. By default tiles are as large as ``memory_mb`` allows.
    memory_mb
        The memory for the work on one tile.
    device
        A torch device, such as ``"cuda"``.

    Returns
    -------
    xarray.Dataset
        ``cube`` is ``(band, y, x)`` or ``(frame, y, x)``, in the scene's units. Beside it are the
        snapshot, the ``quality`` flags, the ``misfit``, the verdict ``fit`` and the history of the
        steps. A stack adds the dimension ``capture``.

    Warns
    -----
    UserWarning
        If ``fit`` is ``"mismatch"``: the snapshot was not taken through this instrument's mask.

    Raises
    ------
    InputError
        If the capture does not suit the instrument, or a file cannot be used.
    WorkError
        If the iteration diverges.

    References
    ----------
    Yuan, Brady and Katsaggelos (2021), "Snapshot compressive imaging: theory, algorithms, and
    applications".

    Examples
    --------
    >>> from snapcube.cubes.synthetic import still_life
    >>> scene = still_life(range(400, 701, 10), (32, 32))
    >>> capture = snapcube.simulate(scene, "lab-cassi")
    >>> snapcube.reconstruct(capture, recipe="fast")["cube"].shape
    (28, 32, 32)
    """
    variables = as_variables(capture)
    if instrument is None and not loading.holds_instrument(variables):
        raise InputError("the capture does not hold its instrument. Pass one.")
    if instrument is None or loading.is_data_file(instrument):
        held = variables if instrument is None else read_variables(str(instrument))
        layout = Layout(plane_axis=plane_axis)
        instrument = loading.instrument_in(str(instrument or "capture"), held, variables, layout)
    instrument = loading.load_instrument(instrument)
    captures, stacked = captures_in(variables, instrument, plane_axis)
    sized = instrument.for_snapshot(captures[0].shape[-2:])
    with about("the capture"):
        verdict.check_own_instrument(sized, variables, "the capture")
    recipe = resolve_recipe(recipe, sized.spec.kind, prior, weights)
    job = Reconstruction(sized, recipe, tile, memory_mb, find_device(device), noise)
    result = job.in_memory(captures, stacked)
    if not captures[0].chunks:
        fits, reasons = (np.ravel(result.variables[name].values) for name in ("fit", "fit_reason"))
        for number in np.flatnonzero(fits == "mismatch"):
            which = f"capture {number}: " if stacked else ""
            warnings.warn(f"Mismatch: {which}{reasons[number]}.", stacklevel=2)
    return result


@dataclass(frozen=True, eq=False)
class Reconstruction:
    """A capture's tiles share its levels and spectral bases, so that no seams show."""

    instrument: Instrument
    recipe: Recipe
    side: int | None = None
    memory_mb: int = MEMORY_MB
    device: torch.device = _CPU
    noise: float | None = None

    def __post_init__(self) -> None:
        if not (self.noise is None or (isinstance(self.noise, Real) and 0 <= self.noise < np.inf)):
            raise InputError(
                f"the noise is a standard deviation in counts, but this is {self.noise!r:.60}. "
                "Give a number of zero or more."
            )

    @cached_property
    def tiling(self) -> Tiling:
        rig, side = self.instrument, self.side or self.recipe.local_px
        # Colour video is first solved at half resolution, so it looks twice as far.
        reach = self._needs.reach * min(rig.channels, 2) + max(rig.camera.bleed)
        return plan_tiles(rig.geometry, rig.camera.scene_shape, reach, self._most_pixels, side)

    @cached_property
    def fields(self) -> dict[str, Field]:
        meanings = " ".join(str(flag.name).lower() for flag in Quality)
        flags = {"flag_masks": [flag.value for flag in Quality], "flag_meanings": meanings}
        return {
            "cube": Field((*self.instrument.plane_dims, "y", "x")),
            **picture_fields(self.instrument),
            "quality": Field(("y", "x"), np.uint8, int(Quality.UNFINISHED), flags),
            **dict.fromkeys(("exposure", *Levels.__annotations__), Field((), float)),
            **dict.fromkeys(Record._fields, Field(("tile", "step"))),
            **dict.fromkeys(("rate", "error_bound"), Field(("tile",))),
            **dict.fromkeys(("stop", "stages"), Field(("tile",), object, "")),
            **dict.fromkeys(verdict.SUMS, Field(("tile",))),
            **dict.fromkeys(("misfit", "misfit_to_noise"), Field((), is_conclusion=True)),
            **dict.fromkeys(("fit", "fit_reason"), Field((), object, "", is_conclusion=True)),
        }

    @property
    def steps(self) -> int:
        return self._needs.steps * (MOST_PASSES if self.instrument.channels > 1 else 1)

    @property
    def attrs(self) -> dict[str, Any]:
        return {**self.recipe.attrs, "tile_size": list(self.tiling.chunk)}

    @property
    def identity(self) -> dict[str, Any]:
        chunk = list(self.tiling.chunk)
        stated = {} if self.noise is None else {"--noise": float(self.noise)}
        return {"recipe or weights file": self.recipe.digest, "--tile or --memory": chunk, **stated}

    def in_memory(self, captures: Sequence[xr.DataArray], stacked: bool) -> xr.Dataset:
        """The result of captures that are arrays. It is lazy if they are."""
        captures = [*map(without_nodata, captures)]
        # A user's function may not suit threads.
        most = 1 if self.recipe.prior else most_threads(self.device)
        sink = arrays_for(captures)(self, captures, self.memory_mb, most)
        run_job(sink, sink)
        return sink.dataset([*map(labels_of, captures)], stacked)

    def prepare(self, data: xr.DataArray) -> Values:
        readout = Readout.of(self.instrument, data)
        levels = readout.levels(self.recipe.estimate_dark, self.noise)
        judged = verdict.judge_snapshot(self.instrument, readout.light[0], levels.dark)
        levels = replace(levels, exposure=float(data.coords.get("exposure", 1)))
        found = []
        if len(self.tiling) > 1 and (pilot := self.recipe.pilot):
            for box in samples(self.tiling, self._most_pixels):
                readout = Readout.of(self.instrument, data, box)
                found.append(self._solver(readout, box)(pilot, levels=levels).spectra)
        return asdict(levels) | {_SPECTRA: mean_statistics(found), _VERDICT: judged}

    def run(
        self,
        data: xr.DataArray,
        number: int,
        tile: Tile,
        shared: Values,
        on_step: Callable[[], None],
    ) -> Values:
        readout = Readout.of(self.instrument, data, tile.window)
        solution = self._solver(readout, tile.window)(
            self.recipe,
            levels=Levels(**{key: shared[key] for key in Levels.__annotations__}),
            spectra=shared[_SPECTRA],
            on_step=on_step,
        )
        core = within(tile.core, tile.window)
        cube = solution.cube[..., *core]
        history = np.full((len(Record._fields), self.steps), np.nan, np.float32)
        history[:, : len(solution.history)] = np.array(solution.history).T
        return {
            "cube": cube,
            **picture_values(self.instrument, readout.counts, tile),
            "quality": readout.quality(solution.hot)[core],
            **dict(zip(Record._fields, history, strict=True)),
            "rate": solution.rate,
            "error_bound": solution.error_bound * (solution.cube.size / cube.size) ** 0.5,
            "stop": solution.stop,
            "stages": storable("; ".join(solution.stages)),
            **_sums(readout, solution, within(tile.pixels, tile.window)),
        }

    def conclude(self, shared: Values, tiles: Mapping[str, Array]) -> Values:
        return verdict.concluded(shared[_VERDICT], shared["noise"], tiles)

    def _solver(self, readout: Readout, box: Box) -> Callable[..., Solution]:
        light, saturated, noise = readout.readings(self.noise, box)
        operator = InstrumentOperator(self.instrument, readout.operator)
        return partial(solve, light, operator, noise=noise, saturated=saturated, device=self.device)

    @cached_property
    def _needs(self) -> Needs:
        return self.recipe.needs(self.instrument.geometry.planes)

    @property
    def _most_pixels(self) -> int:
        rig = self.instrument
        shots = rig.spec.shots
        extra = 0 if rig.camera.is_diagonal else 12 * (rig.geometry.planes + shots) * shots
        return self.memory_mb * 2**20 // (self._needs.bytes_per_pixel + extra)


def _sums(readout: Readout, solution: Solution, pixels: Box) -> dict[str, float]:
    """A tile's part in the misfit: over these pixels of the shots, as far as they were used."""
    operator, levels, shots = readout.operator, solution.levels, readout.instrument.spec.shots
    predicted = operator.forward(torch.from_numpy(solution.cube)).numpy() * levels.exposure
    light = readout.light[:shots] - np.float32(levels.dark)
    light[:, solution.hot] = np.nan
    for picture, shot in zip(light, operator.grey.shots, strict=True):
        picture[shot.flat.numpy() <= 0] = np.nan
    predicted = predicted.reshape(readout.light.shape)[:shots]
    return verdict.sums_of(light[:, *pixels], predicted[:, *pixels])


@guarding_reads()
def reconstruct_files(
    snapshots: Sequence[Location] | Location,
    instrument: InstrumentLike | None,
    output: Location,
    *,
    recipe: RecipeLike = "default",
    prior: Prior | None = None,
    weights: str | Path | None = None,
    noise: float | None = None,
    tile: int | None = None,
    device: str = "cpu",
    layout: Layout | None = None,
    running: Running | None = None,
) -> Summary:
    """Reconstruct each capture into ``output``. The same call resumes, and takes in new captures.

    Parameters
    ----------
    snapshots
        Files, folders of them, or URLs.
    instrument
        As ``load_instrument`` takes it, or the file of a mask. With None, each file holds its own.
    output
        A .zarr store, or a file of any format that ``save`` writes.
    recipe, prior, weights, noise, tile, device
        As for ``reconstruct``. The prior may be called from several threads.
    layout
        What the files leave open.
    running
        The workers, and whether to replace an earlier output.

    Returns
    -------
    Summary
        The paths written, and the captures that failed. A failure does not stop the others.

    Examples
    --------
    >>> np.save("snapshot.npy", np.ones((32, 32)))
    >>> snapcube.reconstruct_files("snapshot.npy", "cacti", "video.zarr", recipe="fast").failures
    {}
    """
    reader = Reader.of_snapshots(instrument, layout or Layout())
    recipe, running = load_recipe(recipe), running or Running()
    where, memory_mb = find_device(device), running.memory_mb

    def make_job(sized: Instrument) -> Job:
        resolved = resolve_recipe(recipe, sized.spec.kind, prior, weights)
        return Reconstruction(sized, resolved, tile, memory_mb, where, noise)

    settings = {"command": "reconstruct", "instrument": reader.digest}
    mark, known = prior_fingerprint(prior)
    settings["prior" if known else _UNKNOWN_PRIOR] = mark
    work = Batch(reader, settings, make_job, most_threads(where))
    return run_batch(snapshots, output, work, running)
