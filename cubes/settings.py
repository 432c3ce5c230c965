"""Read YAML settings strictly, and explain what is wrong with them."""

import re
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, ClassVar

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from snapcube.cubes.errors import InputError, about, reading, suggestion
from snapcube.cubes.io.paths import note_read
from snapcube.cubes.tables import parse_list

MAX_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_NODES = 20_000  # with every alias expanded

_ENTRY = re.compile(r"^(\s*(?:- +)?[A-Za-z][\w-]+)(?: *= *|:(?=[^\s/\\]))")
# An entry, the start of a document, or a key and its value with the colon forgotten.
_NO_TITLE = re.compile(r"""\s*(["']?[\w -]+["']?\s*:(\s|$)|[{%]|---\s*$|[a-z_]+ +\S+\s*$)""")


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


def as_word(value: object) -> object:
    """``SD_CASSI`` and ``Blue Noise`` become ``sd-cassi`` and ``blue-noise``."""
    return re.sub(r"[\s_]+", "-", value.strip().lower()) if isinstance(value, str) else value


def _as_numbers(value: object) -> object:
    """``450; 500`` and ``[450 500]``, which YAML reads as text, become lists."""
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], str):
        value = value[0]
    return parse_list(value) if isinstance(value, str) else value


Word = BeforeValidator(as_word)
Numbers = BeforeValidator(_as_numbers)
Whole = Annotated[int, BeforeValidator(_not_a_flag)]
Real = Annotated[float, BeforeValidator(_not_a_flag)]
Positive = Annotated[Real, Field(gt=0)]
Amount = Annotated[Real, Field(ge=0)]


class Settings(BaseModel):
    """A section of a settings file. An unknown key is an error, and an empty one is absent."""

    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )
    shorthand: ClassVar[str | None] = None  # the key for which a bare word or path stands

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: object) -> object:
        if isinstance(given, str) and cls.shorthand:
            given = {cls.shorthand: given}
        if not isinstance(given, dict):
            return given
        given = {str(key).replace("-", "_"): value for key, value in given.items()}
        for key in given:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {suggestion(str(key), cls.model_fields)}")
        return {key: value for key, value in given.items() if value is not None}


def either(choose: Callable[[Any], type[BaseModel] | None]) -> BeforeValidator:
    """Validate a union by the one model that ``choose`` picks, so that errors speak of it alone."""

    def check(value: object) -> object:
        model = None if isinstance(value, BaseModel) else choose(value)
        return value if model is None else model.model_validate(value)

    return BeforeValidator(check)


def validated[Model: BaseModel](model: type[Model], given: object) -> Model:
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise InputError(_explained(error.errors()[0])) from None


def read_settings(path: Path) -> dict[str, Any]:
    """The keys of a YAML file, in lower case with underscores."""
    note_read(path)
    with reading(path, "YAML"), path.open("rb") as file:
        text = file.read(MAX_BYTES + 1)
    with about(path):
        if len(text) > MAX_BYTES:
            raise InputError(f"is over {MAX_BYTES // 1024} KiB. Keep arrays in files of their own.")
        with reading(path, "UTF-8 text"):
            settings = parse_value(_as_typed(yaml.reader.Reader(text).prefix(MAX_BYTES)), path)
        if not isinstance(settings, dict):
            raise InputError("holds no settings. Write them as 'key: value' lines.")
        return settings


def parse_value(text: str | bytes, source: object) -> Any:
    """Any YAML value, such as one that was typed on the command line."""
    with about(source):
        try:
            return yaml.load(text, _Loader)
        except (yaml.YAMLError, ValueError) as error:
            raise _unparsed(error) from None


def find_settings(name: str | PathLike[str], shipped: Path, kind: str) -> Path:
    """The file at ``name``, or else the shipped one that has this name."""
    known = {path.stem: path for path in sorted(shipped.glob("*.yaml"))}
    if Path(name).is_file():
        return Path(name)
    if isinstance(name, str) and as_word(name) in known:
        return known[str(as_word(name))]
    hint = "Check the path." if Path(name).suffix else suggestion(str(name), known)
    raise InputError(f"{name}: no such file or shipped {kind}. {hint}")


