"""The errors that snapcube raises on purpose, and the limits past which it refuses input.

This module imports no library, so the command line can use it at once.
"""

import difflib
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

MAX_VALUES = 2**31  # in one array that is held in memory: 8 GiB of float32
MAX_LAZY_VALUES = 2**40  # in an array that is read by parts
MAX_LENGTH = 2**20  # of any one axis
MAX_SIDE = 32_768  # of a scene or a snapshot
MEMORY_MB = 545  # for the work on one tile; a 660 x 714 capture of 28 bands just fits


class InputError(ValueError):
    """A file, array or setting cannot be used. The message names the cause and the remedy."""


class WorkError(RuntimeError):
    """The input was valid, but the work on it failed."""


def size_text(shape: Iterable[int]) -> str:
    return " x ".join(map(str, shape)) or "a single number"


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to ``word``, or else lists them all."""
    choices = list(choices)
    begun = [choice for choice in choices if word and choice.startswith(word.lower())]
    near = difflib.get_close_matches(word.lower(), choices, n=1) or begun
    return f"Did you mean '{near[0]}'?" if near else f"Choose from: {', '.join(choices)}."


@contextmanager
def about(source: object) -> Iterator[None]:
    """Name ``source`` at the start of any InputError that the block raises."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(f"{source}: "):
            raise
        raise InputError(f"{source}: {error}") from error.__cause__


@contextmanager
def reading(source: object, kind: str) -> Iterator[None]:
    """Report whatever a parser raises as an InputError: each has its own family of errors."""
    with about(source):
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            cause = str(error).partition("\n")[0] or type(error).__name__
            raise InputError(
                f"cannot be read as {kind} ({cause}). Check that it is complete and readable, "
                "or save it again."
            ) from error


def check_size(shape: Sequence[int], most: int = MAX_VALUES) -> None:
    if math.prod(shape) > most or (len(shape) > 1 and max(shape) > MAX_LENGTH):
        raise InputError(
            f"an array of {size_text(shape)} is past the limits of {most:,} values, and "
            f"{MAX_LENGTH:,} along an axis. If that size is right, split the file."
        )


def check_sides(shape: Sequence[int]) -> None:
    if max(shape[-2:]) > MAX_SIDE:
        raise InputError(
            f"a picture of {size_text(shape[-2:])} is past the limit of {MAX_SIDE:,} pixels a "
            "side. If that size is right, split the file."
        )
