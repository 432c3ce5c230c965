"""Teach the video network, on clips and on moving layers cut from stills."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from snapcube.recon.data import batched
from snapcube.recon.networks.video import VideoNetwork
from snapcube.recon.training.captures import (
    flawed_capture,
    log_uniform,
    normal,
    random_masks,
)
from snapcube.recon.training.loop import Course, Lesson, log_error
from snapcube.recon.training.scenes import grey, patch, read_scene
from snapcube.sim.geometry import Geometry
from snapcube.sim.operator import CodedSum

SIDE = 48
FRAMES_A_BATCH = 48
FRAME_COUNTS = (4, 6, 8, 8, 8, 8, 8, 12, 14, 16, 24, 32)
_MOST_CLIP_SHARE = 0.6  # of the batch; reached at twelve clips, since a few are soon memorised


def _lesson(paths: Sequence[Path], seed: int, device: torch.device) -> Lesson:
    scenes = [grey(read_scene(path)) for path in paths]
    clips = [scene for scene in scenes if len(scene) >= min(FRAME_COUNTS)]
    stills = [frame[None] for scene in scenes for frame in scene[::4]]
    clip_share = min(_MOST_CLIP_SHARE, 0.12 + 0.04 * len(clips))

    def video(rng: np.random.Generator, frames: int) -> Tensor:
        long = [clip for clip in clips if len(clip) >= frames]
        if long and rng.random() < clip_share:
            clip = long[rng.integers(len(long))]
            first = rng.integers(len(clip) - frames + 1)
            scene = patch(clip[first : first + frames], SIDE, SIDE, rng, rng.uniform(1.5, 8))
            scene = scene.flip(0) if rng.random() < 0.5 else scene
        else:
            scene = moving_layers(rng, stills, frames)
        scene = scene.clamp(0, 1) ** log_uniform(rng, 0.7, 1.5) * rng.uniform(0.6, 1.1)
        return scene + normal(rng, *scene.shape) * 0.005 * rng.random()

    def lesson(network: VideoNetwork, step: int) -> tuple[Tensor, float]:
        rng = np.random.default_rng([seed, step])
        frames = int(rng.choice(FRAME_COUNTS))
        truths, terms = [], []
        for _ in range(round(FRAMES_A_BATCH / frames)):
            measured = rng.random() < 0.3
            rough = rng.random() < (0.8 if measured else 0.15)
            truths.append(video(rng, frames))
            terms.append(flawed_capture(rng, _camera(rng, frames, measured), truths[-1], rough))
        estimate = network(batched(terms, device))
        return log_error(estimate, torch.stack(truths).to(device))

    return lesson


def _camera(rng: np.random.Generator, frames: int, measured: bool) -> CodedSum:
    """Independent masks, one mask that slides, or masks that open each pixel once."""
    kind = rng.random()
    if kind < (0.75 if measured else 0.3):
        sliding = Geometry(frames, rng.choice(["x", "y"]), int(rng.choice([-2, -1, -1, 1, 1, 2])))
        codes = sliding.operator(
            random_masks(rng, 1, *sliding.mask_size((SIDE, SIDE)), measured)[0]
        ).codes
    elif kind < 0.96 or measured:
        codes = random_masks(rng, frames, SIDE, SIDE, measured)
    else:
        opens = torch.from_numpy(rng.integers(frames, size=(SIDE, SIDE)))
        codes = (opens == torch.arange(frames)[:, None, None]).float()
    return Geometry(frames).operator(codes)


def moving_layers(rng: np.random.Generator, stills: Sequence[Tensor], frames: int) -> Tensor:
    """A background and up to three cut-outs, each moving in its own way."""

    def texture() -> Tensor:
        return patch(
            stills[int(rng.integers(len(stills)))], 2 * SIDE, 2 * SIDE, rng, rng.uniform(1, 2)
        )

    speed = 0.0 if rng.random() < 0.3 else log_uniform(rng, 0.1, 3)
    scene = _moving(rng, texture(), frames, speed)[:, 0]
    for _ in range(rng.choice([0, 1, 1, 2, 2, 3])):
        cells = int(rng.integers(4, 14))
        outline = functional.interpolate(normal(rng, 1, 1, cells, cells), 2 * SIDE, mode="bicubic")[
            0
        ]
        cover = ((outline - rng.uniform(0.2, 1)) * log_uniform(rng, 30, 200) / cells).clamp(0, 1)
        layer = _moving(rng, torch.cat([texture(), cover]), frames, log_uniform(rng, 0.3, 5))
        scene = scene.lerp(layer[:, 0], layer[:, 1].clamp(0, 1))
    return scene


def _moving(rng: np.random.Generator, layer: Tensor, frames: int, speed: float) -> Tensor:
    """``(frame, channel, y, x)``: the middle of a layer that drifts, turns and bends."""
    time = (torch.arange(frames) - (frames - 1) / 2).view(-1, 1, 1, 1) / SIDE
    grid = functional.affine_grid(0.5 * torch.eye(2, 3)[None], [1, 1, SIDE, SIDE], False)
    bend = functional.interpolate(normal(rng, 1, 2, 3, 3), SIDE, mode="bicubic").permute(0, 2, 3, 1)
    velocity = 0.7 * normal(rng, 2) + rng.random() ** 2 * (grid @ normal(rng, 2, 2) + 0.4 * bend)
    path = velocity * time + normal(rng, 2) * time**2 * rng.uniform(0, 3)
    path = path + normal(rng, frames, 1, 1, 2) * 0.1 * rng.random() / SIDE

    def sampled(offset: Tensor) -> Tensor:
        copies = layer.expand(frames, *layer.shape)
        return functional.grid_sample(copies, grid + speed * offset, "bicubic", "reflection", False)

    if speed > 1 and rng.random() < 0.4:  # motion blur
        return (sampled(path) + sampled(path + 0.4 * velocity / SIDE)) / 2
    return sampled(path)


COURSE = Course(
    VideoNetwork.untrained, VideoNetwork.sized_for, _lesson, steps=16000, learning_rate=2e-3
)
