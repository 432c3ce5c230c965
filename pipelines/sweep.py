"""Score an instrument over a grid of its keys, on several scenes and seeds."""

import hashlib
import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from snapcube import __version__
from snapcube.cubes.cube import as_cube
from snapcube.cubes.errors import InputError, WorkError, about, reading
from snapcube.cubes.io.paths import resolved
from snapcube.cubes.io.write import check_writable
from snapcube.pipelines.evaluate import evaluate
from snapcube.pipelines.execution.executors import Running, executor_for
from snapcube.pipelines.execution.inputs import fingerprint
from snapcube.pipelines.execution.locks import locked
from snapcube.pipelines.metrics import SCORES
from snapcube.pipelines.reconstruct import Reconstruction
from snapcube.pipelines.scenes import exposures_of
from snapcube.pipelines.simulate import simulate
from snapcube.pipelines.snapshots import as_variables, captures_in
from snapcube.recon.recipe import Recipe, RecipeLike, load_recipe, resolve_recipe
from snapcube.sim.instrument import Instrument
from snapcube.sim.loading import InstrumentLike, load_instrument, varied

MOST_RUNS, MOST_SETTINGS = 1_000_000, 10_000
JOURNAL = "runs.jsonl"
TRUE = "true."  # begins the name of a dimension that only the simulation sees

Grid = Mapping[str, Sequence[Any]]
Row = dict[str, Any]


@dataclass(frozen=True)
class _Study:
    """``pairs`` holds, for each setting, the instrument as it is believed to be and as it is."""

    scenes: Sequence[xr.DataArray]
    pairs: Sequence[tuple[Instrument, Instrument]]
    recipe: Recipe
    reseeds: bool  # whether a seed also draws the mask


def sweep(
    scenes: Sequence[Any],
    instrument: InstrumentLike,
    vary: Grid | None = None,
    perturb: Grid | None = None,
    *,
    recipe: RecipeLike = "default",
    seeds: int = 3,
    folder: str | Path | None = None,
    running: Running | None = None,
) -> xr.Dataset:
    """Score an instrument over a grid of its keys.

    For each setting, scene and seed, a snapshot is simulated, reconstructed and scored.

    Parameters
    ----------
    scenes
        Cubes, as ``simulate`` takes them.
    instrument
        A YAML file, a shipped name, a dictionary of keys, or what ``load_instrument`` gave.
    vary
        The values to try, by dotted key such as ``mask.open``.
    perturb
        The same, for errors that only the simulation knows of. This finds tolerances.
    recipe
        A shipped name, a YAML file, or a dictionary of the same keys.
    seeds
        How often the noise, and any generated mask, is drawn.
    folder
        Where finished runs are recorded, so that they are not made again.
    running
        The workers.

    Returns
    -------
    xarray.Dataset
        ``psnr_db``, ``ssim`` and ``spectral_angle_deg``, with one dimension for each key, and then
        ``scene`` and ``seed``. A failed run is NaN, and ``error`` says why.

    Examples
    --------
    >>> from snapcube.cubes.synthetic import still_life
    >>> scene = still_life(range(400, 701, 10), (32, 32))
    >>> found = snapcube.sweep([scene], "lab-cassi", {"mask.open": [0.3, 0.5]}, recipe="fast")
    >>> found["psnr_db"].dims
    ('mask.open', 'scene', 'seed')
    """
    base, running = load_instrument(instrument), running or Running()
    grid = {**(vary or {}), **{TRUE + key: values for key, values in (perturb or {}).items()}}
    shape = (*map(len, grid.values()), len(scenes), seeds)
    too_many = math.prod(shape) > MOST_RUNS or math.prod(shape[:-2]) > MOST_SETTINGS
    if not grid or min(shape) < 1 or too_many:
        raise InputError(
            f"a sweep takes a key with values, a scene and a seed, and at most {MOST_SETTINGS:,} "
            f"settings and {MOST_RUNS:,} runs. Correct the lists."
        )
    pairs = [_pair(base, dict(zip(grid, each, strict=True))) for each in product(*grid.values())]
    reseeds = not {"mask.seed", f"{TRUE}mask.seed"} & grid.keys()
    study = _Study([*map(as_cube, scenes)], pairs, load_recipe(recipe), reseeds)
    names = _run_names(study, seeds)
    with _journal(folder) as (rows, keep):
        left = [run for run, name in names.items() if name not in rows]
        running.progress(done := len(names) - len(left), len(names))

        def record(run: tuple[int, int, int], outcome: Row | Exception) -> None:
            nonlocal done
            if isinstance(outcome, Exception):
                rows[names[run]] = {"error": str(outcome)}
            else:
                keep(names[run], outcome)
            running.progress(done := done + 1, len(names))

        with executor_for(running, len(left)) as executor:
            executor.run(partial(_run, study), left, record)

    def gathered(key: str, absent: object, dtype: type) -> tuple[list[str], np.ndarray]:
        values = [rows[name].get(key, absent) for name in names.values()]
        return [*grid, "scene", "seed"], np.array(values, dtype).reshape(shape)

    sources = [str(scene.attrs.get("source", n + 1)) for n, scene in enumerate(study.scenes)]
    variables = {key: gathered(key, np.nan, float) for key in SCORES}
    coords: dict[str, Any] = {key: _labels(values) for key, values in grid.items()}
    attrs = {"swept": base.spec.model_dump_json(exclude_defaults=True), "recipe": study.recipe.name}
    coords |= {"scene": sources, "seed": range(seeds)}
    return xr.Dataset(variables | {"error": gathered("error", "", object)}, coords, attrs)


