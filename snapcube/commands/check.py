"""``snapcube check``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from snapcube.commands import options
from snapcube.commands.text import plain, say
from snapcube.cubes.errors import InputError

if TYPE_CHECKING:
    from snapcube.cubes.files import Layout


@options.with_layout
def check(
    layout: "Layout",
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

    from snapcube.cubes.output import check_new_file, check_writable
    from snapcube.pipelines import checking
    from snapcube.pipelines.inputs import Reader
    from snapcube.recon.method import choose_method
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
    if data is None:
        report = checking.check(loaded, recipe, prior=own, weights=weights, device=device)
    else:
        method = choose_method(recipe, loaded.spec.kind, own, weights)
        report = checking.check_capture(loaded, data, method, device)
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
