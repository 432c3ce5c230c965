"""A digest of all that determines a user's prior, so that a store is resumed only by the same one.

It covers code, arguments, closures, the globals that the code names, attributes and weights. It
also covers the files and environment variables that any of these name. Installed libraries count
by their version.
"""

import copyreg
import dis
import hashlib
import os
import sys
import sysconfig
import uuid
from collections.abc import Iterator, Mapping
from importlib import import_module
from pathlib import Path, PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

_MOST_OBJECTS = 1_000_000
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_BOOKKEEPING = ("__dict__", "__weakref__", "__doc__", "__slotnames__", "_abc_impl")


def prior_fingerprint(prior: object) -> tuple[str, bool]:
    """The digest, and whether it could be told. If not, it equals no other."""
    try:
        return _Walk().digest(prior).hex()[:16], True
    except Exception:  # whatever an object raises when it is asked for its state
        return uuid.uuid4().hex, False


class _Walk:
    def __init__(self) -> None:
        self.known: dict[int, tuple[object, bytes]] = {}  # holding each object keeps its id its own

    def digest(self, value: object) -> bytes:
        if id(value) not in self.known:
            if len(self.known) > _MOST_OBJECTS:
                raise OverflowError
            self.known[id(value)] = value, b"a cycle"
            digest = hashlib.sha256(type(value).__qualname__.encode())
            for part in self._parts(value):
                digest.update(part if isinstance(part, bytes) else self.digest(part))
                digest.update(b"|")
            self.known[id(value)] = value, digest.digest()
        return self.known[id(value)][1]

    def _parts(self, value: Any) -> Iterator[object]:
        if value is None or value is ... or isinstance(value, int | float | complex | bytes):
            yield repr(value).encode()
        elif isinstance(value, str | PurePath):
            yield from _text(str(value))
        elif isinstance(value, torch.Tensor):
            flat = value.detach().cpu().reshape(-1).contiguous().view(torch.uint8)
            yield from (str((value.dtype, value.shape)).encode(), flat.numpy().tobytes())
        elif isinstance(value, np.ndarray) and value.dtype != object:
            yield from (str((value.dtype, value.shape)).encode(), value.tobytes())
        elif type(value) in (tuple, list):
            yield from value
        elif isinstance(value, set | frozenset):
            yield from sorted(map(self.digest, value))
        elif type(value) is dict or isinstance(value, type(type.__dict__)):
            yield from (part for pair in value.items() for part in pair)
        elif isinstance(value, CodeType):
            yield from (value.co_code, repr(value.co_names).encode(), value.co_consts)
        elif isinstance(value, FunctionType):
            yield from _function(value)
        elif isinstance(value, MethodType):
            yield from (value.__func__, value.__self__)
        elif isinstance(value, staticmethod | classmethod):
            yield value.__func__
        elif isinstance(value, property):
            yield value.fget
        elif isinstance(value, ModuleType):
            yield _library(value.__name__) or Path(str(value.__file__)).read_bytes()
        elif isinstance(value, type):
            yield from _class(value)
        elif isinstance(value, torch.jit.ScriptModule):
            yield from (str(value.inlined_graph).encode(), dict(value.state_dict()))
        else:
            yield from _state(value)


def _text(text: str) -> Iterator[bytes]:
    yield ascii((text, os.environ.get(text) if text.isidentifier() else None)).encode()
    if "." in text and os.path.isfile(text):  # noqa: PTH113 - it takes any text for no file
        with Path(text).open("rb") as file:
            yield hashlib.file_digest(file, "sha256").digest()


def _library(module: str | None) -> bytes:
    """The name and version of an installed module. For a user's own, nothing."""
    package = sys.modules.get(top := (module or "builtins").partition(".")[0])
    file = getattr(sys.modules.get(module or ""), "__file__", None)
    built_in = package is not None and file is None and top != "__main__"
    installed = file and (file.startswith(_LIBRARIES) or "site-packages" in file)
    if built_in or installed or top == "snapcube":
        return f"{module} {getattr(package, '__version__', '')}".encode()
    return b""


def _function(function: FunctionType) -> Iterator[object]:
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    yield from (cells, function.__defaults__, function.__kwdefaults__, dict(vars(function)))
    if library := _library(function.__globals__.get("__name__", "__main__")):
        yield library + function.__qualname__.encode()
        return
    yield function.__code__
    names = sorted(set(_names(function.__code__)))
    # The code may name things in its own module, and in any other of the user's that it reaches.
    spaces: list[Mapping[str, Any]] = [function.__globals__]

    def reach(value: object) -> object:
        own = isinstance(value, ModuleType) and not _library(value.__name__)
        if own and all(vars(value) is not space for space in spaces):
            spaces.append(vars(value))
        return value

    yield from map(reach, cells)
    yield from (reach(import_module(name)) for name in _imports(function.__code__))
    for space in spaces:
        yield from (reach(space[name]) for name in names if name in space and name[:2] != "__")


def _imports(code: CodeType) -> list[str]:
    return [step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME"]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _class(kind: type) -> Iterator[object]:
    if library := _library(kind.__module__):
        yield library + kind.__qualname__.encode()
        return
    yield kind.__bases__
    for name, value in vars(kind).items():
        described = name.startswith(("__dataclass", "__annot", "__module", "__firstlineno"))
        if name not in _BOOKKEEPING and not described and not hasattr(value, "__objclass__"):
            yield from (name.encode(), value)


def _state(value: Any) -> Iterator[object]:
    """What pickling would keep, and what a wrapper wraps."""
    if hasattr(value, "__wrapped__"):
        yield value.__wrapped__
    if isinstance(value, BuiltinFunctionType) and isinstance(value.__self__, ModuleType | None):
        yield f"{value.__module__} {value.__qualname__}".encode()
        return
    reduce = copyreg.dispatch_table.get(type(value))
    state = reduce(value) if reduce else value.__reduce_ex__(4)
    if isinstance(state, str):
        yield state.encode()
    else:
        yield from (list(part) if isinstance(part, Iterator) else part for part in state)
