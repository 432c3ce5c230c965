"""Options that several commands take."""

import inspect
import re
import sys
from annotationlib import Format
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from snapcube.cubes.errors import InputError

if TYPE_CHECKING:
    from snapcube.recon.solvers import Prior

Device = Annotated[str, Option(help="A torch device, such as cpu or cuda.")]
Seed = Annotated[int, Option(min=0, max=2**63 - 1, metavar="N", help="Seeds the random numbers.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier output.")]
_ANY_INSTRUMENT = "A YAML file, a shipped name or a mask's file. A capture may hold its own."
InstrumentName = Annotated[str | None, Option("--instrument", "-i", help=_ANY_INSTRUMENT)]
NeededInstrument = Annotated[
    str, Option("--instrument", "-i", help="A YAML file, or a shipped name.")
]
Workers = Annotated[
    int | None, Option(min=1, max=1024, metavar="N", help="Local workers; by default one a core.")
]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this dask cluster.")]
RecipeName = Annotated[str, Option("--recipe", "-r", help="A shipped recipe, or a YAML file.")]
PriorName = Annotated[
    str | None, Option(metavar="MODULE:NAME", help="Your own denoiser, as the prior.")
]
Weights = Annotated[Path | None, Option(help="A weights file, in place of the bundled one.")]

_LAYOUT = {
    "variable": Annotated[str | None, Option(help="The array to read, if a file holds several.")],
    "plane_axis": Annotated[
        int | None, Option(min=-3, max=2, help="The axis that counts planes or snapshots.")
    ],
    "wavelengths": Annotated[
        str | None, Option(metavar="NM", help="Of the planes: FIRST:LAST, a list, or a text file.")
    ],
    "shape": Annotated[str | None, Option(metavar="ROWS,COLUMNS", help="Of raw frames.")],
    "dtype": Annotated[str | None, Option(help="Of raw frames, such as uint16.")],
}


def with_layout(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options that settle what a file leaves open, as its ``layout``."""

    @wraps(command)
    def run(**given: Any) -> None:
        from snapcube.cubes.io.read import Layout

        keys = {key: given.pop(key) for key in _LAYOUT}
        keys["shape"] = _sides(keys["shape"])
        command(Layout(**keys), **given)

    signature = inspect.signature(command, annotation_format=Format.FORWARDREF)
    own = list(signature.parameters.values())[1:]
    keyword = inspect.Parameter.KEYWORD_ONLY
    added = [inspect.Parameter(k, keyword, default=None, annotation=v) for k, v in _LAYOUT.items()]
    run.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in (*own, *added)}
    return run


def _sides(shape: str | None) -> list[int] | None:
    if shape is not None and not re.fullmatch(r"\d{1,9}(\s*[,xX ]\s*\d{1,9}){1,2}", shape.strip()):
        raise InputError(f"--shape {shape}: write rows and columns, as in 512,640.")
    return [*map(int, re.findall(r"\d+", shape))] if shape else None


def pairs(given: list[str] | None, option: str) -> dict[str, str]:
    """Repeated ``KEY=VALUE`` options."""
    found: dict[str, str] = {}
    for text in given or []:
        key, equals, value = text.partition("=")
        key = key.strip().lower().replace("-", "_")
        if not (key and equals) or key in found:
            raise InputError(f"{option} {text}: write KEY=VALUE, once for each key.")
        found[key] = value.strip()
    return found


def imported_prior(name: str | None) -> Prior | None:
    """Import ``module:name`` or ``file.py:name``. The working folder is searched."""
    if name is None:
        return None
    module, _, attribute = name.rpartition(":")
    if not module:
        raise InputError(f"--prior {name}: write MODULE:NAME, as in my_denoiser:denoise.")
    file = Path(module) if module.endswith(".py") else None
    sys.path.insert(0, str((file.parent if file else Path()).absolute()))
    try:
        return getattr(import_module(file.stem if file else module), attribute)  # type: ignore[no-any-return]
    except Exception as error:
        raise InputError(
            f"--prior {name}: cannot be imported ({type(error).__name__}: {error}). Check the name."
        ) from error
