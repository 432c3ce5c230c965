"""Write the reference pages from the schema, the parser and the list of public names.

Run ``python docs/generate.py`` after a change to any of these. A test sees that it was run.
"""

import inspect
import json
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from typer.main import get_command

import snapcube
from snapcube.cli import app
from snapcube.recon.priors.spec import PRIORS, PriorSpec, prior_class
from snapcube.recon.recipe import Recipe
from snapcube.recon.training.models import MODELS
from snapcube.sim.curves import Curve
from snapcube.sim.schema import InstrumentSpec

NOTE = "<!-- Written by docs/generate.py. Change the source, and run that. -->"
TITLES = {"ArrayFile": "Frame", "Iteration": "Stage", "Network": "Network stage"}
PLAIN = {int: "whole number", float: "number", str: "text", bool: "true or false", Path: "path"}
SIGNS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}
RETURNED = [
    "sim.instrument.Instrument",
    "sim.instrument.InstrumentOperator",
    "recon.preprocess.Levels",
    "pipelines.execution.batch.Summary",
    "pipelines.check.CheckReport",
    "pipelines.calibration.calibrating.Calibration",
    "pipelines.train.Training",
]
MEMBERS = {
    "Instrument": "operator",
    "InstrumentOperator": "forward, adjoint, cube_shape",
    "CheckReport": "to_json, save",
}
HELPERS = [
    "cubes.synthetic.still_life",
    "cubes.synthetic.moving_life",
    "pipelines.ranking.ranked",
    "pipelines.ranking.sweep_figure",
]


def pages() -> dict[str, str]:
    """The text of each page, by its file's name."""
    made = {"keys.md": keys(), "commands.md": commands(), "api.md": api()}
    return {name: "\n\n".join([NOTE, *parts]) + "\n" for name, parts in made.items()}


def keys() -> Iterator[str]:
    yield "# YAML keys"
    seen: list[type] = []
    yield "## Instrument files"
    yield from sections(InstrumentSpec, seen)
    yield "## Recipe files"
    yield from sections(Recipe, seen)
    yield "## Priors"
    yield "Write a prior as its name, or as a section with `name` and any of its keys."
    for name in PRIORS:
        yield from sections(prior_class(name), seen, name)
    yield "## Options of `snapcube train`"
    yield "Give each as `--set KEY=VALUE`."
    for name, place in MODELS.items():
        module, _, options = place.partition(".")
        model = getattr(import_module(f"snapcube.recon.training.{module}"), options)
        yield from sections(model, seen, f"train {name}") if model.model_fields else ()


def sections(model: Any, seen: list[type], heading: str = "") -> Iterator[str]:
    """The model's table, and then those of the sections that its keys hold."""
    seen.append(model)
    yield f"### {heading or title(model)}"
    yield markdown(inspect.cleandoc(model.__doc__).partition("\nAttributes\n")[0].strip())
    if model.shorthand:
        yield f"In place of the section, you may write only the value of `{model.shorthand}`."
    meanings, inner, rows = meanings_of(model), list[type](), []
    for key, field in model.model_fields.items():
        if key != "name" or not issubclass(model, PriorSpec):
            value = described(field.rebuild_annotation(), inner)
            rows.append((f"`{key}`", value, default_of(field), meanings[key]))
    yield table(("Key", "Value", "Default", "Meaning"), rows)
    for each in inner:
        yield from sections(each, seen) if each not in seen else ()


def meanings_of(model: type) -> dict[str, str]:
    """From the Attributes of the docstrings of the model and of its bases."""
    found = {}
    for base in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        text = inspect.cleandoc(base.__doc__ or "").partition("\nAttributes\n----------\n")[2]
        for names, meaning in re.findall(r"^(\S.*)\n((?: .*\n?)+)", text, re.M):
            found |= dict.fromkeys(names.split(", "), markdown(" ".join(meaning.split())))
    return found


