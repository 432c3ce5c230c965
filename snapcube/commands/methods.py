"""The commands that study, use and train priors: check, restore and train."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from snapcube.commands import options
from snapcube.commands.terminal import plain, progress_bar, say
from snapcube.cubes.errors import InputError

if TYPE_CHECKING:
    from snapcube.cubes.io.read import Layout


@options.with_layout
def check(
    layout: Layout,
    snapshot: Annotated[str | None, Argument(help="By default, one is simulated.")] = None,
    instrument: options.InstrumentName = None,
    recipe: options.RecipeName = "certified",
    prior: options.PriorName = None,
    weights: options.Weights = None,
    as_json: options.Json = False,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A folder for the JSON, plots and witness.")
    ] = None,
    overwrite: options.Overwrite = False,
    device: options.Device = "cpu",
) -> None:
    """Say whether a recipe contracts and converges on an instrument."""
    import hashlib

    from snapcube.cubes.io.write import check_new_file, check_writable
    from snapcube.pipelines import check as checking
    from snapcube.pipelines.execution.inputs import Reader
    from snapcube.recon.recipe import resolve_recipe
    from snapcube.sim.loading import load_instrument

    for path in [output / name for name in checking.FILES] if output else []:
        check_new_file(path, [path.suffix], overwrite)
    if snapshot:
        reader = Reader.of_snapshots(instrument, layout)
        loaded, data = reader.parts(snapshot)[0][0].instrument, reader.data(snapshot, 0)
    elif instrument:
        loaded, data = load_instrument(instrument), None
    else:
        raise InputError("there is nothing to check. Give an instrument with -i.")
    own = options.imported_prior(prior)
    resolved = resolve_recipe(recipe, loaded.spec.kind, own, weights)
    report = checking.check_capture(loaded, data, resolved, device)
    if output:
        report.save(output)
    elif report.witness:
        path = Path(f"witness-{hashlib.sha256(report.witness['first'].data).hexdigest()[:8]}.npz")
        try:
            check_writable(path)
            report.save_witness(path)
        except InputError:
            say("The witness was not saved, since this folder is read-only. Give another with -o.")
    print(report.to_json() if as_json else "\n".join(map(plain, repr(report).split("\n"))))


if TYPE_CHECKING:
    from snapcube.cubes.io.read import Layout


RestoreTask = Literal["denoise", "inpaint", "demosaic", "deblur", "upscale"]


@options.with_layout
def restore(
    layout: Layout,
    task: Annotated[RestoreTask, Argument(case_sensitive=False, help="What to mend.")],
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
    from snapcube.pipelines.restore import restore_file

    own = ":" in prior and prior.lstrip()[0] not in "{["
    chosen = options.imported_prior(prior) if own else parse_value(prior, "--prior")
    given: dict[str, Any] = {"sigma": sigma, "mask": mask, "pattern": pattern, "psf": psf}
    given |= {"scale": scale, "impulses": impulses, "steps": steps, "weights": weights}
    restore_file(source, output, task, layout, overwrite, prior=chosen, device=device, **given)
    say(f"Wrote {output}.")


Model = Literal["ffdnet", "video", "spectral", "dictionary", "lista", "csc", "acsc", "csc-sr"]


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
    seed: options.Seed = 0,
    device: options.Device = "cpu",
) -> None:
    """Train or fine-tune a model. The same command resumes a stopped run.

    A network keeps the weights that do best on held-out scenes. A sparse model's atoms are drawn
    in a .png file beside the output.
    """
    from snapcube.pipelines import train as training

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
            options=options.pairs(settings, "--set"),
            seed=seed,
            device=device,
            progress=lambda share, remark: show(int(100 * share), 100, remark),
        )
    if done.scores:
        best = max(done.scores, key=done.scores.__getitem__)
        say(
            f"Held-out scenes: {done.scores[0]:.2f} dB at the start. Kept the weights of step "
            f"{best} of {done.steps}, with {done.scores[best]:.2f} dB."
        )
    say(f"Wrote {' and '.join(map(str, done.outputs))}.")
