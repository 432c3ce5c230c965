"""Where tasks run: on threads of this process, or on a dask cluster."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

import psutil
import torch

from snapcube.cubes.errors import MEMORY_MB, InputError, WorkError

type Work[Item] = Callable[[Item, Callable[[], None]], Any]  # an item, and a call for each step
type Done[Item] = Callable[[Item, Any], None]  # takes an item, and its outcome

_TASKS_A_WORKER = 64  # in one graph, so that memory does not grow with the batch
_CONNECT_SECONDS = 10
_THREAD_COUNT = threading.Lock()


Progress = Callable[[int, int], None]  # takes the tiles done, and the tiles in all
# Where each version of Linux's control groups keeps its limits.
_LIMITS = {"/sys/fs/cgroup": "memory.max", "/sys/fs/cgroup/memory": "memory.limit_in_bytes"}


@dataclass(frozen=True)
class Running:
    """How to run a batch. None of it changes what the job is.

    Attributes
    ----------
    workers
        The number of local workers. By default it is one a core, as far as memory allows.
    scheduler
        The address of a dask cluster to run on instead.
    overwrite
        Whether to replace an earlier output. That stays whole until the new one is ready.
    memory_mb
        The memory for one worker's tile.
    progress
        Is called with the tiles done, and the tiles in all.

    Examples
    --------
    >>> running = snapcube.Running(workers=2, overwrite=True)
    """

    workers: int | None = None
    scheduler: str | None = None
    overwrite: bool = False
    memory_mb: int = MEMORY_MB
    progress: Progress = lambda done, total: None


class Executor(Protocol):
    def run[Item](self, work: Work[Item], items: Iterable[Item], done: Done[Item]) -> None:
        """Call ``done``, in this thread, with the outcome of ``work`` on each item."""


@dataclass(frozen=True)
class Threads:
    """Workers that share this process, and so open no port. Kernels and torch release the GIL."""

    workers: int
    cores: int  # for each worker

    def run[Item](self, work: Work[Item], items: Iterable[Item], done: Done[Item]) -> None:
        from dask.threaded import get

        stopping, items = threading.Event(), iter(items)

        def on_step() -> None:
            if stopping.is_set():
                raise WorkError("the run was stopped.")

        def call(item: Item) -> None:
            outcomes[id(item)] = work(item, on_step)

        def finished(key: tuple[str, int], *_: object) -> None:
            if stopping.is_set():
                raise KeyboardInterrupt
            done(wave[key[1]], outcomes.pop(id(wave[key[1]])))

        outcomes: dict[int, Any] = {}
        pool = ThreadPoolExecutor(self.workers, "snapcube", _use_cores, (self.cores,))
        with _deferred_interrupt(stopping), pool:
            try:
                while wave := list(islice(items, _TASKS_A_WORKER * self.workers)):
                    graph = {("tile", at): (partial(call, item),) for at, item in enumerate(wave)}
                    # dask's own list of callbacks is shared by the whole process.
                    callbacks = [(None, None, None, finished, None)]
                    get(graph, list(graph), pool=pool, callbacks=callbacks)
            finally:
                stopping.set()


@dataclass(frozen=True)
class Cluster:
    client: Any

    def run[Item](self, work: Work[Item], items: Iterable[Item], done: Done[Item]) -> None:
        """``work`` is sent once. dask makes again what a dead worker had, and that too."""
        from distributed import KilledWorker, as_completed

        shared = self.client.submit(partial(same, work), pure=False)
        flying: dict[Any, Item] = {}
        items, futures = iter(items), as_completed(loop=self.client.loop)

        def top_up() -> None:
            room = 4 * max(2, sum(self.client.nthreads().values())) - len(flying)
            for item in islice(items, max(room, 0)):
                future = self.client.submit(partial(_on_worker, item), shared, pure=False)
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
def executor_for(running: Running, tasks: int) -> Iterator[Executor]:
    """The cluster that is named, else the active client, else threads that share out the cores."""
    address, workers = running.scheduler, running.workers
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
        yield local_threads(workers, tasks, running.memory_mb)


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
    in_main = threading.current_thread() is threading.main_thread()
    if not in_main or signal.getsignal(signal.SIGINT) is not usual:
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
    except KeyError, ValueError:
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


def same[Item](value: Item) -> Item:
    """With ``functools.partial``, this holds a value in which dask does not look for tasks."""
    return value


def _on_worker[Item](item: Item, work: Work[Item]) -> Any:
    before = _use_cores(1)  # each of a worker's threads stands for one core
    try:
        return work(item, lambda: None)
    finally:
        _use_cores(before)


def usable_memory() -> int:
    """In bytes: the least of the host's memory, the control groups' limits and SLURM's grant."""
    return int(min([psutil.virtual_memory().total, *_group_limits(), *_job_limits()]))


def _group_limits() -> Iterator[int]:
    """The limit of a group binds all the groups within it."""
    groups = {Path()}
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers == "" or "memory" in controllers.split(","):
                own = Path(group.lstrip("/"))
                groups |= {own, *own.parents}
    for root, name in _LIMITS.items():
        for each in groups:
            with suppress(OSError, ValueError):  # it is missing, or it says "max"
                yield int(Path(root, each, name).read_text())


def _job_limits() -> Iterator[int]:
    """SLURM states megabytes, where zero means all."""

    def number(name: str) -> int:
        text = os.environ.get(f"SLURM_{name}", "")
        return int(text) if text.isdecimal() else 0

    if megabytes := number("MEM_PER_NODE") or number("MEM_PER_CPU") * number("CPUS_ON_NODE"):
        yield megabytes * 2**20
