"""The one place that replaces files. A failure or a kill leaves what was there before."""

import json
import os
import tempfile
import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from snapcube.cubes.errors import InputError, WorkError
from snapcube.cubes.locations import (
    Location,
    beside,
    delete,
    exists,
    filesystem,
    folder_of,
    is_url,
    join,
    move,
    name_of,
    names_in,
    opened,
    suffix,
)
from snapcube.cubes.reads import check_unread

_SCRATCH = ".snapcube-"


def check_writable(path: Location) -> None:
    """Refuse, before any work is done, a local path at which nothing can be made."""
    if is_url(path):
        return
    try:
        folder = next(parent for parent in Path(path).absolute().parents if parent.exists())
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, StopIteration) as error:
        raise InputError(f"{path}: cannot be written ({error}). Choose another path.") from error


def check_type(path: Location, suffixes: Collection[str]) -> None:
    if suffix(path) not in suffixes:
        raise InputError(f"{path}: unknown output type. End the name with {' or '.join(suffixes)}.")


def check_free(path: Location, overwrite: bool) -> None:
    """Refuse a place that holds an input or a folder, or unless ``overwrite`` any file."""
    undo_swap(path)
    check_unread(path)
    if exists(path) and names_in(path) is not None:
        raise InputError(
            f"{path}: already exists, and a folder is never replaced. Choose another path."
        )
    if exists(path) and not overwrite:
        raise InputError(f"{path}: already exists. Choose another path, or add --overwrite.")


def check_new_file(path: Location, suffixes: Collection[str], overwrite: bool) -> None:
    check_type(path, suffixes)
    check_writable(path)
    check_free(path, overwrite)


@contextmanager
def staged(path: Location, stale: Sequence[Location] = ()) -> Iterator[Path]:
    """Yield a local scratch path. If the block succeeds, all that it wrote there and beside it
    takes its place at once, and the ``stale`` files beside ``path`` go."""
    check_writable(path)
    try:
        if not is_url(path):
            Path(path).parent.mkdir(parents=True, exist_ok=True)
        folder = None if is_url(path) else Path(path).parent
        with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=folder) as scratch:
            yield Path(scratch, name_of(path))
            with _uploaded(scratch, path) as source:
                swap(path, source, folder_of(path), names_in(scratch) or [], [*map(name_of, stale)])
    except OSError as error:
        raise WorkError(f"{path}: writing failed ({error}). Check the disk's space.") from error


def swap(
    output: Location, source: str, target: str, names: Sequence[str], stale: Sequence[str]
) -> None:
    """Move ``names`` from the folder ``source`` to ``target``, from which ``stale`` also go.

    What gives way is first set aside beside ``output``, with a list of the moves. So a failure
    undoes them, and after a kill ``undo_swap`` does.
    """
    old = [name for name in dict.fromkeys([*names, *stale]) if exists(join(target, name))]
    for name in old:
        check_unread(join(target, name))
    if len({*names, *old}) == 1:
        move(join(source, names[0]), join(target, names[0]))
        return
    undo_swap(output)
    aside = _aside(output)
    moves = [(join(target, name), join(aside, f"old/{name}")) for name in old]
    moves += [(join(source, name), join(target, name)) for name in names]
    try:
        with opened(join(aside, "moves.json"), "wb") as file:
            file.write(json.dumps([[_from(output, p) for p in pair] for pair in moves]).encode())
        for pair in moves:
            move(*pair)
    except BaseException:
        undo_swap(output)
        raise
    delete(join(aside, "moves.json"))  # from here on, the new files count
    delete(aside)


def undo_swap(output: Location) -> None:
    """Put back what an unfinished ``swap`` moved. This never moves one file over another."""
    if not exists(aside := _aside(output)):
        return
    moves = []
    with suppress(FileNotFoundError, ValueError), opened(join(aside, "moves.json")) as file:
        moves = [[beside(output, place) for place in pair] for pair in json.load(file)]
    # A name is set aside before its new file comes, so until then nothing new stands there.
    waiting = {here for here, there in moves if there.startswith(aside) and not exists(there)}
    for here, there in reversed(moves):
        if there not in waiting and exists(there) and not exists(here):
            move(there, here)
    if any(there.startswith(aside) and exists(there) for _, there in moves):
        raise InputError(
            f"{output}: a run was killed while replacing it, and the earlier files are in "
            f"{join(aside, 'old')}. Move out those that you want, and delete {aside}."
        )
    delete(aside)


def _aside(output: Location) -> str:
    return beside(output, f".{name_of(output)}.replaced")


def _from(output: Location, place: str) -> str:
    """The way from the output's folder, which stays true if that folder is moved."""
    return Path(os.path.relpath(place, folder_of(output))).as_posix()


@contextmanager
def _uploaded(scratch: str, path: Location) -> Iterator[str]:
    """A folder with the scratch files, on the file system of ``path``."""
    if not is_url(path):
        yield scratch
        return
    remote = beside(path, _SCRATCH + uuid.uuid4().hex)
    system, place = filesystem(remote)
    try:
        system.put(scratch, place, recursive=True)
        yield remote
    finally:
        delete(remote)
