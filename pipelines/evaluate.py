"""Score a result against the scene that it came from."""

import json
import logging
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from snapcube.cubes.cube import as_cube
from snapcube.cubes.errors import InputError, about, size_text
from snapcube.cubes.io.read import without_nodata
from snapcube.cubes.labels import Quality, labels_of, proportional
from snapcube.pipelines.metrics import SCORES, convention, score
from snapcube.pipelines.scenes import as_seen_by, exposures_of
from snapcube.sim.instrument import Instrument
from snapcube.sim.kernels.jit import Array
from snapcube.sim.operators.bayer import bayer_sites
from snapcube.sim.schema import InstrumentSpec, Mask

log = logging.getLogger(__name__)

Cube = xr.DataArray | ArrayLike


class Truth(NamedTuple):
    """The scene of one capture, unread."""

    instrument: Instrument
    exposure: xr.DataArray
    peak: float

    def values(self) -> Array:
        """With the result's planes."""
        return as_seen_by(self.instrument, self.exposure)


def evaluate(
    result: xr.Dataset | Cube, truth: Cube | list[xr.DataArray], peak: float | None = None
) -> dict[str, Any]:
    r"""Score a result against the scene that it came from.

    PSNR is :math:`10 \log_{10}(\mathrm{peak}^2 / \mathrm{MSE})`, averaged over the planes. The
    spectral angle is that between the true and the found spectrum, averaged over the pixels.

    Parameters
    ----------
    result
        What ``reconstruct`` gave, or its cube. Pixels with no data are left out.
    truth
        The scene, or a list of them. It is resampled, and a long video divided, as ``simulate``
        does. A video that ends early is the truth of the first captures.
    peak
        By default it is 255 for a truth of whole numbers from 0 to 255, and otherwise the largest
        value of each true scene.

    Returns
    -------
    dict
        ``psnr_db``, ``ssim`` and ``spectral_angle_deg``, the ``convention`` behind them, the scores
        of each of the ``captures``, and how many of those are ``unfinished``. A capture's
        ``planes`` lists the PSNR and the SSIM of each band or frame.

    References
    ----------
    Wang, Bovik, Sheikh and Simoncelli (2004), "Image quality assessment: from error visibility to
    structural similarity".

    Examples
    --------
    >>> truth = np.ones((3, 16, 16))
    >>> round(snapcube.evaluate(0.9 * truth, truth)["psnr_db"])
    20
    """
    return scores_of(result, *paired(result, truth, peak))


def scores_of(
    result: xr.Dataset | Cube, cubes: xr.DataArray, truths: list[Truth]
) -> dict[str, Any]:
    """``evaluate``, on what ``paired`` gave."""
    if len(truths) < len(cubes):
        log.info("The truth covers the first %d of %d captures.", len(truths), len(cubes))
    rows = []
    for cube, scene, unfinished in zip(cubes, truths, _pending(result, len(cubes)), strict=False):
        values, row = cube.values, {"source": labels_of(cube).get("source", ""), "peak": scene.peak}
        if not unfinished and (known := np.isfinite(values)).any():
            true = scene.values()
            true = true if known.all() else np.where(known, true, np.float32(np.nan))
            if np.isfinite(true).any():
                row |= asdict(score(values, true, scene.peak, spectral="band" in cube.dims))
        rows.append(row)
    scored = [row for row in rows if "psnr_db" in row]
    if not scored:
        raise InputError(
            "the result is unfinished: it holds NaN. Run its command again to resume it."
        )
    means = {key: _mean([row[key] for row in scored]) for key in SCORES}
    peaks = {row["peak"] for row in rows}
    stated = f"{peaks.pop():g}" if len(peaks) == 1 else "each scene's own"
    unfinished = len(rows) - len(scored)
    return means | {"convention": convention(stated), "unfinished": unfinished, "captures": rows}


