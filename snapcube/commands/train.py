"""``snapcube train``."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from snapcube.commands.options import Device, Seed, pairs
from snapcube.commands.progress import progress_bar
from snapcube.commands.text import say


class Model(StrEnum):
    FFDNET = "ffdnet"
    VIDEO = "video"
    SPECTRAL = "spectral"
    DICTIONARY = "dictionary"
    LISTA = "lista"
    CSC = "csc"
    ACSC = "acsc"
    CSC_SR = "csc-sr"


def train(
    model: Annotated[Model, Argument(help="The model to train.")],
    folders: Annotated[list[Path], Argument(help="Folders of scenes.")],
    output: Annotated[Path, Option("--output", "-o", help="A new .safetensors file.")],
    steps: Annotated[
        int | None, Option(min=1, help="By default, as for the bundled weights.")
    ] = None,
    start: Annotated[
        str | None, Option("--from", help="Weights to fine-tune: a file, or 'bundled'.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option(
            "--set", metavar="KEY=VALUE", help="An option of a sparse model, such as atoms=128."
        ),
    ] = None,
    seed: Seed = 0,
    device: Device = "cpu",
) -> None:
    """Train or fine-tune a model. The same command resumes a stopped run.

    A sparse model's atoms are drawn in a .png file beside the output.
    """
    from snapcube.cubes.output import check_new_file
    from snapcube.recon.devices import find_device
    from snapcube.recon.networks.weights import bundled
    from snapcube.recon.training import loop
    from snapcube.recon.training.models import course_for
    from snapcube.recon.training.scenes import list_scenes

    course, picture = course_for(model, pairs(settings, "--set")), output.with_suffix(".png")
    if model not in (Model.FFDNET, Model.VIDEO, Model.SPECTRAL):
        check_new_file(picture, [".png"], overwrite=False)
    steps = steps or course.steps
    recent: list[float] = []
    with progress_bar(f"Training {model}") as show:

        def progress(done: int, psnr: float) -> None:
            recent[:] = [*recent[-min(199, 1 + steps // 10) :], psnr]
            show(done, steps, f"{sum(recent) / len(recent):.2f} dB")

        trained = loop.train(
            course,
            list_scenes(folders),
            output,
            steps=steps,
            start=bundled(model) if start == "bundled" else Path(start) if start else None,
            seed=seed,
            device=find_device(device),
            progress=progress,
            options=" ".join(settings or []),
        )
    if (atoms := getattr(trained, "atoms", None)) is not None:
        from snapcube.pipelines.drawing import atoms_figure, write_figure

        write_figure(atoms_figure(atoms.detach().cpu().numpy()), picture)
        say(f"Wrote {output} and {picture}.")
