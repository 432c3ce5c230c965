"""Local paths and fsspec URLs, handled alike, and the record of what a run has read.

A run never replaces a file that it has read. Every reader calls ``note_read``, and every
replacement passes ``check_unread``. A command is one run, and so is each Python function that
both reads and writes files.
"""

import os
import re
import shutil
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from snapcube.cubes.errors import InputError, reading

Location = str | os.PathLike[str]
# One set for the run, and one for each part of it that has begun and not ended.
_READ: ContextVar[tuple[set[Hashable], ...]] = ContextVar("what has been read", default=())


def is_url(location: Location) -> bool:
    return "://" in str(location)


def filesystem(location: Location) -> tuple[Any, str]:
    import fsspec

    with reading(location, "a URL"):
        system, path = fsspec.url_to_fs(str(location), use_listings_cache=False)
    return system, path


def typed(location: Location) -> str:
    """The place that a user means, who may write ``file://`` or ``~``."""
    text = str(location).removeprefix("file://")
    return text.rstrip("/") if is_url(text) else os.path.expanduser(text)  # noqa: PTH111


def absolute(location: Location) -> str:
    """The same place, as another process would have to name it. A link keeps its own name."""
    if is_url(text := typed(location)):
        return text
    path = Path(text)
    return str(path.resolve() if path.name in ("", "..") else path.parent.resolve() / path.name)


def resolved(location: Location) -> str:
    """The place that any links lead to."""
    return text if is_url(text := typed(location)) else os.path.realpath(text)


def identity(location: Location) -> Hashable:
    """What is equal for every spelling of one file, and for every link to it."""
    try:
        status = os.stat(typed(location))  # noqa: PTH116
    except OSError, ValueError:
        return resolved(location)
    return (status.st_dev, status.st_ino) if status.st_ino else resolved(location)


def join(location: Location, name: str) -> str:
    if not name:
        return str(location)
    return f"{str(location).rstrip('/')}/{name}" if is_url(location) else str(Path(location, name))


def name_of(location: Location) -> str:
    return Path(location).name


def folder_of(location: Location) -> str:
    return str(location).rpartition("/")[0] if is_url(location) else str(Path(location).parent)


def beside(location: Location, name: str) -> str:
    return join(folder_of(location), name)


def suffix(location: Location) -> str:
    return Path(str(location)).suffix.lower()


def exists(location: Location) -> bool:
    if not is_url(location):
        return os.path.exists(location)  # noqa: PTH110 - it takes an overlong name for a missing one
    system, path = filesystem(location)
    with reading(location, "a URL"):
        return bool(system.exists(path))


def names_in(location: Location) -> list[str] | None:
    """The names in a folder, in the order of their numbers, or None for anything but a folder."""
    with reading(location, "a folder"):
        if is_url(location):
            system, path = filesystem(location)
            entries = system.ls(path, detail=False) if system.isdir(path) else None
        else:
            entries = list(Path(location).iterdir()) if Path(location).is_dir() else None
    return None if entries is None else sorted(map(name_of, entries), key=by_number)


def opened(location: Location, mode: str = "rb") -> Any:
    """A binary file. One that is to be written gets its folders."""
    if is_url(location):
        system, path = filesystem(location)
        return system.open(path, mode)
    if "w" in mode:
        Path(location).parent.mkdir(parents=True, exist_ok=True)
    return Path(location).open(mode)


def move(source: Location, target: Location) -> None:
    """Rename a file or a folder. On a disk that is one step, and on an object store a copy."""
    if is_url(source):
        system, path = filesystem(source)
        system.mv(path, filesystem(target)[1], recursive=True)
    else:
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        Path(source).replace(target)


def delete(location: Location) -> None:
    """Remove a file or a whole folder, if it is there."""
    if is_url(location):
        if exists(location):
            system, path = filesystem(location)
            system.rm(path, recursive=True)
    elif Path(location).is_dir() and not Path(location).is_symlink():
        shutil.rmtree(location)
    else:
        Path(location).unlink(missing_ok=True)


def by_number(name: Location) -> tuple[list[str | float], str]:
    """A sort key under which 2 comes before 10, and 450.25 before 450.5."""
    parts = re.split(r"(\d+(?:\.\d+)?)", Path(name).stem.lower())
    return [float(part) if index % 2 else part for index, part in enumerate(parts)], str(name)


@contextmanager
def guarding_reads() -> Iterator[set[Hashable]]:
    """A run, or a part of one. What is left in the set at its end counts for the whole run."""
    outer, own = _READ.get(), set[Hashable]()
    token = _READ.set((*outer, own))
    try:
        yield own
    finally:
        _READ.reset(token)
        if outer:
            outer[-1].update(own)


def note_read(*locations: Location) -> None:
    """A folder stands for all that is in it."""
    for read in _READ.get()[-1:]:
        for location in locations:
            place = Path(resolved(location))
            read.update([identity(location), ("whole", place), ("named", absolute(location))])
            read.update(("holds", folder) for folder in place.parents)


def places_in(read: set[Hashable]) -> tuple[str, ...]:
    """What was read, for a later run to note if it uses the outcome."""
    return tuple(mark[1] for mark in read if isinstance(mark, tuple) and mark[0] == "named")


def check_unread(location: Location) -> None:
    """Refuse an output that this run has read, or that holds or is part of something it has."""
    place = Path(resolved(location))
    marks = {identity(location), ("holds", place), *(("whole", each) for each in place.parents)}
    if any(marks & read for read in _READ.get()) and exists(location):
        raise both_ways(location)


def both_ways(location: Location) -> InputError:
    return InputError(f"{location}: is both an input and the output. Choose another output.")
