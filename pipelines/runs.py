"""Simulate or reconstruct files, as the command line does."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from snapcube.cubes.errors import InputError
from snapcube.cubes.export import check_target, save
from snapcube.cubes.files import Layout
from snapcube.cubes.locations import Location, absolute, suffix
from snapcube.pipelines.batch import Batch, Running, Summary, run_batch
from snapcube.pipelines.inputs import Reader
from snapcube.pipelines.jobs import Job
from snapcube.pipelines.placement import remove
from snapcube.pipelines.reconstruction import Reconstruction
from snapcube.pipelines.simulation import Simulation
from snapcube.pipelines.store import open_groups
from snapcube.recon.devices import find_device, most_threads
from snapcube.recon.method import choose_method
from snapcube.recon.recipe import RecipeLike, load_recipe
from snapcube.recon.solvers import Prior
from snapcube.sim.instrument import Instrument
from snapcube.sim.loading import InstrumentLike, load_instrument


def simulate_files(
    scenes: Sequence[Location],
    instrument: InstrumentLike,
    output: Location,
    *,
    seed: int = 0,
    layout: Layout | None = None,
    running: Running | None = None,
) -> Summary:
    """Simulate each scene into ``output``. The same call resumes, and takes in new scenes."""
    instrument = load_instrument(instrument)
    settings = {"command": "simulate", "instrument": instrument.digest}
    reader = Reader(True, layout or Layout(), instrument)
    work = Batch(reader, settings, lambda sized: Simulation(sized, seed))
    return _run(scenes, output, work, running or Running())


def reconstruct_files(
    snapshots: Sequence[Location],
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

    A capture that fails is named in the summary, and does not stop the others.
    """
    given, recipe, running = (
        None if instrument is None else load_instrument(instrument),
        load_recipe(recipe),
        running or Running(),
    )
    where, memory_mb = find_device(device), running.memory_mb

    def make_job(sized: Instrument) -> Job:
        return Reconstruction(
            sized, choose_method(recipe, sized.spec.kind, prior, weights), tile, memory_mb, where
        )

    settings = {"command": "reconstruct", "instrument": given and given.digest}
    work = Batch(Reader(False, layout or Layout(), given), settings, make_job, most_threads(where))
    return _run(snapshots, output, work, running)


def _run(sources: Sequence[Location], output: Location, work: Batch, running: Running) -> Summary:
    """Another format than zarr is written from a store beside it, which is then removed."""
    if isinstance(sources, str | Path):
        sources = [sources]
    if suffix(output) == ".zarr":
        return run_batch(sources, output, work, running)
    check_target(output, running.overwrite)
    if absolute(output) in map(absolute, sources):
        raise InputError(f"{output}: is both an input and the output. Choose another output.")
    store = f"{absolute(output)}.work.zarr"
    summary = run_batch(sources, store, work, running)
    groups, kind = open_groups(store), suffix(output)
    written = []
    for path, dataset in groups.items():
        target = f"{str(output)[: -len(kind)]}-{path}{kind}" if path else output
        written += save(dataset.chunk({}), target, overwrite=running.overwrite)
    if not summary.failures:
        remove(store)
    return replace(summary, outputs=written)
