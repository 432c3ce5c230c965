"""The commands that look at files: demo, evaluate, spectra, report, info and convert."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from snapcube.commands import options
from snapcube.commands.terminal import print_table, say
from snapcube.cubes.errors import InputError, reading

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
    planes: Annotated[bool, Option("--planes", help="Also score each band or frame.")] = False,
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
        if planes:
            _print_planes(scores, cube.coords.get("wavelength"))
        _print_scores(scores)
    if scores["unfinished"]:
        say(f"{scores['unfinished']} unfinished captures were not scored.")
        raise Exit(1)


@options.with_layout
def spectra(
    layout: Layout,
    result: Annotated[str, Argument(help="A result, or any cube.")],
    at: Annotated[
        list[str] | None, Option(metavar="ROW,COLUMN", help="A pixel, counted from zero.")
    ] = None,
    region: Annotated[
        list[str] | None,
        Option(
            metavar="TOP:BOTTOM,LEFT:RIGHT", help="A region, which ends before BOTTOM and RIGHT."
        ),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A .csv file; by default, the terminal.")
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write the spectra or time courses of pixels and regions as CSV. Repeat either option."""
    from snapcube.cubes.io.read import read_cube
    from snapcube.cubes.io.write import check_new_file, staged
    from snapcube.pipelines.spectra import spectra_at, write_csv

    if not (places := [*(at or ()), *(region or ())]):
        raise InputError("name a pixel or a region, as in: --at 40,60 --region 10:20,30:45")
    if output:
        check_new_file(output, [".csv"], overwrite)
    with reading(result, "a cube"):
        found = spectra_at(read_cube(result, layout), places)
    if not output:
        return write_csv(found, sys.stdout)
    with staged(output) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        write_csv(found, file)
    return say(f"Wrote {output}.")


@options.with_layout
def report(
    layout: Layout,
    result: Result,
    output: Annotated[Path, Option("--output", "-o", help="An .html file.")] = Path("report.html"),
    truth: Annotated[
        list[str] | None, Option(help="A scene to score and show beside it. Repeat it for a batch.")
    ] = None,
    captures: Annotated[
        str | None, Option(metavar="1,4-6", help="Those to show in full; by default, the worst.")
    ] = None,
    peak: Peak = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write one self-contained web page about a result or a batch."""
    from snapcube.pipelines.execution.inputs import read_scenes
    from snapcube.pipelines.report.page import write_report

    truths = partial(read_scenes, truth or [], layout)
    write_report(result, output, truths, peak, captures=captures, overwrite=overwrite)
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


def _print_planes(scores: dict[str, Any], wavelengths: Any) -> None:
    from snapcube.pipelines.metrics import score_texts

    rows, captures = {}, scores["captures"]
    for number, capture in enumerate(captures, 1):
        planes = capture.get("planes", {})
        for index, values in enumerate(zip(*planes.values(), strict=True)):
            name = f"Plane {index}" if wavelengths is None else f"{float(wavelengths[index]):g} nm"
            name = f"Capture {number}, {name.lower()}" if captures[1:] else name
            rows[name] = ", ".join(score_texts(dict(zip(planes, values, strict=True))).values())
    print_table(rows)


def _print_scores(scores: dict[str, Any]) -> None:
    from snapcube.pipelines.metrics import score_texts

    if len(scores["captures"]) > 1:
        rows = {f"{n} {row['source']}": row for n, row in enumerate(scores["captures"], 1)}
        print_table(
            {k: ", ".join(score_texts(r).values()) or "unfinished" for k, r in rows.items()}
        )
    print_table(score_texts(scores))
    print(scores["convention"])
