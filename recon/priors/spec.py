"""How a recipe names a prior. A new one is a ``PriorSpec`` here, and a line in ``PRIORS``."""

from collections.abc import Sequence
from importlib import import_module
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, SerializeAsAny
from torch import Tensor

from snapcube.cubes.errors import suggestion
from snapcube.cubes.settings import Settings, as_word
from snapcube.recon.solvers import Prior

# A prior is named, not imported, so that a recipe costs only the imports of its own.
PRIORS = {
    "acsc": "learned.AcscSpec",
    "across": "combined.AcrossSpec",
    "chain": "combined.ChainSpec",
    "csc": "learned.CscSpec",
    "dictionary": "dictionary.DictionarySpec",
    "diffusion": "diffusion.Diffusion",
    "ffdnet": "learned.FFDNetSpec",
    "frozen": "frozen.FrozenSpec",
    "fusion": "combined.FusionSpec",
    "group-sparse": "dictionary.GroupSparseSpec",
    "guided": "guided.GuidedSpec",
    "ksvd": "dictionary.KsvdSpec",
    "nltt": "low_rank.NlttSpec",
    "piecewise": "piecewise.Piecewise",
    "tv": "tv.TvSpec",
    "wnnm": "low_rank.WnnmSpec",
}


class Traits(NamedTuple):
    """What the rest of snapcube needs to know of a prior."""

    reach: int = 16  # about how many pixels a whole solve with it looks around each pixel
    copies: int = 4  # about how many arrays of the cube's size it holds at once
    takes_maps: bool = False  # whether sigma may be a tensor that broadcasts to the cube
    joins_planes: bool = False  # whether it uses what the planes have in common
    guide: str | None = None  # a recipe, from whose result ``guided_by`` makes the prior


class PriorSpec(Settings):
    """A prior's keys in a recipe. They make the prior, a function ``(cube, sigma) -> cube``.

    Attributes
    ----------
    name
        The prior's name.
    """

    name: str

    def make(self) -> Prior:
        """A new prior, with no state from any earlier solve."""
        raise NotImplementedError

    def guided_by(self, guide: Tensor) -> Prior:
        """The same, for a prior that has a guide."""
        raise NotImplementedError

    @classmethod
    def alone(cls, sigma: float) -> dict[str, Any]:
        """The defaults for denoising in one call. Those of the fields suit a step of a solver."""
        return {}

    @property
    def traits(self) -> Traits:
        return Traits()


def prior_class(name: str) -> type[PriorSpec]:
    """The keys of the prior that is called ``name``."""
    if name not in PRIORS:
        raise ValueError(f"unknown prior '{name}'. {suggestion(name, PRIORS)}")
    module, _, spec = PRIORS[name].partition(".")
    return getattr(import_module(f"{__package__}.{module}"), spec)  # type: ignore[no-any-return]


def parse_prior(given: object) -> PriorSpec:
    """A name, a section with ``name`` and options, or a list of priors to apply in turn."""
    if isinstance(given, PriorSpec):
        return given
    if isinstance(given, str):
        given = {"name": given}
    elif isinstance(given, Sequence):
        given = {"name": "chain", "priors": given}
    if not isinstance(given, dict) or "name" not in given:
        raise ValueError(f"a prior needs a 'name'. Choose from: {', '.join(PRIORS)}.")
    name = str(as_word(given["name"]))
    return prior_class(name).model_validate({**given, "name": name})


AnyPrior = Annotated[SerializeAsAny[PriorSpec], BeforeValidator(parse_prior)]
