"""Timing and memory helpers that the benchmarks share."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

SNAPCUBE = [sys.executable, "-m", "snapcube"]


def least_seconds(function: Callable[[], object], repeats: int = 30) -> float:
    return min(timeit.repeat(function, number=1, repeat=repeats))


def command(*arguments: object, threads: int | None = None) -> tuple[float, float, int]:
    """The seconds, peak resident MB and exit status of one snapcube command."""
    environment = os.environ | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
    start = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([*SNAPCUBE, *map(str, arguments)], env=environment, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    return time.perf_counter() - start, usage.ru_maxrss / 1024, os.waitstatus_to_exitcode(status)


def run_chosen(*benchmarks: Callable[[Path, Path], None]) -> None:
    """Run those that the command line names, each with the data folder and a scratch folder."""
    known = {benchmark.__name__.replace("_", "-"): benchmark for benchmark in benchmarks}
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("data", type=Path, help="the folder of data sets; see docs/benchmarks.md")
    parser.add_argument("names", nargs="+", choices=known)
    arguments = parser.parse_args()
    for name in arguments.names:
        with tempfile.TemporaryDirectory() as scratch:
            known[name](arguments.data.absolute(), Path(scratch))


if __name__ == "__main__":
    print(json.dumps(command(*sys.argv[1:])))
