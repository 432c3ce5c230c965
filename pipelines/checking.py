"""Check a recipe's convergence on an instrument, and present what was found."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from snapcube.cubes.errors import InputError, size_text
from snapcube.cubes.output import staged
from snapcube.cubes.synthetic import moving_life, still_life
from snapcube.pipelines.simulation import simulate
from snapcube.pipelines.snapshots import CaptureLike, as_variables, captures_in
from snapcube.pipelines.windows import Window
from snapcube.recon.convergence.analysis import analyse
from snapcube.recon.devices import find_device
from snapcube.recon.method import Method, choose_method
from snapcube.recon.recipe import RecipeLike
from snapcube.recon.solvers import Prior
from snapcube.sim.instrument import Instrument
from snapcube.sim.loading import InstrumentLike, load_instrument
from snapcube.sim.usual_torch import usual_defaults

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
        return json.dumps(self, indent=2)

    def save_witness(self, path: Path) -> None:
        with staged(path) as scratch:
            np.savez(scratch, allow_pickle=False, **self.witness)
        self["witness_file"] = str(path)

    def save(self, folder: str | Path) -> None:
        """Write the JSON, the plots and any witness into a folder."""
        from snapcube.pipelines.drawing import check_figure, write_figure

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
    """Whether a recipe's last stage contracts and converges. With no snapshot, one is simulated."""
    instrument = load_instrument(instrument)
    method = choose_method(recipe, instrument.spec.kind, prior, weights)
    first = captures_in(
        as_variables(_example(instrument) if snapshot is None else snapshot), instrument
    )[0][0]
    return check_capture(instrument.for_snapshot(first.shape), first, method, device)


@usual_defaults()
def check_capture(
    instrument: Instrument, capture: xr.DataArray, method: Method, device: str
) -> CheckReport:
    """Behind a Bayer filter, the first of the grey videos is checked."""
    _check_size(instrument)
    window, recipe = Window.read(instrument, capture), method.recipe
    data = window.terms(window.levels(recipe.estimate_dark), recipe.drop_hot_pixels)[0][0]
    facts, witness = analyse(method, data.to(find_device(device)), instrument.spec.wavelengths)
    facts = json.loads(json.dumps(facts), parse_constant=lambda _: None)
    report = CheckReport(
        {
            **facts,
            "recipe": method.recipe.name,
            "instrument": {"name": instrument.name, **facts["instrument"]},
        }
    )
    report.witness = witness
    return report


def _check_size(instrument: Instrument) -> None:
    if np.prod(shape := instrument.camera.cube_shape) > MOST_VOXELS:
        raise InputError(
            f"a cube of {size_text(shape)} is past the limit of {MOST_VOXELS:,} voxels for a "
            "check. Crop the mask and the snapshot."
        )


def _example(instrument: Instrument) -> xr.Dataset:
    instrument = (
        instrument if instrument.mask is not None else instrument.for_scene(_SIMULATED_SIZE)
    )
    _check_size(instrument)
    planes, rows, columns = instrument.camera.cube_shape
    if instrument.spec.kind == "video":
        video = moving_life(planes, (rows, columns))
        return simulate(
            video.expand_dims(channel=3, axis=1) if instrument.spec.bayer else video, instrument
        )
    return simulate(
        still_life(np.linspace(450, 650, planes).tolist(), (rows, columns)).values, instrument
    )


def _sections(report: CheckReport) -> list[str]:
    facts, run, found = report["instrument"], report["run"], report["map"]
    verdicts = [
        (
            "Contraction",
            report["contraction"] + (f", at rate {report['rate']:g}" if report["theorem"] else ""),
        ),
        ("Convergence", report["convergence"]),
    ]
    verdicts += [
        (name, report[key])
        for name, key in (("Theorem", "theorem"), ("Why", "reason"), ("Witness", "witness_file"))
        if report.get(key)
    ]
    sections = [
        _table(f"Recipe {report['recipe']} on {facts['name']}", verdicts),
        _table(
            "Instrument",
            [(key.replace("_", " "), value) for key, value in facts.items() if key != "name"],
        ),
    ]
    if report["prior"]:
        keys = (
            "stage",
            "sigma",
            "lipschitz_lower",
            "lipschitz_upper",
            "residual_lipschitz_lower",
            "residual_lipschitz_upper",
        )
        rows = [
            (*(row[key] for key in keys), "declaration refuted" * row["declaration_refuted"])
            for row in report["prior"]
        ]
        heads = ("stage", "sigma", "D: seen", "D: proved", "D - I: seen", "D - I: proved", "")
        sections.append(
            _table(
                "Lipschitz constants of the prior: seen is a lower bound, proved an upper",
                [heads, *rows],
            )
        )
    if found:
        both = [
            (name, found[key], found[f"null_space_{key}"])
            for name, key in (
                ("Jacobian norm", "jacobian_norm"),
                ("spectral radius", "spectral_radius"),
            )
        ]
        title = f"The last map, on ({', '.join(found['state'])}) at sigma {found['sigma']:.3g}"
        sections.append(
            _table(
                title,
                [("", "overall", "null space"), *both, ("rate in a run", run["observed_rate"], "")],
            )
        )
    words = {True: "holds", False: "fails", None: "unproved"}
    for condition in report["conditions"]:
        title = (
            f"{condition['name']} (no guarantee): {condition['quantity']} = "
            f"{_cell(condition['measured'])}, threshold {_cell(condition['threshold'])}"
        )
        sections.append(
            _table(title, [(words[holds], text) for text, holds in condition["hypotheses"].items()])
        )
    return sections


def _cell(value: object) -> str:
    return "none" if value is None else f"{value:.5g}" if isinstance(value, float) else str(value)


def _table(title: str, rows: list[Any]) -> str:
    cells = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = [
        "  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        for row in cells
    ]
    return "\n".join([title, *(line.rstrip() for line in lines)])
