"""Let the captures that share a GPU go through a network together."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

from torch import Tensor

Item = TypeVar("Item")

_BOOKS = threading.Lock()
_WAITING: dict[Hashable, list[tuple[Any, Future[Tensor]]]] = defaultdict(list)
_TURNS: dict[Hashable, threading.Lock] = defaultdict(threading.Lock)


def together(
    run: Callable[[Sequence[Item]], Tensor], item: Item, network: Hashable, like: Tensor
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
