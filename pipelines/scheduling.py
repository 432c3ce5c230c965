"""Run tasks through dask: on threads of this process, or on a cluster."""

import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import torch

from snapcube.cubes.errors import InputError, WorkError
from snapcube.pipelines.allowance import usable_memory

Context = TypeVar("Context")
Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
Task = Callable[[Context, Item, Callable[[], None]], Outcome]

_TASKS_A_WORKER = 64  # in one graph, so that memory does not grow with the batch
_CONNECT_SECONDS = 10
_THREAD_COUNT = threading.Lock()


@dataclass(frozen=True)
class Threads:
    """Workers that share this process, and so open no port. Kernels and torch release the GIL."""

    workers: int
    cores: int  # for each worker

    def run(
        self,
        task: Task[Context, Item, Outcome],
        context: Context,
        items: Iterable[Item],
        done: Callable[[Item, Outcome | WorkError], None],
    ) -> None:
        """Call ``done``, in this thread, with the outcome of ``task(context, item, pulse)``."""
        from dask.threaded import get

        stopping, items = threading.Event(), iter(items)

        def pulse() -> None:
            if stopping.is_set():
                raise WorkError("the run was stopped.")

        def call(item: Item) -> None:
            outcomes[id(item)] = task(context, item, pulse)

        def finished(key: tuple[str, int], *_: object) -> None:
            if stopping.is_set():
                raise KeyboardInterrupt
            done(wave[key[1]], outcomes.pop(id(wave[key[1]])))

        outcomes: dict[int, Outcome] = {}
        pool = ThreadPoolExecutor(self.workers, "snapcube", _use_cores, (self.cores,))
        with _deferred_interrupt(stopping), pool:
            try:
                while wave := list(islice(items, _TASKS_A_WORKER * self.workers)):
                    graph = {
                        ("tile", index): (partial(call, item),) for index, item in enumerate(wave)
                    }
                    # dask's own list of callbacks is shared by the whole process.
                    get(
                        graph,
                        list(graph),
                        pool=pool,
                        callbacks=[(None, None, None, finished, None)],
                    )
            finally:
                stopping.set()

    def each(self, task: Callable[[int, Callable[[], None]], None], count: int) -> None:
        """Call ``task(number, pulse)`` for its effects. One worker is the calling thread."""
        if self.workers > 1:
            self.run(lambda _, *given: task(*given), None, range(count), lambda *_: None)
        else:
            for number in range(count):
                task(number, lambda: None)


@dataclass(frozen=True)
class Cluster:
    client: Any

    def run(
        self,
        task: Task[Context, Item, Outcome],
        context: Context,
        items: Iterable[Item],
        done: Callable[[Item, Outcome | WorkError], None],
    ) -> None:
        """As for ``Threads``. dask makes again what a dead worker had, the context included."""
        from distributed import KilledWorker, as_completed

        # A partial hides its arguments from dask, which would look inside them for tasks.
        shared = self.client.submit(partial(_same, context), pure=False)
        flying: dict[Any, Item] = {}
        items, futures = iter(items), as_completed(loop=self.client.loop)

        def top_up() -> None:
            room = 4 * max(2, sum(self.client.nthreads().values())) - len(flying)
            for item in islice(items, max(room, 0)):
                future = self.client.submit(partial(_on_worker, task, item), shared, pure=False)
                flying[future] = item
                futures.add(future)

        try:
            top_up()
            for future in futures:
                try:
                    outcome = future.result()
                except KilledWorker:
                    outcome = WorkError(
                        "every worker that took it died. Lower --memory, or give workers more."
                    )
                except Exception as error:
                    raise WorkError(
                        f"the cluster failed ({error!r:.200}). Run the command again to resume."
                    ) from error
                done(flying.pop(future), outcome)
                top_up()
        finally:
            if self.client.status == "running":
                self.client.cancel(list(flying))


@contextmanager
def scheduler_for(
    address: str | None, workers: int | None, tasks: int, memory_mb: int
) -> Iterator[Threads | Cluster]:
    """The cluster at ``address``, else the active client, else threads that share out the cores."""
    if address and workers:
        raise InputError(
            "--workers sets local workers, and a cluster has its own. Give only one of the two."
        )
    if address:
        with _connected(address) as client:
            yield Cluster(client)
    elif not workers and (client := _active_client()):
        yield Cluster(client)
    else:
        yield local_threads(workers, tasks, memory_mb)


def local_threads(workers: int | None, tasks: int, memory_mb: int) -> Threads:
    """By default one a core, as far as there are tasks, and half the memory holds them."""
    with _THREAD_COUNT:
        cores = torch.get_num_threads()
    if workers is None and min(cores, tasks) > 1:
        workers = min(cores, usable_memory() // 2 // (memory_mb * 2**20))
    workers = max(1, min(workers or 1, tasks))
    return Threads(workers, max(1, cores // workers))


@contextmanager
def _deferred_interrupt(stopping: threading.Event) -> Iterator[None]:
    """A first Ctrl-C only sets ``stopping``. Raised anywhere, it could leave a lock held."""
    usual = signal.default_int_handler
    if (
        threading.current_thread() is not threading.main_thread()
        or signal.getsignal(signal.SIGINT) is not usual
    ):
        yield
        return

    def note(*_: object) -> None:
        signal.signal(signal.SIGINT, usual)
        stopping.set()

    signal.signal(signal.SIGINT, note)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)


def _connected(address: str) -> Any:
    try:
        from distributed import Client

        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except ImportError:
        raise InputError("a cluster needs dask's scheduler. Install snapcube[cluster].") from None
    except (OSError, ValueError) as error:
        raise InputError(
            f"{address}: no dask scheduler answers ({error}). Check the address."
        ) from error


def _active_client() -> Any:
    try:
        return sys.modules["distributed"].default_client()
    except (KeyError, ValueError):
        return None


def _use_cores(count: int) -> int:
    """Set torch's thread count for the calling thread alone, and return what it was.

    torch also makes it the default of threads to come, so another thread puts that back.
    """
    with _THREAD_COUNT:
        if (before := torch.get_num_threads()) != count:
            with ThreadPoolExecutor(1) as other:
                usual = other.submit(torch.get_num_threads).result()
                torch.set_num_threads(count)
                other.submit(torch.set_num_threads, usual).result()
    return before


def _same(value: Context) -> Context:
    return value


def _on_worker(task: Task[Context, Item, Outcome], item: Item, context: Context) -> Outcome:
    before = _use_cores(1)  # each of a worker's threads stands for one core
    try:
        return task(context, item, lambda: None)
    finally:
        _use_cores(before)
