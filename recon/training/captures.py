"""Random masks, and the flaws of real rigs, so that one network serves every instrument."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from snapcube.recon.data import DataTerm
from snapcube.sim.operator import CodedSum


def normal(rng: np.random.Generator, *shape: int) -> Tensor:
    return torch.from_numpy(rng.standard_normal(shape, np.float32))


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
    rng: np.random.Generator, operator: CodedSum, cube: Tensor, rough: bool
) -> DataTerm[CodedSum]:
    """A snapshot of ``cube``. A rough one has noise, a misplaced mask and missing pixels."""
    light = operator.forward(cube)
    snapshot, seen, unit = light, torch.ones_like(light), float(operator.gram.mean().sqrt())
    if rough:
        moved = operator.masks.roll(int(rng.choice([-1, 1])), int(rng.choice([-1, -2])))
        masks = operator.masks.lerp(moved, 0.3 * rng.random() ** 2)
        shot = rng.uniform(0.6, 1)
        spread = (shot * light.abs() / (light.abs().mean() + 1e-6) + 1 - shot).sqrt()
        spread = spread * unit * log_uniform(rng, 0.01, 0.1) * (0.3 + float(cube.mean())) ** 0.5
        snapshot = replace(operator, masks=masks).forward(cube) + spread * normal(rng, *light.shape)
    if rng.random() < 0.25:
        seen = torch.from_numpy(rng.random(light.shape) > log_uniform(rng, 1e-3, 0.1)).float()
        if rng.random() < 0.2:
            seen[: rng.integers(1, 6)] = 0
    # The noise as it would be estimated: roughly, and with some of the scene's texture in it.
    noise = float((snapshot - light).std()) / unit * log_uniform(rng, 0.7, 1.2)
    noise = float(np.hypot(noise, log_uniform(rng, 0.002, 0.04)))
    return DataTerm(operator, snapshot * seen, seen, noise)
