"""The dictionary prior, with a dictionary that first adapts to the noisy picture."""

from typing import Annotated

from pydantic import Field

from snapcube.cubes.settings import Whole
from snapcube.recon.priors import dictionary


class Spec(dictionary.Spec):
    adapt: Annotated[Whole, Field(ge=0, le=1000)] = 10
