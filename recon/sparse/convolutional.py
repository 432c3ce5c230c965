"""Convolutional sparse coding by ADMM (Wohlberg 2016), on the CPU, with periodic edges.

By Sherman and Morrison, the Fourier-domain solve is ``x = w + D'c``, with the one picture
``c = (s - Dw) / (rho + sum |d_k|^2)``. So only that picture is transformed, and D and D' are short
convolutions. The whole state is ``v = x + u``, whose soft threshold is the code.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from snapcube.sim.kernels.jit import Array, array, in_parallel, kernel
from snapcube.sim.kernels.simd import (
    WIDTH,
    aligned,
    load,
    product,
    splat,
    store,
    where_above,
    whole,
)

_RELAXATION = 1.8
_BLOCK = 96  # columns at a time, so that their patches stay in the first cache


@dataclass(eq=False)
class Coder:
    """Minimises ``|s - l - sum d_k * z_k|^2 / 2 + penalty sum |z_k|_1`` for ``(n, y, x)`` images.

    The smooth part l costs ``smoothness |grad l|^2 / 2``, and is zero if that is None. With a
    finite ``beta``, each ``|z|`` becomes ``beta log(1 + |z| / beta)``, sparing large codes.
    """

    filters: Tensor  # (filter, 1, y, x)
    images: Tensor
    penalty: float
    smoothness: float | None = None
    rho: float | None = None
    beta: float = np.inf

    def run(self, steps: int) -> Tensor:
        """Take more steps, and give the residual of the next unthresholded codes x.

        Long before ADMM ends, that is a fair estimate of the final one.
        """
        gain = self._high / (self._rho + self._high * self._spectrum)
        fitted = self._pass(None, 2) if "_state" in self.__dict__ else 0
        for step in range(steps + 1):
            misfit = torch.fft.rfft2(self.images - fitted)
            c: Tensor = torch.fft.irfft2(misfit * gain, self.images.shape[1:])
            fitted = self._pass(c, 2) if step < steps else 0
        return self._rho * c

    def codes(self) -> Tensor:
        """``(n, filter, y, x)``. Each places its filter's first pixel there."""
        count, rows, columns = self.images.shape
        state = torch.from_numpy(self._state).view(count, rows, len(self.filters), -1)
        state = state[..., :columns].transpose(1, 2)
        return state - self._taken(state)

    def parts(self) -> tuple[Tensor, Tensor]:
        """What the filters make of the images, and the smooth part."""
        detail = self._pass(None, 1)
        rest = torch.fft.rfft2(self.images - detail) * (1 - self._high)
        return detail, torch.fft.irfft2(rest, self.images.shape[1:])

    def _taken(self, v: Tensor) -> Tensor:
        """What the soft threshold takes."""
        size = v.abs()
        return size.minimum(self.penalty / self._rho / (1 + size / self.beta)) * v.detach().sign()

    @property
    def _rho(self) -> float:
        return self.rho or 50 * self.penalty + 0.5

    @cached_property
    def _state(self) -> Array:
        count, rows, columns = self.images.shape
        return aligned(count * rows, len(self.filters), whole(columns))

    @cached_property
    def _spectrum(self) -> Tensor:
        """The transform of the filters' summed autocorrelations."""
        side, (rows, columns) = self.filters.shape[-1], self.images.shape[1:]
        stack = self.filters.transpose(0, 1)
        lags = functional.conv2d(stack, stack, padding=side - 1)[0, 0]
        steps, wrapped = torch.arange(1 - side, side), lags.new_zeros(rows, columns)
        wrapped.index_put_((steps[:, None] % rows, steps % columns), lags, accumulate=True)
        return torch.fft.rfft2(wrapped).real.clamp(min=0)  # type: ignore[no-any-return]

    @cached_property
    def _high(self) -> Tensor:
        """The share of each frequency that the smooth part leaves."""
        if self.smoothness is None:
            return torch.ones(())
        rows, columns = self.images.shape[1:]
        down, across = torch.fft.fftfreq(rows)[:, None], torch.fft.rfftfreq(columns)
        cost = 4 * self.smoothness * ((torch.pi * down).sin() ** 2 + (torch.pi * across).sin() ** 2)
        return cost / (1 + cost)  # type: ignore[no-any-return]

    def _pass(self, c: Tensor | None, times: int) -> Tensor:
        """Step the state by ``D'c`` if given, and return ``D(v - times * u)``."""
        (count, rows, columns), side = self.images.shape, self.filters.shape[-1]
        down, across = np.arange(rows + side - 1) % rows, np.arange(whole(columns) + side) % columns
        wrapped = None if c is None else array(c).take(down, 1).take(across, 2)
        valid = (np.arange(whole(columns)) < columns).astype(np.float32)
        numbers = np.array([self.penalty / self._rho, times, 1 / self.beta], np.float32)
        filters, parts = array(self.filters.flatten(1)), {}

        def work(start: int, stop: int) -> None:
            first, last = (line // rows * len(down) + line % rows for line in (start, stop - 1))
            parts[first] = out = np.zeros((last - first + side, len(across)), np.float32)
            _step(self._state, filters, wrapped, rows, valid, numbers, out, start, stop)

        in_parallel(work, count * rows, self._state.size * side)
        wide = np.zeros((count * len(down), len(across)), np.float32)
        for first, part in sorted(parts.items()):
            wide[first : first + len(part)] += part
        folded = wide.reshape(count, len(down), -1)
        for length in (rows, columns):
            for at in range(length, folded.shape[1], length):
                folded[:, : min(length, folded.shape[1] - at)] += folded[:, at : at + length]
            folded = folded[:, :length].swapaxes(1, 2)
        return torch.from_numpy(folded.copy())


class TracedCoder(Coder):
    """The same first run in torch's own operations, which is slower but has a gradient."""

    _v: Tensor | int = 0
    _u: Tensor | int = 0

    def codes(self) -> Tensor:
        return torch.as_tensor(self._v - self._u)

    def _pass(self, c: Tensor | None, times: int) -> Tensor:
        assert c is not None
        rim = self.filters.shape[-1] - 1
        wrapped = functional.pad(c[:, None], (0, rim, 0, rim), "circular")
        self._v = v = self._v + _RELAXATION * (functional.conv2d(wrapped, self.filters) - self._u)
        self._u = u = self._taken(v)
        wrapped = functional.pad(v - times * u, (rim, 0, rim, 0), "circular")
        return functional.conv2d(wrapped, self.filters.transpose(0, 1).flip(2, 3))[:, 0]


@kernel
def _removed(v: Any, bound: float, bend: float) -> Any:
    """What the soft threshold takes from these lanes."""
    high, zero = splat(bound), splat(0)
    if bend:
        high /= splat(1) + splat(bend) * where_above(v, zero, v, zero - v)
    return where_above(v, high, high, where_above(zero - high, v, zero - high, v))


@kernel
def _step(
    state: Array,
    filters: Array,
    wrapped: Array | None,
    rows: int,
    valid: Array,
    numbers: Array,
    out: Array,
    start: int,
    stop: int,
) -> None:
    (_, count, columns), taps, pitch = state.shape, filters.shape[1], out.shape[1]
    side, bound, bend = int(taps**0.5 + 0.5), numbers[0], numbers[2]
    memory = np.zeros((taps + count) * _BLOCK + WIDTH, np.float32)
    memory = memory[-np.int64(memory.ctypes.data) % (4 * WIDTH) // 4 :]
    for line in range(start, stop):
        row = line + line // rows * (side - 1)
        offset = (row - start - start // rows * (side - 1)) * pitch
        for left in range(0, columns, _BLOCK):
            width = min(_BLOCK, columns - left)
            patches = memory[: taps * width].reshape(taps, width)
            maps = memory[taps * _BLOCK :][: count * width].reshape(count, width)
            if wrapped is not None:
                for tap in range(taps):
                    at = (row + tap // side) * pitch + left + tap % side
                    for x in range(0, width, WIDTH):
                        store(patches, tap * width + x, load(wrapped, at + x))
                product(filters, patches, maps)
            for index in range(count):
                for x in range(0, width, WIDTH):
                    at = (line * count + index) * columns + left + x
                    v = load(state, at)
                    if wrapped is not None:
                        u = _removed(v, bound, bend)
                        v += splat(_RELAXATION) * (load(maps, index * width + x) - u)
                        store(state, at, v)
                    u = _removed(v, bound, bend)
                    store(
                        maps, index * width + x, (v - splat(numbers[1]) * u) * load(valid, left + x)
                    )
            product(filters.T, maps, patches)
            for j in range(side):  # a row at a time would read what was just written, astride
                for i in range(side):
                    at, tap = offset + i * pitch + left + j, (i * side + j) * width
                    for x in range(0, width, WIDTH):
                        store(out, at + x, load(out, at + x) + load(patches, tap + x))
