"""Recipes: YAML files that name solvers, priors and schedules."""

from collections.abc import Callable, Mapping
from functools import cache, cached_property
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from snapcube.cubes.errors import InputError, about
from snapcube.cubes.locations import typed
from snapcube.cubes.settings import (
    Amount,
    Positive,
    Real,
    Settings,
    Whole,
    Word,
    either,
    find_settings,
    read_settings,
    validated,
)
from snapcube.recon.priors.spec import AnyPrior
from snapcube.recon.subspace import Subspace

SHIPPED = Path(__file__).parent / "recipes"
_HEAVY = 0.03  # noise, as a share of the scene's peak

# The share of a stage's result that is the estimate from which it began. Two methods err in
# different ways, so their mean is often better than either.
Keep = Annotated[Amount, Field(lt=1)]


class Schedule(Settings):
    """Falls geometrically over the stage's steps, or over the first ``steps`` of them."""

    start: Positive
    stop: Positive
    steps: Annotated[Whole, Field(ge=1)] | None = None


class NoiseResponse(Settings):
    """Sigma grows by ``sigma * noise`` and rho by ``rho * noise^2``. Heavy noise adds ``steps``."""

    sigma: Amount = 0.0
    rho: Amount = 0.0
    steps: Annotated[Whole, Field(ge=0, le=100_000)] = 0


class Iteration(Settings):
    """A stage of plug-and-play steps."""

    solver: Annotated[Literal["gap", "accelerated-gap", "admm"], Word]
    prior: AnyPrior
    steps: Annotated[Whole, Field(ge=1, le=100_000)]
    sigma: Annotated[
        Amount | Schedule, either(lambda given: Schedule if isinstance(given, dict) else None)
    ]
    rho: Amount = 0.0
    momentum: Annotated[Real, Field(ge=0, le=1)] = 0.0
    relaxation: Annotated[Positive, Field(le=2)] = 1.0
    noise: NoiseResponse = Field(default_factory=NoiseResponse)
    tolerance: Amount = 1e-4
    subspace: Subspace | None = None
    when: Annotated[Literal["clean", "noisy"], Word] | None = None
    average: Annotated[Amount, Field(le=1)] = 0.0  # the result is the mean of this share of steps
    keep: Keep = 0.0
    doubt: Positive | None = None  # after a video network: its error, in its views' variances

    def sigmas(self, noise: float) -> list[float]:
        extra, steps = self.noise.sigma * noise, self.steps + self.noise.steps * (noise > _HEAVY)
        if not isinstance(self.sigma, Schedule):
            return [self.sigma + extra] * steps
        falling = min(self.sigma.steps or steps, steps)
        sigmas: list[float] = np.geomspace(
            self.sigma.start + extra, self.sigma.stop + extra, falling
        ).tolist()
        return sigmas + sigmas[-1:] * (steps - falling)

    def runs_at(self, noise: float) -> bool:
        return self.when != ("clean" if noise > _HEAVY else "noisy")

    @property
    def most_steps(self) -> int:
        return self.steps + self.noise.steps

    def rho_at(self, noise: float) -> float:
        return self.rho + self.noise.rho * noise**2

    @property
    def reach(self) -> int:
        return self.prior.reach

    def bytes_per_pixel(self, planes: int) -> int:
        """About the most memory that the stage takes, with the result."""
        if self.subspace:
            return 4 * (3 * planes + (6 + self.prior.copies) * self.subspace.spectra + 30)
        return 4 * ((7 + self.prior.copies) * planes + 20)

    @model_validator(mode="after")
    def _fits_solver(self) -> Self:
        if (self.momentum or self.relaxation != 1) and self.solver != "gap":
            raise ValueError("only the solver gap takes 'momentum' and 'relaxation'. Remove them.")
        if self.solver == "accelerated-gap" and (self.rho or self.noise.rho):
            raise ValueError("accelerated-gap with a rho is admm. Name that solver.")
        return self


class Network(Settings):
    """A stage that runs an unfolded network, averaged over ``views`` mirror images.

    The video network takes more views as long as their stages add up to at most ``passes``.
    """

    solver: Annotated[Literal["video-network", "spectral-network"], Word]
    weights: Path | None = None
    views: Annotated[Whole, Field(ge=1, le=8)] = 1
    passes: Annotated[Whole, Field(ge=1)] | None = None
    keep: Keep = 0.0

    @property
    def most_steps(self) -> int:
        return 1

    @property
    def reach(self) -> int:
        return 32

    def bytes_per_pixel(self, planes: int) -> int:
        return 260 * planes if self.solver == "video-network" else 16 * planes + 850


