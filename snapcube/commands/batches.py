"""``snapcube simulate`` and ``snapcube reconstruct``."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from snapcube.commands import options
from snapcube.commands.progress import progress_bar
from snapcube.commands.text import say
from snapcube.cubes.defaults import MEMORY_MB

if TYPE_CHECKING:
    from snapcube.cubes.files import Layout
    from snapcube.pipelines.batch import Progress, Summary

Output = Annotated[
    str, Option("--output", "-o", help="A .zarr store, or any format that convert writes.")
]

_MOST_NAMED = 50


@options.with_layout
def simulate(
    layout: "Layout",
    scenes: Annotated[list[str], Argument(help="Files, folders of planes, or URLs.")],
    instrument: options.NeededInstrument,
    output: Output,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Make the snapshots that an instrument would take of scenes."""
    from snapcube.pipelines.batch import Running
    from snapcube.pipelines.runs import simulate_files

    _run(
        "Simulating",
        lambda progress: simulate_files(
            scenes,
            instrument,
            output,
            seed=seed,
            layout=layout,
            running=Running(workers, scheduler, overwrite, progress=progress),
        ),
    )


@options.with_layout
def reconstruct(
    layout: "Layout",
    snapshots: Annotated[list[str], Argument(help="Files, folders of them, or URLs.")],
    output: Output,
    instrument: options.InstrumentName = None,
    recipe: options.RecipeName = "default",
    prior: options.PriorName = None,
    weights: options.Weights = None,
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
    from snapcube.pipelines.batch import Running
    from snapcube.pipelines.runs import reconstruct_files

    own = options.imported_prior(prior)

    def job(progress: "Progress") -> "Summary":
        running = Running(workers, scheduler, overwrite, memory, progress)
        return reconstruct_files(
            snapshots,
            instrument,
            output,
            recipe=recipe,
            prior=own,
            weights=weights,
            tile=tile,
            device=device,
            layout=replace(layout, frames=frames),
            running=running,
        )

    _run("Reconstructing", job)


def _run(title: str, job: Callable[["Progress"], "Summary"]) -> None:
    try:
        with progress_bar(title) as show:
            summary = job(show)
    except KeyboardInterrupt:
        say("Stopped. Run the same command to resume.")
        raise Exit(130) from None
    for remark in sorted(summary.remarks)[:_MOST_NAMED]:
        say(f"Note: {remark}.")
    for key, error in list(summary.failures.items())[:_MOST_NAMED]:
        say(f"Failed: {error if error.startswith(key) else f'{key}: {error}'}")
    if len(summary.failures) > _MOST_NAMED:
        say("The store's variable 'error' names the other failures.")
    if summary.unsettled:
        say(
            f"Did not settle ({len(summary.unsettled)}): "
            f"{', '.join(summary.unsettled[:_MOST_NAMED])}"
        )
    counts = {
        "done earlier": summary.resumed,
        "converged": summary.converged,
        "failed": len(summary.failures),
    }
    details = "".join(f", {count} {word}" for word, count in counts.items() if count)
    outputs = ", ".join(summary.outputs[:3]) + (" and more" if summary.outputs[3:] else "")
    good = summary.captures - len(summary.failures)
    say(f"{good} of {summary.captures} captures{outputs and f' in {outputs}'}{details}.")
    if summary.failures:
        raise Exit(1)
