"""The training loop that every learned model shares: its schedule, validation and checkpoints."""

import copy
import json
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from snapcube.cubes.errors import InputError, WorkError, reading
from snapcube.cubes.io.write import staged
from snapcube.recon.training.models import Objective, Trainable, TrainingData
from snapcube.recon.training.optimisers import optimisers

CHECKPOINT_SECONDS = 60
_VALIDATIONS, _MOST_VALIDATION_BATCHES = 10, 48
_MOST_SKIPPED = 5  # steps in a row whose gradient is not finite
_MOST_BATCHES, _MEMORY_SHARE = 16, 0.5  # on a GPU, which that many keep busy


@dataclass(frozen=True)
class Schedule:
    """The run ends with its ``steps`` or its ``seconds``, whichever are used up first."""

    steps: float
    seconds: float
    peak_rate: float

    def share(self, steps: int, seconds: float) -> float:
        return max(steps / self.steps, seconds / self.seconds)

    def rate(self, steps: int, seconds: float) -> float:
        """A short warm-up, a plateau, and a straight fall to zero."""
        warm = (steps + 1) / min(100, self.steps)
        return self.peak_rate * min(warm, 1, (1 - self.share(steps, seconds)) / 0.7)


@dataclass
class History:
    """How far a run has come. ``scores`` holds each validation's step, and its score in dB."""

    steps: int = 0
    seconds: float = 0.0
    batches: int = 1
    scores: list[tuple[int, float]] = field(default_factory=list)
    best: dict[str, Any] | None = None  # the weights of the highest score


def run(
    trainable: Trainable,
    model: nn.Module,
    source: TrainingData,
    validation: TrainingData | None,
    schedule: Schedule,
    checkpoint: Path,
    record: dict[str, str],
    progress: Callable[[History, float], None],
) -> History:
    """Train ``model``, and leave it with the weights that did best on any ``validation``.

    A ``checkpoint`` is resumed if it has this ``record``. ``progress`` gets each batch's score.
    """
    updaters = optimisers(model)
    parts: list[nn.Module | torch.optim.Optimizer] = [model, *updaters]
    if checkpoint.exists():
        history = _resume(checkpoint, record, parts)
    else:
        history = History(batches=_batches(trainable, model, source))
    objective = trainable.objective(replace(source, batches=history.batches))
    validator = validation and trainable.objective(validation)
    # A short run spends no more on validation than on itself.
    length = min(_MOST_VALIDATION_BATCHES, schedule.steps, schedule.seconds / 25)

    def validate_if_due(share: float) -> None:
        if validator and share * _VALIDATIONS >= len(history.scores):
            _validate(validator, math.ceil(length), model, history)

    skipped, saved = 0, time.monotonic()
    while (share := schedule.share(history.steps, history.seconds)) < 1:
        began = time.monotonic()
        validate_if_due(share)
        loss, score = objective(model, history.steps)
        if loss is not None:
            model.zero_grad()
            loss.backward()
            finite = bool(nn.utils.clip_grad_norm_(model.parameters(), 1.0).isfinite())
            if (skipped := 0 if finite else skipped + 1) > _MOST_SKIPPED:
                raise WorkError(f"training diverged at step {history.steps + 1}. Lower --rate.")
            for updater in updaters if finite else ():
                updater.param_groups[0]["lr"] = schedule.rate(history.steps, history.seconds)
                updater.step()
        history.steps += 1
        history.seconds += time.monotonic() - began
        if time.monotonic() - saved >= CHECKPOINT_SECONDS:
            states = [part.state_dict() for part in parts]
            with staged(checkpoint) as scratch:
                torch.save(
                    {"record": record, "history": asdict(history), "states": states}, scratch
                )
            saved = time.monotonic()
        progress(history, score)
    validate_if_due(1)
    if history.best:
        model.load_state_dict(history.best)
    return history


def batches_that_fit(taken_bytes: int, free_bytes: int) -> int:
    """Of a batch that took so much. Some steps have more frames or bands than the one measured."""
    return max(1, min(_MOST_BATCHES, int(_MEMORY_SHARE * free_bytes / max(taken_bytes, 1))))


def _batches(trainable: Trainable, model: nn.Module, source: TrainingData) -> int:
    """On a GPU, as many of the usual batches as keep it busy and fit its memory."""
    if source.device.type != "cuda" or not trainable.network:
        return 1
    torch.cuda.reset_peak_memory_stats(source.device)
    before = torch.cuda.memory_allocated(source.device)
    loss, _ = trainable.objective(source)(model, 0)
    assert loss is not None
    loss.backward()
    taken = torch.cuda.max_memory_allocated(source.device) - before
    return batches_that_fit(taken, torch.cuda.mem_get_info(source.device)[0])


def _validate(validator: Objective, batches: int, model: nn.Module, history: History) -> None:
    with torch.no_grad():
        score = sum(validator(model, batch)[1] for batch in range(batches)) / batches
    if score > max((earlier for _, earlier in history.scores), default=-math.inf):
        history.best = copy.deepcopy(model.state_dict())
    history.scores.append((history.steps, score))


def _resume(
    path: Path, record: dict[str, str], parts: Sequence[nn.Module | torch.optim.Optimizer]
) -> History:
    with reading(path, "a checkpoint"):
        saved = torch.load(path, map_location="cpu", weights_only=True)
        if saved["record"] != record:
            raise InputError(
                f"belongs to another run, {json.dumps(saved['record'])}. Repeat that run's "
                "command to resume it, or choose another output."
            )
        for part, state in zip(parts, saved["states"], strict=True):
            part.load_state_dict(state)
        return History(**saved["history"])
