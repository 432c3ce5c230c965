"""Keep a second run off an output that one is writing."""

import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from snapcube.cubes.errors import InputError, WorkError
from snapcube.cubes.io.paths import beside, filesystem, is_url, name_of

log = logging.getLogger(__name__)

RENEW_SECONDS = 2.0
LAPSE_SECONDS = 20.0


class LostLeaseError(WorkError):
    """Another run may be writing the output, so this one must not."""


@dataclass(frozen=True)
class Lock:
    """A lock that is held. Any process may ask whether it still is.

    The operating system's lock cannot be lost, and has no ``lease``.
    """

    output: str
    lease: str | None = None
    holder: str = ""

    def confirm(self) -> None:
        """Call this before each write."""
        try:
            held = self.is_held()
        except Exception as error:  # each object store has its own family of errors
            raise LostLeaseError(
                f"{self.output}: cannot be reached ({error}). Run the same command to resume."
            ) from error
        if not held:
            raise LostLeaseError(
                f"{self.output}: another run took it over while this one was cut off. Wait for "
                "that run, which goes on with the work."
            )

    def is_held(self) -> bool:
        return self.lease is None or (_read(self.lease) or "").startswith(self.holder)


@contextmanager
def locked(output: str) -> Iterator[Lock]:
    """Hold the lock, a hidden file beside the output. A killed run's never blocks the next."""
    path = beside(output, f".{name_of(output)}.lock")
    with ExitStack() as stack:
        if not is_url(output) and _took_system_lock(stack, path, output):
            yield Lock(output)
        else:
            yield stack.enter_context(_leased(path if is_url(path) else f"{path}.lease", output))


def _took_system_lock(stack: ExitStack, path: str, output: str) -> bool:
    """It ends with the process. Some network file systems have none."""
    import filelock

    def clear() -> None:
        with suppress(OSError):  # filelock notices a lock file that was removed under it
            Path(path).unlink()

    Path(path).parent.mkdir(parents=True, exist_ok=True)
    try:
        stack.enter_context(filelock.FileLock(path, fallback_to_soft=False).acquire(blocking=False))
    except filelock.Timeout:
        raise _busy(output) from None
    except OSError:
        clear()
        return False
    stack.callback(clear)
    return True


@contextmanager
def _leased(lease: str, output: str) -> Iterator[Lock]:
    """Where there are no locks, the holder keeps rewriting a file until it ends."""
    system, path = filesystem(lease)
    lock, done = Lock(output, lease, uuid.uuid4().hex), threading.Event()

    def token() -> bytes:
        return (lock.holder + uuid.uuid4().hex).encode()

    def renew() -> None:
        while not done.wait(RENEW_SECONDS):
            with suppress(Exception):  # an outage may pass before the lease lapses
                if not lock.is_held():
                    return
                system.pipe_file(path, token())

    try:
        # Only one run can create the claim on a given lease, however many saw it lapse.
        claim = path if (lapsed := _lapsed(lease, output)) is None else f"{path}.{lapsed}"
        system.pipe_file(claim, token(), mode="create")
        system.pipe_file(path, token())
    except FileExistsError:
        raise _busy(output) from None
    except InputError:
        raise
    except Exception as error:
        raise WorkError(
            f"{output}: cannot be written ({error}). Check the path and your access."
        ) from error
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield lock
    finally:
        done.set()
        renewer.join()
        with suppress(Exception):
            system.rm(list({claim, path} if lock.is_held() else {claim} - {path}))


def _lapsed(lease: str, output: str) -> str | None:
    """What a dead run left in the lease, or None if there is no lease."""
    if (seen := _read(lease)) is None:
        return None
    log.info("%s is locked. Waiting up to %d s to see if that run is alive.", output, LAPSE_SECONDS)
    deadline = time.monotonic() + LAPSE_SECONDS
    while (now := _read(lease)) == seen and time.monotonic() < deadline:
        time.sleep(RENEW_SECONDS / 2)
    if now not in (seen, None):
        raise _busy(output)
    return now


def _read(lease: str) -> str | None:
    system, path = filesystem(lease)
    try:
        if not (text := system.cat_file(path)):  # as on a disk, while it is being rewritten
            time.sleep(0.1)
            text = system.cat_file(path)
    except FileNotFoundError:
        return None
    return str(text.decode())


def _busy(output: str) -> InputError:
    return InputError(
        f"{output}: another run is writing to it. Wait for that, or choose another output."
    )
