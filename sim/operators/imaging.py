"""Operators on plain pictures: weights on the pixels, and blur followed by subsampling."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from snapcube.sim.operators.linalg import Map, conjugate_gradients

_STEPS = 6


@dataclass(frozen=True, eq=False)
class Weighting:
    """``y = weights * x``. Zero weights leave pixels out."""

    weights: Tensor

    @cached_property
    def gram(self) -> Tensor:
        return self.weights.square()

    def forward(self, cube: Tensor) -> Tensor:
        return self.weights * cube

    def adjoint(self, snapshot: Tensor, onto: Tensor | None = None) -> Tensor:
        return self.weights * snapshot + (0 if onto is None else onto)

    def gram_solver(self, seen: Tensor, ridge: Tensor) -> Map:
        gain = torch.where(self.gram > 0, seen / (self.gram + ridge), 0)
        return lambda residual: gain * residual


@dataclass(frozen=True, eq=False)
class Filtering:
    """Convolve each plane with ``taps``, and keep every ``stride``-th pixel, to give ``size``.

    The scene is larger than the picture by what the taps reach, so nothing is assumed beyond it.
    """

    taps: Tensor
    size: tuple[int, int]
    stride: int = 1

    @property
    def scene_shape(self) -> tuple[int, int]:
        rows, columns = (
            (n - 1) * self.stride + k for n, k in zip(self.size, self.taps.shape, strict=True)
        )
        return rows, columns

    @cached_property
    def gram(self) -> Tensor:
        """What HH' does to a smooth picture."""
        return (self.taps.sum() / self.stride).square().expand(self.size)

    def forward(self, cube: Tensor) -> Tensor:
        blurred = torch.fft.irfft2(torch.fft.rfft2(cube, self._grid) * self._response, self._grid)
        return blurred[self._kept].contiguous()  # type: ignore[no-any-return]

    def adjoint(self, snapshot: Tensor, onto: Tensor | None = None) -> Tensor:
        spread = snapshot.new_zeros(*snapshot.shape[:-2], *self._grid)
        spread[self._kept] = snapshot
        cube: Tensor = torch.fft.irfft2(torch.fft.rfft2(spread) * self._response.conj(), self._grid)
        cube = cube[..., : self.scene_shape[0], : self.scene_shape[1]]
        return cube.contiguous() if onto is None else onto + cube

    def gram_solver(self, seen: Tensor, ridge: Tensor) -> Map:
        """HH' is a convolution on the picture's own grid. Its periodic inverse preconditions it."""
        grid = [length // self.stride for length in self._grid]
        lags = torch.fft.irfft2(self._response.abs().square(), self._grid)
        spectrum = torch.fft.rfft2(lags[:: self.stride, :: self.stride]).real.clamp(min=0)
        spectrum = spectrum + ridge + 1e-6 * self.gram[0, 0]

        def filtered(values: Tensor, response: Tensor) -> Tensor:
            whole: Tensor = torch.fft.irfft2(torch.fft.rfft2(values, grid) * response, grid)
            return whole[..., : self.size[0], : self.size[1]] * seen

        inverse = 1 / spectrum
        return lambda residual: conjugate_gradients(
            lambda v: filtered(v, spectrum), lambda v: filtered(v, inverse), residual * seen, _STEPS
        )

    @cached_property
    def _grid(self) -> list[int]:
        from scipy.fft import next_fast_len

        return [self.stride * next_fast_len(-(-n // self.stride), True) for n in self.scene_shape]

    @cached_property
    def _response(self) -> Tensor:
        return torch.fft.rfft2(self.taps, self._grid)  # type: ignore[no-any-return]

    @property
    def _kept(self) -> tuple[Any, ...]:
        spans = zip(self.taps.shape, self.scene_shape, strict=True)
        return (..., *(slice(k - 1, n, self.stride) for k, n in spans))


def bicubic_taps(scale: int) -> Tensor:
    """Those with which MATLAB and Pillow shrink a picture: Keys's cubic, widened by ``scale``."""
    count = 4 * scale + scale % 2
    t = ((torch.arange(count) - (count - 1) / 2) / scale).abs()
    taps = torch.where(
        t < 1, (1.5 * t - 2.5) * t * t + 1, (((2.5 - 0.5 * t) * t - 4) * t + 2) * (t < 2)
    )
    return torch.outer(taps, taps) / taps.sum() ** 2


def shrunk(images: Tensor, scale: int) -> Tensor:
    """``(n, channel, y, x)`` by the bicubic rule."""
    return functional.interpolate(
        images, [n // scale for n in images.shape[-2:]], mode="bicubic", antialias=True
    )


def enlarged(images: Tensor, scale: int) -> Tensor:
    return functional.interpolate(images, None, scale, "bicubic", antialias=True)
