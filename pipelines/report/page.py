"""One self-contained web page about a result or a batch."""

import html
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import xarray as xr
from plotly.offline import get_plotlyjs

from snapcube.cubes.errors import InputError, reading, size_text
from snapcube.cubes.io.paths import exists, note_read
from snapcube.cubes.io.read import open_ours
from snapcube.cubes.io.stores import is_store
from snapcube.cubes.io.write import check_new_file, staged
from snapcube.pipelines.evaluate import Truth, paired, scores_of
from snapcube.pipelines.execution.store import open_groups
from snapcube.pipelines.metrics import score_texts
from snapcube.pipelines.report.panels import panels, thumbnail
from snapcube.sim.kernels.jit import Array

MOST_IN_FULL = 12  # captures, unless they are chosen
MOST_VOXELS = 2**25  # in a page, with those of the truths
# Each status, the most urgent first, and what it says of a capture.
_STATUSES = {
    "failed": "There is no cube",
    "unfinished": "The cube is not whole. Run its command again",
    "mismatch": "Do not use this cube",
    "doubtful": "Treat this cube with care",
    "unsettled": "Treat this cube with care: its last steps were large, or growing",
    "not judged": "An earlier version made this cube, and gave no verdict",
    "good": "The cube fits its snapshot, and nothing speaks against the instrument",
}

Truths = Callable[[int, bool], list[xr.DataArray]]


@dataclass
class _Row:
    """A capture. Its ``number`` counts those of the whole result, from one."""

    number: int
    dataset: xr.Dataset
    index: int
    source: str
    status: str
    reason: str
    misfit: float
    misfit_to_noise: float
    begun: bool
    scores: str = ""
    truth: Truth | None = None
    thumbnail: str = ""
    panels: dict[str, Any] | None = None

    @property
    def capture(self) -> xr.Dataset:
        return self.dataset.isel(capture=self.index)

    @property
    def voxels(self) -> int:
        return math.prod(self.dataset["cube"].shape[1:]) * (2 if self.truth else 1)

    @property
    def verdict(self) -> str:
        said = _STATUSES[self.status] + (f": {self.reason.rstrip('.')}." if self.reason else ".")
        if math.isnan(self.misfit):
            return said
        said += f" It misses the snapshot by {self.misfit:.2%}"
        if math.isfinite(self.misfit_to_noise):
            return f"{said}, which is {self.misfit_to_noise:.1f} times the noise."
        return said + ("." if self.status == "not judged" else ", and no noise was found.")


@dataclass(frozen=True)
class Viewer:
    """The page, as a notebook shows it.

    Attributes
    ----------
    page
        Its HTML, which needs no network.
    """

    page: str

    def __repr__(self) -> str:
        return "<Viewer, for a notebook>"

    def _repr_html_(self) -> str:
        frame = 'sandbox="allow-scripts" style="width: 100%; height: 900px; border: 0"'
        return f'<iframe {frame} srcdoc="{html.escape(self.page)}"></iframe>'


def viewer_of(result: xr.Dataset, truths: list[xr.DataArray]) -> Viewer:
    return Viewer(_page("Result", _as_groups([result.copy()]), lambda *_: truths, None, None))


def write_report(
    result: str,
    output: Path,
    truths: Truths = lambda *_: [],
    peak: float | None = None,
    *,
    captures: str | None = None,
    overwrite: bool = False,
) -> None:
    """``truths`` gives any true scenes, from the number of planes and whether they are colour.

    ``captures`` names those that are shown in full, as in ``1,4-6``.
    """
    check_new_file(output, (".html", ".htm"), overwrite)
    with reading(result, "a result"):
        if not exists(result):
            raise InputError("no such file or folder. Check the path.")
        note_read(result)
        opened = open_groups(result).values() if is_store(result) else [open_ours(result)]
        groups = _as_groups([each or xr.Dataset() for each in opened])
    page = _page(result, groups, truths, peak, captures)
    with staged(output) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")


def _as_groups(groups: list[xr.Dataset]) -> list[xr.Dataset]:
    """Each with the dimension ``capture``."""
    if not all("cube" in dataset and "recipe" in dataset.attrs for dataset in groups):
        raise InputError("is not a result. Give the .zarr or .nc output of snapcube reconstruct.")
    fixed = ("mask", "dark_frame", "flat_frame", "dead_pixels")
    for dataset in (each for each in groups if "capture" not in each.dims):
        own = dataset.drop_vars(fixed, errors="ignore")
        dataset.update({name: each.chunk({}).expand_dims("capture") for name, each in own.items()})
    return groups


