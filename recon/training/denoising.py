"""Teach FFDNet to remove Gaussian noise."""

from torch import Tensor

from snapcube.recon.networks.ffdnet import FFDNet
from snapcube.recon.training.course import Course, Lesson, Material, log_error
from snapcube.recon.training.pictures import Pictures

BATCH, SIDE = 12, 64


def _lesson(material: Material) -> Lesson:
    pictures = Pictures.of(material.scenes)

    def lesson(network: FFDNet, step: int) -> tuple[Tensor, float]:
        clean, noisy, sigma = pictures.noisy(material.rng(step), material.batches * BATCH, SIDE)
        return log_error(
            network(noisy.to(material.device), sigma.to(material.device)), clean.to(material.device)
        )

    return lesson


COURSE = Course(
    FFDNet.untrained, FFDNet.sized_for, _lesson, steps=9000, learning_rate=1.5e-3, network=True
)
