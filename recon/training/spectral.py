"""Teach the spectral network to improve on what the stages of the recipe ``fast`` give."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import torch
from torch import Tensor

from snapcube.cubes.settings import Settings
from snapcube.recon.networks.spectral import SpectralNetwork
from snapcube.recon.training import spectral_captures
from snapcube.recon.training.lessons import Group, Lesson
from snapcube.recon.training.models import Objective, Trainable, TrainingData, log_of
from snapcube.recon.training.spectra import SpectralScenes
from snapcube.recon.training.supply import Supply

GROUPS = 4  # in a step. Each is some captures through one operator; on a CPU it is one.
# A group costs more to make than to learn from, so it is used many times while it is recent.
RECENT, USES, USES_ON_A_GPU = 384, 4, 14
_BYTES_A_CAPTURE, _MEMORY_SHARE = 12e6, 0.5  # on a GPU
_FLOOR = 1e-4


class Options(Settings):
    """The spectral network has no options."""

    def trainable(self) -> Trainable:
        builders = SpectralNetwork.untrained, SpectralNetwork.sized_for
        return Trainable(*builders, _objective, 14000, 1.3e-3, True, ("sd-cassi", "dd-cassi"))


def _objective(source: TrainingData) -> Objective:
    scenes, lessons = SpectralScenes.of(source.scenes), dict[int, Lesson]()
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
            for number in lessons.keys() - kept:
                del lessons[number]
        for number in kept if source.workers else numbers:
            if number not in lessons:
                group = supply(network.spectra, network.is_general)(number)
                lessons[number] = Lesson.of(group, source.device)
        return loss(network, [lessons[number].mirrored(rng) for number in numbers])

    return objective


def loss(network: Callable[..., Tensor], lessons: Sequence[Lesson]) -> tuple[Tensor, float]:
    """The loss, and the gain in dB over the first estimates."""
    changes = network([lesson.captures for lesson in lessons]).chunk(len(lessons))
    after, before = [], []
    for lesson, change in zip(lessons, changes, strict=True):
        errors = lesson.errors.float().flatten(2)
        left = torch.baddbmm(errors, lesson.captures.basis, change.flatten(2), alpha=-1)
        after.append(left.square().mean((1, 2)))
        before.append(errors.square().mean((1, 2)))
    total, score = log_of(torch.cat(after), _FLOOR)
    return total, score - log_of(torch.cat(before))[1]


def _group(
    scenes: SpectralScenes, source: TrainingData, spectra: int, fine: bool, number: int
) -> Group:
    rng, rig = source.rng(number, 1), source.instrument
    camera = spectral_captures.of_rig(rng, rig) if rig else spectral_captures.of_any_rig(rng)
    return Group.of([camera(scenes) for _ in range(source.batches)], spectra, fine)
