"""Decide where in a store each capture goes, and refuse to mix one job into another's store."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import zarr

from snapcube import __version__
from snapcube.cubes.errors import InputError, reading
from snapcube.cubes.io.paths import delete, exists, is_url, join, name_of, names_in
from snapcube.cubes.io.stores import FORMAT_VERSION, VERSION_KEY, consolidate, is_store
from snapcube.pipelines.execution.inputs import Capture
from snapcube.pipelines.execution.jobs import Job
from snapcube.pipelines.execution.store import Ledger, column, groups_in, is_batch, settings_in

_REMEDY = "Choose another output, or add --overwrite to start afresh."
_VERSION, _ERASED = "snapcube version", "erased"


class OtherJobError(InputError):
    """The store was made with other settings, or from inputs that have changed since."""


@dataclass(frozen=True)
class Plan:
    """A run's captures, and the job for each instrument's digest.

    ``settings`` identify the run, so that only the same one resumes a store.
    """

    settings: dict[str, Any]
    captures: Sequence[Capture]
    jobs: dict[str, Job]
    batch: bool

    @cached_property
    def stored_settings(self) -> dict[str, Any]:
        return {_VERSION: __version__, **self.settings}


@dataclass(frozen=True)
class Placed:
    """The captures of this run that belong to one group, and their numbers in it."""

    path: str
    ledger: Ledger
    captures: list[Capture]
    numbers: list[int]


class Row(NamedTuple):
    """A capture that a store knows."""

    path: str  # of its group
    number: int
    key: str
    fingerprint: str
    started: bool
    finished: bool


class Earlier(NamedTuple):
    """What a store holds of a plan. ``rows`` has the row, if any, of each of its captures."""

    rows: list[Row | None]
    others: list[Row]
    outgrown: bool  # it was made for one capture, and cannot take those of the plan


def settings_of(store: str) -> dict[str, Any] | None:
    """Those of the run that wrote ``store``, or None if there is nothing yet."""
    names = names_in(store)
    if not exists(store) or (
        names is not None and all(name.endswith(".partial") for name in names)
    ):
        return None
    if is_store(store):
        with reading(store, "a zarr store"):
            if settings := settings_in(zarr.open(store, mode="r"), "job"):
                return settings
    raise InputError(
        f"{store}: holds something other than a snapcube run, and stays as it is. Choose another "
        "output."
    )


def is_intact(store: str) -> bool:
    """Whether there is a store, which no run has begun to erase."""
    return bool((settings_of(store) or {}).get(_VERSION, _ERASED) != _ERASED)


def rows_in(store: str) -> list[Row]:
    rows = []
    with reading(store, "a zarr store"):
        for path, group in (groups_in(store) if settings_of(store) else {}).items():
            keys, prints, done = (column(group, name) for name in ("input", "fingerprint", "done"))
            for number, (key, mark, tiles) in enumerate(zip(keys, prints, done, strict=False)):
                if key:
                    rows.append(Row(path, number, str(key), str(mark), tiles.any(), tiles.all()))
    return rows


def compare(store: str, plan: Plan, shown: str) -> Earlier:
    """Refuse a store of another job. The message calls it ``shown``."""
    if (settings := settings_of(store)) is None:
        return Earlier([None] * len(plan.captures), [], False)
    _check_same(shown, settings, plan.stored_settings)
    with reading(store, "a zarr store"):
        groups = groups_in(store)
    for group in groups.values():
        job = plan.jobs.get(str(group.attrs["instrument_digest"]))
        # A size that this run lacks has its own tiles, but must share the rest.
        shared = dict(islice(next(iter(plan.jobs.values())).identity.items(), 1))
        _check_same(shown, settings_in(group, "identity"), job.identity if job else shared)
    rows = rows_in(store)
    if not is_batch(store):
        same = bool(rows) and any(c.fingerprint == rows[0].fingerprint for c in plan.captures)
        if rows and rows[0].started and not same:
            raise OtherJobError(f"{shown}: was made from another input, {rows[0].key}. {_REMEDY}")
        outgrown = plan.batch or not same
        return Earlier([None] * len(plan.captures) if outgrown else [rows[0]], [], outgrown)
    digests = {path: group.attrs["instrument_digest"] for path, group in groups.items()}
    found = _matched(plan.captures, rows, digests, shown)
    return Earlier(found, sorted(set(rows) - set(found)), False)


def place(store: str, plan: Plan, rows: Sequence[Row | None]) -> list[Placed]:
    """Make or extend the store. ``rows`` are those that ``compare`` found in it."""
    groups = groups_in(store) if settings_of(store) else {}
    if not is_url(store):
        for leftover in Path(store).rglob("*.partial"):  # of a killed run
            leftover.unlink()
    paths = {str(group.attrs["instrument_digest"]): path for path, group in groups.items()}
    for digest, job in plan.jobs.items():
        if digest not in paths:
            size = "{}x{}".format(*job.tiling.snapshot)
            names = [size, *(f"{size}-{n}" for n in range(2, len(paths) + 2))]
            alone = not paths and len(plan.jobs) == 1
            paths[digest] = "" if alone else next(n for n in names if n not in paths.values())
    root: dict[str, Any] = {
        "job": json.dumps(plan.stored_settings),
        "groups": sorted(filter(None, paths.values())),
        VERSION_KEY: FORMAT_VERSION,
    }
    top = zarr.open_group(store, mode="a", attributes=root, use_consolidated=False)
    # Writing them drops the consolidated metadata, by which readers get past a killed run.
    if any(top.attrs.get(key) != value for key, value in root.items()):
        top.update_attributes(root)
    members: dict[str, list[tuple[Capture, int | None]]] = defaultdict(list)
    for capture, row in zip(plan.captures, rows, strict=True):
        if capture.instrument:
            members[paths[capture.instrument.digest]].append((capture, row and row.number))
        elif not row:  # one that cannot be read keeps its place in the order, in the first group
            members[paths[next(iter(plan.jobs))]].append((capture, None))
        elif not row.started:
            members[row.path].append((capture, row.number))
    placed = []
    for digest, job in plan.jobs.items():
        captures, numbers = map(list, zip(*members[path := paths[digest]], strict=True))
        if path in groups:
            ledger = Ledger.open(store, path, job)
        else:
            ledger = Ledger.create(store, path, job, captures[0], batch=plan.batch or bool(groups))
        placed.append(Placed(path, ledger, captures, ledger.enter(captures, numbers)))
    consolidate(store)
    return placed


def own_entries(store: str) -> list[str]:
    """The names in a store of ours that belong to it, with its own record last."""
    names = sorted(names_in(store) or [], key=lambda name: name == "zarr.json")

    def is_node(place: str) -> bool:
        """A killed run may have left an array's folder with its chunks alone, or with nothing."""
        inner = names_in(place)
        unfinished = inner is not None and all(n == "c" or n.endswith(".partial") for n in inner)
        return unfinished or is_store(place)

    def is_ours(name: str) -> bool:
        plainly = name == "zarr.json" or name.endswith(".partial")
        return plainly or (not name.endswith(".zarr") and is_node(join(store, name)))

    return [*filter(is_ours, names)]


