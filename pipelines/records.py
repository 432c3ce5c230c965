"""The hidden file by which a batch in another format than zarr resumes.

It is a zip of the batch's store without the pictures, and a list of the files that were written.
A store that is brought back from it is hollow, until its pictures are read back from those files.
"""

import hashlib
import json
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr

from snapcube.cubes.axes import in_order
from snapcube.cubes.errors import reading
from snapcube.cubes.export import PREVIEWS
from snapcube.cubes.files import pick, read_variables
from snapcube.cubes.locations import beside, exists, filesystem, join, name_of, opened, suffix
from snapcube.cubes.reads import guarding_reads
from snapcube.pipelines.placement import rows_in
from snapcube.pipelines.store import column, groups_in

_LIST = "record.json"
_HOLLOW = "hollow"  # an attribute of the store: the names of each group's files
_PICTURES = ("cube", "snapshot", "side_snapshot", "quality")
_VALUES_A_COPY = 2**25


@dataclass(frozen=True)
class Record:
    files: list[str]  # those of the output that are still as they were written
    whole: bool  # whether that is all of them
    outputs: list[str]  # the names that users know, less any data files beside headers
    finished: list[str]  # the keys of the captures that they hold


def name_for(output: str) -> str:
    return f".{name_of(output)}.resume"


def read(output: str) -> Record | None:
    """None if there is no record, or if none of its files is left."""
    if not exists(place := beside(output, name_for(output))):
        return None
    with (
        reading(place, "a batch's record"),
        opened(place) as file,
        zipfile.ZipFile(file) as archive,
    ):
        listed = json.loads(archive.read(_LIST))
        files = [
            name
            for name, digest in listed["digests"].items()
            if name == name_of(name) and _digest(beside(output, name)) == digest
        ]
    outputs = [name for names in listed["groups"].values() for name in names]
    whole = len(files) == len(listed["digests"])
    return Record(files, whole, outputs, listed["finished"]) if files else None


def write(store: str, groups: Mapping[str, list[str]], folder: Path, name: str) -> None:
    """Add the record to the ``folder`` that holds each group's files."""
    listed = {
        "digests": {file.name: _digest(str(file)) for file in sorted(folder.iterdir())},
        "groups": groups,
        "finished": [row.key for row in rows_in(store) if row.finished],
    }
    system, root = filesystem(store)
    chunks = tuple(f"{path}/{each}/c/".lstrip("/") for path in groups for each in _PICTURES)
    with zipfile.ZipFile(folder / name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(_LIST, json.dumps(listed))
        for file in system.find(root):
            if not (inner := file[len(root) + 1 :]).startswith(chunks):
                archive.writestr(inner, system.cat_file(file))


def restore(output: str, store: str) -> None:
    """Make the hollow store. Its root comes first, so that it is never taken for a whole one."""
    with opened(beside(output, name_for(output))) as file, zipfile.ZipFile(file) as archive:
        root = json.loads(archive.read("zarr.json"))
        attrs = root["attributes"] | {_HOLLOW: json.loads(archive.read(_LIST))["groups"]}
        zarr.open_group(store, mode="w-", attributes=attrs)
        for name in sorted(set(archive.namelist()) - {_LIST, "zarr.json"}, key=len):
            if not (name.startswith(("/", "\\")) or ".." in name or ":" in name):
                with opened(join(store, name), "wb") as target:
                    target.write(archive.read(name))


def is_hollow(store: str) -> bool:
    return exists(join(store, "zarr.json")) and _HOLLOW in _root(store).attrs


def refill(store: str, output: str) -> None:
    """Read the pictures back. Those of a preview are lost, and are marked to be made again."""
    root = _root(store)
    names: Any = root.attrs[_HOLLOW]
    for path, group in groups_in(store, "r+").items():
        if path not in names:  # it has no captures
            continue
        books: Any = group
        done = column(group, "done")
        if suffix(output) in PREVIEWS:
            books["done"][...] = False
            continue
        with guarding_reads() as read:
            for number, pictures in enumerate(_pictures(output, names[path], len(done))):
                for name, picture in pictures.items() if done[number].any() else ():
                    _copy(picture, books[name], number)
            read.clear()  # these files are the output's own
        if "quality" in books and suffix(output) != ".nc":  # where NaN stands for its flags
            for number in np.flatnonzero(done.any(1)).tolist():
                books["quality"][number] = 0
    del root.attrs[_HOLLOW]


def _root(store: str) -> zarr.Group:
    return zarr.open_group(store, mode="r+", use_consolidated=False)


def _pictures(output: str, names: list[str], count: int) -> Iterator[dict[str, xr.DataArray]]:
    """Each capture's, by their names in the store."""
    for name in names:
        variables = read_variables(beside(output, name))
        if suffix(output) != ".nc":
            main = pick(variables, None, ("cube", "snapshot", "meas"), (2, 3, 4, 5))
            variables = {str(main.name): main}
        for number in range(count // len(names)):
            yield {
                key: in_order(array.isel(capture=number, missing_dims="ignore"))
                for key, array in variables.items()
                if key in _PICTURES
            }


def _copy(picture: xr.DataArray, array: Any, number: int) -> None:
    rows = array.chunks[-2] * max(
        1, _VALUES_A_COPY * array.shape[-2] // picture.size // array.chunks[-2]
    )
    for top in range(0, array.shape[-2], rows):
        strip = picture[..., top : top + rows, :].values
        array[number, ..., top : top + rows, :] = strip.reshape(
            *array.shape[1:-2], *strip.shape[-2:]
        )


def _digest(file: str) -> str | None:
    if not exists(file):
        return None
    with opened(file) as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
