"""The one place that replaces files. A failure or a kill leaves what was there before."""

import json
import os
import tempfile
import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from snapcube.cubes.errors import InputError, WorkError
from snapcube.cubes.io import paths
from snapcube.cubes.io.paths import Location

_SCRATCH = ".snapcube-"


def check_writable(path: Location) -> None:
    """Refuse, before any work is done, a local path at which nothing can be made."""
    if paths.is_url(path):
        return
    try:
        folder = next(parent for parent in Path(path).absolute().parents if parent.exists())
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, StopIteration) as error:
        raise InputError(f"{path}: cannot be written ({error}). Choose another path.") from error


def check_type(path: Location, suffixes: Collection[str]) -> None:
    if paths.suffix(path) not in suffixes:
        raise InputError(f"{path}: unknown output type. End the name with {' or '.join(suffixes)}.")


def check_free(path: Location, overwrite: bool) -> None:
    """Refuse a place that holds an input or a folder, or unless ``overwrite`` any file."""
    undo_swap(path)
    paths.check_unread(path)
    if paths.exists(path) and paths.names_in(path) is not None:
        raise InputError(
            f"{path}: already exists, and a folder is never replaced. Choose another path."
        )
    if paths.exists(path) and not overwrite:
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
        if not paths.is_url(path):
            Path(path).parent.mkdir(parents=True, exist_ok=True)
        folder = None if paths.is_url(path) else Path(path).parent
        with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=folder) as scratch:
            yield Path(scratch, paths.name_of(path))
            with _uploaded(scratch, path) as source:
                swap(
                    path,
                    source,
                    paths.folder_of(path),
                    paths.names_in(scratch) or [],
                    [*map(paths.name_of, stale)],
                )
    except OSError as error:
        raise WorkError(f"{path}: writing failed ({error}). Check the disk's space.") from error


def swap(
    output: Location, source: str, target: str, names: Sequence[str], stale: Sequence[str]
) -> None:
    """Move ``names`` from the folder ``source`` to ``target``, from which ``stale`` also go.

    What gives way is first set aside beside ``output``, with a list of the moves. So a failure
    undoes them, and after a kill ``undo_swap`` does.
    """
    old = [
        name for name in dict.fromkeys([*names, *stale]) if paths.exists(paths.join(target, name))
    ]
    for name in old:
        paths.check_unread(paths.join(target, name))
    if len({*names, *old}) == 1:
        paths.move(paths.join(source, names[0]), paths.join(target, names[0]))
        return
    undo_swap(output)
    aside = _aside(output)
    moves = [(paths.join(target, name), paths.join(aside, f"old/{name}")) for name in old]
    moves += [(paths.join(source, name), paths.join(target, name)) for name in names]
    try:
        with paths.opened(paths.join(aside, "moves.json"), "wb") as file:
            file.write(json.dumps([[_from(output, p) for p in pair] for pair in moves]).encode())
        for pair in moves:
            paths.move(*pair)
    except BaseException:
        undo_swap(output)
        raise
    paths.delete(paths.join(aside, "moves.json"))  # from here on, the new files count
    paths.delete(aside)


def undo_swap(output: Location) -> None:
    """Put back what an unfinished ``swap`` moved. This never moves one file over another."""
    if not paths.exists(aside := _aside(output)):
        return
    moves = []
    with (
        suppress(FileNotFoundError, ValueError),
        paths.opened(paths.join(aside, "moves.json")) as file,
    ):
        moves = [[paths.beside(output, place) for place in pair] for pair in json.load(file)]
    # A name is set aside before its new file comes, so until then nothing new stands there.
    waiting = {here for here, there in moves if there.startswith(aside) and not paths.exists(there)}
    for here, there in reversed(moves):
        if there not in waiting and paths.exists(there) and not paths.exists(here):
            paths.move(there, here)
    if any(there.startswith(aside) and paths.exists(there) for _, there in moves):
        raise InputError(
            f"{output}: a run was killed while replacing it, and the earlier files are in "
            f"{paths.join(aside, 'old')}. Move out those that you want, and delete {aside}."
        )
    paths.delete(aside)


def _aside(output: Location) -> str:
    return paths.beside(output, f".{paths.name_of(output)}.replaced")


def _from(output: Location, place: str) -> str:
    """The way from the output's folder, which stays true if that folder is moved."""
    return Path(os.path.relpath(place, paths.folder_of(output))).as_posix()


@contextmanager
def _uploaded(scratch: str, path: Location) -> Iterator[str]:
    """A folder with the scratch files, on the file system of ``path``."""
    if not paths.is_url(path):
        yield scratch
        return
    remote = paths.beside(path, _SCRATCH + uuid.uuid4().hex)
    system, place = paths.filesystem(remote)
    try:
        system.put(scratch, place, recursive=True)
        yield remote
    finally:
        paths.delete(remote)
