"""Train the denoisers on patches of pictures: FFDNet, CSC, ACSC, LISTA and the dictionary."""

from functools import partial
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator
from torch import Tensor
from torch.nn import functional

from snapcube.cubes.settings import Amount, Settings, Whole
from snapcube.recon.networks.denoisers import Acsc, FFDNet, Lista
from snapcube.recon.sparse.coding import padded
from snapcube.recon.sparse.dictionary import Dictionary
from snapcube.recon.sparse.learned import Denoiser
from snapcube.recon.training.models import Objective, Trainable, TrainingData, log_error
from snapcube.recon.training.pictures import Pictures, ms_ssim

FFDNET_BATCH, CSC_BATCH, UNROLLED_BATCH, SIDE = 12, 4, 8, 64
PATCHES = 60_000  # in one round of K-SVD
_CODED = 0.03  # the root mean square error at which a patch counts as coded
_QUIETER = 0.6  # CSC learns less noise than the networks do
_STRUCTURE = 0.1  # the weight of MS-SSIM beside l1

Atoms = Annotated[Whole, Field(ge=1, le=1024)]
Side = Annotated[Whole, Field(ge=3, le=16)]
Depth = Annotated[Whole, Field(ge=1, le=64)]


class FFDNetOptions(Settings):
    """FFDNet has no options."""

    def trainable(self) -> Trainable:
        return Trainable(FFDNet.untrained, FFDNet.sized_for, self._objective, 9000, 1.5e-3, True)

    def _objective(self, source: TrainingData) -> Objective:
        pictures = Pictures.of(source.scenes)

        def objective(network: FFDNet, step: int) -> tuple[Tensor, float]:
            batch = pictures.noisy(source.rng(step), source.batches * FFDNET_BATCH, SIDE)
            clean, noisy, sigma = (each.to(source.device) for each in batch)
            return log_error(network(noisy, sigma), clean)

        return objective


class CscOptions(Settings):
    """Convolutional filters, learned through the steps that denoise with them.

    Attributes
    ----------
    atoms
        The number of filters or atoms.
    patch
        Their side, in pixels.
    """

    atoms: Atoms = 64
    patch: Annotated[Whole, Field(ge=2, le=16)] = 8

    def trainable(self) -> Trainable:
        new = partial(Denoiser, self.atoms, self.patch)
        return Trainable(new, Denoiser.sized_for, self._objective, 2400, 1.2e-2)

    def _objective(self, source: TrainingData) -> Objective:
        pictures, inner = Pictures.of(source.scenes), np.s_[..., 6:-6, 6:-6]

        def objective(model: Denoiser, step: int) -> tuple[Tensor, float]:
            batch = pictures.noisy(source.rng(step), CSC_BATCH, 48)
            clean, noisy, sigma = (each[:, 0] for each in batch)
            noisy, sigma = clean.lerp(noisy, _QUIETER), _QUIETER * sigma
            return log_error((noisy - sigma * model(noisy / sigma))[inner], clean[inner])

        return objective


class AcscOptions(Settings):
    """Unrolled convolutional sparse coding, under an l1 loss and one on structure.

    Attributes
    ----------
    atoms
        The number of filters or atoms.
    patch
        Their side, in pixels.
    depth
        The number of unrolled steps.
    """

    atoms: Atoms = 64
    patch: Side = 7
    depth: Depth = 10

    def trainable(self) -> Trainable:
        new = partial(Acsc, self.atoms, self.patch, self.depth)
        return Trainable(new, Acsc.sized_for, self._objective, 8000, 1.5e-3)

    def _objective(self, source: TrainingData) -> Objective:
        pictures = Pictures.of(source.scenes)

        def objective(network: Acsc, step: int) -> tuple[Tensor, float]:
            batch = pictures.noisy(source.rng(step), UNROLLED_BATCH, SIDE)
            clean, noisy, sigma = (each.to(source.device) for each in batch)
            estimate = network(noisy, sigma)
            error = (estimate - clean).abs().mean((1, 2, 3))
            error = error + _STRUCTURE * (1 - ms_ssim(estimate, clean))
            # The logarithm makes every noise level count alike.
            return (error + 0.01).log().mean(), log_error(estimate, clean)[1]

        return objective


class ListaOptions(Settings):
    """Unrolled sparse coding of single patches.

    Attributes
    ----------
    atoms
        The number of filters or atoms.
    patch
        Their side, in pixels.
    depth
        The number of unrolled steps.
    """

    atoms: Atoms = 128
    patch: Side = 8
    depth: Depth = 4

    def trainable(self) -> Trainable:
        new = partial(Lista, self.atoms, self.patch, self.depth)
        return Trainable(new, Lista.sized_for, self._objective, 4000, 3e-3)

    def _objective(self, source: TrainingData) -> Objective:
        pictures = Pictures.of(source.scenes)

        def objective(network: Lista, step: int) -> tuple[Tensor, float]:
            side = network.atoms.shape[-1]
            batch = pictures.noisy(source.rng(step), 2 * UNROLLED_BATCH, 8 * side)
            clean, noisy, sigma = (each.to(source.device) for each in batch)
            clean, noisy = (functional.unfold(x, side, stride=side).mT for x in (clean, noisy))
            sigma = sigma.view(-1, 1).repeat_interleave(clean.shape[1], 0)
            mean = noisy.mean(2, keepdim=True)
            detail = network((noisy - mean).flatten(0, 1), sigma)
            return log_error(detail.view_as(clean) + mean, clean)

        return objective


class DictionaryOptions(Settings):
    """A dictionary, learned by K-SVD on a fresh batch of patches at each step.

    Attributes
    ----------
    atoms
        The number of filters or atoms.
    patch
        Their side, in pixels.
    channels
        1 for grey, 3 for colour, or a cube's number of planes.
    levels
        Above one, smaller atoms also lie on the squares of each patch's quadtree.
    sparsity
        The most atoms for a patch.
    incoherence
        The weight of a penalty on atoms that are alike.
    """

    atoms: Annotated[Whole, Field(ge=2, le=2048)] = 256
    patch: Annotated[Whole, Field(ge=2, le=32)] = 8
    channels: Annotated[Whole, Field(ge=1, le=64)] = 1
    levels: Annotated[Whole, Field(ge=1, le=3)] = 1
    sparsity: Annotated[Whole, Field(ge=1, le=64)] = 6
    incoherence: Amount = 0.0

    def trainable(self) -> Trainable:
        sizes = self.atoms, self.patch, self.channels, self.levels
        return Trainable(
            lambda: Dictionary(*sizes), Dictionary.sized_for, self._objective, steps=60
        )

    def _objective(self, source: TrainingData) -> Objective:
        pictures = Pictures.of(source.scenes, self.channels)

        def objective(dictionary: Dictionary, step: int) -> tuple[None, float]:
            size = dictionary.side**2 * self.channels
            count = min(PATCHES, 2**24 // size)
            patches = pictures.patches(source.rng(step), count, dictionary.side)
            signals = padded((patches - patches.mean(1, keepdim=True)).numpy())
            errors = np.full(count, size * _CODED**2, np.float32)
            error = dictionary.learn(signals, self.sparsity, errors, None, self.incoherence)
            return None, float(-10 * np.log10(error + 1e-12))

        return objective

    @model_validator(mode="after")
    def _halves(self) -> Self:
        if self.patch % 2 ** (self.levels - 1) or self.patch < 2**self.levels:
            raise ValueError(f"a patch of {self.patch} cannot be halved for {self.levels} levels.")
        return self