def _page(
    result: str, groups: list[xr.Dataset], truths: Truths, peak: float | None, chosen: str | None
) -> str:
    rows, convention = list[_Row](), ""
    for dataset in groups:
        cube, own = dataset["cube"], _rows(dataset, len(rows) + 1)
        scenes = truths(cube.shape[1], "channel" in cube.dims)
        if scenes := [s for s in scenes if len(groups) == 1 or s.shape[-2:] == cube.shape[-2:]]:
            cubes, pairs = paired(dataset, scenes, peak)
            scores = scores_of(dataset, cubes, pairs)
            convention = scores["convention"]
            for row, scored, truth in zip(own, scores["captures"], pairs, strict=False):
                row.scores, row.truth = ", ".join(map(" ".join, score_texts(scored).items())), truth
        rows += own
    rows.sort(key=lambda row: [*_STATUSES].index(row.status))
    shown = _in_full(rows, chosen)
    stride = math.ceil((sum(row.voxels for row in shown) / MOST_VOXELS) ** 0.5)
    with reading(result, "a result"):
        for row in shown:
            row.panels = panels(row.capture, row.truth and row.truth.values(), stride)
            row.misfit = row.panels["misfit"] if row.status == "not judged" else row.misfit
        for row in (row for row in rows if row.begun):
            row.thumbnail = thumbnail(row.dataset["cube"][row.index])
    first = groups[0].attrs
    facts = {
        "Instrument": json.loads(first["instrument"]).get("name", "unnamed"),
        "Recipe": json.loads(first["recipe"])["name"],
        "Cube": ", ".join(size_text(dataset["cube"].shape[1:]) for dataset in groups),
        "snapcube": first["snapcube_version"],
    }
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True
    )
    pages.tests["known"] = math.isfinite
    return pages.get_template("report.html").render(
        title=Path(result).name,
        counts=Counter(row.status for row in rows),
        facts=facts,
        rows=rows,
        shown=shown,
        limit=max((row.panels["limit"] for row in shown if row.panels), default=1),
        convention=convention,
        plotly=get_plotlyjs(),
    )


def _rows(dataset: xr.Dataset, first: int) -> list[_Row]:
    count = dataset.sizes["capture"]

    def column(name: str, absent: str | float) -> Array:
        return np.broadcast_to(dataset[name].values if name in dataset.variables else absent, count)

    sources, errors, reasons = (column(name, "") for name in ("source", "error", "fit_reason"))
    misfits, ratios = (column(name, np.nan) for name in ("misfit", "misfit_to_noise"))
    fits, rows = column("fit", "not judged"), []
    for index, stops in enumerate(dataset["stop"].values.tolist()):
        troubles = {"failed": errors[index], "unfinished": "" in stops}
        troubles |= {"unsettled": "unsettled" in stops, str(fits[index]): True}
        status = next(each for each in _STATUSES if troubles.get(each))
        source, reason = str(sources[index]) or "unnamed", str(errors[index] or reasons[index])
        sizes = float(misfits[index]), float(ratios[index])
        rows.append(_Row(first + index, dataset, index, source, status, reason, *sizes, any(stops)))
    return rows


def _in_full(rows: Sequence[_Row], chosen: str | None) -> list[_Row]:
    """Those that were chosen, or else the first few, as far as they fit at full resolution."""
    begun = [row for row in rows if row.begun]
    if chosen is None:
        sizes = np.cumsum([row.voxels for row in begun[:MOST_IN_FULL]])
        return begun[: max(1, int((sizes <= MOST_VOXELS).sum()))]
    spans = []
    for part in re.split(r"\s*[,; ]\s*", re.sub(r"\s*-\s*", "-", chosen).strip(" ,;")):
        found = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", part)
        if not found or not 1 <= int(found[1]) <= int(found[2] or found[1]) <= len(rows):
            raise InputError(
                f"--captures {chosen}: the result has the captures 1 to {len(rows)}. Write some "
                "of those numbers, as in 1,4-6."
            )
        spans.append(range(int(found[1]), int(found[2] or found[1]) + 1))
    return [row for row in begun if any(row.number in span for span in spans)]
