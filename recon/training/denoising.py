"""Teach FFDNet to remove Gaussian noise."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from snapcube.recon.networks.ffdnet import FFDNet
from snapcube.recon.training.loop import Course, Lesson, log_error
from snapcube.recon.training.pictures import Pictures

BATCH, SIDE = 12, 64


def _lesson(paths: Sequence[Path], seed: int, device: torch.device) -> Lesson:
    pictures = Pictures.read(paths)

    def lesson(network: FFDNet, step: int) -> tuple[Tensor, float]:
        clean, noisy, sigma = pictures.noisy(np.random.default_rng([seed, step]), BATCH, SIDE)
        return log_error(network(noisy.to(device), sigma.to(device)), clean.to(device))

    return lesson


COURSE = Course(FFDNet.untrained, FFDNet.sized_for, _lesson, steps=9000, learning_rate=1.5e-3)
