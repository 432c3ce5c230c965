"""Bring a scene to an instrument's planes: resample its bands, or divide its frames."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from snapcube.cubes.errors import InputError
from snapcube.cubes.io.read import without_nodata
from snapcube.cubes.labels import Labels, labels_of, proportional
from snapcube.cubes.spectra import resample, resampling_matrix
from snapcube.pipelines.execution.jobs import window_of
from snapcube.sim.dispersion import wavelengths_at
from snapcube.sim.instrument import Instrument
from snapcube.sim.kernels.jit import Array
from snapcube.sim.optics import fine_places


def exposures_of(
    scene: xr.DataArray, instrument: Instrument
) -> Iterator[tuple[xr.DataArray, Labels]]:
    """Each part of a scene that makes one snapshot, with its labels."""
    channels = scene.attrs.get("channels", 1)
    if channels != instrument.channels:
        raise InputError(
            "a camera with a Bayer filter takes colour video, (frame, 3, y, x), and any other "
            "takes one value a voxel. Give such a scene, or change the key 'bayer'."
        )
    planes = instrument.geometry.planes * channels
    scene = proportional(without_nodata(scene))
    for cube in scene if scene.ndim == 4 else [scene]:
        labels = labels_of(cube)
        if instrument.spec.kind != "video":
            remark = _band_weights(cube, instrument)[1]
            yield cube, labels | ({"resampling": remark} if remark else {})
            continue
        count, extra = divmod(len(cube), planes)
        if not count:
            raise InputError(
                f"the scene has {len(cube) // channels} frames, but one exposure takes "
                f"{planes // channels}. Give a longer one."
            )
        if extra:
            labels["resampling"] = (
                f"the last {extra // channels} of {len(cube) // channels} frames were left out"
            )
        for first in range(0, count * planes, planes):
            yield cube[first : first + planes], labels


def as_seen_by(
    instrument: Instrument,
    exposure: xr.DataArray,
    rows: slice = slice(None),
    columns: slice = slice(None),
    fineness: int = 1,
) -> Array:
    """A window of one exposure's scene, at the instrument's planes or at parts of its bands."""
    planes = window_of(exposure, rows, columns)
    if fineness > 1:
        bands = instrument.spec.wavelengths
        given = np.asarray(exposure.coords.get("wavelength", bands))
        wanted = wavelengths_at(bands, fine_places(len(bands), fineness)).clip(
            min(given), max(given)
        )
        weights = resampling_matrix(given.tolist(), wanted.tolist())
        return resample(planes, _from_good_bands(exposure, weights))
    matrix = None if instrument.spec.kind == "video" else _band_weights(exposure, instrument)[0]
    return planes if matrix is None else resample(planes, matrix)


def _band_weights(cube: xr.DataArray, instrument: Instrument) -> tuple[Array | None, str]:
    """From the scene's bands to the instrument's, or None if they are the same; and a remark."""
    wanted, remarks = instrument.spec.wavelengths, []
    if "wavelength" not in cube.coords and len(cube) != len(wanted):
        raise InputError(
            f"the scene has {len(cube)} bands of unknown wavelength, and the instrument has "
            f"{len(wanted)}. State the scene's with --wavelengths, as in 400:700."
        )
    given = np.asarray(cube.coords.get("wavelength", wanted))
    matrix = None
    if len(given) != len(wanted) or not np.allclose(given, wanted, rtol=1e-6):
        spans = (f"{len(nm)} bands at {min(nm):g}-{max(nm):g} nm" for nm in (given, wanted))
        remarks.append("resampled from {} to {}".format(*spans))
        matrix = resampling_matrix(given.tolist(), wanted)
    if (bad := ~np.asarray(cube.coords.get("good_band", True), bool)).any():
        matrix = np.eye(len(cube), dtype=np.float32) if matrix is None else matrix
        if used := int(matrix[:, bad].any(0).sum()):
            remarks.append(f"{used} bands that are marked as bad were interpolated")
        matrix = _from_good_bands(cube, matrix)
    return matrix, ", and ".join(remarks)


def _from_good_bands(cube: xr.DataArray, matrix: Array) -> Array:
    """The weights, with each bad band's shared between the good ones on either side of it."""
    good = np.flatnonzero(np.broadcast_to(cube.coords.get("good_band", True), len(cube)))
    if len(good) == len(cube):
        return matrix
    if not len(good):
        raise InputError("every band is marked as bad. Correct the file's list of bad bands.")
    places = cube["wavelength"].values if "wavelength" in cube.coords else np.arange(len(cube))
    good = good[np.argsort(places[good], kind="stable")]
    shares = np.zeros((len(cube), len(cube)), np.float32)
    shares[:, good] = np.array(
        [np.interp(places, places[good], one) for one in np.eye(len(good))]
    ).T
    shares[good] = np.eye(len(cube))[good]
    return np.asarray(matrix @ shares)