def paired(
    result: xr.Dataset | Cube, truth: Cube | list[xr.DataArray], peak: float | None
) -> tuple[xr.DataArray, list[Truth]]:
    """The result's cubes, and the truth of each as far as there is one."""
    cubes = proportional(as_cube(result["cube"] if isinstance(result, xr.Dataset) else result))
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
            _check_planes(cubes, scene)
            if "channels" in cubes.attrs and "channels" not in scene.attrs:
                scene = _as_mosaic(scene, _bayer_of(result))
            parts = [part for part, _ in exposures_of(scene, instrument)]
            top = peak or _peak_of(proportional(without_nodata(scene)))
            if not 0 < top < np.inf:
                raise InputError(
                    "the truth is blank or infinite. Give the scene that was simulated, or --peak."
                )
            exposures += [Truth(instrument, part, top) for part in parts]
    short_video = len(scenes) == 1 and "frame" in cubes.dims and len(exposures) < len(cubes)
    if short_video and len({labels_of(cube).get("source") for cube in cubes}) == 1:
        return cubes, exposures
    if len(exposures) != len(cubes):
        raise InputError(
            f"the result has {len(cubes)} captures, but the truth makes {len(exposures)}. Give "
            "each scene, in the order in which they were simulated."
        )
    return cubes, exposures


def _mean(values: list[Any]) -> float | None:
    return None if None in values else float(np.mean(values))


def _peak_of(scene: xr.DataArray) -> float:
    """The field scores 8-bit scenes against 255, also where MATLAB has stored them as floats."""
    top = float(scene.max())
    whole = scene.dtype.kind == "f" and top <= 255 and not ((scene % 1 > 0) | (scene < 0)).any()
    return 255.0 if top > 1 and (scene.dtype == np.uint8 or whole) else top


def _pending(result: xr.Dataset | Cube, count: int) -> np.ndarray:
    """For each capture, whether some of its tiles are still to be made."""
    if not isinstance(result, xr.Dataset) or "quality" not in result:
        return np.zeros(count, bool)
    flags = result["quality"] & int(Quality.UNFINISHED)
    return np.atleast_1d(flags.any(("y", "x")).values)


def _check_planes(cubes: xr.DataArray, scene: xr.DataArray) -> None:
    """A result with no wavelengths cannot be matched to a truth of other bands."""
    planes, given = cubes.shape[1], scene.shape[-3]
    if planes == given or "wavelength" in cubes.coords or "frame" in (*cubes.dims, *scene.dims):
        return
    if "wavelength" in scene.coords or given % planes:
        raise InputError(
            f"the result has {planes} planes and no wavelengths, but the truth has {given}. Give "
            "the result as snapcube wrote it, or a truth with the same planes."
        )


def _as_mosaic(raw: xr.DataArray, pattern: str | None) -> xr.DataArray:
    """A truth as a Bayer detector sees it, with each pixel's other two colours unknown."""
    if not pattern:
        raise InputError(
            "the result is in colour and the truth is not. Give a colour truth, or the .zarr or "
            ".nc result, which knows its Bayer filter."
        )
    sites = bayer_sites(pattern, *(slice(0, side) for side in raw.shape[1:]))
    colours = np.where(sites.numpy() > 0, raw.values[:, None], np.float32(np.nan))
    return as_cube(xr.DataArray(colours, dims=("frame", "channel", "y", "x"), attrs=raw.attrs))


def _instrument_of(cubes: xr.DataArray) -> Instrument:
    """One with the result's planes, which is all that resampling asks of it."""
    planes: dict[str, Any] = {"kind": "video", "frames": cubes.shape[1]}
    if "channels" in cubes.attrs:
        planes |= {"frames": cubes.shape[1] // 3, "bayer": "rggb"}
    if "wavelength" in cubes.coords:
        planes = {"kind": "dd-cassi", "wavelengths_nm": tuple(cubes["wavelength"].values)}
    return Instrument(InstrumentSpec.model_construct(**planes, mask=Mask(file="")))


def _bayer_of(result: xr.Dataset | Cube) -> str | None:
    recorded = json.loads(getattr(result, "attrs", {}).get("instrument", "{}"))
    return recorded.get("bayer")  # type: ignore[no-any-return]