def _stage_model(given: object) -> type[Iteration | Network]:
    solver = given.get("solver") if isinstance(given, dict) else None
    return Network if "network" in str(solver).lower() else Iteration


Stage = Annotated[Iteration | Network, either(_stage_model)]
Stages = Annotated[tuple[Stage, ...], Field(min_length=1, max_length=64)]


class Recipe(Settings):
    """Stages run in turn, after those of the recipe that this one ``follows``.

    The list for the instrument's own kind is preferred to ``spectral``, and that to ``stages``.
    """

    name: str = "unnamed"
    description: str = ""
    follows: str | None = None
    for_own_prior: str | None = None  # the recipe that serves instead, when a user brings a prior
    stages: Stages | None = None
    spectral: Stages | None = None
    sd_cassi: Stages | None = None
    dd_cassi: Stages | None = None
    video: Stages | None = None
    start: Annotated[Literal["plain", "zero", "published"], Word] = "plain"
    peak: Positive | None = None
    estimate_dark: bool = True
    drop_hot_pixels: bool = True

    @cached_property
    def as_json(self) -> str:
        return self.model_dump_json(exclude_none=True)

    def stages_for(self, kind: str) -> tuple[Iteration | Network, ...]:
        stages = (
            getattr(self, kind.replace("-", "_"))
            or (kind != "video" and self.spectral)
            or self.stages
            or ()
        )
        first = stages[0].solver if stages else None
        if self.follows and first != "video-network":  # which has no use for an earlier estimate
            stages = load_recipe(self.follows).stages_for(kind) + stages
        if all(isinstance(stage, Iteration) and stage.when for stage in stages):
            raise InputError(
                f"the recipe '{self.name}' has no stage that always runs for {kind}. Choose "
                "another, or add one."
            )
        if first == ("spectral-network" if kind == "video" else "video-network"):
            raise InputError(
                f"the recipe '{self.name}' has a {first}, which cannot serve {kind}. Choose "
                "another."
            )
        return stages

    def resolved(self, kind: str) -> "Recipe":
        """The same recipe for one kind of instrument, as a single list that refers to no other."""
        lists = dict.fromkeys(("follows", "spectral", "sd_cassi", "dd_cassi", "video"))
        settings = {key: getattr(self, key) for key in Recipe.model_fields}
        return Recipe.model_validate({**settings, **lists, "stages": self.stages_for(kind)})

    def with_weights(self, path: Path) -> "Recipe":
        """A resolved recipe with this file for its unfolded network, or else for its priors."""
        changed = self.model_dump()
        networks = [stage for stage in changed["stages"] if "views" in stage]
        for stage in networks:
            stage["weights"] = path
        changed = changed if networks else map_weights(changed, lambda _: path)
        if not networks and changed == self.model_dump():
            raise InputError(
                f"the recipe '{self.name}' has no network to take {path}. Choose one that has."
            )
        return validated(Recipe, changed)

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
    return _read(
        find_settings(source if isinstance(source, str) else Path(source), SHIPPED, "recipe")
    )


@cache
def _shipped(name: str) -> Recipe:
    return _read(SHIPPED / f"{name}.yaml")


def _read(path: Path) -> Recipe:
    settings = map_weights(
        read_settings(path),
        lambda file: file and path.absolute().parent / typed(str(file)),
    )
    with about(path):
        return validated(Recipe, {"name": path.stem, **settings})


def weights_in(recipe: Recipe) -> list[Path]:
    """The weights files that the recipe names itself."""
    found: list[Any] = []
    if "weights" in recipe.as_json:
        map_weights(recipe.model_dump(), found.append)
    return [path for path in found if path]


def map_weights(settings: Any, change: Callable[[object], object]) -> Any:
    if isinstance(settings, list | tuple):
        return type(settings)(map_weights(each, change) for each in settings)
    if not isinstance(settings, dict):
        return settings
    return {
        key: change(value) if key == "weights" else map_weights(value, change)
        for key, value in settings.items()
    }
