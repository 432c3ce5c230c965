"""Teach the spectral network to improve on what the recipe ``fast`` gives."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from snapcube.cubes.io.read import open_cube
from snapcube.cubes.settings import Settings
from snapcube.recon.data import DataTerm
from snapcube.recon.driver import Driver
from snapcube.recon.networks.spectral import MOST_BANDS, Refinement, SpectralNetwork
from snapcube.recon.noise import noise_and_dark
from snapcube.recon.recipe import resolve_recipe
from snapcube.recon.solve import run_stages
from snapcube.recon.training import captures
from snapcube.recon.training.models import Objective, Trainable, TrainingData, log_error
from snapcube.recon.training.spectra import LEAST_BANDS, SceneLibrary
from snapcube.sim.geometry import Geometry
from snapcube.sim.instrument import Instrument
from snapcube.sim.operators.coded_sum import CodedSum
from snapcube.sim.operators.subspace import expand

SIZE = (48, 144)  # well wider than a single disperser's spread
BATCH = 4
# A capture costs more to make than to learn from, so each step makes one and draws on the last few.
RECENT = 256
BAND_COUNTS = (3, 6, 8, 12, 16, 20, 24, 28, 28, 28, 28, 28, 31, 31, 31, 31, 31, 32, 40, MOST_BANDS)
VISIBLE = (400.0, 700.0)  # the span of a scene that states no wavelengths

_Capture = tuple[Tensor, tuple[float, float], DataTerm[CodedSum]]  # the truth, its span, the data


class Options(Settings):
    """The spectral network has no options."""

    def trainable(self) -> Trainable:
        builders = SpectralNetwork.untrained, SpectralNetwork.sized_for
        return Trainable(*builders, _objective, 14000, 1.3e-3, True, ("sd-cassi", "dd-cassi"))


def _objective(source: TrainingData) -> Objective:
    cubes = [scene for scene in source.scenes if len(scene) >= LEAST_BANDS]
    pictures = [scene for scene in source.scenes if len(scene) < LEAST_BANDS]
    library = SceneLibrary(cubes, [_span(scene.path) for scene in cubes], pictures)

    @lru_cache(maxsize=2 * RECENT)
    def example(number: int) -> tuple[Refinement, Tensor]:
        return _example(library, source.rng(number, 1), source)

    def objective(network: SpectralNetwork, step: int) -> tuple[Tensor, float]:
        count = BATCH * source.batches
        numbers = source.rng(step).integers(max(0, step - RECENT), step + BATCH, count)
        chosen = [example(int(n)) for n in ([step] if source.validating else numbers)]
        changes = network([capture for capture, _ in chosen])
        scores = [
            log_error(expand(capture.basis, change), error, floor=3e-5)
            for (capture, error), change in zip(chosen, changes, strict=True)
        ]
        before = np.mean([log_error(0 * error, error)[1] for _, error in chosen])
        losses, after = zip(*scores, strict=True)
        return torch.stack(losses).mean(), float(np.mean(after) - before)

    return objective


def _example(
    library: SceneLibrary, rng: np.random.Generator, source: TrainingData
) -> tuple[Refinement, Tensor]:
    """A capture with its first estimate, and that estimate's error."""
    rig, device = source.instrument, source.device
    truth, span, data = _of_rig(library, rng, rig) if rig else _of_any_rig(library, rng)
    operator = data.operator
    noise, roughness, _ = noise_and_dark(operator, data.snapshot.numpy(), data.seen.numpy() > 0)
    # Both are lowered, since a patch has few quiet parts.
    unit = captures.log_uniform(rng, 0.6, 1.1) / float(data.mean_gram) ** 0.5
    data = DataTerm(operator, data.snapshot, data.seen, noise * unit, roughness=roughness * unit)
    kind = "sd-cassi" if operator.is_sheared else "dd-cassi"
    estimate = run_stages(data, resolve_recipe("fast", kind), Driver()).cube()
    return Refinement.of(data.to(device), estimate.to(device), span), (truth - estimate).to(device)


def _of_any_rig(library: SceneLibrary, rng: np.random.Generator) -> _Capture:
    bands, sheared = int(rng.choice(BAND_COUNTS)), bool(rng.random() < 0.38)
    truth, span = library.scene(rng, bands, SIZE)
    measured = rng.random() < (0.65 if sheared else 0.12)
    if sheared:
        geometry = Geometry(bands, "x", 2 if bands <= 32 and rng.random() < 0.75 else 1, True)
    else:
        geometry = Geometry(
            bands, "x", int(rng.choice([-1, 1])) * (1 + measured) * (rng.random() < 0.93)
        )
    masks = captures.random_masks(
        rng, 1 if geometry.step else bands, *geometry.mask_size(SIZE), measured
    )
    operator = geometry.operator(masks[0] if geometry.step else masks)
    rough = rng.random() < (0.5 if measured else 0.12)
    return truth, span, captures.flawed_capture(rng, operator, truth, rough)


def _of_rig(library: SceneLibrary, rng: np.random.Generator, rig: Instrument) -> _Capture:
    """A window of the rig, turned as reconstruction turns it: the red moves to the right."""
    geometry, nm = rig.geometry, rig.spec.wavelengths
    turned = geometry.axis == "y"
    pixels, operator = captures.rig_window(rng, rig, (SIZE[1], SIZE[0]) if turned else SIZE)
    truth, span = library.scene(rng, len(nm), operator.scene_shape, nm)
    data = captures.rig_capture(rng, rig, pixels, operator, truth.contiguous())
    mirrored = geometry.shears and (geometry.step < 0) == (span[0] <= span[1])

    def viewed(values: Tensor) -> Tensor:
        return (values.mT if turned else values).flip([-1] * mirrored).contiguous()

    offsets = geometry.offsets.max() - geometry.offsets if mirrored else geometry.offsets
    along_x = replace(geometry, axis="x", uneven=tuple(offsets.tolist()))
    operator = along_x.operator(viewed(operator.codes))
    return viewed(truth), span, DataTerm(operator, viewed(data.snapshot), viewed(data.seen))


def _span(path: Path) -> tuple[float, float]:
    pictures = path.is_dir() and path.suffix != ".zarr"
    wavelengths = None if pictures else open_cube(path).coords.get("wavelength")
    return VISIBLE if wavelengths is None else (float(wavelengths[0]), float(wavelengths[-1]))
