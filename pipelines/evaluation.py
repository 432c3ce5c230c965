"""Score a result against the scene that it came from."""

from dataclasses import asdict
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from snapcube.cubes.errors import InputError, about, size_text
from snapcube.cubes.labelled import as_cube
from snapcube.cubes.labels import labels_of
from snapcube.pipelines.scoring import convention, score
from snapcube.pipelines.simulation import as_seen_by, exposures_of
from snapcube.sim.instrument import Instrument
from snapcube.sim.schema import InstrumentSpec, Mask

Cube = xr.DataArray | ArrayLike


def evaluate(
    result: xr.Dataset | Cube, truth: Cube | list[xr.DataArray], peak: float | None = None
) -> dict[str, Any]:
    """``psnr_db``, ``ssim`` and ``spectral_angle_deg``, and the ``convention`` behind them.

    The truth is resampled, and a long video divided, as ``simulate`` does. A batch also gives the
    scores of its ``captures``. ``peak`` is by default the largest value of each true scene.
    """
    cubes = as_cube(result["cube"] if isinstance(result, xr.Dataset) else result)
    cubes = cubes if cubes.ndim == 4 else cubes.expand_dims("capture")
    instrument = _instrument_of(cubes)
    scenes = truth if isinstance(truth, list) and isinstance(truth[0], xr.DataArray) else [truth]
    if peak is not None and not 0 < peak < np.inf:
        raise InputError(f"the peak must be a positive number, but is {peak}.")
    exposures = []
    for scene in map(as_cube, scenes):
        with about(scene.attrs.get("source", "truth")):
            if scene.shape[-2:] != cubes.shape[-2:]:
                raise InputError(
                    f"the truth is {size_text(scene.shape)}, but the result is "
                    f"{size_text(cubes.shape[1:])}. Give the scene that was simulated."
                )
            parts = [part for part, _ in exposures_of(scene, instrument)]
            top = peak or float(scene.max())
            if not 0 < top < np.inf:
                raise InputError(
                    "the truth is blank or infinite. Give the scene that was simulated, or --peak."
                )
            exposures += [(part, top) for part in parts]
    if len(exposures) != len(cubes):
        raise InputError(
            f"the result has {len(cubes)} captures, but the truth makes {len(exposures)}. Give "
            "each scene, in the order in which they were simulated."
        )
    rows = []
    for cube, (exposure, top) in zip(cubes, exposures, strict=True):
        values, row = cube.values, {"source": labels_of(cube).get("source", ""), "peak": top}
        if np.isfinite(values).all():
            row |= asdict(
                score(values, as_seen_by(instrument, exposure), top, spectral="band" in cube.dims)
            )
        rows.append(row)
    scored = [row for row in rows if "psnr_db" in row]
    if not scored:
        raise InputError(
            "the result is unfinished: it holds NaN. Run its command again to resume it."
        )
    means = {
        key: _mean([row[key] for row in scored])
        for key in ("psnr_db", "ssim", "spectral_angle_deg")
    }
    peaks = {row["peak"] for row in rows}
    stated = f"{peaks.pop():g}" if len(peaks) == 1 else "each scene's largest value"
    return {
        **means,
        "convention": convention(stated),
        "unfinished": len(rows) - len(scored),
        "captures": rows,
    }


def _mean(values: list[Any]) -> float | None:
    return None if None in values else float(np.mean(values))


def _instrument_of(cubes: xr.DataArray) -> Instrument:
    """One with the result's planes, which is all that resampling asks of it."""
    planes: dict[str, Any] = {"kind": "video", "frames": cubes.shape[1]}
    if "channels" in cubes.attrs:
        planes |= {"frames": cubes.shape[1] // 3, "bayer": "rggb"}
    if "wavelength" in cubes.coords:
        planes = {"kind": "dd-cassi", "wavelengths_nm": tuple(cubes["wavelength"].values)}
    return Instrument(InstrumentSpec.model_construct(**planes, mask=Mask(file="")))
