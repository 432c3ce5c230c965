"""The command line. Exit status: 0 done, 1 some work failed or is a mismatch, 2 bad input."""

import atexit
import gc
import logging
import sys

import typer

from snapcube import __version__
from snapcube.commands.batches import reconstruct, simulate
from snapcube.commands.files import convert, demo, evaluate, info, report, spectra
from snapcube.commands.instruments import calibrate, design, sweep
from snapcube.commands.methods import check, restore, train
from snapcube.commands.terminal import say
from snapcube.cubes.errors import InputError, WorkError
from snapcube.cubes.io.paths import guarding_reads

_OBJECTS_BETWEEN_COLLECTIONS = 200_000
_LARGEST_KEPT_BLOCK = 31 * 2**20

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_FIRST = demo, simulate, reconstruct, evaluate, spectra, report, check, info, convert
for command in (*_FIRST, sweep, design, calibrate, restore, train):
    app.command()(command)


@app.callback(invoke_without_command=True)
def _options(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    """Simulate and reconstruct snapshot compressive imagers: CASSI and CACTI."""
    if version:
        print(__version__)
        raise typer.Exit


class _Notices(logging.Handler):
    """Each kind of notice once, however many files give rise to it."""

    def __init__(self) -> None:
        super().__init__()
        self.counts: dict[str, int] = {}

    def emit(self, record: logging.LogRecord) -> None:
        self.counts[record.msg] = self.counts.get(record.msg, 0) + 1
        if self.counts[record.msg] == 1:
            say(record.getMessage())


def run() -> None:
    """The command's own process. Collecting garbage among the libraries' millions of objects, as
    they load and again at exit, would take longer than most jobs."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(_skip_last_collection)
    # Once glibc has freed one block this large, it keeps smaller ones for reuse. Until then it
    # hands each layer's memory back, and page faults take a tenth of a network's time.
    bytes(_LARGEST_KEPT_BLOCK)
    main()


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # torch's optimisers import it, and it would list its leaks
        gc.freeze()


def main(arguments: list[str] | None = None) -> None:
    log, notices = logging.getLogger("snapcube"), _Notices()
    level = log.level
    log.setLevel(logging.INFO)
    log.addHandler(notices)
    try:
        with guarding_reads():
            app(arguments, prog_name="snapcube")
    except (InputError, WorkError) as error:
        say(f"Error: {error}")
        raise SystemExit(2 if isinstance(error, InputError) else 1) from None
    finally:
        log.removeHandler(notices)
        log.setLevel(level)
