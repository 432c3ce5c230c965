"""Teach the video network, on clips, on moving layers cut from stills, and on drawn events."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from snapcube.cubes.settings import Settings, Whole
from snapcube.recon.data import DataTerm, batched
from snapcube.recon.networks.video import STAGES, VideoNetwork
from snapcube.recon.training import captures
from snapcube.recon.training.models import Objective, Trainable, TrainingData, log_error
from snapcube.recon.training.motion import moving_layers, with_events
from snapcube.recon.training.scenes import grey, patch
from snapcube.recon.training.supply import Supply
from snapcube.sim.geometry import Geometry
from snapcube.sim.operators.coded_sum import CodedSum

SIDE = 80
FRAMES_A_BATCH = 16
FRAME_COUNTS = (4, 4, 6, *[8] * 10, 10, 12, 14, 14, 16, 20, 24, 32)
_MOST_CLIP_SHARE = 0.7  # of the batch; reached at fifteen clips, since a few are soon memorised
_EVENT_SHARE = 0.22
_LONGEST_RUN = 96  # frames that are read at once

Rng = np.random.Generator


class Options(Settings):
    """The unfolded network for video.

    Attributes
    ----------
    stages
        The number of stages. With ``--from``, the network grows by repeating its middle stages.
    """

    stages: Annotated[Whole, Field(ge=3, le=32)] | None = None

    def trainable(self) -> Trainable:
        return Trainable(
            lambda: VideoNetwork.untrained(self.stages or STAGES),
            VideoNetwork.sized_for,
            _objective,
            steps=16000,
            learning_rate=2e-3,
            network=True,
            kinds=("video",),
            adapted=lambda network: network.grown(self.stages) if self.stages else network,
        )


def _objective(source: TrainingData) -> Objective:
    supply = Supply(_Batches(source), source.workers)

    def objective(network: VideoNetwork, step: int) -> tuple[Tensor, float]:
        truth, data = supply(step)
        return log_error(network(data.to(source.device)), truth.to(source.device))

    return objective


class _Batches:
    """Gives each step's videos, and their captures as one data term."""

    def __init__(self, source: TrainingData) -> None:
        self.source = source
        self.scenes = [run for scene in source.scenes for run in scene.runs(_LONGEST_RUN)]
        self.clips = [scene for scene in self.scenes if len(scene) >= min(FRAME_COUNTS)]

    def __call__(self, step: int) -> tuple[Tensor, DataTerm[CodedSum]]:
        source, rig = self.source, self.source.instrument
        frames = rig.geometry.planes if rig else int(source.rng(step).choice(FRAME_COUNTS))
        count = source.batches * max(1, round(FRAMES_A_BATCH / frames))
        examples = [self._example(source.rng(step, n), frames) for n in range(1, count + 1)]
        truths, terms = zip(*examples, strict=True)
        return torch.stack(truths), batched(terms, truths[0].device)

    def _example(self, rng: Rng, frames: int) -> tuple[Tensor, DataTerm[CodedSum]]:
        truth = self._video(rng, frames)
        if rig := self.source.instrument:
            box, shots = captures.rig_window(rng, rig, (SIDE, SIDE))
            operator = CodedSum.of_codes(shots[rng.integers(len(shots))].codes)
            truth = truth[:, : operator.scene_shape[0], : operator.scene_shape[1]].contiguous()
            return truth, captures.rig_capture(rng, rig, box, operator, truth)
        measured = rng.random() < 0.25
        rough = rng.random() < (0.8 if measured else 0.1)
        operator = _camera(rng, frames, measured)
        return truth, captures.flawed_capture(
            rng, operator, truth, rough, _unsteady if measured else None
        )

    def _video(self, rng: Rng, frames: int) -> Tensor:
        validating, long = self.source.validating, [c for c in self.clips if len(c) >= frames]
        share = 1 if validating else min(_MOST_CLIP_SHARE, 0.12 + 0.04 * len(self.clips))
        if long and rng.random() < share:
            clip = long[rng.integers(len(long))].values
            stride = 2 if len(clip) >= 2 * frames and rng.random() < 0.25 else 1
            clip = clip[rng.integers(len(clip) - stride * (frames - 1)) :: stride][:frames]
            scene = patch(clip, SIDE, SIDE, rng, captures.log_uniform(rng, 1.1, 3.5))
            scene = scene.flip(0) if rng.random() < 0.5 else scene
        else:
            scene = moving_layers(rng, lambda side: self._texture(rng, side), frames, SIDE)
        scene = scene.clamp(0, 1) ** captures.log_uniform(rng, 0.7, 1.5) * rng.uniform(0.6, 1.1)
        if not validating and rng.random() < _EVENT_SHARE:
            scene = with_events(rng, scene)
            # A capture is scaled by its time average, which a brief or moving light far exceeds.
            scale = float(scene.mean(0).max()) + 1e-3
            scene = scene / scale ** rng.random() if scale < 1 else scene / scale
        return scene + captures.normal(rng, *scene.shape) * 0.005 * rng.random() ** 2

    def _texture(self, rng: Rng, side: int) -> Tensor:
        values = self.scenes[rng.integers(len(self.scenes))].values
        picture = values if len(values) == 3 else values[rng.integers(len(values)), None]
        return grey(patch(picture, side, side, rng, rng.uniform(1, 2)))


def _camera(rng: Rng, frames: int, measured: bool) -> CodedSum:
    """Independent masks, one mask that slides and may dwell, or masks that open each pixel once.

    Some cameras have frames of unequal gain.
    """
    kind = rng.random()
    if kind < (0.75 if measured else 0.3):
        sliding = Geometry(
            frames, captures.one_of(rng, ["x", "y"]), captures.one_of(rng, [-2, -1, -1, 1, 1, 2])
        )
        mask = captures.random_masks(rng, 1, *sliding.mask_size((SIDE, SIDE)), measured)[0]
        codes = sliding.operator(mask).codes
        if rng.random() < 0.12:  # it slows down where it turns, or sticks on the way
            moves = rng.random(frames) < 0.9
            moves[[1, -1]] &= rng.random(2) < 0.5
            codes = codes[(np.cumsum(moves) - 1).clip(0).tolist()]
    elif kind < 0.96 or measured:
        codes = captures.random_masks(rng, frames, SIDE, SIDE, measured)
    else:
        opens = torch.from_numpy(rng.integers(frames, size=(SIDE, SIDE)))
        codes = (opens == torch.arange(frames)[:, None, None]).float()
    if rng.random() < (0.3 if measured else 0.04):
        codes = codes * (captures.normal(rng, frames, 1, 1) * rng.uniform(0, 0.3)).exp()
    return CodedSum.of_codes(codes)


def _unsteady(rng: Rng, codes: Tensor) -> Tensor:
    """Undeclared flaws: the mask runs early or late, and the frames' gains are a little off."""
    later = torch.cat([codes[1:], codes[-1:]] if rng.random() < 0.5 else [codes[:1], codes[:-1]])
    gains = 1 + 0.03 * rng.random() ** 2 * captures.normal(rng, len(codes), 1, 1)
    return codes.lerp(later, 0.25 * rng.random() ** 3) * gains
