"""The commands that look at files: demo, evaluate, report, info and convert."""

import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from snapcube.commands import options
from snapcube.commands.terminal import print_table, say
from snapcube.cubes.errors import InputError

if TYPE_CHECKING:
    from snapcube.cubes.io.read import Layout

Result = Annotated[str, Argument(help="What snapcube reconstruct wrote.")]
Peak = Annotated[float | None, Option(help="By default 255 for 8 bits, or else the maximum.")]


def demo(
    output: Annotated[Path, Option("--output", "-o", help="A folder.")] = Path("snapcube-demo"),
) -> None:
    """Simulate and reconstruct a generated scene, and draw the result."""
    from snapcube.pipelines.report.demo import run_demo

    scores, picture = run_demo(output)
    _print_scores(scores)
    say(f"Wrote {picture}.")


@options.with_layout
def evaluate(
    layout: Layout,
    result: Result,
    truth: Annotated[
        list[str], Argument(help="The scenes, in the order in which they were simulated.")
    ],
    as_json: options.Json = False,
    peak: Peak = None,
) -> None:
    """Score a result against the truth: PSNR, SSIM and spectral angle."""
    from snapcube.cubes.io.read import Layout, open_ours, read_cube
    from snapcube.pipelines import evaluate as evaluation
    from snapcube.pipelines.execution.inputs import read_scenes

    cube = read_cube(result, Layout())
    scenes = read_scenes(truth, layout, cube.shape[-3], "channels" in cube.attrs)
    scores = evaluation.evaluate(open_ours(result) or cube, scenes, peak)
    if as_json:
        print(json.dumps(scores, indent=2))
    else:
        _print_scores(scores)
    if scores["unfinished"]:
        say(f"{scores['unfinished']} unfinished captures were not scored.")
        raise Exit(1)


@options.with_layout
def report(
    layout: Layout,
    result: Result,
    output: Annotated[Path, Option("--output", "-o", help="An .html file.")] = Path("report.html"),
    truth: Annotated[
        list[str] | None, Option(help="A scene, for scores. Repeat it for a batch.")
    ] = None,
    peak: Peak = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write one self-contained web page about a result or a batch."""
    from snapcube.pipelines.execution.inputs import read_scenes
    from snapcube.pipelines.report.page import write_report

    truths = partial(read_scenes, truth or [], layout)
    write_report(result, output, truths, peak, overwrite=overwrite)
    say(f"Wrote {output}.")


@options.with_layout
def info(
    layout: Layout,
    source: Annotated[
        str | None, Argument(help="An instrument or a data file. With none, lists what is shipped.")
    ] = None,
    instrument: Annotated[str | None, Option("--instrument", "-i", hidden=True)] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Draw the instrument in this .png file.")
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Describe and draw an instrument, or list a file's arrays."""
    from snapcube.cubes.io.paths import exists, suffix
    from snapcube.cubes.io.read import read_variables
    from snapcube.cubes.io.write import check_new_file
    from snapcube.pipelines import info as describing
    from snapcube.sim.loading import holds_instrument, load_instrument

    source = source or instrument
    if source is None:
        for title, rows in describing.shipped().items():
            print(f"{title}:")
            print_table({f"  {name}": text for name, text in rows.items()})
        return
    if output:
        check_new_file(output, (".png", ".svg", ".pdf"), overwrite)
    if exists(source) and suffix(source) not in (".yaml", ".yml", ".json"):
        variables = read_variables(source, layout)
        print_table(describing.describe_variables(variables))
        if not output and not holds_instrument(variables):
            return
        print()
    loaded = load_instrument(source)
    print_table(describing.describe_instrument(loaded))
    if output:
        from snapcube.pipelines.report.figures import instrument_figure, write_figure

        write_figure(instrument_figure(loaded.sized()), output)
        say(f"Wrote {output}.")


@options.with_layout
def convert(
    layout: Layout,
    source: Annotated[str, Argument(help="A file, a store, or a folder of planes.")],
    target: Annotated[
        str | None, Argument(help=".zarr .nc .mat .npy .hdr .tif .png .gif or .mp4")
    ] = None,
    output: Annotated[str | None, Option("--output", "-o", help="The same as TARGET.")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a cube, a capture or a result in another format."""
    from snapcube.cubes.io.export import convert_file

    if (target is None) == (output is None):
        raise InputError("name one output, as in: snapcube convert scene.hdr scene.tif")
    written = convert_file(source, target or output or "", layout, overwrite=overwrite)
    say(f"Wrote {written[0]}" + (f" and {len(written) - 1} more." if written[1:] else "."))


def _print_scores(scores: dict[str, Any]) -> None:
    from snapcube.pipelines.metrics import score_texts

    if len(scores["captures"]) > 1:
        rows = {f"{n} {row['source']}": row for n, row in enumerate(scores["captures"], 1)}
        print_table(
            {k: ", ".join(score_texts(r).values()) or "unfinished" for k, r in rows.items()}
        )
    print_table(score_texts(scores))
    print(scores["convention"])
