"""Learn convolutional filters in mini-batches, through the steps that denoise with them."""

from typing import Annotated

from pydantic import Field
from torch import Tensor

from snapcube.cubes.settings import Settings, Whole
from snapcube.recon.sparse.learned import Denoiser
from snapcube.recon.training.course import Course, Lesson, Material, log_error
from snapcube.recon.training.pictures import Pictures

BATCH, SIDE = 4, 48
_QUIETER = 0.6  # than the noise that the networks learn


class Options(Settings):
    atoms: Annotated[Whole, Field(ge=1, le=1024)] = 64
    patch: Annotated[Whole, Field(ge=2, le=16)] = 8

    def course(self) -> Course:
        sizes = self.atoms, self.patch
        return Course(lambda: Denoiser(*sizes), Denoiser.sized_for, _lesson, 2400, 1.2e-2)


def _lesson(material: Material) -> Lesson:
    pictures, inner = Pictures.of(material.scenes), (..., slice(6, -6), slice(6, -6))

    def lesson(model: Denoiser, step: int) -> tuple[Tensor, float]:
        batch = pictures.noisy(material.rng(step), BATCH, SIDE)
        clean, noisy, sigma = (each[:, 0] for each in batch)
        noisy, sigma = clean.lerp(noisy, _QUIETER), _QUIETER * sigma
        return log_error((noisy - sigma * model(noisy / sigma))[inner], clean[inner])

    return lesson
