"""Silence a library's warning for one short call, and leave the host's filters as they were."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_ONE_AT_A_TIME = threading.RLock()  # two overlapping blocks would restore each other's filters


@contextmanager
def ignoring(message: str) -> Iterator[None]:
    """A block in which warnings that begin with the pattern ``message`` are not shown."""
    with _ONE_AT_A_TIME, warnings.catch_warnings():
        warnings.filterwarnings("ignore", message)
        yield
