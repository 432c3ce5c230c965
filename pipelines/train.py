"""Train a model on folders of scenes, and write its weights."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from snapcube.cubes.errors import InputError
from snapcube.cubes.io.paths import Location, guarding_reads
from snapcube.cubes.io.write import check_new_file
from snapcube.cubes.labels import storable
from snapcube.recon.networks.weights import bundled, load_network, on_device, save_network
from snapcube.recon.training import loop
from snapcube.recon.training.models import Trainable, TrainingData, trainable_for
from snapcube.recon.training.scenes import Scene, list_scenes
from snapcube.sim.instrument import Instrument
from snapcube.sim.loading import InstrumentLike, load_instrument
from snapcube.sim.runtime import find_device, usual_defaults

_ONE_IN, _LEAST_TO_SPARE = 20, 5  # scenes are held out, from folders that each have this many
_FINE_TUNING = 0.1  # of the learning rate


@dataclass(frozen=True)
class Training:
    """What a training run came to.

    Attributes
    ----------
    outputs
        The weights file, and for a sparse model the picture of its atoms.
    steps, minutes
        The length of the run.
    scores
        The score in dB on the held-out scenes, by step. Step 0 has the weights that the run began
        with. The file holds those of the highest score, or the last if there is none.
    """

    outputs: list[Path]
    steps: int
    minutes: float
    scores: dict[int, float]


@guarding_reads()
@usual_defaults()
def train(
    model: str,
    folders: Sequence[Location] | Location,
    output: Location,
    *,
    instrument: InstrumentLike | None = None,
    validation: Sequence[Location] | Location = (),
    start: Location | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    rate: float | None = None,
    options: Mapping[str, Any] | None = None,
    seed: int = 0,
    device: str | torch.device = "cpu",
    progress: Callable[[float, str], None] = lambda share, remark: None,
) -> Training:
    """Train or fine-tune a model. The same call resumes a run that was stopped.

    Parameters
    ----------
    model
        ``video``, ``spectral``, ``ffdnet``, ``dictionary``, ``lista``, ``csc``, ``acsc`` or
        ``csc-sr``.
    folders
        Each file in them is a scene, and so is each folder of planes or frames.
    output
        A new .safetensors file. A checkpoint lies beside it until the end.
    instrument
        Fine-tune ``video`` or ``spectral`` for this rig alone, by default from the bundled weights.
    validation
        Folders of scenes on which a network is scored. By default one scene in 20 is held out,
        if every folder has at least five.
    start
        Weights to fine-tune: a file, or ``"bundled"``.
    steps, minutes
        The run ends at whichever comes first. With neither, it takes the model's usual steps.
    rate
        The highest learning rate. By default it is the model's own, or a tenth when fine-tuning.
    options
        The model's sizes, such as ``{"atoms": 128}``.
    seed
        Seeds the first weights and every batch.
    device
        A torch device. On a GPU, a network's batches grow, and other processes make them.
    progress
        Is called after each step, with the share that is done and the latest scores as text.

    Returns
    -------
    Training

    Examples
    --------
    >>> snapcube.train("video", "clips/", "tuned.safetensors", minutes=10)  # doctest: +SKIP
    """
    trainable, path, where = trainable_for(model, options or {}), Path(output), find_device(device)
    outputs = [path] if trainable.network else [path, path.with_suffix(".png")]
    if path.suffix != ".safetensors" or path.exists():
        raise InputError(f"{path}: the output must be a new .safetensors file. Name one.")
    for each in outputs:
        check_new_file(each, [each.suffix], overwrite=False)
    if not all(value is None or 0 < value < math.inf for value in (steps, minutes, rate)):
        raise InputError("steps, minutes and rate must be above zero. Correct them.")
    rig = None if instrument is None else _rig(model, trainable, instrument)
    start = start or ("bundled" if rig else None)
    first = bundled(model) if start == "bundled" else Path(start) if start else None
    scenes, held_out = _split(trainable, _listed(folders), _listed(validation))
    schedule = loop.Schedule(
        steps or (math.inf if minutes else trainable.steps),
        60 * (minutes or math.inf),
        rate or trainable.learning_rate * (_FINE_TUNING if first else 1),
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        given = first and load_network(trainable.sized_for, first)
        trained = trainable.adapted(given) if given else trainable.new()
    names = "\n".join(storable(f"{s.path.parent.name}/{s.path.name}") for s in scenes)
    facts = {
        "model": type(trained).__name__,
        "scenes": f"{len(scenes)}, names {hashlib.sha256(names.encode()).hexdigest()[:12]}",
        "start": first.name if first else "scratch",
        "steps": None if minutes and not steps else schedule.steps,
        "minutes": minutes,
        "rate": rate,
        "seed": seed,
        "instrument": rig and rig.digest,
        "options": " ".join(f"{key}={value}" for key, value in (options or {}).items()) or None,
    }
    record = {key: storable(value) for key, value in facts.items() if value is not None}
    source, recent = TrainingData(scenes, seed, where, rig), list[float]()

    def report(history: loop.History, score: float) -> None:
        recent[:] = [*recent[-min(199, 1 + history.steps // 5) :], score]
        held = f", held out {history.scores[-1][1]:.2f} dB" if history.scores else ""
        share = min(1, schedule.share(history.steps, history.seconds))
        progress(share, f"{sum(recent) / len(recent):.2f} dB{held}")

    validating = replace(source, scenes=held_out, seed=0, validating=True) if held_out else None
    checkpoint = path.with_suffix(".checkpoint")
    with torch.enable_grad():
        on_device(trained.float(), where)
        history = loop.run(
            trainable, trained, source, validating, schedule, checkpoint, record, report
        )
    check_new_file(path, [path.suffix], overwrite=False)
    save_network(trained, path, record | {"steps": str(history.steps)})
    if not trainable.network:
        from snapcube.pipelines.report.figures import atoms_figure, write_figure

        atoms: Any = trained.atoms
        write_figure(atoms_figure(atoms.detach().cpu().numpy()), outputs[1])
    checkpoint.unlink(missing_ok=True)
    return Training(outputs, history.steps, history.seconds / 60, dict(history.scores))


def _listed(folders: Sequence[Location] | Location) -> list[Scene]:
    return list_scenes([*map(Path, [folders] if isinstance(folders, str | Path) else folders)])  # type: ignore[arg-type]


def _rig(model: str, trainable: Trainable, source: InstrumentLike) -> Instrument:
    rig = load_instrument(source)
    if rig.spec.kind not in trainable.kinds:
        own = "video" if rig.spec.kind == "video" else "spectral"
        raise InputError(
            f"the model '{model}' cannot be tuned for a {rig.spec.kind} instrument. Train "
            f"'{own}', or leave the instrument out."
        )
    return rig.sized()


def _split(
    trainable: Trainable, scenes: list[Scene], given: list[Scene]
) -> tuple[list[Scene], list[Scene]]:
    """The scenes to learn from, and those to be scored on."""
    if not scenes:
        raise InputError("there are no scenes to train on. Give a folder of them.")
    if not trainable.network:
        if given:
            raise InputError("a sparse model is not validated. Leave the validation scenes out.")
        return scenes, []
    if not given:
        folders = defaultdict(list)
        for scene in scenes:  # pictures apart from cubes and clips, so that both are held out
            folders[scene.path.parent, len(scene) > 3].append(scene)
        if min(map(len, folders.values())) >= _LEAST_TO_SPARE:
            given = [scene for each in folders.values() for scene in each[2::_ONE_IN]]
    held = {scene.path.resolve() for scene in given}
    if not (left := [scene for scene in scenes if scene.path.resolve() not in held]):
        raise InputError("every scene is held out for validation. Give others to train on.")
    return left, given
