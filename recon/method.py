"""A method: a recipe that is settled for one kind of instrument, with the user's own parts."""

import copy
import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import torch
from torch import Tensor

from snapcube.cubes.errors import InputError, WorkError, size_text
from snapcube.recon.convergence.declared import Bounds
from snapcube.recon.data import DataTerm
from snapcube.recon.driver import Driver
from snapcube.recon.networks.weights import BUNDLED, file_digest
from snapcube.recon.recipe import (
    Iteration,
    Network,
    Recipe,
    RecipeLike,
    load_recipe,
    map_weights,
    weights_in,
)
from snapcube.recon.solvers import Prior
from snapcube.recon.stages import Watch, run_stages
from snapcube.recon.unfolded import check_weights
from snapcube.sim.compound import Camera
from snapcube.sim.usual_torch import usual_defaults


@dataclass(frozen=True, eq=False)
class Method:
    recipe: Recipe
    kind: str
    prior: Prior | None = None

    @property
    def stages(self) -> Sequence[Iteration | Network]:
        return self.recipe.stages or ()

    @property
    def steps(self) -> int:
        return sum(stage.most_steps for stage in self.stages)

    @property
    def reach(self) -> int:
        """How far around a pixel the solve looks. For a user's prior, this is a generous guess."""
        return 48 if self.prior else max(stage.reach for stage in self.stages)

    def bytes_per_pixel(self, planes: int) -> int:
        return max(stage.bytes_per_pixel(planes) for stage in self.stages)

    @cached_property
    def attrs(self) -> dict[str, str]:
        """The record that a result keeps."""
        attrs = {"recipe": self.recipe.as_json}
        if self.prior:
            named = self.prior if hasattr(self.prior, "__qualname__") else type(self.prior)
            attrs["prior"] = f"{named.__module__}:{named.__qualname__}"
        return attrs

    @property
    def digest(self) -> str:
        """Changes with the recipe's settings and the weights that it may use, wherever they lie."""
        settings = self.recipe.model_dump(mode="json", exclude={"name", "description"})
        settings = map_weights(settings, lambda file: file and file_digest(Path(str(file))))
        ours = [file_digest(path) for path in sorted(BUNDLED.glob("*.safetensors"))]
        return hashlib.sha256(json.dumps([settings, ours]).encode()).hexdigest()[:16]

    def solve(
        self,
        data: DataTerm[Camera],
        driver: Driver,
        wavelengths: Sequence[float],
        watch: Watch | None = None,
    ) -> Tensor:
        prior = None if self.prior is None else Checked(afresh(self.prior))
        with torch.no_grad():
            return run_stages(
                data, self.recipe, driver, self.kind, wavelengths, prior, watch
            ).cube()

    @property
    def local_px(self) -> int | None:
        spaces = [stage.subspace for stage in self.stages if isinstance(stage, Iteration)]
        return min((space.local_px for space in spaces if space and space.local_px), default=None)

    @cached_property
    def scout(self) -> "Method | None":
        """The part of the method that finds what its bases are fitted to, if tiles share that."""
        fitted = [
            index
            for index, stage in enumerate(self.stages)
            if index and isinstance(stage, Iteration) and (space := stage.subspace)
            if space.fit and not space.learn
        ]
        if not fitted or self.local_px:
            return None
        *earlier, last = self.stages[: fitted[-1] + 1]
        stages = (*earlier, last.model_copy(update={"steps": 1, "when": None}))
        return Method(self.recipe.model_copy(update={"stages": stages}), self.kind)


@dataclass(frozen=True)
class Checked:
    """A user's prior. It gets a copy, may return any array, and is blamed for its faults."""

    prior: Prior

    def __getattr__(self, name: str) -> object:
        """The bounds that it declares."""
        if name not in Bounds._fields:
            raise AttributeError(name)
        return getattr(self.prior, name)

    def __call__(self, cube: Tensor, sigma: float) -> Tensor:
        try:
            result = self.prior(cube.clone(), sigma)
        except Exception as error:
            raise WorkError(f"the prior failed with {type(error).__name__}: {error}") from error
        if getattr(result, "shape", None) != cube.shape:
            found = size_text(result.shape) if hasattr(result, "shape") else type(result).__name__
            raise InputError(
                f"the prior was given {size_text(cube.shape)}, and returned {found}. Return the "
                "same shape."
            )
        return torch.as_tensor(result).to(cube).clone()


def afresh(prior: Prior) -> Prior:
    """A copy for one solve, so that no state passes from one capture to the next.

    A network's weights are shared. A plain function cannot be copied, and stays itself.
    """
    weights = prior.parameters() if isinstance(prior, torch.nn.Module) else ()
    with suppress(Exception):  # it may hold a lock, a session or a device's handle
        return copy.deepcopy(prior, {id(each): each for each in weights})
    with suppress(Exception):
        return copy.copy(prior)
    return prior


@usual_defaults()
def choose_method(
    recipe: RecipeLike, kind: str, prior: Prior | None = None, weights: str | Path | None = None
) -> Method:
    """The method, with its weights files already tried."""
    chosen = load_recipe(recipe)
    if prior is None and weights is None and not weights_in(chosen):
        return _plain_method(chosen, kind)
    if prior is not None:
        chosen = _for_own_prior(chosen, kind, prior)
    chosen = chosen.resolved(kind)
    if weights is not None:
        chosen = chosen.with_weights(Path(weights).absolute())
    return _tried(Method(chosen, kind, prior))


def _for_own_prior(recipe: Recipe, kind: str, prior: Prior) -> Recipe:
    if not callable(prior):
        raise InputError(f"a prior is a function (cube, sigma) -> cube, but this is {prior!r:.60}.")
    recipe = load_recipe(recipe.for_own_prior or recipe)
    if any(isinstance(stage, Network) or stage.subspace for stage in recipe.stages_for(kind)):
        raise InputError(
            f"the recipe '{recipe.name}' has a network or a subspace, so its prior cannot be "
            "replaced. Use 'pnp'."
        )
    return recipe


@lru_cache(maxsize=32)
def _plain_method(recipe: Recipe, kind: str) -> Method:
    return _tried(Method(recipe.resolved(kind), kind))


def _tried(method: Method) -> Method:
    for stage in method.stages:
        if isinstance(stage, Network):
            check_weights(stage)
        elif method.prior is None and stage.prior.guide_recipe:
            load_recipe(stage.prior.guide_recipe)
        elif method.prior is None:
            stage.prior.make()
    return method
