"""``design``: from scenes and an instrument to the same instrument with a better mask."""

from collections.abc import Callable, Sequence
from itertools import islice

import numpy as np
import torch
import xarray as xr
from numpy.typing import ArrayLike

from snapcube.cubes.cube import as_cube
from snapcube.cubes.errors import InputError, about, suggestion
from snapcube.pipelines.design.losses import linear_loss, sensing_loss, unrolled_loss
from snapcube.pipelines.design.tile import MaskTile, PatchSampler
from snapcube.pipelines.scenes import as_seen_by, exposures_of
from snapcube.sim.instrument import Instrument
from snapcube.sim.loading import InstrumentLike, load_instrument, varied
from snapcube.sim.masks import tile_text
from snapcube.sim.runtime import usual_defaults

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
    """Design a binary mask that suits some scenes.

    The mask is a small tile, which repeats to any size.

    Parameters
    ----------
    scenes
        Cubes like those that the instrument will see.
    instrument
        A YAML file, a shipped name, a dictionary of keys, or what ``load_instrument`` gave.
    method
        ``"gradient"`` lowers the error of reconstruction. ``"dictionary"`` learns a dictionary of
        patches, and keeps the snapshots of its atoms apart.
    open
        The share of the cells that are open.
    cell_px
        The side of a cell, in pixels.
    steps
        The number of gradient steps, 800 by default.
    seed
        Seeds the first mask and the patches.
    progress
        Is called with the steps done, and the steps in all.

    Returns
    -------
    Instrument
        The same instrument with the new mask. ``save_instrument`` writes it.

    References
    ----------
    Duarte-Carvajalino and Sapiro (2009), "Learning to sense sparse signals".

    Examples
    --------
    >>> designed = snapcube.design(scenes, "dual-disperser", open=0.4)  # doctest: +SKIP
    """
    given, steps = load_instrument(instrument), STEPS if steps is None else steps
    if method not in METHODS:
        raise InputError(f"unknown method '{method}'. {suggestion(method, METHODS)}")
    if not (0 < open < 1 and cell_px in range(1, 17) and steps > 0):
        raise InputError(
            "open lies between 0 and 1, cell_px is whole from 1 to 16, and steps is positive. "
            "Correct them."
        )
    if given.spec.shots > 1 or given.spec.mask.filters or given.channels > 1:
        raise InputError(
            "design serves one shot, with no colour filters. Remove those keys while designing."
        )
    tile = MaskTile(given.geometry, open, cell_px)
    stock, noise = _exposures(scenes, given), _noise(given)
    gradient = unrolled_loss if given.spec.kind == "video" else linear_loss
    sampler = PatchSampler(tile, stock, noise, np.random.default_rng(seed))
    loss = (gradient if method == "gradient" else sensing_loss)(sampler)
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
        size, most = scene.shape[-2:], 1 + _MOST_EXPOSURES // len(scenes)
        with about(scene.attrs.get("source", "scene")):
            rows, columns = (
                slice(max(0, n - _MOST_SIDE) // 2, (n + _MOST_SIDE) // 2) for n in size
            )
            for exposure, _ in islice(exposures_of(scene, instrument), most):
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
