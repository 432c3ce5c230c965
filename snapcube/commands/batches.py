"""``snapcube simulate`` and ``snapcube reconstruct``."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from snapcube.commands import options
from snapcube.commands.terminal import progress_bar, say
from snapcube.cubes.errors import MEMORY_MB

if TYPE_CHECKING:
    from snapcube.cubes.io.read import Layout
    from snapcube.pipelines.execution.batch import Summary
    from snapcube.pipelines.execution.executors import Running

Output = Annotated[
    str, Option("--output", "-o", help="A .zarr store, or any format that convert writes.")
]

_MOST_NAMED = 50


@options.with_layout
def simulate(
    layout: Layout,
    scenes: Annotated[list[str], Argument(help="Files, folders of planes, or URLs.")],
    instrument: options.NeededInstrument,
    output: Output,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Make the snapshots that an instrument would take of scenes."""
    from snapcube.pipelines.execution.executors import Running
    from snapcube.pipelines.simulate import simulate_files

    job = partial(simulate_files, scenes, instrument, output, seed=seed, layout=layout)
    _run("Simulating", job, Running(workers, scheduler, overwrite))


@options.with_layout
def reconstruct(
    layout: Layout,
    snapshots: Annotated[list[str], Argument(help="Files, folders of them, or URLs.")],
    output: Output,
    instrument: options.InstrumentName = None,
    recipe: options.RecipeName = "default",
    prior: options.PriorName = None,
    weights: options.Weights = None,
    noise: Annotated[
        float | None,
        Option(
            metavar="COUNTS",
            help="Its standard deviation; by default, the detector's or an estimate.",
        ),
    ] = None,
    frames: Annotated[
        int | None,
        Option(min=1, metavar="N", help="With no YAML file: how many of the mask's frames to use."),
    ] = None,
    tile: Annotated[
        int | None,
        Option(metavar="PIXELS", help="The side of a tile; by default, what fits --memory."),
    ] = None,
    memory: Annotated[int, Option(min=1, metavar="MB", help="For each worker's tile.")] = MEMORY_MB,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    device: options.Device = "cpu",
    overwrite: options.Overwrite = False,
) -> None:
    """Unfold snapshots into cubes. The same command resumes, and takes in new captures."""
    from snapcube.pipelines.execution.executors import Running
    from snapcube.pipelines.reconstruct import reconstruct_files

    own, layout = options.imported_prior(prior), replace(layout, frames=frames)
    job = partial(reconstruct_files, snapshots, instrument, output, layout=layout, tile=tile)
    job = partial(job, recipe=recipe, prior=own, weights=weights, noise=noise, device=device)
    _run("Reconstructing", job, Running(workers, scheduler, overwrite, memory))


def _run(title: str, job: Callable[..., Summary], running: Running) -> None:
    with progress_bar(title) as show:
        summary = job(running=replace(running, progress=show))
    for remark in sorted(summary.remarks)[:_MOST_NAMED]:
        say(f"Note: {remark}.")
    for key, error in list(summary.failures.items())[:_MOST_NAMED]:
        say(f"Failed: {error if error.startswith(key) else f'{key}: {error}'}")
    if len(summary.failures) > _MOST_NAMED:
        say("The store's variable 'error' names the other failures.")
    if summary.unsettled:
        named = ", ".join(summary.unsettled[:_MOST_NAMED])
        say(f"Did not settle ({len(summary.unsettled)}): {named}")
    for word, reasons in (("Doubtful", summary.doubts), ("Mismatch", summary.mismatches)):
        for key, reason in list(reasons.items())[:_MOST_NAMED]:
            say(f"{word}: {key}: {reason}.")
    counts = {
        "done earlier": summary.resumed,
        "converged": summary.converged,
        "doubtful": len(summary.doubts),
        "mismatched": len(summary.mismatches),
        "failed": len(summary.failures),
    }
    details = "".join(f", {count} {word}" for word, count in counts.items() if count)
    outputs = ", ".join(summary.outputs[:3]) + (" and more" if summary.outputs[3:] else "")
    good = summary.captures - len(summary.failures)
    say(f"{good} of {summary.captures} captures{outputs and f' in {outputs}'}{details}.")
    if summary.failures or summary.mismatches:
        raise Exit(1)
