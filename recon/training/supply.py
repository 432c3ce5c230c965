"""Make numbered batches ahead of their use, in other processes."""

import itertools
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch.utils.data import DataLoader, Dataset

from snapcube.cubes.errors import InputError


@dataclass
class _Numbered[Batch](Dataset[Batch | InputError]):
    make: Callable[[int], Batch]

    def __getitem__(self, number: int) -> Batch | InputError:
        try:
            return self.make(number)
        except InputError as error:  # the loader would put a traceback into its message
            return error


class Supply[Batch]:
    """``make(number)``. The ``workers`` run ahead, and expect each number to follow the last."""

    def __init__(self, make: Callable[[int], Batch], workers: int) -> None:
        self._make, self._workers, self._due = make, workers, -1
        self._coming: Iterator[Batch | InputError] = iter(())

    def __call__(self, number: int) -> Batch:
        if not self._workers:
            return self._make(number)
        if number != self._due:
            loader = DataLoader(
                _Numbered(self._make),
                batch_size=None,
                sampler=itertools.count(number),
                num_workers=self._workers,
                collate_fn=_unchanged,
                # Any other way to start them runs the user's script again.
                multiprocessing_context="fork" if sys.platform == "linux" else None,
                generator=torch.Generator(),  # or it would draw on the host's random numbers
            )
            self._coming = iter(loader)
        self._due, batch = number + 1, next(self._coming)
        if isinstance(batch, InputError):
            raise batch
        return batch


def _unchanged[Batch](batch: Batch) -> Batch:
    return batch
