"""Remember what a run has read, so that it never replaces any of that.

Every reader calls ``note_read``, and every replacement passes ``check_unread``. A command is one
run, and so is each Python function that both reads and writes files.
"""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from snapcube.cubes.errors import InputError
from snapcube.cubes.locations import Location, absolute, exists, identity, resolved

# One set for the run, and one for each part of it that has begun and not ended.
_READ: ContextVar[tuple[set[Hashable], ...]] = ContextVar("what has been read", default=())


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
        raise InputError(f"{location}: is both an input and the output. Choose another output.")
