"""Made captures for the spectral network, prepared as a reconstruction prepares a real one."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from snapcube.recon.data import DataTerm
from snapcube.recon.preprocess import Readings, data_terms, estimate_levels, without_dim_pixels
from snapcube.recon.training import captures
from snapcube.recon.training.captures import log_uniform
from snapcube.recon.training.drawings import Rng
from snapcube.recon.training.spectra import SpectralScenes
from snapcube.sim.geometry import Geometry
from snapcube.sim.instrument import Instrument
from snapcube.sim.operators.base import Operator
from snapcube.sim.operators.coded_sum import CodedSum
from snapcube.sim.operators.stacked import Stacked

SIZE = (48, 144)  # well wider than a single disperser's usual spread
BAND_COUNTS = (3, 5, 8, 12, 16, 20, 24, *[28] * 7, *[31] * 6, 32, 32, 40, 64, 100, 160, 224)
SHOTS = (*[1] * 44, 2, 2, 2, 3, 4, 8)
_MOST_BANDS_OF_MANY_SHOTS = 40  # with more, they would not fit a GPU
_SIDE_CAMERAS = 0.07  # of the captures


class Capture(NamedTuple):
    """The data and their truth, both at the unit scale."""

    data: DataTerm[Operator]
    truth: Tensor
    wavelengths: Sequence[float]


Camera = Callable[[SpectralScenes], Capture]  # takes a new scene at each call


def of_any_rig(rng: Rng) -> Camera:
    """Either disperser, with any bands and mask, and at times more shots or cameras."""
    bands = int(rng.choice(BAND_COUNTS))
    sheared = bool(rng.random() < (0.55 if bands < 100 else 0.2))
    measured = rng.random() < (0.7 if sheared else 0.1)
    if sheared:
        geometry = Geometry(bands, "x", 2 if bands <= 32 and rng.random() < 0.8 else 1, True)
    else:
        step = int(rng.choice([-1, 1])) * (1 + measured) * (rng.random() < 0.93)
        geometry = Geometry(bands, "x", step)
    size, filters, shots = geometry.mask_size(SIZE), not sheared and rng.random() < 0.04, []
    for _ in range(rng.choice(SHOTS if bands <= _MOST_BANDS_OF_MANY_SHOTS else SHOTS[:-3])):
        masks = captures.random_masks(rng, 1 if geometry.step else bands, *size, measured)
        if filters:  # neighbouring bands are alike
            wide = captures.random_masks(rng, int(rng.integers(2, 9)), *SIZE, False)
            shots.append(CodedSum.of_codes(wide[torch.arange(bands) * len(wide) // bands]))
        else:
            shots.append(geometry.operator(masks[0] if geometry.step else masks))
    side = _side_camera(rng, bands) if rng.random() < _SIDE_CAMERAS else None

    def camera(scenes: SpectralScenes) -> Capture:
        truth, nm = scenes.scene(rng, bands, SIZE)
        rough = rng.random() < (0.4 if measured else 0.12)
        soft = measured and rng.random() < 0.4
        blur = (rng.uniform(0, 0.6), rng.uniform(0.3, 1)) if soft else None
        taken = [captures.flawed_capture(rng, shot, truth, rough, blur_px=blur) for shot in shots]
        return _prepared(rng, taken, side, truth, nm, rough)

    return camera


def of_rig(rng: Rng, rig: Instrument) -> Camera:
    """A window of the rig, turned as reconstruction turns it: the red moves to the right."""
    geometry, nm = rig.geometry, rig.spec.wavelengths
    turned = geometry.axis == "y"
    pixels, shots = captures.rig_window(rng, rig, (SIZE[1], SIZE[0]) if turned else SIZE)
    mirrored = geometry.shears and (geometry.step < 0) == (nm[0] <= nm[-1])
    offsets = geometry.offsets.max() - geometry.offsets if mirrored else geometry.offsets
    along_x = replace(geometry, axis="x", uneven=tuple(offsets.tolist()))

    def viewed(values: Tensor) -> Tensor:
        return (values.mT if turned else values).flip([-1] * mirrored).contiguous()

    operators = [along_x.operator(viewed(shot.codes)) for shot in shots]

    def camera(scenes: SpectralScenes) -> Capture:
        truth = scenes.scene(rng, len(nm), shots[0].scene_shape, nm)[0].contiguous()
        taken = [captures.rig_capture(rng, rig, pixels, shot, truth) for shot in shots]
        rough = bool(taken[0].residual(truth).any())
        taken = [
            DataTerm(operator, viewed(each.snapshot), viewed(each.seen))
            for operator, each in zip(operators, taken, strict=True)
        ]
        return _prepared(rng, taken, rig.camera.side, viewed(truth), nm, rough)

    return camera


def _side_camera(rng: Rng, bands: int) -> Tensor:
    """Panchromatic, or with three broad colours."""
    centres, width = ([0.5], 2) if rng.random() < 0.5 else ([0.15, 0.45, 0.75], 0.18)
    apart = torch.linspace(0, 1, bands) - torch.tensor(centres)[:, None] - rng.normal(0, 0.05)
    return (-((apart / (width * log_uniform(rng, 0.6, 1.6))) ** 2)).exp()


def _prepared(
    rng: Rng,
    shots: list[DataTerm[CodedSum]],
    side: Tensor | None,
    truth: Tensor,
    wavelengths: Sequence[float],
    rough: bool,
) -> Capture:
    operator: Operator = shots[0].operator
    light = torch.stack([shot.snapshot / shot.seen for shot in shots])
    if len(shots) > 1 or side is not None:
        operator = Stacked(tuple(shot.operator for shot in shots), side)
        clean = operator.forward(truth)[len(shots) :]
        grain = rough * 0.01 * rng.random() * captures.normal(rng, *clean.shape)
        light = torch.cat([light, clean * (1 + grain)])
    readings = Readings.of(light.squeeze(0).numpy())
    levels = estimate_levels(readings, operator, dark=False)
    if rough and rng.random() < 0.6:  # as when the rig shows a dark level or hot pixels
        levels = replace(levels, noise=levels.roughness, noise_is_known=True)
    # The window may be a dim part of its scene, and has few quiet parts to show the noise.
    peak, quiet = (levels.peak or 1) / log_uniform(rng, 0.35, 1.1), log_uniform(rng, 0.6, 1.1)
    levels = replace(
        levels, peak=peak, noise=quiet * levels.noise, roughness=quiet * levels.roughness
    )
    data = data_terms(readings, operator, levels, False)[0][0]
    return Capture(without_dim_pixels(data, levels), truth / peak, wavelengths)