def _as_typed(text: str) -> str:
    """YAML from what people type: a title, tabs, ``key = value`` or ``key:value``.

    Only what YAML would refuse, or would read as one long word, is changed. Lines keep their
    numbers.
    """
    lines, begun, tab = [], False, min(map(len, re.findall(r"(?m)^ +(?=\w)", text)), default=2)
    text_within = None  # the indentation of a key whose text may run on over deeper lines
    for line in re.split(r"\r\n?|\n", text.rstrip("\0").lstrip("\ufeff")):
        line = line.replace("\xa0", " ").expandtabs(tab)
        indent = len(line) - len(line.lstrip())
        if text_within is None or (line.strip() and indent <= text_within):
            line = _ENTRY.sub(r"\1: ", line)
            text_within = indent if re.match(r"\s*[\w-]+: +[^\s#&{\[]", line) else None
        begun = begun or bool(_NO_TITLE.match(line))
        lines.append(line if begun else "")
    return "\n".join(lines)


def _explained(error: ErrorDetails) -> str:
    steps = [step for step in error["loc"] if not re.search(r"\[|^[A-Z]|^(float|int)$", str(step))]
    key = ".".join(str(step + 1) if isinstance(step, int) else step for step in steps)
    if error["type"] == "missing":
        return f"the key '{key}' is missing. Add it."
    if error["type"] == "value_error":
        cause = str(error["ctx"]["error"])
    elif error["type"] == "model_type":
        cause = f"should hold keys, as in {{key: value}}, but is {error['input']!r:.60}."
    else:
        cause = f"{error['msg'].removeprefix('Input ')}, but is {error['input']!r:.60}."
    return f"{key}: {cause}" if key else cause


def _unparsed(error: Exception) -> InputError:
    if isinstance(error, InputError):
        return error
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        cause = f"line {error.problem_mark.line + 1}: {error.problem}"
        remedy = "Write 'key: value' lines, indent with spaces, and start a title with #."
    else:
        cause, remedy = str(error).partition("\n")[0], "Save it as plain UTF-8 text."
    return InputError(f"is not valid YAML ({cause}). {remedy}")


class _Loader(yaml.SafeLoader):
    """YAML 1.2's plain values (``1e-3`` is a number, ``010`` is ten, ``on`` is text), bounded."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def __init__(self, stream: bytes) -> None:
        super().__init__(stream)
        self.depth = self.nodes = 0
        self.sizes: dict[int, int] = {}

    def fetch_flow_collection_start(self, token: Any) -> None:
        self.check(self.flow_level)  # the scanner runs ahead of the composer, in quadratic time
        super().fetch_flow_collection_start(token)

    def compose_node(self, parent: Any, index: Any) -> Any:
        before, alias = self.nodes, self.check_event(yaml.AliasEvent)
        self.depth += 1
        self.check(self.depth)
        node = super().compose_node(parent, index)
        self.depth -= 1
        self.nodes += self.sizes.get(id(node), MAX_NODES) if alias else 1
        self.sizes.setdefault(id(node), self.nodes - before)
        self.check(self.depth)
        return node

    def check(self, depth: int) -> None:
        if depth > MAX_DEPTH or self.nodes > MAX_NODES:
            raise InputError(
                f"is past the limits of {MAX_DEPTH} levels and {MAX_NODES:,} values, counting "
                "aliases. Simplify it."
            )

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        mapping: dict[str, object] = {}
        for key_node, value_node in node.value:
            key = str(as_word(str(self.construct_object(key_node)))).replace("-", "_")
            if key in mapping:
                line = key_node.start_mark.line + 1
                raise InputError(f"line {line}: the key '{key}' is repeated. Keep one of them.")
            mapping[key] = self.construct_object(value_node, deep=True)
        return mapping


for _tag, _pattern in {
    "null": r"~|null|",
    "bool": r"true|false",
    "int": r"[-+]?[0-9]+",
    "float": r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?",
}.items():
    _Loader.add_implicit_resolver(
        f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$", re.I), None
    )
_Loader.add_constructor("tag:yaml.org,2002:int", lambda _, node: int(node.value))
