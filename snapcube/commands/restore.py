"""``snapcube restore``."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from snapcube.commands import options
from snapcube.commands.text import say

if TYPE_CHECKING:
    from snapcube.cubes.files import Layout


class Task(StrEnum):
    DENOISE = "denoise"
    INPAINT = "inpaint"
    DEMOSAIC = "demosaic"
    DEBLUR = "deblur"
    UPSCALE = "upscale"


@options.with_layout
def restore(
    layout: "Layout",
    task: Annotated[Task, Argument(case_sensitive=False)],
    source: Annotated[str, Argument(help="A grey or colour picture, or a cube.")],
    output: Annotated[str, Option("--output", "-o", help="It keeps the bit depth and metadata.")],
    prior: Annotated[
        str, Option(help="A prior's name, its YAML section, MODULE:NAME, or for upscale csc-sr.")
    ] = "ffdnet",
    sigma: Annotated[
        str | None, Option(help="The noise, in the file's units: a number, or a file of them.")
    ] = None,
    mask: Annotated[
        str | None, Option(metavar="FILE", help="For inpaint: not zero at the missing pixels.")
    ] = None,
    pattern: Annotated[str | None, Option(help="For demosaic: rggb by default.")] = None,
    psf: Annotated[
        str | None, Option(help="For deblur: a kernel's file, or a Gaussian's sigma in pixels.")
    ] = None,
    scale: Annotated[int | None, Option(help="For upscale: 2 by default.")] = None,
    impulses: Annotated[
        bool | None, Option(help="For denoise: salt and pepper. By default it is detected.")
    ] = None,
    steps: Annotated[int | None, Option(help="Fewer are faster, and less exact.")] = None,
    weights: options.Weights = None,
    device: options.Device = "cpu",
    overwrite: options.Overwrite = False,
) -> None:
    """Denoise, inpaint, demosaic, deblur or upscale a picture or a cube."""
    from snapcube.cubes.settings import parse_value
    from snapcube.pipelines.restoration import restore_file

    own = ":" in prior and prior.lstrip()[0] not in "{["
    restore_file(
        source,
        output,
        task.value,
        layout,
        overwrite,
        prior=options.imported_prior(prior) if own else parse_value(prior, "--prior"),
        sigma=sigma,
        mask=mask,
        pattern=pattern,
        psf=psf,
        scale=scale,
        impulses=impulses,
        steps=steps,
        weights=weights,
        device=device,
    )
    say(f"Wrote {output}.")
