"""A user's own operator, which has only ``forward`` and ``adjoint``, and the test of that pair."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product
from types import SimpleNamespace
from typing import Any, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from snapcube.cubes.errors import InputError, WorkError, size_text
from snapcube.sim.kernels.jit import Array
from snapcube.sim.operators.base import Operator, bearable
from snapcube.sim.operators.linalg import Map, conjugate_gradients
from snapcube.sim.operators.subspace import expand
from snapcube.sim.runtime import usual_defaults

_STEPS = 10  # of conjugate gradients, in one data step
_MOST_MISMATCH = 1e-2  # in the dot test, of an operator that is to be solved with


class ForwardAndAdjoint(Protocol):
    """Any object with these two methods, on NumPy arrays or on torch tensors."""

    def forward(self, cube: Any, /) -> Any:
        """The snapshot Hx of a ``(plane, y, x)`` cube."""

    def adjoint(self, snapshot: Any, /) -> Any:
        """The cube H'y."""


@usual_defaults()
def dot_test(
    operator: ForwardAndAdjoint, cube_shape: Sequence[int] | None = None, *, seed: int = 0
) -> float:
    r"""Measure whether ``adjoint`` is the transpose of ``forward``.

    For a random cube x and a random snapshot y, a true pair has

    .. math:: \langle Hx, y \rangle = \langle x, H^T y \rangle .

    The test cannot show that ``forward`` is the camera that you meant. Check that on a point.

    Parameters
    ----------
    operator
        An object with ``forward(cube)`` and ``adjoint(snapshot)``, on arrays or on tensors.
    cube_shape
        The shape that ``forward`` takes. By default it is the operator's own ``cube_shape``.
    seed
        Seeds x and y.

    Returns
    -------
    float
        The difference of the two sides, relative to the larger. Rounding leaves about 1e-7 in
        float32, and 1e-15 in float64. A wrong adjoint usually gives more than 0.01.

    Examples
    --------
    >>> snapcube.dot_test(snapcube.load_instrument("lab-cassi").operator) < 1e-6
    True
    """
    if (shape := cube_shape or getattr(operator, "cube_shape", None)) is None:
        raise InputError("the operator has no cube_shape. Pass one, such as (8, 64, 64).")
    rng = np.random.default_rng(seed)
    cube = torch.from_numpy(rng.standard_normal(tuple(shape)))
    forward, adjoint = _on_tensors(operator, "forward", cube)
    image = forward(cube)
    # With Hx in y, the two sides are far from zero, so rounding cannot pass for a mismatch.
    snapshot = image + image.square().mean().sqrt() * torch.tensor(rng.standard_normal(image.shape))
    if (back := adjoint(snapshot)).shape != cube.shape:
        raise InputError(
            f"forward takes {size_text(cube.shape)}, but adjoint gives {size_text(back.shape)}. "
            "Return the cube's shape."
        )
    one, other = float((image * snapshot).sum()), float((cube * back).sum())
    return abs(one - other) / (max(abs(one), abs(other)) or 1)


