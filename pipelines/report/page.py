"""One self-contained web page about a result or a batch."""

import base64
import io
import json
import math
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import torch
import xarray as xr
from PIL import Image

from snapcube.cubes.colour import true_colour, white_level
from snapcube.cubes.errors import InputError, reading, size_text
from snapcube.cubes.io.paths import exists, note_read
from snapcube.cubes.io.read import open_ours
from snapcube.cubes.io.stores import is_store, variables_of
from snapcube.cubes.io.write import check_new_file, staged
from snapcube.cubes.labels import Quality, labels_of
from snapcube.pipelines.evaluate import evaluate
from snapcube.pipelines.execution.jobs import window_of
from snapcube.pipelines.execution.store import open_groups
from snapcube.pipelines.metrics import score_texts
from snapcube.recon.driver import STOPS
from snapcube.sim.instrument import Instrument, recorded_instrument
from snapcube.sim.kernels.jit import Array

MOST_SHOWN = 12  # captures with pictures; every capture is in the table
_VOXELS_SHOWN = 24_000_000  # in the whole page
_MOST_SIDE, _MOST_CURVES, _MOST_POINTS = 768, 16, 300
_STRIP_VOXELS = 2**24


def write_report(
    result: str,
    output: Path,
    truths: Callable[[int, bool], list[xr.DataArray]] = lambda *_: [],
    peak: float | None = None,
    *,
    overwrite: bool = False,
) -> None:
    """``truths`` gives any true scenes, from the number of planes and whether they are colour."""
    check_new_file(output, (".html", ".htm"), overwrite)
    groups = _result_groups(result)
    rows, convention = [], ""
    for dataset in groups:
        cube = dataset["cube"]
        scenes = truths(cube.shape[1], "channel" in cube.dims)
        scenes = [s for s in scenes if len(groups) == 1 or s.shape[-2:] == cube.shape[-2:]]
        scores = evaluate(dataset, scenes, peak) if scenes else {}
        convention = scores.get("convention", convention)
        rows += _rows(dataset, scores.get("captures"))
    # Those in trouble come first in the choice of pictures, as long as they have any.
    started = (row for row in rows if row["started"])
    wanted = sorted(started, key=lambda row: row["status"] in ("finished", "converged"))
    shown = sorted(wanted[:MOST_SHOWN], key=rows.index)
    pictures: list[dict[str, Any]] = []
    for row in shown:
        row["shown"] = len(pictures)
        with reading(result, "a result"):
            found = _pictures(row["dataset"], row["number"], _VOXELS_SHOWN // len(shown))
            pictures.append(found | {"name": row["source"], "scores": row["scores"]})
    first, counts = groups[0].attrs, Counter(row["status"] for row in rows)
    facts = {
        "Instrument": json.loads(first["instrument"]).get("name", "unnamed"),
        "Recipe": json.loads(first["recipe"])["name"],
        "Cube": ", ".join(size_text(dataset["cube"].shape[1:]) for dataset in groups),
        "Captures": ", ".join(f"{count} {status}" for status, count in counts.items()),
        "snapcube": first["snapcube_version"],
    }
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    pages = jinja2.Environment(loader=loader, autoescape=True)
    page = pages.get_template("report.html").render(
        title=Path(result).name, facts=facts, rows=rows, pictures=pictures, convention=convention
    )
    with staged(output) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")


def _result_groups(result: str) -> list[xr.Dataset]:
    """Each with the dimension ``capture``."""
    with reading(result, "a result"):
        if not exists(result):
            raise InputError("no such file or folder. Check the path.")
        if is_store(result):
            note_read(result)
            groups = list(open_groups(result).values())
        else:
            groups = [open_ours(result) or xr.Dataset()]
        if not all("cube" in dataset and "recipe" in dataset.attrs for dataset in groups):
            raise InputError(
                "is not a result. Give the .zarr or .nc output of snapcube reconstruct."
            )
    fixed = ("mask", "dark_frame", "flat_frame", "dead_pixels")
    for dataset in (each for each in groups if "capture" not in each.dims):
        own = dataset.drop_vars(fixed, errors="ignore")
        dataset.update({name: each.chunk({}).expand_dims("capture") for name, each in own.items()})
    return groups


def _rows(dataset: xr.Dataset, scores: list[dict[str, Any]] | None) -> list[dict[str, Any]]:
    count = dataset.sizes["capture"]

    def texts(name: str) -> Array:
        return np.broadcast_to(dataset[name].values if name in dataset.variables else "", count)

    sources, errors, stops = texts("source"), texts("error"), dataset["stop"].values
    residuals, rates, rows = dataset["residual"].values, dataset["rate"].values, []
    for number in range(count):
        tiles = stops[number].tolist()
        status = max(tiles, key=(*STOPS, "").index) or "unfinished"
        last = [each[np.isfinite(each)][-1] for each in residuals[number] if np.isfinite(each[0])]
        known = rates[number][np.isfinite(rates[number])]
        unsettled = [str(n) for n, stop in enumerate(tiles, 1) if stop == "unsettled" and tiles[1:]]
        remark = "Tiles " + ", ".join(unsettled) if unsettled else ""
        scored = score_texts(scores[number] if scores else {})
        rows.append(
            {
                "dataset": dataset,
                "number": number,
                "source": str(sources[number]) or f"capture {number + 1}",
                "status": "failed" if errors[number] else status,
                "started": any(tiles),
                "remark": str(errors[number]) or remark,
                "residual": f"{max(last):.2%}" if last else "",
                "rate": f"{known.max():.3f}" if known.size else "",
                "scores": ", ".join(map(" ".join, scored.items())),
            }
        )
    return rows


def _pictures(dataset: xr.Dataset, number: int, voxels: int) -> dict[str, Any]:
    capture = dataset.isel(capture=number)
    planes, size = len(capture["cube"]), capture["cube"].shape[-2:]
    stride = math.ceil(max(max(size) / _MOST_SIDE, (planes * math.prod(size) / voxels) ** 0.5))
    instrument = recorded_instrument(variables_of(capture))
    assert instrument is not None
    values, misfit = _shrunk_cube_and_misfit(capture, instrument, stride)
    cube = xr.DataArray(values, instrument.plane_coords, (instrument.plane_dim, "y", "x"))
    top = float(np.nanmax(values, initial=0)) or 1.0
    snapshot = _first_shot(capture)[::stride, ::stride]
    limit = white_level(np.abs(misfit))
    signed = np.nan_to_num(misfit / limit).clip(-1, 1)[..., None]
    axis = next(iter(instrument.plane_coords.values()))
    quality, labels = capture["quality"].values, labels_of(capture["cube"])
    return {
        "video": instrument.spec.kind == "video",
        "axis": axis.values.tolist(),
        "unit": axis.attrs["units"],
        "size": list(values.shape[1:]),
        "stride": stride,
        "top": top,
        "white": white_level(values),
        # The root keeps the shadows' spectra usable in eight bits.
        "planes": [_png(np.sqrt(np.nan_to_num(plane / top).clip(0, 1))) for plane in values],
        "colour": _png(true_colour(cube) / 255),
        "snapshot": _png(np.nan_to_num(snapshot / white_level(snapshot))),
        "residual": _png(
            1 - signed.clip(0) * [0.2, 0.85, 0.85] + signed.clip(max=0) * [0.85, 0.6, 0.2]
        ),
        "limit": limit,
        "flags": ", ".join(
            f"{np.mean(quality & flag > 0):.2%} {str(flag.name).lower().replace('_', ' ')}"
            for flag in Quality
            if (quality & flag).any()
        ),
        "labels": {key: labels[key] for key in ("acquired", "resampling") if key in labels},
        "curves": {name: _curves(capture[name].values) for name in ("residual", "change")},
    }


def _shrunk_cube_and_misfit(
    capture: xr.Dataset, instrument: Instrument, stride: int
) -> tuple[Array, Array]:
    """Every ``stride``-th pixel of the cube and of y - Hx, from one pass over strips."""
    planes, rows, columns = instrument.camera.cube_shape
    misfit = instrument.detector.light(_first_shot(capture)) - float(capture["dark"])
    misfit /= float(capture["exposure"])
    step, strips = stride * max(1, _STRIP_VOXELS // (planes * columns * stride)), []
    for top in range(0, rows, step):
        window = slice(top, min(top + step, rows)), slice(0, columns)
        strip = np.require(window_of(capture["cube"], *window), requirements=["C", "W"])
        light = instrument.part(*window).forward(torch.from_numpy(strip)).numpy()
        light = light[0] if light.ndim == 3 else light
        strip = strip.mean(1) if strip.ndim == 4 else strip
        misfit[top : top + len(light)] -= light
        strips.append(strip[:, ::stride, ::stride].copy())
    return np.concatenate(strips, axis=1), misfit[::stride, ::stride]


def _first_shot(capture: xr.Dataset) -> Array:
    return capture["snapshot"].isel(shot=0, missing_dims="ignore").values


def _curves(tiles: Array) -> list[list[tuple[int, float]]]:
    """``(step, value)`` points of the tiles that ended worst."""
    curves = [
        [(step + 1, float(f"{v:.3g}")) for step, v in enumerate(tile) if v > 0] for tile in tiles
    ]
    worst = sorted(filter(None, curves), key=lambda curve: -curve[-1][1])[:_MOST_CURVES]
    return [curve[:: -1 - len(curve) // _MOST_POINTS][::-1] for curve in worst]


def _png(values: Array) -> str:
    file = io.BytesIO()
    picture = Image.fromarray((values.clip(0, 1) * 255).round().astype(np.uint8))
    picture.save(file, "png", compress_level=3)
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
