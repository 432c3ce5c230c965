"""``design``: from scenes and an instrument to the same instrument with a better mask."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
import xarray as xr
from numpy.typing import ArrayLike

from snapcube.cubes.errors import InputError, about, suggestion
from snapcube.cubes.labelled import as_cube
from snapcube.pipelines.design.linear import linear_loss
from snapcube.pipelines.design.sensing import sensing_loss
from snapcube.pipelines.design.tile import Tile
from snapcube.pipelines.design.unrolled import unrolled_loss
from snapcube.pipelines.design.windows import Windows
from snapcube.pipelines.simulation import as_seen_by, exposures_of
from snapcube.sim.editing import varied
from snapcube.sim.instrument import Instrument
from snapcube.sim.loading import InstrumentLike, load_instrument
from snapcube.sim.patterns import tile_text
from snapcube.sim.usual_torch import usual_defaults

METHODS = ("gradient", "dictionary")
STEPS = 800
_MOST_SIDE, _MOST_EXPOSURES = 1024, 200  # that are held in memory


@usual_defaults()
def design(
    scenes: Sequence[xr.DataArray | ArrayLike],
    instrument: InstrumentLike,
    method: str = "gradient",
    *,
    open: float = 0.5,
    cell_px: int = 1,
    steps: int | None = None,
    seed: int = 0,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Instrument:
    """The instrument with a binary mask that suits these scenes, and repeats to any size.

    A share ``open`` of its cells is open, and each is ``cell_px`` pixels wide.
    """
    given, steps = load_instrument(instrument), STEPS if steps is None else steps
    if method not in METHODS:
        raise InputError(f"unknown method '{method}'. {suggestion(method, METHODS)}")
    if not (0 < open < 1 and cell_px in range(1, 17) and steps > 0):
        raise InputError(
            "open lies between 0 and 1, cell_px is whole from 1 to 16, and steps is positive. "
            "Correct them."
        )
    if given.spec.shots > 1 or given.spec.mask.filters or given.spec.bayer:
        raise InputError(
            "design serves one shot, with no colour filters. Remove those keys while designing."
        )
    tile = Tile(given.geometry, open, cell_px)
    stock, noise = _exposures(scenes, given), _noise(given)
    gradient = unrolled_loss if given.spec.kind == "video" else linear_loss
    windows = Windows(tile, stock, noise, np.random.default_rng(seed))
    loss = (gradient if method == "gradient" else sensing_loss)(windows)
    scores = tile.descend(loss, tile.start(seed), steps, lambda done: progress(done, steps))
    cells = tile.binary(scores).numpy()
    cells = cells.swapaxes(1, 2) if given.geometry.axis == "y" else cells
    mask = {"pattern": "tiled", "tile": tile_text(cells), "cell_px": cell_px}
    if given.spec.kind == "video" and given.geometry.step:
        mask["shift"] = {"axis": given.geometry.axis, "pixels_per_frame": given.geometry.step}
    return varied(
        given, {"mask": mask | given.spec.mask.model_dump(include={"contrast", "scene_size"})}
    )


def _exposures(
    scenes: Sequence[xr.DataArray | ArrayLike], instrument: Instrument
) -> list[torch.Tensor]:
    stock = []
    for scene in map(as_cube, scenes):
        with about(scene.attrs.get("source", "scene")):
            rows, columns = [
                slice(max(0, (n - _MOST_SIDE) // 2), (n + _MOST_SIDE) // 2)
                for n in scene.shape[-2:]
            ]
            for exposure, _ in list(exposures_of(scene, instrument))[
                : 1 + _MOST_EXPOSURES // len(scenes)
            ]:
                values = np.nan_to_num(as_seen_by(instrument, exposure, rows, columns))
                if values.max() > 0:
                    stock.append(torch.from_numpy(values / values.max()).half())
    if not stock:
        raise InputError(
            "no scene has any light. Give scenes like those that the instrument will see."
        )
    return stock


def _noise(instrument: Instrument) -> float:
    """The detector's, for a scene of middling brightness."""
    detector, planes = instrument.spec.detector, instrument.geometry.planes
    electrons = detector.throughput * (detector.photons or planes)
    variance = detector.read_noise**2 + (0.15 * electrons if detector.photons else 0)
    return float(np.hypot(variance**0.5 / electrons * planes, 0.002 * planes**0.5))
