"""Which store a run writes to, and how that store becomes the output.

A zarr output is written in place, since a run only adds to it. Any other format is written from a
store beside it, ``NAME.work.zarr``. A run with ``overwrite`` writes to ``NAME.new.zarr``, so the
earlier output stays whole until the new one is ready.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from snapcube.cubes.errors import InputError
from snapcube.cubes.io import paths
from snapcube.cubes.io.export import Parts, check_target, parts_of, writing_parts
from snapcube.cubes.io.formats import WRITERS, holds
from snapcube.cubes.io.paths import Location
from snapcube.cubes.io.write import check_type, check_writable, swap, undo_swap
from snapcube.pipelines.execution import placement, records
from snapcube.pipelines.execution.placement import Earlier, OtherJobError, Placed, Plan
from snapcube.pipelines.execution.store import is_batch, open_groups

log = logging.getLogger(__name__)


@dataclass
class Output:
    """Call ``check``, ``open`` and ``close`` in turn, while holding the lock on ``place``."""

    given: Location
    overwrite: bool
    store: str = field(init=False)  # the one that this run writes
    created: bool = field(init=False, default=False)  # whether this run made it
    _unchanged: bool = field(init=False, default=False)

    def __post_init__(self) -> None:
        check_type(self.given, WRITERS)
        check_writable(self.place)
        self.store = self._new if self.overwrite else self.place if self._is_zarr else self._work

    @cached_property
    def place(self) -> str:
        return paths.resolved(self.given) if self._is_zarr else paths.absolute(self.given)

    @cached_property
    def own_files(self) -> set[object]:
        """The identities of what earlier runs to this output made, which is no input."""
        files = (
            [paths.beside(self.place, name) for name in self._record.files] if self._record else []
        )
        return {
            *map(paths.identity, [self._work, self._new, *files, *[self.place] * self._is_zarr])
        }

    def check(self, command: str) -> None:
        """Refuse an output that this run may neither extend nor replace."""
        undo_swap(self.place)
        for store in {self.store, self.place if self._is_zarr else self._work}:
            if (made_by := (placement.settings_of(store) or {}).get("command", command)) != command:
                raise InputError(
                    f"{store}: holds the output of '{made_by}', and stays as it is. Choose another "
                    "output."
                )
        if not self._is_zarr:
            for name in self._record.files if self._record else []:
                paths.check_unread(paths.beside(self.place, name))
            for name in self._record.outputs if self._record else [paths.name_of(self.place)]:
                self._check_file(name)
        elif self.overwrite:
            paths.check_unread(self.place)

    def check_apart_from(self, source: str) -> None:
        """A store that is written in place must not be, or hold, an input."""
        if self._is_zarr and Path(paths.resolved(source)).is_relative_to(self.place):
            raise paths.both_ways(self.given)

    def open(self, plan: Plan) -> list[Placed]:
        """Make or extend this run's store."""
        if not self._is_zarr and not self.overwrite:
            self._bring_back()
        self.created = self.created or not paths.exists(self.store)
        try:
            earlier = self._compared(plan)
            if earlier.outgrown and self.store == self.place:
                self.store, self.created = self._new, not paths.exists(self._new)
                earlier = self._compared(plan)
            elif earlier.outgrown:
                placement.remove(self.store)
            hollow = records.is_hollow(self.store)
            self._unchanged = hollow and all(row and row.finished for row in earlier.rows)
            if hollow and not self._unchanged:
                records.refill(self.store, self.place)
            groups = placement.place(self.store, plan, earlier.rows)
            if plan.batch and not self._is_zarr:  # only now are all the files' names known
                for name in (name for parts in self._parts().values() for name in parts):
                    self._check_file(name)
        except InputError:
            self.discard()
            raise
        return groups

    def discard(self) -> None:
        """Remove the store if this run made it."""
        if self.created:
            placement.remove(self.store)

    def close(self, groups: Sequence[Placed], failed: Sequence[str]) -> list[str]:
        """Put the output in place, and return its paths. ``failed`` has the keys of failures."""
        if self.store == self._new and self._would_lose(failed):
            log.warning(
                "%s stays as it was, since it holds captures that failed this time. Mend them or "
                "move them out, and run the same command again.",
                self.given,
            )
            if not any(row.started for row in placement.rows_in(self.store)):
                self.discard()
            return [self.store] if paths.exists(self.store) else []
        if self._is_zarr:
            if self.store != self.place:
                new, old = map(placement.own_entries, (self.store, self.place))
                swap(self.place, self.store, self.place, new, old)
                placement.remove(self.store)
            return [paths.join(self.place, group.path) for group in groups]
        names = self._record.outputs if self._record and self._unchanged else self._export()
        # A preview cannot give its cubes back, so they wait for the next try at the failures.
        waits = failed and holds(self.place) == "preview"
        if self._unchanged or self.store == self._new or not waits:
            placement.remove(self.store)
        return [paths.beside(paths.typed(self.given), name) for name in names]

    @property
    def _is_zarr(self) -> bool:
        return paths.suffix(self.given) == ".zarr"

    @property
    def _work(self) -> str:
        return f"{self.place}.work.zarr"

    @property
    def _new(self) -> str:
        return f"{self.place}.new.zarr"

    @cached_property
    def _record(self) -> records.Manifest | None:
        return None if self._is_zarr else records.read(self.place)

    @cached_property
    def _earlier_files(self) -> set[str]:
        """Those that give way unasked, because the new output holds all that they do."""
        usable = self._record and (self._record.whole or self.overwrite)
        return set(self._record.files if self._record and usable else ())

    def _bring_back(self) -> None:
        """The books of a finished batch, unless a stopped run has left a store with more."""
        if not placement.is_intact(self.store) or records.is_hollow(self.store):
            placement.remove(self.store)
            if self._record and self._record.whole:
                records.restore(self.place, self.store)
                self.created = True

    def _compared(self, plan: Plan) -> Earlier:
        """A replacement is resumed if it is of this very run, and otherwise begun again."""
        if self.store != self._new:
            kept = self.store if paths.exists(self.store) and not self.created else self.given
            return placement.compare(self.store, plan, str(kept))
        try:
            earlier = placement.compare(self.store, plan, self.store)
            if not earlier.others and not earlier.outgrown:
                return earlier
        except OtherJobError:
            pass
        placement.remove(self.store)
        self.created = True
        return placement.compare(self.store, plan, self.store)

    def _would_lose(self, failed: Sequence[str]) -> bool:
        """Whether the earlier output may hold a result that the new one lacks for a failure."""
        if not failed:
            return False
        rows = placement.rows_in(self.place if self._is_zarr else self._work)
        keys = [row.key for row in rows if row.finished]
        if self._record:
            keys += self._record.finished
        elif not self._is_zarr and paths.exists(self.place):
            return True
        names = {*map(paths.name_of, keys)}
        names |= {name.rpartition("#")[0] for name in names}  # a stack may fail as a whole
        nothing_new = not any(row.finished for row in placement.rows_in(self.store))
        return bool(names & {*map(paths.name_of, failed)}) or (bool(keys) and nothing_new)

    def _check_file(self, name: str) -> None:
        check_target(
            paths.beside(paths.typed(self.given), name),
            self.overwrite or name in self._earlier_files,
        )

    def _parts(self) -> dict[str, Parts]:
        """The files of each of the store's groups, unread."""
        kind = paths.suffix(self.place)
        stem, groups = self.place[: -len(kind)], open_groups(self.store)
        files = {path: f"{stem}-{path}{kind}" if path else self.place for path in groups}
        return {path: parts_of(groups[path].chunk({}), file) for path, file in files.items()}

    def _export(self) -> list[str]:
        groups, record = self._parts(), records.name_for(self.place)
        parts = {name: part for each in groups.values() for name, part in each.items()}
        earlier = [*self._earlier_files, record]
        if self.overwrite:  # a stopped run's store could later be resumed over this output
            earlier += [paths.name_of(self.place), paths.name_of(self._work)]
        with writing_parts(parts, self.place, self.overwrite, earlier) as folder:
            if is_batch(self.store):
                names = {path: [*each] for path, each in groups.items()}
                records.write(self.store, names, folder, record)
        return [*parts]