def _pair(base: Instrument, setting: Mapping[str, Any]) -> tuple[Instrument, Instrument]:
    with about(", ".join(f"{key}={value}" for key, value in setting.items())):
        nominal = varied(base, {k: v for k, v in setting.items() if not k.startswith(TRUE)})
        errors = {k.removeprefix(TRUE): v for k, v in setting.items() if k.startswith(TRUE)}
        if errors and nominal.spec.dispersion:  # the detector stays as large as it was built
            errors = {"dispersion.extent_px": nominal.geometry.extent} | errors
        return nominal, varied(nominal, errors) if errors else nominal


def _run_names(study: _Study, seeds: int) -> dict[tuple[int, int, int], str]:
    """A digest of all that each run depends on. A scene that does not suit is refused now."""
    prints = [fingerprint(scene, "") for scene in study.scenes]
    names = {}
    for setting, (nominal, true) in enumerate(study.pairs):
        recipe = resolve_recipe(study.recipe, nominal.spec.kind)
        digests = nominal.digest, true.digest, recipe.digest
        for number, scene in enumerate(study.scenes):
            with about(scene.attrs.get("source", "scene")):
                next(exposures_of(scene, true))
                if true.mask is not None:
                    true.for_scene((scene.shape[-2], scene.shape[-1]))
            for seed in range(seeds):
                facts = [*digests, prints[number], seed, study.reseeds, __version__]
                names[setting, number, seed] = hashlib.sha256(repr(facts).encode()).hexdigest()[:24]
    return names


def _run(study: _Study, run: tuple[int, int, int], on_step: Callable[[], None]) -> Row | Exception:
    (nominal, true), scene, seed = study.pairs[run[0]], study.scenes[run[1]], run[2]
    try:
        on_step()
        if study.reseeds and nominal.spec.mask.pattern:
            nominal, true = (
                varied(each, {"mask.seed": each.spec.mask.seed + seed}) for each in (nominal, true)
            )
        scene = scene.compute(scheduler="synchronous")
        captures, stacked = captures_in(as_variables(simulate(scene, true, seed)), nominal)
        sized = nominal.for_snapshot(captures[0].shape)
        job = Reconstruction(sized, resolve_recipe(study.recipe, sized.spec.kind))
        scores = evaluate(job.in_memory(captures, stacked), scene)
    except (InputError, RuntimeError, MemoryError) as error:
        return WorkError(str(error).partition("\n")[0])
    return {key: scores[key] for key in SCORES if scores[key] is not None}


@contextmanager
def _journal(
    folder: str | Path | None,
) -> Iterator[tuple[dict[str, Row], Callable[[str, Row], None]]]:
    """The runs on record, and what adds one. A line that a killed run cut short is passed over."""
    rows: dict[str, Row] = {}
    if folder is None:
        yield rows, rows.__setitem__
        return
    path = Path(folder, JOURNAL)
    check_writable(path)
    with ExitStack() as stack:
        lock = stack.enter_context(locked(resolved(folder)))
        with reading(path, "a sweep's record"):
            path.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(path.open("a+", encoding="utf-8"))
            file.seek(0)
            whole = (json.loads(line) for line in file if line.endswith("}\n"))
            rows |= {row.pop("run"): row for row in whole}

        def keep(name: str, row: Row) -> None:
            rows[name] = row
            lock.confirm()
            try:
                print("\n" + json.dumps({"run": name, **row}), file=file, flush=True)
            except OSError as error:
                raise WorkError(
                    f"{path}: writing failed ({error}). Make room, and resume."
                ) from error

        yield rows, keep


def _labels(values: Sequence[Any]) -> list[Any]:
    if all(isinstance(value, int | float) for value in values):
        return list(values)
    return [value if isinstance(value, str) else json.dumps(value) for value in values]
