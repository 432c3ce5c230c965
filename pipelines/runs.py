"""Simulate or reconstruct files, as the command line does."""

from collections.abc import Sequence
from pathlib import Path

from snapcube.cubes.files import Layout
from snapcube.cubes.locations import Location
from snapcube.cubes.reads import guarding_reads
from snapcube.pipelines.batch import Batch, Running, Summary, run_batch
from snapcube.pipelines.inputs import Reader
from snapcube.pipelines.jobs import Job
from snapcube.pipelines.reconstruction import Reconstruction
from snapcube.pipelines.simulation import Simulation
from snapcube.recon.devices import find_device, most_threads
from snapcube.recon.fingerprints import prior_fingerprint
from snapcube.recon.method import choose_method
from snapcube.recon.recipe import RecipeLike, load_recipe
from snapcube.recon.solvers import Prior
from snapcube.sim.instrument import Instrument
from snapcube.sim.loading import InstrumentLike, load_instrument

_UNKNOWN_PRIOR = "prior (what determines this one cannot be told, so nothing is reused)"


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
    """
    instrument = load_instrument(instrument)
    settings = {"command": "simulate", "instrument": instrument.digest}
    reader = Reader(True, layout or Layout(), instrument)
    work = Batch(reader, settings, lambda sized: Simulation(sized, seed))
    return run_batch(scenes, output, work, running or Running())


@guarding_reads()
def reconstruct_files(
    snapshots: Sequence[Location] | Location,
    instrument: InstrumentLike | None,
    output: Location,
    *,
    recipe: RecipeLike = "default",
    prior: Prior | None = None,
    weights: str | Path | None = None,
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
    recipe, prior, weights, tile, device
        As for ``reconstruct``. The prior may be called from several threads.
    layout
        What the files leave open.
    running
        The workers, and whether to replace an earlier output.

    Returns
    -------
    Summary
        The paths written, and the captures that failed. A failure does not stop the others.
    """
    reader = Reader.of_snapshots(instrument, layout or Layout())
    recipe, running = load_recipe(recipe), running or Running()
    where, memory_mb = find_device(device), running.memory_mb

    def make_job(sized: Instrument) -> Job:
        return Reconstruction(
            sized, choose_method(recipe, sized.spec.kind, prior, weights), tile, memory_mb, where
        )

    settings = {"command": "reconstruct", "instrument": reader.digest}
    mark, known = prior_fingerprint(prior)
    settings["prior" if known else _UNKNOWN_PRIOR] = mark
    return run_batch(
        snapshots, output, Batch(reader, settings, make_job, most_threads(where)), running
    )
