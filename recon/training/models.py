"""The models that can be trained, and their options."""

from collections.abc import Mapping
from importlib import import_module

from snapcube.cubes.errors import InputError, suggestion
from snapcube.cubes.settings import validated
from snapcube.recon.training.course import Course

# Each is a Course, or settings that make one.
MODELS = {
    "ffdnet": "denoising.COURSE",
    "video": "video.Options",
    "spectral": "spectral.COURSE",
    "dictionary": "dictionary.Options",
    "lista": "unrolled.ListaOptions",
    "csc": "filters.Options",
    "acsc": "unrolled.AcscOptions",
    "csc-sr": "upscaling.Options",
}


def course_for(model: str, options: Mapping[str, object]) -> Course:
    if model not in MODELS:
        raise InputError(f"unknown model '{model}'. {suggestion(model, MODELS)}")
    module, _, name = MODELS[model].partition(".")
    found = getattr(import_module(f"{__package__}.{module}"), name)
    if not isinstance(found, Course):
        return validated(found, dict(options)).course()  # type: ignore[no-any-return]
    if options:
        raise InputError(f"the model '{model}' has no options. Remove --set.")
    return found
