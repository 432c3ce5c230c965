"""How much memory this process may use, which in a container or a job is less than the host has."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# Where each version of Linux's control groups keeps its limits.
_LIMITS = {"/sys/fs/cgroup": "memory.max", "/sys/fs/cgroup/memory": "memory.limit_in_bytes"}


def usable_memory() -> int:
    """In bytes: the least of the host's memory, the control groups' limits and SLURM's grant."""
    import psutil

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