def described(kind: Any, inner: list[type]) -> str:
    """A type in words. The sections that it names are added to ``inner``."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        marks = [m for each in arguments[1:] for m in getattr(each, "metadata", [each])]
        limits = [f"{SIGNS[k]} {getattr(m, k):g}" for m in marks for k in SIGNS if hasattr(m, k)]
        return " ".join([described(arguments[0], inner), ", ".join(limits)]).strip()
    if origin in (Union, UnionType):
        return ", or ".join(described(each, inner) for each in arguments if each is not NoneType)
    if origin is Literal:
        return ", ".join(f"`{each}`" for each in arguments)
    if origin is tuple:
        count = "" if arguments[-1] is ... else f" {len(arguments)}"
        return f"list of{count}: {described(arguments[0], inner)}".replace("of:", "of")
    if issubclass(kind, PriorSpec):
        return "[prior](#priors)"
    if issubclass(kind, BaseModel):
        inner.append(kind := Curve if issubclass(kind, Curve) else kind)
        return f"[{title(kind).lower()}](#{title(kind).lower().replace(' ', '-')})"
    return PLAIN[Path if issubclass(kind, Path) else kind]


def title(model: type) -> str:
    words = re.findall("[A-Z][a-z]+", model.__name__.removesuffix("Spec"))
    return TITLES.get(model.__name__, " ".join(words).capitalize())


def default_of(field: FieldInfo) -> str:
    if field.is_required():
        return "needed"
    absent = field.default_factory or field.default in (None, (), "")
    return "" if absent else f"`{json.dumps(field.default).strip(chr(34))}`"


def commands() -> Iterator[str]:
    yield "# Commands"
    yield "The exit status is 0 if all was done, 1 for a failure or mismatch, and 2 for bad input."
    for name, command in get_command(app).commands.items():
        given = [each for each in command.params if not each.hidden]
        arguments = [each for each in given if each.param_type_name == "argument"]
        words = [each.name.upper() + "..." * (each.nargs < 0) for each in arguments]
        yield f"## {name}"
        yield f"```text\nsnapcube {' '.join([name, *words])} [OPTIONS]\n```"
        yield inspect.cleandoc(command.help)
        yield table(("Argument or option", "Default", "Meaning"), [*map(parameter_row, given)])


def parameter_row(given: Any) -> tuple[str, str, str]:
    if given.param_type_name == "argument":
        name = f"`{given.name.upper()}`"
    else:
        name = ", ".join(f"`{each}`" for each in given.opts + given.secondary_opts)
        name += f" {given.metavar}" if given.metavar else ""
    absent = given.default is None or given.default is False
    default = "needed" if given.required else "" if absent else f"`{given.default}`"
    kind = given.type_descriptor.annotation
    choices = described(kind, []) if get_origin(kind) is Literal else ""
    if not given.help:
        raise ValueError(f"{given.name} has no help")
    return name, default, given.help + (f" One of {choices}." if choices else "")


def api() -> Iterator[str]:
    yield "# Python reference"
    yield "The examples take `import snapcube`, `import numpy as np` and `import torch` as given."
    public = {name: getattr(snapcube, name) for name in sorted(snapcube.__all__)}
    groups = {
        "Functions": [name for name, each in public.items() if not inspect.isclass(each)],
        "Classes": [name for name, each in public.items() if inspect.isclass(each)],
        "What the functions return": RETURNED,
        "Helpers": HELPERS,
    }
    for heading, names in groups.items():
        yield f"## {heading}"
        lines = []
        for name in names:
            own = name.rpartition(".")[2]
            lines.append(f".. auto{'class' if own[0].isupper() else 'function'}:: snapcube.{name}")
            lines += [f"   :members: {MEMBERS[own]}"] if own in MEMBERS else []
        yield "\n".join(["```{eval-rst}", *lines, "```"])


def table(heads: tuple[str, ...], rows: list[Any]) -> str:
    lines = [heads, ["---"] * len(heads), *rows]
    return "\n".join("| " + " | ".join(c.replace("|", r"\|") for c in row) + " |" for row in lines)


def markdown(text: str) -> str:
    return text.replace("``", "`")


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
