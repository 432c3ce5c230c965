"""Check a recipe's convergence on an instrument, and present what was found."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from snapcube.cubes.errors import InputError, size_text
from snapcube.cubes.io.write import staged
from snapcube.cubes.synthetic import moving_life, still_life
from snapcube.pipelines.simulate import simulate
from snapcube.pipelines.snapshots import CaptureLike, Readout, as_variables, captures_in
from snapcube.recon.convergence.analysis import analyse
from snapcube.recon.preprocess import data_terms, without_dim_pixels
from snapcube.recon.recipe import Recipe, RecipeLike, resolve_recipe
from snapcube.recon.solvers import Prior
from snapcube.sim.instrument import Instrument
from snapcube.sim.loading import InstrumentLike, load_instrument
from snapcube.sim.runtime import find_device, usual_defaults

FILES = ("check.json", "check.png", "witness.npz")
_SIMULATED_SIZE = (64, 64)
MOST_VOXELS = 2**25


class CheckReport(dict[str, Any]):
    """Plain JSON data, whose keys are also attributes. It prints as tables.

    If contraction is refuted, ``witness`` holds two states and what one step makes of them.
    """

    witness: dict[str, np.ndarray]

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __repr__(self) -> str:
        return "\n\n".join(_sections(self))

    def to_json(self) -> str:
        """The report as JSON text."""
        return json.dumps(self, indent=2)

    def save_witness(self, path: Path) -> None:
        """Write the ``witness`` as a .npz file."""
        with staged(path) as scratch:
            np.savez(scratch, allow_pickle=False, **self.witness)
        self["witness_file"] = str(path)

    def save(self, folder: str | Path) -> None:
        """Write the JSON, the plots and any witness into a folder."""
        from snapcube.pipelines.report.figures import check_figure, write_figure

        witness = Path(folder, FILES[2])  # an earlier check's must not pass for this one's
        with staged(Path(folder, FILES[0]), [witness]) as data:
            if self.witness:
                self.save_witness(data.with_name(witness.name))
                self["witness_file"] = str(witness)
            write_figure(check_figure(self), data.with_name(FILES[1]))
            data.write_text(self.to_json())


def check(
    instrument: InstrumentLike,
    recipe: RecipeLike = "certified",
    snapshot: CaptureLike | None = None,
    *,
    prior: Prior | None = None,
    weights: str | Path | None = None,
    device: str = "cpu",
) -> CheckReport:
    """Say whether a recipe's last stage contracts and converges on an instrument.

    The recipe is run once. Its last step is then frozen as a map, and that map's stretch is
    measured. Samples can refute a contraction. Only a bound that the prior declares can prove one.

    Parameters
    ----------
    instrument
        A YAML file, a shipped name, a dictionary of keys, or what ``load_instrument`` gave.
    recipe
        A shipped name, a YAML file, or a dictionary of the same keys.
    snapshot
        The capture to run on. By default one is simulated.
    prior
        Your own denoiser ``(cube, sigma) -> cube``, in place of the recipe's priors. See
        ``declare``.
    weights
        A weights file, in place of the recipe's bundled one.
    device
        A torch device, such as ``"cuda"``.

    Returns
    -------
    CheckReport
        A dictionary, with the verdicts ``contraction`` and ``convergence`` and the measurements
        behind them.

    References
    ----------
    Qiu, Wang and Meng (2021); Ryu et al. (2019); Chan, Wang and Elgendy (2017).

    Examples
    --------
    >>> halve = snapcube.declare(lambda cube, sigma: 0.5 * cube, lipschitz=0.5)
    >>> snapcube.check("cacti", "gap", np.ones((24, 24)), prior=halve)["contraction"]
    'proved'
    """
    instrument = load_instrument(instrument)
    recipe = resolve_recipe(recipe, instrument.spec.kind, prior, weights)
    first = None if snapshot is None else captures_in(as_variables(snapshot), instrument)[0][0]
    return check_capture(instrument, first, recipe, device)


@usual_defaults()
def check_capture(
    instrument: Instrument, capture: xr.DataArray | None, recipe: Recipe, device: str
) -> CheckReport:
    """Check a resolved recipe. Of colour video, the first grey video is checked."""
    if capture is None:
        capture = captures_in(as_variables(_example(instrument)), instrument)[0][0]
    _check_size(instrument := instrument.for_snapshot(capture.shape))
    readout = Readout.of(instrument, capture)
    levels = readout.levels(recipe.estimate_dark)
    data = data_terms(readout.readings(), readout.operator, levels, recipe.drop_hot_pixels)[0][0]
    data = without_dim_pixels(data, levels)
    facts, witness = analyse(recipe, data.to(find_device(device)), instrument.spec.wavelengths)
    facts = json.loads(json.dumps(facts), parse_constant=lambda _: None)
    named = {"name": instrument.name, **facts["instrument"]}
    report = CheckReport({**facts, "recipe": recipe.name, "instrument": named})
    report.witness = witness
    return report


def _check_size(instrument: Instrument) -> None:
    if np.prod(shape := instrument.camera.cube_shape) > MOST_VOXELS:
        raise InputError(
            f"a cube of {size_text(shape)} is past the limit of {MOST_VOXELS:,} voxels for a "
            "check. Crop the mask and the snapshot."
        )


def _example(instrument: Instrument) -> xr.Dataset:
    _check_size(instrument := instrument.sized(_SIMULATED_SIZE))
    planes, size = instrument.geometry.planes, instrument.camera.scene_shape
    if instrument.spec.kind != "video":
        return simulate(still_life(np.linspace(450, 650, planes).tolist(), size).values, instrument)
    video = moving_life(planes, size)
    colour = instrument.channels > 1
    return simulate(video.expand_dims(channel=3, axis=1) if colour else video, instrument)


def _sections(report: CheckReport) -> Iterator[str]:
    facts, found = report["instrument"], report["map"]
    rate = f", at rate {report['rate']:g}" if report["theorem"] else ""
    verdicts = {"Contraction": report["contraction"] + rate, "Convergence": report["convergence"]}
    optional = {"Theorem": "theorem", "Why": "reason", "Witness": "witness_file"}
    verdicts |= {name: report[key] for name, key in optional.items() if report.get(key)}
    yield _table(f"Recipe {report['recipe']} on {facts['name']}", [*verdicts.items()])
    yield _table("Instrument", [(k.replace("_", " "), v) for k, v in facts.items() if k != "name"])
    if report["prior"]:
        bounds = [
            f"{of}lipschitz_{side}" for of in ("", "residual_") for side in ("lower", "upper")
        ]
        rows: list[Any] = [
            ("stage", "sigma", "D: seen", "D: proved", "D - I: seen", "D - I: proved", "")
        ]
        for row in report["prior"]:
            remark = "declaration refuted" * row["declaration_refuted"]
            rows.append((*(row[key] for key in ("stage", "sigma", *bounds)), remark))
        yield _table(
            "Lipschitz constants of the prior: seen is a lower bound, proved an upper", rows
        )
    if found:
        measures = {"Jacobian norm": "jacobian_norm", "spectral radius": "spectral_radius"}
        rows = [("", "overall", "null space")]
        rows += [(name, found[key], found[f"null_space_{key}"]) for name, key in measures.items()]
        rows.append(("rate in a run", report["run"]["observed_rate"], ""))
        state = ", ".join(found["state"])
        yield _table(f"The last map, on ({state}) at sigma {found['sigma']:.3g}", rows)
    words = {True: "holds", False: "fails", None: "unproved"}
    for condition in report["conditions"]:
        title = (
            f"{condition['name']} (no guarantee): {condition['quantity']} = "
            f"{_cell(condition['measured'])}, threshold {_cell(condition['threshold'])}"
        )
        yield _table(
            title, [(words[holds], text) for text, holds in condition["hypotheses"].items()]
        )


def _cell(value: object) -> str:
    return "none" if value is None else f"{value:.5g}" if isinstance(value, float) else str(value)


def _table(title: str, rows: list[Any]) -> str:
    cells = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  " + "  ".join(map(str.ljust, row, widths, strict=True)) for row in cells)
    return "\n".join([title, *map(str.rstrip, lines)])
