"""Mirror images of a problem. A network errs differently in each, and learns from each afresh."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class View:
    """Rows and columns change places if it is ``transposed``. Then the axes ``flips`` reverse."""

    transposed: bool
    flips: tuple[int, ...]

    def into(self, values: Tensor) -> Tensor:
        values = values.mT if self.transposed else values
        axes = [axis for axis in self.flips if -axis <= values.ndim]
        return values.flip(axes) if axes else values

    def back(self, values: Tensor) -> Tensor:
        values = values.flip(self.flips) if self.flips else values
        return values.mT if self.transposed else values


VIEWS = [
    View(transposed, flips)
    for pair in (((), (-1, -2)), ((-1,), (-2,)))
    for first in (False, True)
    for transposed, flips in ((first, pair[0]), (not first, pair[1]))
]
