"""How a recipe names a prior. Each module here that has a ``Spec`` is the prior of its name."""

import pkgutil
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny
from torch import Tensor

from snapcube.cubes.errors import suggestion
from snapcube.cubes.settings import Settings, as_word
from snapcube.recon.solvers import Prior


class PriorSpec(Settings):
    name: str

    def make(self) -> Prior:
        """A new prior, with no state from any earlier solve."""
        raise NotImplementedError

    @classmethod
    def alone(cls, sigma: float) -> dict[str, Any]:
        """The defaults for denoising in one call. Those of the fields suit a step of a solver."""
        return {}

    @property
    def takes_maps(self) -> bool:
        """Whether sigma may be a tensor that broadcasts to the cube."""
        return False

    @property
    def joins_planes(self) -> bool:
        """Whether it uses what the planes have in common, or takes each by itself."""
        return False

    @property
    def guide_recipe(self) -> str | None:
        """If there is one, the prior is made by ``guided_by``, from that recipe's result."""
        return None

    def guided_by(self, guide: Tensor) -> Prior:
        raise NotImplementedError

    @property
    def reach(self) -> int:
        """About how many pixels a whole solve with this prior looks around each pixel."""
        return 16

    @property
    def copies(self) -> int:
        """About how many arrays of the cube's size it holds at once."""
        return 4


@cache
def prior_names() -> list[str]:
    modules = (module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]))
    return [name.replace("_", "-") for name in modules if name != "spec" and "kernels" not in name]


def parse_prior(given: object) -> PriorSpec:
    """A name, a section with ``name`` and options, or a list of priors to apply in turn."""
    if isinstance(given, PriorSpec):
        return given
    if isinstance(given, str):
        given = {"name": given}
    elif isinstance(given, Sequence):
        given = {"name": "chain", "priors": given}
    if not isinstance(given, dict) or "name" not in given:
        raise ValueError(f"a prior needs a 'name'. Choose from: {', '.join(prior_names())}.")
    name = str(as_word(given["name"]))
    if name not in prior_names():
        raise ValueError(f"unknown prior '{name}'. {suggestion(name, prior_names())}")
    spec: type[PriorSpec] = import_module(f"{__package__}.{name.replace('-', '_')}").Spec
    return spec.model_validate({**given, "name": name})


AnyPrior = Annotated[SerializeAsAny[PriorSpec], BeforeValidator(parse_prior)]
