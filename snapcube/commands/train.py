"""``snapcube train``."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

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
    instrument: Annotated[
        str | None, Option("--instrument", "-i", help="Fine-tune for this rig alone.")
    ] = None,
    validation: Annotated[
        list[Path] | None,
        Option(metavar="FOLDER", help="Scenes to score on. By default one in 20 is held out."),
    ] = None,
    steps: Annotated[
        int | None, Option(min=1, help="By default, the model's usual number.")
    ] = None,
    minutes: Annotated[float | None, Option(help="Train for this long instead.")] = None,
    start: Annotated[
        str | None, Option("--from", help="Weights to fine-tune: a file, or 'bundled'.")
    ] = None,
    rate: Annotated[
        float | None, Option(help="The highest learning rate, in place of the model's own.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="A size of the model, such as atoms=128."),
    ] = None,
    seed: Seed = 0,
    device: Device = "cpu",
) -> None:
    """Train or fine-tune a model. The same command resumes a stopped run.

    A network keeps the weights that do best on held-out scenes. A sparse model's atoms are drawn
    in a .png file beside the output.
    """
    from snapcube.pipelines import training

    try:
        with progress_bar(f"Training {model}") as show:
            done = training.train(
                model,
                folders,
                output,
                instrument=instrument,
                validation=validation or (),
                start=start,
                steps=steps,
                minutes=minutes,
                rate=rate,
                options=pairs(settings, "--set"),
                seed=seed,
                device=device,
                progress=lambda share, remark: show(int(100 * share), 100, remark),
            )
    except KeyboardInterrupt:
        say("Stopped. Run the same command to resume.")
        raise Exit(130) from None
    if done.scores:
        best = max(done.scores, key=done.scores.__getitem__)
        say(
            f"Held-out scenes: {done.scores[0]:.2f} dB at the start. Kept the weights of step "
            f"{best} of {done.steps}, with {done.scores[best]:.2f} dB."
        )
    say(f"Wrote {' and '.join(map(str, done.outputs))}.")
