"""The commands that design and measure instruments: sweep, design and calibrate."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from snapcube.commands import options
from snapcube.commands.terminal import print_table, progress_bar, say
from snapcube.cubes.errors import InputError

if TYPE_CHECKING:
    from snapcube.cubes.io.read import Layout
    from snapcube.sim.instrument import Instrument

Scenes = Annotated[list[str], Argument(help="Files, or folders of them.")]
NewInstrument = Annotated[Path, Option("--output", "-o", help="A .yaml file.")]
Frame = Annotated[str | None, Option(metavar="FILE", help="A frame, or a stack to average.")]

_MOST_SHOWN = 20


@options.with_layout
def sweep(
    layout: Layout,
    scenes: Scenes,
    instrument: options.NeededInstrument,
    output: Annotated[Path, Option("--output", "-o", help="A folder for the result and plots.")],
    vary: Annotated[
        list[str] | None,
        Option(metavar="KEY=A,B", help="An instrument key, as in mask.open=0.3,0.5."),
    ] = None,
    perturb: Annotated[
        list[str] | None, Option(metavar="KEY=A,B", help="The same, unknown to the reconstruction.")
    ] = None,
    seeds: Annotated[int, Option(min=1, help="Draws of the noise and the mask.")] = 3,
    recipe: options.RecipeName = "default",
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Rank the values of instrument keys, or find tolerances. The same command resumes."""
    from snapcube.cubes.settings import parse_value
    from snapcube.pipelines import ranking
    from snapcube.pipelines import sweep as sweeps
    from snapcube.pipelines.execution.executors import Running
    from snapcube.sim.loading import load_instrument

    def grid(given: list[str] | None, option: str) -> dict[str, list[Any]]:
        pairs = options.pairs(given, option).items()
        return {key: parse_value(f"[{text}]", f"{option} {key}") for key, text in pairs}

    ranking.check_folder(output)
    base = load_instrument(instrument)
    given = _scenes(scenes, base, layout), base, grid(vary, "--vary"), grid(perturb, "--perturb")
    with progress_bar("Sweeping") as show:
        running = Running(workers, scheduler, progress=show)
        result = sweeps.sweep(*given, recipe=recipe, seeds=seeds, folder=output, running=running)
    ranking.save_sweep(result, output)
    keys = result["psnr_db"].dims[:-2]
    table = {}
    for rank, row in enumerate(ranking.ranked(result)[:_MOST_SHOWN], 1):
        setting = ", ".join(f"{key}={row[str(key)]}" for key in keys)
        table[f"{rank}. {setting}"] = f"{row['psnr_db']:.2f} +/- {row['error_db']:.2f} dB"
    print_table(table)
    say(f"Wrote {', '.join(ranking.FILES)} in {output}.")
    if errors := sorted(set(result["error"].values.flat) - {""}):
        for error in errors[:_MOST_SHOWN]:
            say(f"Failed: {error}")
        raise Exit(1)


@options.with_layout
def design(
    layout: Layout,
    scenes: Scenes,
    instrument: options.NeededInstrument,
    output: NewInstrument,
    method: Annotated[
        str, Option(help="gradient, or dictionary (learning to sense).")
    ] = "gradient",
    share: Annotated[float, Option("--open", help="The share of cells that are open.")] = 0.5,
    cell: Annotated[int, Option(metavar="PIXELS", help="The side of the least feature.")] = 1,
    steps: Annotated[int | None, Option(min=1, help="More take longer, and gain a little.")] = None,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
) -> None:
    """Design a binary mask for scenes like these, and write the instrument that has it."""
    from snapcube.pipelines.design import designing
    from snapcube.sim.loading import check_instrument_target, load_instrument, save_instrument

    base = load_instrument(instrument)
    cubes = _scenes(scenes, base, layout)
    check_instrument_target(output, overwrite)
    with progress_bar("Designing", resumes=False) as show:
        designed = designing.design(
            cubes,
            base,
            method.lower(),
            open=share,
            cell_px=cell,
            steps=steps,
            seed=seed,
            progress=show,
        )
    save_instrument(designed, output, overwrite=overwrite)
    say(f"Wrote {output}.")


@options.with_layout
def calibrate(
    layout: Layout,
    instrument: options.NeededInstrument,
    output: NewInstrument,
    snapshots: Annotated[
        list[str] | None, Argument(help="Of any scenes, to find how the mask and spectrum lie.")
    ] = None,
    dark: Frame = None,
    flat: Frame = None,
    line: Annotated[
        list[str] | None,
        Option(metavar="NM=FILE", help="The mask, lit evenly by a laser. Repeat it."),
    ] = None,
    white: Annotated[
        str | None, Option(metavar="FILE", help="A white target, so that results are reflectance.")
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Correct an instrument by calibration frames, by ordinary snapshots, or by both."""
    from snapcube.cubes.io.read import read_variables
    from snapcube.pipelines.calibration.calibrating import MOST_SNAPSHOTS, calibrate_from
    from snapcube.pipelines.execution.inputs import expanded
    from snapcube.sim.loading import check_instrument_target, load_instrument, save_instrument
    from snapcube.sim.masks import read_frame
    from snapcube.sim.schema import ArrayFile

    lines = {}

    def frame(path: str | None, usual: str) -> Any:
        size = layout.shape and layout.shape[-2:]
        return path and read_frame(
            Path(path), ArrayFile.model_construct(file=path, shape=size, dtype=layout.dtype), usual
        )

    for text, path in options.pairs(line, "--line").items():
        if not text.removesuffix("nm").replace(".", "", 1).strip().isdecimal():
            raise InputError(
                f"--line {text}={path}: write the wavelength in nm, as in 532=green.tif."
            )
        lines[float(text.removesuffix("nm"))] = frame(path, "snapshot")
    given = load_instrument(instrument)
    files = [*expanded(snapshots or [], scenes=False, passed_over=given.files)][:MOST_SNAPSHOTS]
    captures = {file: read_variables(file, layout) for file in files}
    frames = frame(dark, "dark"), frame(flat, "flat"), lines, frame(white, "snapshot")
    check_instrument_target(output, overwrite)
    result = calibrate_from(given, captures, layout, *frames)
    save_instrument(result.instrument, output, overwrite=overwrite)
    print_table(result.rows())
    say(f"Wrote {output}.")


def _scenes(sources: list[str], instrument: Instrument, layout: Layout) -> list[Any]:
    from snapcube.pipelines.execution.inputs import read_scenes

    planes, colour = instrument.geometry.planes, instrument.channels > 1
    return read_scenes(sources, layout, planes, colour)
