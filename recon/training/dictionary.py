"""Learn a dictionary by K-SVD, on a fresh batch of patches at each step."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from snapcube.cubes.settings import Amount, Settings, Whole
from snapcube.recon.sparse.coding import padded
from snapcube.recon.sparse.dictionary import Dictionary
from snapcube.recon.training.course import Course, Lesson, Material
from snapcube.recon.training.pictures import Pictures

PATCHES = 60_000
_ERROR = 0.03  # the root mean square at which a patch counts as coded


class Options(Settings):
    atoms: Annotated[Whole, Field(ge=2, le=2048)] = 256
    patch: Annotated[Whole, Field(ge=2, le=32)] = 8
    channels: Annotated[Whole, Field(ge=1, le=64)] = 1
    levels: Annotated[Whole, Field(ge=1, le=3)] = 1
    sparsity: Annotated[Whole, Field(ge=1, le=64)] = 6
    incoherence: Amount = 0.0

    def course(self) -> Course:
        sizes = self.atoms, self.patch, self.channels, self.levels
        return Course(lambda: Dictionary(*sizes), Dictionary.sized_for, self._lesson, steps=60)

    def _lesson(self, material: Material) -> Lesson:
        pictures = Pictures.of(material.scenes, self.channels)

        def lesson(dictionary: Dictionary, step: int) -> tuple[None, float]:
            size = dictionary.side**2 * self.channels
            count = min(PATCHES, 2**24 // size)
            patches = pictures.patches(material.rng(step), count, dictionary.side)
            signals = padded((patches - patches.mean(1, keepdim=True)).numpy())
            errors = np.full(count, size * _ERROR**2, np.float32)
            error = dictionary.learn(signals, self.sparsity, errors, None, self.incoherence)
            return None, float(-10 * np.log10(error + 1e-12))

        return lesson

    @model_validator(mode="after")
    def _halves(self) -> Self:
        if self.patch % 2 ** (self.levels - 1) or self.patch < 2**self.levels:
            raise ValueError(f"a patch of {self.patch} cannot be halved for {self.levels} levels.")
        return self
