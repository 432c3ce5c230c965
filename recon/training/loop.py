"""The training loop that every learned model shares, with checkpoints and resume."""

import hashlib
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from snapcube.cubes.errors import InputError, WorkError, reading
from snapcube.cubes.output import check_writable, staged
from snapcube.recon.networks.weights import State, load_network, on_device, save_network
from snapcube.recon.training.optimiser import optimisers

CHECKPOINT_SECONDS = 60

# From a network and a step's number, to the loss of that step's batch and its score in dB.
# A lesson that has changed the weights by itself gives no loss.
Lesson = Callable[[Any, int], tuple[Tensor | None, float]]


@dataclass(frozen=True)
class Course:
    """What one model needs in order to be trained."""

    new: Callable[[], nn.Module]
    sized_for: Callable[[State], nn.Module]
    lesson: Callable[[Sequence[Path], int, torch.device], Lesson]  # takes the scenes and a seed
    steps: int
    learning_rate: float = 0.0


def train(
    course: Course,
    scenes: Sequence[Path],
    output: Path,
    *,
    steps: int,
    start: Path | None,
    seed: int,
    device: torch.device,
    progress: Callable[[int, float], None],
    options: str = "",
) -> nn.Module:
    """Train from scratch, or fine-tune ``start`` at a tenth of the rate, and write the weights.

    A checkpoint lies beside the output until the end, and the same call resumes from it. Each
    step seeds its own batch, so a resumed run equals an unbroken one.
    """
    if output.suffix != ".safetensors" or output.exists():
        raise InputError(f"{output}: the output must be a new .safetensors file. Name one.")
    check_writable(output)
    torch.manual_seed(seed)
    network = load_network(course.sized_for, start) if start else course.new()
    on_device(network, device)
    names = "\n".join(f"{scene.parent.name}/{scene.name}" for scene in scenes)
    record = {
        "model": type(network).__name__,
        "scenes": f"{len(scenes)}, names {hashlib.sha256(names.encode()).hexdigest()[:12]}",
        "start": start.name if start else "scratch",
        "steps": str(steps),
        "seed": str(seed),
    } | ({"options": options} if options else {})
    updaters = optimisers(network)
    parts: list[nn.Module | torch.optim.Optimizer] = [network, *updaters]
    checkpoint = output.with_suffix(".checkpoint")
    done = _resume(checkpoint, record, parts) if checkpoint.exists() else 0
    lesson, saved = course.lesson(scenes, seed, device), time.monotonic()
    peak_rate = course.learning_rate * (0.1 if start else 1)

    for step in range(done, steps):
        loss, psnr = lesson(network, step)
        if loss is not None:
            network.zero_grad()
            loss.backward()
            if not nn.utils.clip_grad_norm_(network.parameters(), 1.0).isfinite():
                raise WorkError(f"training diverged at step {step + 1}. Try another --seed.")
            for updater in updaters:
                updater.param_groups[0]["lr"] = peak_rate * _rate(step, steps)
                updater.step()
        if time.monotonic() - saved >= CHECKPOINT_SECONDS:
            states = [part.state_dict() for part in parts]
            with staged(checkpoint) as scratch:
                torch.save({"record": record, "done": step + 1, "states": states}, scratch)
            saved = time.monotonic()
        progress(step + 1, psnr)
    save_network(network, output, record)
    checkpoint.unlink(missing_ok=True)
    return network


def log_error(estimate: Tensor, truth: Tensor, floor: float = 1e-4) -> tuple[Tensor, float]:
    """A loss that follows the mean PSNR of a batch, and that PSNR.

    The floor keeps blank patches, whose PSNR has no limit, from taking over.
    """
    error = (estimate - truth).square().flatten(1).mean(1)
    loss = (error + floor).log().mean()
    return loss, float(-10 * (error.detach() + 1e-6).log10().mean())


def _rate(step: int, steps: int) -> float:
    """A short warm-up, a plateau, and a straight fall to zero."""
    return min((step + 1) / min(100, steps), 1, (steps - step) / (0.7 * steps))


def _resume(
    path: Path, record: dict[str, str], parts: Sequence[nn.Module | torch.optim.Optimizer]
) -> int:
    with reading(path, "a checkpoint"):
        saved = torch.load(path, map_location="cpu", weights_only=True)
        if saved["record"] != record:
            raise InputError(
                f"belongs to another run, {json.dumps(saved['record'])}. Repeat that run's "
                "command to resume it, or choose another output."
            )
        for part, state in zip(parts, saved["states"], strict=True):
            part.load_state_dict(state)
        return int(saved["done"])
