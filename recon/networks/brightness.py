"""Measure how a video's brightness changes from frame to frame, from its snapshot alone."""

import torch
from torch import Tensor

_DIMMEST = 0.1  # of the mean
_ROUNDS = 6


@torch.no_grad()
def frame_brightness(codes: Tensor, snapshot: Tensor) -> Tensor:
    """``(video, frame, 1, 1)``: each frame's mean light, over that of all frames.

    ``codes`` is ``(video, frame, y, x)``, and ``snapshot`` has one frame. A snapshot's finest
    detail is mostly that of the codes, each times its frame's light, so a regression finds those.
    The spread of the lights is estimated with them (empirical Bayes), so that those of a steady
    scene stay near one.
    """
    level = snapshot.sum((1, 2, 3), keepdim=True) / (codes.sum((1, 2, 3), keepdim=True) + 1e-6)
    both = torch.cat([codes, snapshot / level.clamp(min=1e-4) - codes.sum(1, keepdim=True)], 1)
    details = [both.diff(dim=axis).flatten(2) for axis in (2, 3)]
    products = torch.stack([each @ each.mT for each in details]).sum(0).nan_to_num(0, 0, 0)
    strengths, modes = torch.linalg.eigh(products[:, :-1, :-1].cpu())
    strengths, seen = strengths.clamp(min=0), (modes.mT @ products[:, :-1, -1:].cpu())[..., 0]
    # What the lights leave unexplained. Neighbouring differences are not independent.
    explained = (seen.square() / (strengths + 1e-3)).sum(1, keepdim=True)
    noise = 4 * (products[:, -1:, -1].cpu() - explained).clamp(min=0) / codes[0, 0].numel() + 1e-4
    # A sliding mask's codes are much alike, and a slight error in them would pass for a flicker.
    # So the modes that are weaker than the mean are damped.
    damped = strengths.maximum(0.9 * strengths.mean(1, keepdim=True))
    spread = torch.ones_like(noise)
    for _ in range(_ROUNDS):
        changes = seen / (damped + noise / spread)
        known = (strengths / (damped + noise / spread)).sum(1, keepdim=True)
        spread = changes.square().sum(1, keepdim=True) / (known + 1e-6) + 1e-8
    lights: Tensor = (1 + modes @ changes[..., None]).clamp(min=_DIMMEST)
    return (lights / lights.mean(1, keepdim=True))[..., None].to(codes)
