"""Print messages, tables and progress. Names from users' files cannot send terminal controls."""

import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Protocol

from typer import Exit

_SECONDS_BETWEEN_LINES = 30


def plain(text: object) -> str:
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))
    encoding = sys.stdout.encoding or "utf-8"
    return shown.encode(encoding, "backslashreplace").decode(encoding)


def say(message: str) -> None:
    print(plain(message), file=sys.stderr)


def print_table(rows: Mapping[str, object]) -> None:
    width = max((len(plain(key)) for key in rows), default=0)
    for key, value in rows.items():
        print(f"{plain(key):{width}}  {plain(value)}".rstrip())


class Show(Protocol):
    def __call__(self, done: int, total: int, remark: str = "", /) -> None: ...


@contextmanager
def progress_bar(title: str, resumes: bool = True) -> Iterator[Show]:
    """Show the progress of long work. If the work ``resumes``, Ctrl-C says so."""
    try:
        yield from _shown(title)
    except KeyboardInterrupt:
        say("Stopped." + " Run the same command to resume." * resumes)
        raise Exit(130) from None


def _shown(title: str) -> Iterator[Show]:
    if not sys.stderr.isatty():
        printed = time.monotonic()

        def line(done: int, total: int, remark: str = "") -> None:
            nonlocal printed
            if done == total > 1 or time.monotonic() - printed > _SECONDS_BETWEEN_LINES:
                print(f"{title}: {done}/{total} {remark}".rstrip(), file=sys.stderr)
                printed = time.monotonic()

        yield line
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total, remark="": bar.update(
            task, completed=done, total=total, description=f"{title} {remark}"
        )
