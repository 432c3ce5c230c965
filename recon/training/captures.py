"""Random masks, and the flaws of real rigs, so that one network serves every instrument."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor
from torch.nn import functional

from snapcube.recon.data import DataTerm
from snapcube.sim.instrument import Instrument
from snapcube.sim.operators.coded_sum import CodedSum


def normal(rng: np.random.Generator, *shape: int) -> Tensor:
    return torch.from_numpy(rng.standard_normal(shape, np.float32))


def one_of[Item](rng: np.random.Generator, items: Sequence[Item]) -> Item:
    return items[int(rng.integers(len(items)))]


def log_uniform(rng: np.random.Generator, least: float, most: float) -> float:
    return float(least * (most / least) ** rng.random())


def random_masks(
    rng: np.random.Generator, count: int, rows: int, columns: int, grey: bool
) -> Tensor:
    """Binary masks, or grey ones as measured: larger cells, soft edges and imperfect contrast."""
    share = 0.5 if rng.random() < 0.7 else rng.uniform(0.2, 0.7)
    cell = rng.uniform(1, 3) if grey else 1
    cells = rng.random((count, 1, int(rows / cell) + 1, int(columns / cell) + 1)) < share
    masks = torch.from_numpy(cells).float()
    if not grey:
        return masks[:, 0, :rows, :columns]
    masks = functional.interpolate(masks, (rows + 3, columns + 3), mode="bilinear")
    masks = ((masks[:, 0, :rows, :columns] - 0.5) * rng.uniform(0.8, 1.5) + 0.5).clamp(0, 1)
    return (masks + rng.uniform(0, 0.1)) * (1 + 0.04 * normal(rng, *masks.shape))


def flawed_capture(
    rng: np.random.Generator,
    operator: CodedSum,
    cube: Tensor,
    rough: bool,
    flaw: Callable[[np.random.Generator, Tensor], Tensor] | None = None,
    blur_px: tuple[float, float] | None = None,
) -> DataTerm[CodedSum]:
    """A snapshot of ``cube``. A rough one has noise, a misplaced mask, and any ``flaw`` or blur."""
    light = operator.forward(cube)
    snapshot, seen, unit = light, torch.ones_like(light), float(operator.gram.mean().sqrt())
    if rough:
        moved = operator.masks.roll(int(rng.choice([-1, 1])), int(rng.choice([-1, -2])))
        masks = operator.masks.lerp(moved, 0.3 * rng.random() ** 2)
        masks = flaw(rng, masks) if flaw else masks
        shot = rng.uniform(0.6, 1)
        spread = (shot * light.abs() / (light.abs().mean() + 1e-6) + 1 - shot).sqrt()
        spread = spread * unit * log_uniform(rng, 0.01, 0.1) * (0.3 + float(cube.mean())) ** 0.5
        snapshot = replace(operator, masks=masks).forward(cube)
        if blur_px:
            snapshot = torch.from_numpy(gaussian_filter(snapshot.numpy(), blur_px))
        snapshot = snapshot + spread * normal(rng, *light.shape)
    if rng.random() < 0.25:
        seen = torch.from_numpy(rng.random(light.shape) > log_uniform(rng, 1e-3, 0.1)).float()
        if rng.random() < 0.2:
            seen[: rng.integers(1, 6)] = 0
    return _term(rng, operator, snapshot, light, seen)


def rig_window(
    rng: np.random.Generator, rig: Instrument, size: tuple[int, int]
) -> tuple[tuple[slice, slice], list[CodedSum]]:
    """A random window of the rig: its detector pixels, and the nominal operator of each shot."""
    camera = rig.camera
    top, left = (
        int(rng.integers(max(length - side, 0) + 1))
        for length, side in zip(camera.scene_shape, size, strict=True)
    )
    bottom, right = map(min, (top + size[0], left + size[1]), camera.scene_shape, strict=True)
    shots = [shot.nominal.cropped(slice(top, bottom), slice(left, right)) for shot in camera.shots]
    rows, columns = shots[0].snapshot_shape
    return (slice(top, top + rows), slice(left, left + columns)), shots


def rig_capture(
    rng: np.random.Generator,
    rig: Instrument,
    pixels: tuple[slice, slice],
    operator: CodedSum,
    cube: Tensor,
) -> DataTerm[CodedSum]:
    """A snapshot with the noise that the rig declares. If it declares none, and has a measured
    grey mask, it is taken to have the usual flaws in most captures."""
    detector, light = rig.detector.cropped(*pixels), operator.forward(cube)
    if not (detector.spec.photons or detector.spec.read_noise or detector.spec.bits):
        grey = bool(rig.spec.mask.file) and len(operator.masks[0].unique()) > 8
        return flawed_capture(rng, operator, cube, grey and rng.random() < 0.7)
    share, fullest = detector.spec.auto_exposure, float(detector.fill(light.numpy()).max())
    exposure = np.float32(share / fullest if share and fullest > 0 else 1)
    counts = detector.capture(light.numpy() * exposure, rng)
    snapshot = torch.from_numpy(detector.light(counts) / exposure).float()
    return _term(rng, operator, snapshot.nan_to_num(), light, snapshot.isfinite().float())


def _term(
    rng: np.random.Generator, operator: CodedSum, snapshot: Tensor, light: Tensor, seen: Tensor
) -> DataTerm[CodedSum]:
    """With the noise as it would be estimated: roughly, and with some of the scene's texture."""
    noise = float(((snapshot - light) * seen).std() / operator.gram.mean().sqrt())
    noise = float(np.hypot(noise * log_uniform(rng, 0.7, 1.2), log_uniform(rng, 0.002, 0.04)))
    return DataTerm(operator, snapshot * seen, seen, noise)
