"""A loss for video, whose recipes are quick enough to follow gradients through."""

import torch
from torch import Tensor

from snapcube.pipelines.design.tile import Loss
from snapcube.pipelines.design.windows import Windows
from snapcube.recon.data import DataTerm
from snapcube.recon.driver import Driver
from snapcube.recon.recipe import load_recipe
from snapcube.recon.stages import run_stages
from snapcube.recon.training.captures import normal
from snapcube.recon.training.course import log_error
from snapcube.recon.training.motion import moving_layers
from snapcube.recon.training.scenes import patch
from snapcube.sim.geometry import Geometry

_FRAMES_A_STEP, _SIDE = 32, 48


def unrolled_loss(windows: Windows) -> Loss:
    """The errors of ``fast`` and ``default`` together. A mask made for one alone suits no other.

    Half the crops are moving layers cut from the frames, since a few clips hold few motions.
    """
    rng, scenes, frames = windows.rng, windows.scenes, windows.tile.geometry.planes
    stills, count = [scene[:1] for scene in scenes], -(-_FRAMES_A_STEP // frames)

    recipes = [load_recipe("fast"), load_recipe("default")]

    def texture(side: int) -> Tensor:
        return patch(stills[int(rng.integers(len(stills)))], side, side, rng, rng.uniform(1, 2))

    def crop() -> Tensor:
        if rng.random() < 0.5:
            return moving_layers(rng, texture, frames, _SIDE).clamp(0, 1)
        return patch(scenes[int(rng.integers(len(scenes)))], _SIDE, _SIDE, rng, rng.uniform(1, 3))

    def loss(cells: Tensor, _step: int) -> Tensor:
        truths = torch.stack([crop() for _ in range(count)])
        codes = windows.cut(windows.tile.codes(cells), count, _SIDE)
        operator = Geometry(frames).operator(torch.cat(list(codes), -1))  # side by side
        snapshot = operator.forward(torch.cat(list(truths), -1))
        snapshot = snapshot + windows.noise * normal(rng, *snapshot.shape)
        noise = 0.01 + windows.noise / (windows.tile.share * frames) ** 0.5
        data = DataTerm(operator, snapshot, torch.ones_like(snapshot), noise)
        videos = (run_stages(data, each, Driver(data.size), "video").cube() for each in recipes)
        losses = [log_error(torch.stack(video.chunk(count, -1)), truths)[0] for video in videos]
        return torch.stack(losses).mean()

    return loss