def remove(store: str) -> None:
    """Erase a store of ours, but for any files that a user put into its folder."""
    if exists(join(store, "zarr.json")) and (settings := settings_of(store)):
        # So that a half-erased one is still known, and is never resumed:
        erased: Any = {"job": json.dumps(settings | {_VERSION: _ERASED})}
        zarr.open_group(store, mode="r+", use_consolidated=False).attrs.put(erased)
    for name in own_entries(store):
        delete(join(store, name))
    if names_in(store) == []:
        delete(store)


def _check_same(shown: str, earlier: dict[str, Any], now: dict[str, Any]) -> None:
    if changed := [key for key in now if earlier.get(key) != now[key]]:
        raise OtherJobError(f"{shown}: was made with another {changed[0]}. {_REMEDY}")


def _matched(
    captures: Sequence[Capture], rows: Sequence[Row], digests: dict[str, Any], shown: str
) -> list[Row | None]:
    """A capture is known by its content and its name within its folder.

    One that cannot be read now, or could not be then, is known by its path, or if its folder has
    moved by its name.
    """
    found: list[Row | None] = [None] * len(captures)
    free = dict.fromkeys(rows)

    def pair(mark: Callable[[Any], object], fits: Callable[[Capture, Row], bool]) -> None:
        waiting = defaultdict(list)
        for row in free:
            waiting[mark(row)].append(row)
        for index, capture in enumerate(captures):
            for row in () if found[index] else waiting.get(mark(capture), ()):
                if row in free and fits(capture, row):
                    found[index] = row
                    del free[row]
                    break

    def undecided(capture: Capture, row: Row) -> bool:
        own = capture.instrument
        return own is None or (not row.started and own.digest == digests[row.path])

    def in_place(capture: Capture, row: Row) -> bool:
        if row.started and not capture.error:
            raise OtherJobError(f"{shown}: was made before {row.key} changed. {_REMEDY}")
        return undecided(capture, row)

    def moved(capture: Capture, row: Row) -> bool:
        return undecided(capture, row) and not (
            exists(row.key) or exists(row.key.rpartition("#")[0])
        )

    pair(lambda each: (each.key, each.fingerprint), lambda capture, _: not capture.error)
    pair(lambda each: (name_of(each.key), each.fingerprint), lambda capture, _: not capture.error)
    pair(lambda each: each.key, in_place)
    pair(lambda each: name_of(each.key), moved)
    return found
