"""Teach LISTA and ACSC to remove Gaussian noise."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from snapcube.cubes.settings import Settings, Whole
from snapcube.recon.networks.unrolled import Acsc, Lista
from snapcube.recon.training.course import Course, Lesson, Material, log_error
from snapcube.recon.training.pictures import Pictures, ms_ssim

BATCH, SIDE = 8, 64
_STRUCTURE = 0.1  # the weight of MS-SSIM beside l1


class AcscOptions(Settings):
    atoms: Annotated[Whole, Field(ge=1, le=1024)] = 64
    patch: Annotated[Whole, Field(ge=3, le=16)] = 7
    depth: Annotated[Whole, Field(ge=1, le=64)] = 10

    def course(self) -> Course:
        sizes = self.atoms, self.patch, self.depth
        return Course(lambda: Acsc(*sizes), Acsc.sized_for, _images, 8000, learning_rate=1.5e-3)


class ListaOptions(AcscOptions):
    atoms: Annotated[Whole, Field(ge=1, le=1024)] = 128
    patch: Annotated[Whole, Field(ge=3, le=16)] = 8
    depth: Annotated[Whole, Field(ge=1, le=64)] = 4

    def course(self) -> Course:
        sizes = self.atoms, self.patch, self.depth
        return Course(lambda: Lista(*sizes), Lista.sized_for, _patches, 4000, learning_rate=3e-3)


def _images(material: Material) -> Lesson:
    pictures = Pictures.of(material.scenes)

    def lesson(network: Acsc, step: int) -> tuple[Tensor, float]:
        batch = pictures.noisy(material.rng(step), BATCH, SIDE)
        clean, noisy, sigma = (each.to(material.device) for each in batch)
        estimate = network(noisy, sigma)
        error = (estimate - clean).abs().mean((1, 2, 3))
        error = error + _STRUCTURE * (1 - ms_ssim(estimate, clean))
        # The logarithm makes every noise level count alike.
        return (error + 0.01).log().mean(), log_error(estimate, clean)[1]

    return lesson


def _patches(material: Material) -> Lesson:
    pictures = Pictures.of(material.scenes)

    def lesson(network: Lista, step: int) -> tuple[Tensor, float]:
        side = network.atoms.shape[-1]
        batch = pictures.noisy(material.rng(step), 2 * BATCH, 8 * side)
        clean, noisy = (
            torch.nn.functional.unfold(each, side, stride=side).mT.to(material.device)
            for each in batch[:2]
        )
        sigma = batch[2].to(material.device).view(-1, 1).repeat_interleave(clean.shape[1], 0)
        mean = noisy.mean(2, keepdim=True)
        return log_error(network((noisy - mean).flatten(0, 1), sigma).view_as(clean) + mean, clean)

    return lesson