@dataclass(frozen=True, eq=False)
class UserOperator(Operator):
    """Two functions, with all else derived from them. The snapshot is one flat row."""

    apply: Map
    transpose: Map
    shape: tuple[int, ...]
    length: int
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    is_coded = False

    @classmethod
    def around(cls, operator: ForwardAndAdjoint, snapshot: Tensor | Array) -> UserOperator:
        """The operator of this snapshot, once it has passed the dot test."""
        given = torch.as_tensor(snapshot).detach().float().nan_to_num(0, 0, 0)
        forward, adjoint = _on_tensors(operator, "adjoint", given)
        own = (cube := adjoint(given)).shape
        if cube.ndim not in (2, 3) or forward(cube).shape != given.shape:
            raise InputError(
                f"adjoint makes {size_text(own)} of a snapshot of {size_text(given.shape)}. It "
                "must give a (plane, y, x) cube, of which forward makes such a snapshot."
            )
        pair = SimpleNamespace(forward=forward, adjoint=adjoint)
        if not (mismatch := dot_test(pair, own)) <= _MOST_MISMATCH:
            raise InputError(
                f"adjoint is not the transpose of forward: they differ by {mismatch:.0%} in "
                "snapcube.dot_test. Correct one of them."
            )
        shape = (1, *own)[-3:]
        return cls(
            lambda x: forward(x.reshape(own)).reshape(1, -1),
            lambda y: adjoint(y.reshape(given.shape)).reshape(shape),
            shape,
            given.numel(),
        )

    @property
    def cube_shape(self) -> tuple[int, ...]:
        return self.shape

    @property
    def snapshot_shape(self) -> tuple[int, int]:
        return 1, self.length

    def forward(self, cube: Tensor) -> Tensor:
        return self.apply(cube)

    def adjoint(self, snapshot: Tensor, onto: Tensor | None = None) -> Tensor:
        return self.transpose(snapshot) if onto is None else onto + self.transpose(snapshot)

    @cached_property
    def gram(self) -> Tensor:
        """The diagonal of HH' if that is all of it, and otherwise its mean (Hutchinson's trick)."""
        rng = np.random.default_rng(0)
        signs = torch.tensor(rng.choice([-1, 1], (2, 1, self.length))).to(
            self.device, torch.float32
        )
        one, other = (each * self.forward(self.adjoint(each)) for each in signs)
        mean = float((one + other).mean()) / 2
        diagonal = (one - other).abs().max() < 1e-4 * mean
        return torch.clamp(one, min=0) if diagonal else torch.full_like(one, mean)

    def gram_solver(self, seen: Tensor, ridge: Tensor) -> Map:
        """By conjugate gradients, which end after one step where HH' is diagonal."""
        least = bearable(ridge, self.gram)
        gain = seen * (self.gram > 0) / (self.gram + least)

        def normal(values: Tensor) -> Tensor:
            return seen * self.forward(self.adjoint(values)) + least * values

        return lambda residual: conjugate_gradients(normal, gain.mul, seen * residual, _STEPS)

    def in_basis(self, basis: Tensor) -> UserOperator:
        return replace(
            self,
            apply=lambda coefficients: self.forward(expand(basis, coefficients)),
            transpose=lambda snapshot: expand(basis.T, self.adjoint(snapshot)),
            shape=(basis.shape[1], *self.scene_shape),
        )

    def to(self, device: torch.device) -> Self:
        return self if device == self.device else replace(self, device=device)


def _on_tensors(operator: ForwardAndAdjoint, method: str, trial: Tensor) -> tuple[Map, Map]:
    """``forward`` and ``adjoint`` as maps of tensors, whichever kind of array they work on.

    They get copies, in the first form and precision in which ``method`` takes the ``trial``. The
    first form is a tensor that needs a gradient, since NumPy refuses that and does not mix with it.
    """

    def call(
        name: str, form: Callable[[Tensor], Any], dtype: torch.dtype, values: Tensor
    ) -> Tensor:
        try:
            result = getattr(operator, name)(form(values.to(trial.device, dtype, copy=True)))
        except Exception as error:
            raise WorkError(f"{name} failed with {type(error).__name__}: {error}") from error
        result = result.detach() if torch.is_tensor(result) else torch.from_numpy(np.array(result))
        if result.is_complex():
            raise InputError(f"{name} gives complex numbers. Stack their real and imaginary parts.")
        return result.to(values, copy=True)

    dtypes, errors = dict.fromkeys((trial.dtype, torch.float32, torch.float64)), []
    for form, dtype in product((Tensor.requires_grad_, Tensor.numpy, Tensor.detach), dtypes):
        try:
            with torch.enable_grad():
                call(method, form, dtype, trial)
        except WorkError as error:
            errors.append(str(error))
            continue
        form = form if form is Tensor.numpy else Tensor.detach
        return partial(call, "forward", form, dtype), partial(call, "adjoint", form, dtype)
    raise WorkError(f"On a tensor, {errors[0]}. On an array, {errors[len(dtypes)]}.")
