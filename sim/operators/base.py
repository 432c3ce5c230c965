"""What solvers and pipelines may ask of an operator. No caller needs to know its class."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Protocol, Self

import torch
from torch import Tensor

from snapcube.cubes.errors import InputError, size_text
from snapcube.sim.kernels.jit import Array
from snapcube.sim.operators.linalg import Map

if TYPE_CHECKING:
    from snapcube.sim.operators.coded_sum import CodedSum

_LEAST_RIDGE = 1e-5  # of the mean of R: what a float32 Cholesky factor can bear


class LinearMap(Protocol):
    """All that a solver needs of H, the linear map from cubes to snapshots."""

    def forward(self, cube: Tensor) -> Tensor:
        """Hx, with the type and device of ``cube``."""

    def adjoint(self, snapshot: Tensor, onto: Tensor | None = None) -> Tensor:
        """H'y, or ``onto + H'y`` in one pass."""

    @property
    def gram(self) -> Tensor:
        """R, the diagonal of HH' or a stand-in for it. It is zero at pixels that get no light."""

    def gram_solver(self, seen: Tensor, ridge: Tensor) -> Map:
        """``r -> (HH' + ridge)^-1 r`` among the ``seen`` pixels, and zero at the others.

        ``ridge`` is one value, or one for each pixel.
        """


class Operator(LinearMap):
    """The whole operator of a camera. It is immutable.

    The defaults are those of a camera that takes one grey picture.

    Attributes
    ----------
    is_diagonal
        Whether each voxel lights one pixel. HH' is then the diagonal R, and the data step is exact.
    is_coded
        Whether the snapshot is a picture of the scene through a known mask. Only then is there a
        ``nominal`` operator, and only then can the snapshot show its own noise and hot pixels.
    side
        A side camera's ``(channel, plane)`` responses.
    sites
        ``(channel, y, x)``: one where a colour filter passes red, green and blue.
    """

    is_diagonal, is_coded = False, True
    side: Tensor | None = None
    sites: Tensor | None = None

    @property
    def cube_shape(self) -> tuple[int, ...]:
        return self.nominal.cube_shape

    @property
    def scene_shape(self) -> tuple[int, int]:
        return self.cube_shape[-2], self.cube_shape[-1]

    @property
    def snapshot_shape(self) -> tuple[int, int]:
        """The rows and columns of one picture."""
        return self.nominal.snapshot_shape

    @property
    def pictures(self) -> int:
        """How many a capture stacks: its shots, and then a side camera's channels."""
        return len(self.shots) + (0 if self.side is None else len(self.side))

    @property
    def nominal(self) -> CodedSum:
        """The nearest camera with ideal optics and one shot."""
        raise NotImplementedError

    @property
    def shots(self) -> Sequence[Operator]:
        """Each exposure, as a camera by itself."""
        return [self]

    @property
    def bleed(self) -> tuple[int, int]:
        """The rows and columns by which light strays beyond its nominal place."""
        return 0, 0

    @property
    def spill(self) -> float:
        """The least light that a point puts on a second pixel, as a share of that on its first."""
        return 0.0

    @cached_property
    def flat(self) -> Tensor:
        """The first picture of a scene that is one everywhere."""
        return self.response(self.gram.new_ones(self.cube_shape[0]))

    def response(self, spectrum: Tensor) -> Tensor:
        """The first picture of a scene that has this ``(plane,)`` spectrum at every pixel."""
        return self.forward(spectrum[:, None, None].repeat(1, *self.scene_shape))

    def in_basis(self, basis: Tensor) -> LinearMap:
        """``coefficients -> H expand(basis, coefficients)``, for a ``(plane, k)`` basis."""
        raise NotImplementedError

    def cropped(self, rows: slice, columns: slice) -> Operator:
        """The operator of a part of the scene. Its snapshot starts at that part's first pixel."""
        raise NotImplementedError

    def to(self, device: torch.device) -> Self:
        """The same operator, with its arrays on ``device``."""
        raise NotImplementedError

    def with_side_gain(self, gain: float) -> Self:
        """The same camera, with any side camera ``gain`` times as sensitive."""
        return self

    @property
    def grey(self) -> Operator:
        """The same camera with no colour filter."""
        return self

    def greys(self, light: Array) -> list[tuple[Operator, Array]]:
        """The grey captures that this one consists of: an operator and a snapshot for each."""
        return [(self, light)]

    def joined(self, greys: Sequence[Tensor]) -> Tensor:
        """Pictures or cubes of the ``greys``, as one on the detector's own pixels."""
        return greys[0]


def checked(values: Tensor, shape: tuple[int, ...], name: str) -> Tensor:
    """``values`` as a tensor of floats, whose last axes must have this ``shape``."""
    values = torch.as_tensor(values)
    if values.shape[-len(shape) :] != shape:
        raise InputError(
            f"the {name} is {size_text(values.shape)}, but the instrument takes "
            f"{size_text(shape)}. Give a {name} of that size."
        )
    return values if values.is_floating_point() else values.float()


def bearable(ridge: Tensor, gram: Tensor) -> Tensor:
    """``ridge``, raised to where the solve stays accurate."""
    return ridge.detach().to(gram).clamp(min=_LEAST_RIDGE * float(gram.detach().mean()))
