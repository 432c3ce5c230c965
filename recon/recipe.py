"""Recipes: YAML files that name solvers, priors and schedules, and their resolution for one use."""

import hashlib
import json
from collections.abc import Callable, Mapping
from functools import cache, cached_property, lru_cache
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import Field, PrivateAttr, model_validator

from snapcube.cubes.errors import InputError, about, suggestion
from snapcube.cubes.io.paths import typed
from snapcube.cubes.settings import (
    Positive,
    Settings,
    Word,
    as_word,
    either,
    find_settings,
    read_settings,
    validated,
)
from snapcube.recon.finish import Finish
from snapcube.recon.networks.weights import BUNDLED, file_digest
from snapcube.recon.solvers import SOLVERS, Prior
from snapcube.recon.stages import Iteration, Needs
from snapcube.recon.unfolded import NETWORKS, Network
from snapcube.sim.runtime import usual_defaults

KINDS = ("sd-cassi", "dd-cassi", "video", "other")
SHIPPED = Path(__file__).parent / "recipes"


def _stage_model(given: object) -> type[Iteration | Network]:
    solver = as_word(given.get("solver", "gap")) if isinstance(given, dict) else "gap"
    if not isinstance(solver, str) or solver not in SOLVERS | NETWORKS:
        raise ValueError(
            f"unknown solver '{solver}'. {suggestion(str(solver), SOLVERS | NETWORKS)}"
        )
    return NETWORKS.get(solver, Iteration)


Stage = Annotated[Iteration | Network, either(_stage_model)]
Stages = Annotated[tuple[Stage, ...], Field(min_length=1, max_length=64)]


class Recipe(Settings):
    """The keys at the top of a recipe file.

    The list for the instrument's own kind is preferred to ``spectral``, and that to ``stages``.

    Attributes
    ----------
    name
        By default it is the file's own.
    description
        Any text.
    follows
        A shipped recipe whose stages run first.
    for_own_prior
        The recipe that serves instead, when the user brings a prior.
    stages
        The stages, for any kind of instrument.
    spectral
        The stages for both dispersers.
    sd_cassi, dd_cassi, video
        The stages for that kind.
    other
        The stages for an operator of your own. Without this or ``stages``, it takes ``video``.
    finish
        What follows the stages, for both dispersers. By default it is that of ``follows``.
    start
        The first estimate: a grey cube that fits the snapshot, zero, or H'y as in published
        scripts.
    peak
        The scene's brightest value. By default it is estimated.
    estimate_dark
        Whether to estimate a dark level that the detector does not declare.
    drop_hot_pixels
        Whether to leave out pixels that stand out in a way that light cannot.
    """

    name: str = "unnamed"
    description: str = ""
    follows: str | None = None
    for_own_prior: str | None = None
    stages: Stages | None = None
    spectral: Stages | None = None
    sd_cassi: Stages | None = None
    dd_cassi: Stages | None = None
    video: Stages | None = None
    other: Stages | None = None
    finish: Finish | None = None
    start: Annotated[Literal["plain", "zero", "published"], Word] = "plain"
    peak: Positive | None = None
    estimate_dark: bool = True
    drop_hot_pixels: bool = True

    _kind: str | None = PrivateAttr(None)
    _prior: Prior | None = PrivateAttr(None)

    @property
    def kind(self) -> str | None:
        """The kind of instrument that it was resolved for, if it has been."""
        return self._kind

    @property
    def prior(self) -> Prior | None:
        """The user's own prior that it was resolved with, if any."""
        return self._prior

    @cached_property
    def attrs(self) -> dict[str, str]:
        """The record that a result keeps."""
        attrs = {"recipe": self.model_dump_json(exclude_none=True)}
        if self.prior:
            named = self.prior if hasattr(self.prior, "__qualname__") else type(self.prior)
            attrs["prior"] = f"{named.__module__}:{named.__qualname__}"
        return attrs

    @property
    def digest(self) -> str:
        """Changes with its settings and with the weights that it may use, wherever they lie."""
        settings = self.model_dump(mode="json", exclude={"name", "description"})
        settings = _map_weights(settings, lambda file: file and file_digest(Path(str(file))))
        ours = [file_digest(path) for path in sorted(BUNDLED.glob("*.safetensors"))]
        return hashlib.sha256(json.dumps([settings, ours]).encode()).hexdigest()[:16]

    def needs(self, planes: int) -> Needs:
        """What a resolved recipe takes. For a user's prior, the reach is a generous guess."""
        parts = [*(self.stages or ()), *filter(None, [self.finish])]
        steps, reach, sizes, guides = zip(*(s.needs(planes) for s in parts), strict=True)
        guiding = (resolve_recipe(name, str(self.kind)) for name in set(chain(*guides)))
        total = sum(steps) + sum(each.needs(planes).steps for each in guiding)
        return Needs(total, 48 if self.prior else max(reach), max(sizes))

    @property
    def local_px(self) -> int | None:
        """The side of the tiles that its stages ask for, each with its own spectral bases."""
        spaces = [stage.subspace for stage in self.stages or ()]
        return min((space.local_px for space in spaces if space and space.local_px), default=None)

    @cached_property
    def pilot(self) -> Recipe | None:
        """The first stages, as far as they find the spectra that a capture's tiles can share."""
        spaces = enumerate(stage.subspace for stage in self.stages or ())
        fitted = [at for at, space in spaces if at and space and space.fit and not space.learn]
        if not fitted or self.local_px or not self.stages:
            return None
        last = self.stages[fitted[-1]].model_copy(update={"steps": 1, "when": None})
        return self.model_copy(
            update={"stages": (*self.stages[: fitted[-1]], last), "finish": None}
        )

    @property
    def last_finish(self) -> Finish | None:
        """Its own finish, or else that of the recipe that it follows."""
        return self.finish or (load_recipe(self.follows).last_finish if self.follows else None)

    def stages_for(self, kind: str) -> tuple[Iteration | Network, ...]:
        """All the stages that run for this kind of instrument."""
        spectral = kind.endswith("cassi") and self.spectral
        stages = getattr(self, kind.replace("-", "_")) or spectral or self.stages
        stages = stages or (kind == "other" and self.video) or ()
        if self.follows and (not stages or isinstance(stages[0], Iteration) or stages[0].refines):
            stages = load_recipe(self.follows).stages_for(kind) + stages
        if all(isinstance(stage, Iteration) and stage.when for stage in stages):
            raise InputError(
                f"the recipe '{self.name}' has no stage that always runs for {kind}. Choose "
                "another, or add one."
            )
        if unfit := [s.solver for s in stages if isinstance(s, Network) and kind not in s.kinds]:
            raise InputError(
                f"the recipe '{self.name}' has a {unfit[0]}, which cannot serve the kind '{kind}'. "
                "Choose another."
            )
        return stages

    @model_validator(mode="after")
    def _follows_a_shipped_one(self) -> Self:
        if self.follows and self.follows not in shipped_recipes():
            raise ValueError(f"follows: choose from {', '.join(shipped_recipes())}.")
        return self


