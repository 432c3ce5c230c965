"""Batches of patches from pictures, and a loss on their structure."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from snapcube.cubes.errors import InputError
from snapcube.recon.training.captures import one_of
from snapcube.recon.training.scenes import Scene, grey, patch

MOST_SIGMA = 100 / 255


@dataclass(frozen=True)
class Pictures:
    """``(channel, y, x)`` pictures. With one channel, each plane of a cube is a picture."""

    pictures: list[tuple[Scene, int | None]]  # with the plane, or None for the whole scene

    @classmethod
    def of(cls, scenes: Sequence[Scene], channels: int = 1) -> Pictures:
        if channels == 1:
            counts = ((scene, 1 if len(scene) == 3 else len(scene)) for scene in scenes)
            return cls([(scene, plane) for scene, count in counts for plane in range(count)])
        if not (found := [scene for scene in scenes if len(scene) == channels]):
            raise InputError(f"no scene has {channels} planes. Add some, or set other channels.")
        return cls([(scene, None) for scene in found])

    def crops(self, rng: np.random.Generator, count: int, side: int) -> Tensor:
        crops = []
        for index in rng.integers(len(self.pictures), size=count):
            scene, plane = self.pictures[index]
            values = scene.values if plane is None or len(scene) == 3 else scene.values[plane, None]
            crop = patch(values, side, side, rng, one_of(rng, [1, 1, 1.3]))
            crops.append(crop if plane is None else grey(crop))
        return torch.stack(crops)

    def patches(self, rng: np.random.Generator, count: int, side: int) -> Tensor:
        """``(count, value)``, with the channels running fastest, as on a ``PatchGrid``."""
        crops = self.crops(rng, -(-count // 256), 16 * side)
        cells = crops.unfold(2, side, side).unfold(3, side, side)
        return cells.permute(0, 2, 3, 4, 5, 1).flatten(3).flatten(0, 2)[:count]

    def noisy(self, rng: np.random.Generator, count: int, side: int) -> tuple[Tensor, ...]:
        """Clean crops, the same with Gaussian noise, and its sigmas."""
        clean = self.crops(rng, count, side)
        gain, level = torch.from_numpy(rng.random((2, count, 1, 1, 1), np.float32))
        clean = clean * (1 - 0.5 * gain**2)
        sigma = MOST_SIGMA * (0.15 + 0.85 * level) ** 2
        noise = torch.from_numpy(rng.standard_normal(clean.shape, np.float32))
        return clean, clean + sigma * noise, sigma


def ms_ssim(one: Tensor, other: Tensor, scales: int = 3) -> Tensor:
    """The multiscale structural similarity of each ``(n, 1, y, x)`` pair, over square windows."""
    similarity = one.new_ones(len(one))
    for scale in range(scales):
        moments = torch.cat([one, other, one * other, one * one + other * other], 1)
        a, b, both, squares = functional.avg_pool2d(moments, 8, 4).unbind(1)
        local = (2 * (both - a * b) + 9e-4) / (squares - a * a - b * b + 9e-4)
        if scale == scales - 1:
            local = local * (2 * a * b + 1e-4) / (a * a + b * b + 1e-4)
        similarity = similarity * local.mean((1, 2)).clamp(min=1e-3) ** (1 / scales)
        one, other = functional.avg_pool2d(one, 2), functional.avg_pool2d(other, 2)
    return similarity
