"""Teach the spectral network to improve on what the stages of the recipe ``fast`` give."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from snapcube.cubes.errors import InputError
from snapcube.cubes.settings import Settings, Whole
from snapcube.recon.networks.refinement import MOST_SPECTRA
from snapcube.recon.networks.spectral import Sizes, SpectralNetwork
from snapcube.recon.training import spectral_captures
from snapcube.recon.training.groups import Group, LoadedGroup
from snapcube.recon.training.models import Objective, Trainable, TrainingData, log_of
from snapcube.recon.training.spectra import SpectralScenes
from snapcube.recon.training.supply import Supply

GROUPS = 4  # in a step. Each is some captures through one operator; on a CPU it is one.
# A group costs more to make than to learn from, so it is used many times while it is recent.
RECENT, USES, USES_ON_A_GPU = 384, 6, 14
_BYTES_A_CAPTURE, _MEMORY_SHARE = 12e6, 0.5  # on a GPU


class Options(Settings):
    """The unfolded network for spectra. With ``--from``, it can only grow.

    Attributes
    ----------
    stages
        The number of stages. It grows by repeating its middle ones.
    spectra
        The number of coefficients of the spectrum that it corrects.
    width
        The channels of each stage, at its finest level.
    """

    stages: Annotated[Whole, Field(ge=1, le=32)] | None = None
    spectra: Annotated[Whole, Field(ge=2, le=MOST_SPECTRA)] | None = None
    width: Annotated[Whole, Field(ge=24, le=192)] | None = None

    def trainable(self) -> Trainable:
        given = self.model_dump(exclude_none=True)

        def adapted(network: SpectralNetwork) -> SpectralNetwork:
            for key, size in given.items():
                if size < (least := getattr(network.sizes, key)):
                    raise InputError(
                        f"{key}: the weights to start from have {least}, and cannot shrink to "
                        f"{size}. Give more, or leave --from out."
                    )
            sizes = network.sizes._replace(**given, general=True)
            return network.grown(sizes) if given else network

        return Trainable(
            partial(SpectralNetwork.untrained, Sizes(**given)),
            SpectralNetwork.sized_for,
            _objective,
            steps=14000,
            learning_rate=1.3e-3,
            network=True,
            kinds=("sd-cassi", "dd-cassi"),
            adapted=adapted,
        )


def _objective(source: TrainingData) -> Objective:
    scenes, groups = SpectralScenes.of(source.scenes), dict[int, LoadedGroup]()
    uses, recent = USES_ON_A_GPU if source.workers else USES, RECENT
    if source.device.type == "cuda":
        room = _MEMORY_SHARE * torch.cuda.mem_get_info(source.device)[1]
        recent = max(GROUPS, min(recent, int(room / source.batches / _BYTES_A_CAPTURE)))

    @cache
    def supply(spectra: int, fine: bool) -> Supply[Group]:
        return Supply(partial(_group, scenes, source, spectra, fine), source.workers)

    def objective(network: SpectralNetwork, step: int) -> tuple[Tensor, float]:
        rng, numbers = source.rng(step), [step]
        if not source.validating:
            made = GROUPS + step * GROUPS // uses
            kept = range(max(0, made - recent), made)
            numbers = rng.choice(kept, GROUPS, replace=False).tolist()
            for number in groups.keys() - kept:
                del groups[number]
        for number in kept if source.workers else numbers:
            if number not in groups:
                group = supply(network.sizes.spectra, network.sizes.general)(number)
                groups[number] = LoadedGroup.of(group, source.device)
        return loss(network, [groups[number].mirrored(rng) for number in numbers])

    return objective


def loss(network: Callable[..., Tensor], groups: Sequence[LoadedGroup]) -> tuple[Tensor, float]:
    """The loss, and the gain in dB over the first estimates."""
    changes = network([loaded.captures for loaded in groups]).chunk(len(groups))
    after, before = [], []
    for loaded, change in zip(groups, changes, strict=True):
        errors = loaded.errors.float().flatten(2)
        left = torch.baddbmm(errors, loaded.captures.basis, change.flatten(2), alpha=-1)
        after.append(left.square().mean((1, 2)))
        before.append(errors.square().mean((1, 2)))
    total, score = log_of(torch.cat(after))
    return total, score - log_of(torch.cat(before))[1]


def _group(
    scenes: SpectralScenes, source: TrainingData, spectra: int, fine: bool, number: int
) -> Group:
    rng, rig = source.rng(number, 1), source.instrument
    camera = spectral_captures.of_rig(rng, rig) if rig else spectral_captures.of_any_rig(rng)
    return Group.of([camera(scenes) for _ in range(source.batches)], spectra, fine)