RecipeLike = Recipe | str | PathLike[str] | Mapping[str, Any]


def shipped_recipes() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.yaml"))


def load_recipe(source: RecipeLike) -> Recipe:
    """The recipe in a YAML file, a dictionary of the same keys, or a shipped one by name."""
    if isinstance(source, Recipe):
        return source
    if isinstance(source, Mapping):
        return validated(Recipe, dict(source))
    if not isinstance(source, str | PathLike):
        raise InputError(
            f"a recipe is a name, a YAML file or a dictionary, but this is {source!r:.60}. Pass a "
            "denoiser (cube, sigma) -> cube as prior=."
        )
    if source in shipped_recipes():
        return _shipped(source)
    return _read(find_settings(source, SHIPPED, "recipe"))


@usual_defaults()
def resolve_recipe(
    source: RecipeLike, kind: str, prior: Prior | None = None, weights: str | Path | None = None
) -> Recipe:
    """The recipe as one list of stages for this kind of instrument, with the user's own parts.

    Its weights files have been read, so a bad one is reported before any work is done.
    """
    recipe = load_recipe(source)
    if prior is None and weights is None:
        if recipe.kind == kind:
            return recipe
        if '"weights"' not in recipe.attrs["recipe"]:  # a user's file may change between calls
            return _resolved_once(recipe, kind)
    if prior is not None and not callable(prior):
        raise InputError(f"a prior is a function (cube, sigma) -> cube, but this is {prior!r:.60}.")
    recipe = recipe if prior is None else load_recipe(recipe.for_own_prior or recipe)
    return _resolved(recipe, kind, prior, weights)


def _resolved(
    given: Recipe, kind: str, prior: Prior | None = None, weights: str | Path | None = None
) -> Recipe:
    keys = {key: getattr(given, key) for key in Recipe.model_fields}
    lists = dict.fromkeys(["follows", "spectral", *(each.replace("-", "_") for each in KINDS)])
    keys["finish"] = given.last_finish if kind.endswith("cassi") else None
    recipe = Recipe.model_validate({**keys, **lists, "stages": given.stages_for(kind)})
    recipe = recipe if weights is None else _with_weights(recipe, Path(weights).absolute())
    for stage in recipe.stages or ():
        if prior is not None and (isinstance(stage, Network) or stage.subspace):
            raise InputError(
                f"the recipe '{recipe.name}' has a network or a subspace, so its prior cannot be "
                "replaced. Use 'pnp'."
            )
        if isinstance(stage, Network):
            stage.network(torch.device("cpu"))
        elif name := stage.prior.traits.guide:
            stages = load_recipe(name).stages_for(kind)
            if any(isinstance(each, Iteration) and each.prior.traits.guide for each in stages):
                raise InputError(
                    f"the recipe '{name}' has a guide, so it cannot be one. Choose another."
                )
        elif prior is None:
            stage.prior.make()
    recipe._kind, recipe._prior = kind, prior
    return recipe


_resolved_once = lru_cache(maxsize=32)(_resolved)


def _with_weights(recipe: Recipe, path: Path) -> Recipe:
    """With this file for its unfolded networks, or else for its priors."""
    changed = recipe.model_dump()
    networks = [stage for stage in changed["stages"] if stage["solver"] in NETWORKS]
    for stage in networks:
        stage["weights"] = path
    changed = changed if networks else _map_weights(changed, lambda _: path)
    if not networks and changed == recipe.model_dump():
        raise InputError(
            f"the recipe '{recipe.name}' has no network to take {path}. Choose another."
        )
    return validated(Recipe, changed)


@cache
def _shipped(name: str) -> Recipe:
    return _read(SHIPPED / f"{name}.yaml")


def _read(path: Path) -> Recipe:
    folder = path.absolute().parent
    settings = _map_weights(read_settings(path), lambda file: file and folder / typed(str(file)))
    with about(path):
        return validated(Recipe, {"name": path.stem, **settings})


def _map_weights(settings: Any, change: Callable[[object], object]) -> Any:
    if isinstance(settings, list | tuple):
        return type(settings)(_map_weights(each, change) for each in settings)
    if not isinstance(settings, dict):
        return settings
    items = settings.items()
    return {k: change(v) if k == "weights" else _map_weights(v, change) for k, v in items}
