"""Learn convolutional filters in mini-batches: code a few crops, then step the filters."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from snapcube.cubes.settings import Positive, Settings, Whole
from snapcube.recon.sparse.convolutional import Coder, Filters
from snapcube.recon.training.loop import Course, Lesson, log_error
from snapcube.recon.training.pictures import Pictures

BATCH, SIDE, _STEPS = 4, 64, 20


class Options(Settings):
    atoms: Annotated[Whole, Field(ge=1, le=1024)] = 32
    patch: Annotated[Whole, Field(ge=2, le=16)] = 8
    penalty: Positive = 0.15

    def course(self) -> Course:
        sizes = self.atoms, self.patch
        return Course(lambda: Filters(*sizes), Filters.sized_for, self._lesson, 800, 2e-2)

    def _lesson(self, paths: Sequence[Path], seed: int, _device: torch.device) -> Lesson:
        pictures = Pictures.read(paths)
        return lambda model, step: filter_loss(
            model, pictures.crops(np.random.default_rng([seed, step]), BATCH, SIDE), self.penalty
        )


def filter_loss(model: Filters, crops: Tensor, penalty: float) -> tuple[Tensor, float]:
    """The misfit at the best codes, away from the edges, where the crops wrap around."""
    atoms = model.atoms.cpu()
    coder = Coder(atoms.detach(), crops[:, 0], penalty, smoothness=5)
    coder.run(_STEPS)
    rim = atoms.shape[-1] - 1
    made = functional.conv2d(coder.codes(), atoms.transpose(0, 1).flip(2, 3))
    detail = (crops - coder.parts()[1][:, None])[..., rim:, rim:]
    return (made - detail).square().sum(), log_error(made, detail)[1]
