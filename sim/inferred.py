"""The instrument that the field's own files imply: a ``mask`` and its ``meas``, with no YAML."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from snapcube.cubes.cube import Variables, as_cube, find, find_plane_axis, in_order, spectrum_beside
from snapcube.cubes.errors import InputError, check_size, size_text
from snapcube.cubes.io.paths import Location
from snapcube.cubes.io.read import Layout, pick
from snapcube.cubes.settings import validated
from snapcube.cubes.spectra import Wavelengths, in_nanometres, stated_count
from snapcube.sim.instrument import Instrument
from snapcube.sim.kernels.jit import Array
from snapcube.sim.masks import MASK_NAMES, mask_from, shear_of
from snapcube.sim.schema import InstrumentSpec

log = logging.getLogger(__name__)

SNAPSHOT_NAMES = ("snapshot", "meas", "meas_real", "meas_bayer", "measurement")
_SAMPLED = 512  # the side of the area in which a snapshot is compared with the mask


def inferred_instrument(
    source: Location, variables: Variables, snapshots: xr.DataArray | None, layout: Layout
) -> Instrument:
    """From the mask among the ``variables`` of the file ``source``.

    A stack of codes is a video camera, or with wavelengths a dual disperser. A stack that is
    sheared, or a 2-D mask that is narrower than its snapshots, is a single disperser.
    """
    mask = pick(variables, None, MASK_NAMES, (2, 3))
    check_size(mask.shape)
    stated = spectrum_beside(mask, variables).get("wavelength")
    wavelengths = layout.wavelengths
    wavelengths = (
        stated.values.tolist() if wavelengths is None and stated is not None else wavelengths
    )
    place: dict[str, Any] = {"file": Path(source).name}
    if mask.ndim == 2:
        keys = _flat_disperser(in_order(mask), snapshots, wavelengths)
    else:
        place["plane_axis"] = _plane_axis(mask, snapshots, layout, source)
        mask = mask.compute()
        stack = as_cube(mask, plane_axis=place["plane_axis"]).values
        if shear := shear_of(stack):
            keys = _disperser(len(stack), *shear, wavelengths)
        elif wavelengths is not None:
            nm = in_nanometres(wavelengths, len(stack)).tolist()
            keys = {"kind": "dd-cassi", "wavelengths_nm": nm}
        else:
            frames = layout.frames or _exposed_frames(stack, snapshots, variables, source)
            keys = {"kind": "video", "frames": frames}
            if find(variables, "mask_bayer", "meas_bayer") is not None:
                log.info("%s: taking the Bayer filter as rggb. The key 'bayer' sets it.", source)
                keys["bayer"] = "rggb"
    spec = validated(InstrumentSpec, {"name": Path(source).stem, "mask": place, **keys})
    return Instrument(spec, mask_from({"mask": mask}, spec))


def _plane_axis(
    mask: xr.DataArray, snapshots: xr.DataArray | None, layout: Layout, source: Location
) -> int:
    if snapshots is None:
        return find_plane_axis(mask, layout.frames, source)
    sides = [snapshots.shape[:2], snapshots.shape[-2:]]
    # MATLAB's custom, planes last, is tried first.
    axes = [axis for axis in (2, 0) if mask.shape[:axis] + mask.shape[axis + 1 :] in sides]
    if not axes and layout.plane_axis is None:
        raise InputError(
            f"the mask is {size_text(mask.shape)} and the snapshot is "
            f"{size_text(snapshots.shape)}, so the codes do not cover the snapshot. Give an "
            "instrument file with -i."
        )
    given = None if layout.plane_axis is None else layout.plane_axis % 3
    return axes[0] if given is None or (axes and given not in axes) else given


def _flat_disperser(
    mask: xr.DataArray, snapshots: xr.DataArray | None, wavelengths: Wavelengths | None
) -> dict[str, Any]:
    sizes = [] if snapshots is None else [snapshots.shape[:2], snapshots.shape[-2:]]
    extras = [np.subtract(size, mask.shape) for size in sizes]
    extra = next((each for each in extras if each.min() == 0 < each.max()), None)
    bands = None if wavelengths is None else stated_count(wavelengths)
    if extra is None:
        raise InputError(
            f"one {size_text(mask.shape)} mask does not say how it moves. Give an instrument file "
            "with -i, with 'kind: ', this mask, and 'dispersion' (spectra) or 'mask.shift' (video)."
        )
    if bands is None or bands < 2 or extra.max() % (bands - 1):
        raise InputError(
            f"the snapshot is {extra.max()} pixels longer than the mask, as behind a single "
            "disperser. Give its bands with --wavelengths FIRST:LAST:COUNT, where COUNT - 1 "
            f"divides {extra.max()}, or give an instrument file with -i (kind: sd-cassi)."
        )
    return _disperser(bands, "yx"[extra.argmax()], int(extra.max()) // (bands - 1), wavelengths)


def _disperser(bands: int, axis: str, step: int, wavelengths: Wavelengths | None) -> dict[str, Any]:
    if wavelengths is None:
        raise InputError(
            f"the mask is sheared by {step} pixels a plane, as behind a single disperser. Give the "
            f"{bands} bands with --wavelengths, as in 450:650."
        )
    return {
        "kind": "sd-cassi",
        "wavelengths_nm": in_nanometres(wavelengths, bands).tolist(),
        "dispersion": {"axis": axis, "pixels_per_band": step},
    }


def _exposed_frames(
    stack: Array, snapshots: xr.DataArray | None, variables: Variables, source: Location
) -> int:
    """All the mask's frames, unless the first are evenly lit and the snapshots lack the others.

    A snapshot's fine detail is that of each code, times the mean light of its frame.
    """
    if snapshots is None or snapshots.ndim > 3 or len(stack) < 3:
        return len(stack)
    pictures = snapshots.expand_dims("one") if snapshots.ndim == 2 else snapshots
    if pictures.shape[1:] != stack.shape[1:]:
        pictures = pictures.transpose(pictures.dims[2], ...)
    corner = np.s_[..., :_SAMPLED, :_SAMPLED]
    truth = find(variables, "orig", "orig_bayer")
    whole_truth = truth is not None and truth.size == stack.size * len(pictures)
    if whole_truth or pictures.shape[1:] != stack.shape[1:]:
        return len(stack)
    both = np.concatenate([stack[corner], pictures[:8][corner].values.mean(0)[None]], dtype="f4")
    detail = (both[..., 2:] - both[..., :-2]).reshape(len(both), -1)  # within one Bayer colour
    detail = detail[:, np.isfinite(detail).all(0)]
    products = np.nan_to_num(detail[:-1] @ detail.T).astype(float)
    light = np.linalg.lstsq(products[:, :-1], products[:, -1])[0]
    count = int(np.argmin(light > 0.5 * light[:2].mean()))
    level, rest = light[: max(count, 1)].mean(), light[count:]
    if count < 2 or np.abs(rest).max() > 0.25 * level or abs(rest.mean()) > 0.03 * level:
        return len(stack)
    log.warning(
        "%s: the snapshots hold light of the first %d of the mask's %d frames, so those are used. "
        "--frames sets their number.",
        *(source, count, len(stack)),
    )
    return count
