"""Teach the spectral network to improve on what the recipe ``fast`` gives."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from snapcube.cubes.labelled import open_cube
from snapcube.recon.data import DataTerm
from snapcube.recon.driver import Driver
from snapcube.recon.networks.spectral import MOST_BANDS, Refinement, SpectralNetwork
from snapcube.recon.recipe import load_recipe
from snapcube.recon.stages import run_stages
from snapcube.recon.statistics import noise_and_dark
from snapcube.recon.training.captures import (
    flawed_capture,
    log_uniform,
    random_masks,
    rig_capture,
    rig_window,
)
from snapcube.recon.training.course import Course, Lesson, Material, log_error
from snapcube.recon.training.spectra import LEAST_BANDS, Stock
from snapcube.sim.folded import expand
from snapcube.sim.geometry import Geometry
from snapcube.sim.instrument import Instrument
from snapcube.sim.operator import CodedSum

SIZE = (48, 144)  # well wider than a single disperser's spread
BATCH = 4
# A capture costs more to make than to learn from, so each step makes one and draws on the last few.
RECENT = 256
BAND_COUNTS = (3, 6, 8, 12, 16, 20, 24, 28, 28, 28, 28, 28, 31, 31, 31, 31, 31, 32, 40, MOST_BANDS)
VISIBLE = (400.0, 700.0)  # the span of a scene that states no wavelengths

_Capture = tuple[Tensor, tuple[float, float], DataTerm[CodedSum]]  # the truth, its span, the data


def _lesson(material: Material) -> Lesson:
    cubes = [scene for scene in material.scenes if len(scene) >= LEAST_BANDS]
    pictures = [scene for scene in material.scenes if len(scene) < LEAST_BANDS]
    stock = Stock(cubes, [_span(scene.path) for scene in cubes], pictures)

    @lru_cache(maxsize=2 * RECENT)
    def example(number: int) -> tuple[Refinement, Tensor]:
        return _example(stock, material.rng(number, 1), material)

    def lesson(network: SpectralNetwork, step: int) -> tuple[Tensor, float]:
        count = BATCH * material.batches
        numbers = material.rng(step).integers(max(0, step - RECENT), step + BATCH, count)
        chosen = [example(int(n)) for n in ([step] if material.validating else numbers)]
        changes = network([capture for capture, _ in chosen])
        scores = [
            log_error(expand(capture.basis, change), error, floor=3e-5)
            for (capture, error), change in zip(chosen, changes, strict=True)
        ]
        before = np.mean([log_error(0 * error, error)[1] for _, error in chosen])
        return torch.stack([loss for loss, _ in scores]).mean(), float(
            np.mean([s for _, s in scores]) - before
        )

    return lesson


def _example(
    stock: Stock, rng: np.random.Generator, material: Material
) -> tuple[Refinement, Tensor]:
    """A capture with its first estimate, and that estimate's error."""
    rig, device = material.instrument, material.device
    truth, span, data = _of_rig(stock, rng, rig) if rig else _of_any_rig(stock, rng)
    operator = data.operator
    noise = noise_and_dark(operator, data.snapshot.numpy(), data.seen.numpy() > 0)[0]
    noise *= (
        log_uniform(rng, 0.6, 1.1) / float(data.mean_gram) ** 0.5
    )  # a patch has few quiet parts
    data = DataTerm(operator, data.snapshot, data.seen, noise)
    kind = "sd-cassi" if operator.is_sheared else "dd-cassi"
    estimate = run_stages(data, load_recipe("fast"), Driver(data.size), kind).cube()
    return Refinement.of(data.to(device), estimate.to(device), span), (truth - estimate).to(device)


def _of_any_rig(stock: Stock, rng: np.random.Generator) -> _Capture:
    bands, sheared = int(rng.choice(BAND_COUNTS)), bool(rng.random() < 0.38)
    truth, span = stock.scene(rng, bands, SIZE)
    measured = rng.random() < (0.65 if sheared else 0.12)
    if sheared:
        geometry = Geometry(bands, "x", 2 if bands <= 32 and rng.random() < 0.75 else 1, True)
    else:
        geometry = Geometry(
            bands, "x", int(rng.choice([-1, 1])) * (1 + measured) * (rng.random() < 0.93)
        )
    masks = random_masks(rng, 1 if geometry.step else bands, *geometry.mask_size(SIZE), measured)
    operator = geometry.operator(masks[0] if geometry.step else masks)
    rough = rng.random() < (0.5 if measured else 0.12)
    return truth, span, flawed_capture(rng, operator, truth, rough)


def _of_rig(stock: Stock, rng: np.random.Generator, rig: Instrument) -> _Capture:
    """A window of the rig, turned as reconstruction turns it: the red moves to the right."""
    geometry, nm = rig.geometry, rig.spec.wavelengths
    turned = geometry.axis == "y"
    pixels, operator = rig_window(rng, rig, (SIZE[1], SIZE[0]) if turned else SIZE)
    truth, span = stock.scene(rng, len(nm), operator.scene_shape, nm)
    data = rig_capture(rng, rig, pixels, operator, truth.contiguous())
    mirrored = geometry.shears and (geometry.step < 0) == (span[0] <= span[1])

    def viewed(values: Tensor) -> Tensor:
        return (values.mT if turned else values).flip([-1] * mirrored).contiguous()

    offsets = geometry.offsets.max() - geometry.offsets if mirrored else geometry.offsets
    along_x = replace(geometry, axis="x", uneven=tuple(offsets.tolist()))
    operator = along_x.operator(viewed(operator.codes))
    return viewed(truth), span, DataTerm(operator, viewed(data.snapshot), viewed(data.seen))


def _span(path: Path) -> tuple[float, float]:
    wavelengths = (
        None
        if path.is_dir() and path.suffix != ".zarr"
        else open_cube(path).coords.get("wavelength")
    )
    return VISIBLE if wavelengths is None else (float(wavelengths[0]), float(wavelengths[-1]))


COURSE = Course(
    SpectralNetwork.untrained,
    SpectralNetwork.sized_for,
    _lesson,
    steps=14000,
    learning_rate=1.3e-3,
    network=True,
    kinds=("sd-cassi", "dd-cassi"),
)
