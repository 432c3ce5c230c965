"""The models that can be trained, what each needs for that, and the loss that they share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from snapcube.cubes.errors import InputError, suggestion
from snapcube.cubes.settings import validated
from snapcube.recon.networks.weights import Weights
from snapcube.recon.training.scenes import Scene
from snapcube.sim.instrument import Instrument

# From a network and a step's number, to the loss of that step's batch and its score in dB.
# An objective that has changed the weights by itself gives no loss.
Objective = Callable[[Any, int], tuple[Tensor | None, float]]
# Each names the settings, whose method ``trainable`` says how the model is trained.
MODELS = {
    "ffdnet": "denoisers.FFDNetOptions",
    "video": "video.Options",
    "spectral": "spectral.Options",
    "dictionary": "denoisers.DictionaryOptions",
    "lista": "denoisers.ListaOptions",
    "csc": "denoisers.CscOptions",
    "acsc": "denoisers.AcscOptions",
    "csc-sr": "upscaling.Options",
}


@dataclass(frozen=True)
class TrainingData:
    """What batches are made of. With no ``instrument``, each capture has a random one."""

    scenes: Sequence[Scene]
    seed: int
    device: torch.device
    instrument: Instrument | None = None
    batches: int = 1  # of the usual size, in one step
    validating: bool = False

    @property
    def workers(self) -> int:
        """The processes that make batches. One core cannot feed a GPU, and a CPU needs no help."""
        return torch.get_num_threads() - 1 if self.batches > 1 and not self.validating else 0

    def rng(self, *numbers: int) -> np.random.Generator:
        """Each step seeds its own batch, so a resumed run equals an unbroken one."""
        return np.random.default_rng([self.seed, *numbers])


@dataclass(frozen=True)
class Trainable:
    """A ``network`` is validated as it learns, and takes larger batches on a GPU.

    ``kinds`` are those of the instruments that it can be tuned for. ``adapted`` turns the weights
    that a run starts from into a model of the sizes that were asked for.
    """

    new: Callable[[], nn.Module]
    sized_for: Callable[[Weights], nn.Module]
    objective: Callable[[TrainingData], Objective]
    steps: int
    learning_rate: float = 0.0
    network: bool = False
    kinds: tuple[str, ...] = ()
    adapted: Callable[[Any], nn.Module] = lambda model: model


def log_error(estimate: Tensor, truth: Tensor, floor: float = 1e-4) -> tuple[Tensor, float]:
    """A loss that follows the mean PSNR of a batch, and that PSNR.

    The floor keeps blank patches, whose PSNR has no limit, from taking over.
    """
    return log_of((estimate - truth).square().flatten(1).mean(1), floor)


def log_of(errors: Tensor, floor: float = 1e-4) -> tuple[Tensor, float]:
    """``log_error``, from each example's mean square error."""
    return (errors + floor).log().mean(), float(-10 * (errors.detach() + 1e-6).log10().mean())


def trainable_for(model: str, options: Mapping[str, object]) -> Trainable:
    if model not in MODELS:
        raise InputError(f"unknown model '{model}'. {suggestion(model, MODELS)}")
    module, _, name = MODELS[model].partition(".")
    settings = getattr(import_module(f"{__package__}.{module}"), name)
    if options and not settings.model_fields:
        raise InputError(f"the model '{model}' has no options. Remove --set.")
    return validated(settings, dict(options)).trainable()  # type: ignore[no-any-return]
