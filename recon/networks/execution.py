"""How a network is run: at what precision, in pieces that fit the memory, and in batches."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

_ALLOWED = ContextVar("reduced precision", default=True)
_CELL = 8  # pieces start on multiples of this, so that strided layers see the same grid
_BOOKS = threading.Lock()
_WAITING: dict[Hashable, list[tuple[Any, Future[Tensor]]]] = defaultdict(list)
_TURNS: dict[Hashable, threading.Lock] = defaultdict(threading.Lock)


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def is_reducible() -> bool:
    """Whether layers may work in fewer bits than float32 has."""
    return _ALLOWED.get()


def layer_type(device: torch.device) -> torch.dtype:
    """The type in which layers work under ``reduced_precision``."""
    return torch.bfloat16 if _ALLOWED.get() and has_bfloat16(device) else torch.float32


def reduced_precision(device: torch.device, wanted: bool = True) -> torch.autocast:
    """A block in which convolutions use bfloat16 if the device is faster that way.

    Its 8 bits suit a network that predicts a small correction, not one that predicts a picture.
    """
    enabled = wanted and layer_type(device) == torch.bfloat16
    return torch.autocast(device.type if enabled else "cpu", torch.bfloat16, enabled=enabled)


@contextmanager
def full_precision() -> Iterator[None]:
    """A block in which networks keep to float32, as derivatives by differences need."""
    token = _ALLOWED.set(False)
    try:
        yield
    finally:
        _ALLOWED.reset(token)


def in_pieces(
    network: Callable[..., Tensor], inputs: Sequence[Tensor], pixels: int, reach: int
) -> Tensor:
    """``network(*inputs)``, from pieces of about ``pixels`` that overlap by ``reach``."""
    rows, columns = inputs[0].shape[-2:]
    if rows * columns <= pixels:
        return network(*inputs)
    least = math.ceil(rows * columns / max(pixels, 16 * reach**2))
    reach = -(-reach // _CELL) * _CELL
    grids = ((down, math.ceil(least / down)) for down in range(1, least + 1))
    down, across = min(grids, key=lambda grid: grid[0] * columns + grid[1] * rows)  # shortest cuts

    def spans(length: int, count: int) -> list[tuple[slice, slice]]:
        """What each piece reads, and the part of that which it keeps."""
        step = math.ceil(length / count / _CELL) * _CELL
        starts = [(at, min(at, reach)) for at in range(0, length, step)]
        return [(slice(at - rim, at + step + reach), slice(rim, rim + step)) for at, rim in starts]

    strips = [
        [
            network(*(each[..., y, x] for each in inputs))[..., kept_y, kept_x]
            for x, kept_x in spans(columns, across)
        ]
        for y, kept_y in spans(rows, down)
    ]
    return torch.cat([torch.cat(strip, -1) for strip in strips], -2)


def together[Input](
    run: Callable[[Sequence[Input]], Tensor], item: Input, network: Hashable, like: Tensor
) -> Tensor:
    """``run([item])[0]``. Calls that queue for one network, at one size, share the next run.

    No call waits for company, so a lone capture loses nothing. On the CPU, each worker has its own
    core and runs by itself.
    """
    if not _is_shared(like):
        return run([item])[0]
    key, result = (network, like.shape), Future[Tensor]()
    with _BOOKS:
        _WAITING[key].append((item, result))
        turn = _TURNS[like.device]
    with turn:
        with _BOOKS:
            queue = [] if result.done() else _WAITING.pop(key)
        try:
            outputs = run([each for each, _ in queue]) if queue else ()
            for (_, waiter), output in zip(queue, outputs, strict=True):
                waiter.set_result(output)
        except BaseException as error:
            for _, waiter in queue:
                waiter.set_exception(error)
    return result.result()


def _is_shared(values: Tensor) -> bool:
    return not values.is_cpu
