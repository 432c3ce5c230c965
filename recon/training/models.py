"""The models that can be trained, and their options."""

from collections.abc import Mapping
from importlib import import_module

from snapcube.cubes.errors import InputError
from snapcube.cubes.settings import validated
from snapcube.recon.training.loop import Course

# Each is a Course, or settings that make one.
MODELS = {
    "ffdnet": "denoising.COURSE",
    "video": "video.COURSE",
    "spectral": "spectral.COURSE",
    "dictionary": "dictionary.Options",
    "lista": "unrolled.ListaOptions",
    "csc": "filters.Options",
    "acsc": "unrolled.AcscOptions",
    "csc-sr": "upscaling.Options",
}


def course_for(model: str, options: Mapping[str, str]) -> Course:
    module, _, name = MODELS[model].partition(".")
    found = getattr(import_module(f"{__package__}.{module}"), name)
    if not isinstance(found, Course):
        return validated(found, dict(options)).course()  # type: ignore[no-any-return]
    if options:
        raise InputError(f"the model '{model}' has no options. Remove --set.")
    return found
