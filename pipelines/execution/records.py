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

from snapcube.cubes.cube import in_order
from snapcube.cubes.errors import reading
from snapcube.cubes.io import paths
from snapcube.cubes.io.formats import holds
from snapcube.cubes.io.read import pick, read_variables
from snapcube.pipelines.execution.placement import rows_in
from snapcube.pipelines.execution.store import column, groups_in

_LIST = "record.json"
_HOLLOW = "hollow"  # an attribute of the store: the names of each group's files
_PICTURES = ("cube", "snapshot", "side_snapshot", "quality")
_VALUES_A_COPY = 2**25


@dataclass(frozen=True)
class Manifest:
    files: list[str]  # those of the output that are still as they were written
    whole: bool  # whether that is all of them
    outputs: list[str]  # the names that users know, less any data files beside headers
    finished: list[str]  # the keys of the captures that they hold


def name_for(output: str) -> str:
    return f".{paths.name_of(output)}.resume"


def read(output: str) -> Manifest | None:
    """None if there is no record, or if none of its files is left."""
    if not paths.exists(place := paths.beside(output, name_for(output))):
        return None
    with (
        reading(place, "a batch's record"),
        paths.opened(place) as file,
        zipfile.ZipFile(file) as archive,
    ):
        listed = json.loads(archive.read(_LIST))
        own = {
            name: mark for name, mark in listed["digests"].items() if name == paths.name_of(name)
        }
        files = [name for name, mark in own.items() if _digest(paths.beside(output, name)) == mark]
    outputs = [name for names in listed["groups"].values() for name in names]
    whole = len(files) == len(listed["digests"])
    return Manifest(files, whole, outputs, listed["finished"]) if files else None


def write(store: str, groups: Mapping[str, list[str]], folder: Path, name: str) -> None:
    """Add the record to the ``folder`` that holds each group's files."""
    listed = {
        "digests": {file.name: _digest(str(file)) for file in sorted(folder.iterdir())},
        "groups": groups,
        "finished": [row.key for row in rows_in(store) if row.finished],
    }
    system, root = paths.filesystem(store)
    chunks = tuple(f"{path}/{each}/c/".lstrip("/") for path in groups for each in _PICTURES)
    with zipfile.ZipFile(folder / name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(_LIST, json.dumps(listed))
        for file in system.find(root):
            if not (inner := file[len(root) + 1 :]).startswith(chunks):
                archive.writestr(inner, system.cat_file(file))


def restore(output: str, store: str) -> None:
    """Make the hollow store. Its root comes first, so that it is never taken for a whole one."""
    with (
        paths.opened(paths.beside(output, name_for(output))) as file,
        zipfile.ZipFile(file) as archive,
    ):
        root = json.loads(archive.read("zarr.json"))
        attrs = root["attributes"] | {_HOLLOW: json.loads(archive.read(_LIST))["groups"]}
        zarr.open_group(store, mode="w-", attributes=attrs)
        for name in sorted(set(archive.namelist()) - {_LIST, "zarr.json"}, key=len):
            if not (name.startswith(("/", "\\")) or ".." in name or ":" in name):
                with paths.opened(paths.join(store, name), "wb") as target:
                    target.write(archive.read(name))


def is_hollow(store: str) -> bool:
    return paths.exists(paths.join(store, "zarr.json")) and _HOLLOW in _root(store).attrs


def refill(store: str, output: str) -> None:
    """Read the pictures back. Those of a preview are lost, and are marked to be made again."""
    root = _root(store)
    names: Any = root.attrs[_HOLLOW]
    for path, group in groups_in(store, "r+").items():
        if path not in names:  # it has no captures
            continue
        books: Any = group
        done = column(group, "done")
        if holds(output) == "preview":
            books["done"][...] = False
            continue
        with paths.guarding_reads() as read:
            for number, pictures in enumerate(_pictures(output, names[path], len(done))):
                for name, picture in pictures.items() if done[number].any() else ():
                    _copy(picture, books[name], number)
            read.clear()  # these files are the output's own
        if "quality" in books and paths.suffix(output) != ".nc":  # where NaN stands for its flags
            for number in np.flatnonzero(done.any(1)).tolist():
                books["quality"][number] = 0
    del root.attrs[_HOLLOW]


def _root(store: str) -> zarr.Group:
    return zarr.open_group(store, mode="r+", use_consolidated=False)


def _pictures(output: str, names: list[str], count: int) -> Iterator[dict[str, xr.DataArray]]:
    """Each capture's, by their names in the store."""
    for name in names:
        variables = read_variables(paths.beside(output, name))
        if paths.suffix(output) != ".nc":
            main = pick(variables, None, ("cube", "snapshot", "meas"), (2, 3, 4, 5))
            variables = {str(main.name): main}
        for number in range(count // len(names)):
            yield {
                key: in_order(array.isel(capture=number, missing_dims="ignore"))
                for key, array in variables.items()
                if key in _PICTURES
            }


def _copy(picture: xr.DataArray, array: Any, number: int) -> None:
    height = array.chunks[-2]
    rows = height * max(1, _VALUES_A_COPY * array.shape[-2] // picture.size // height)
    for top in range(0, array.shape[-2], rows):
        strip = picture[..., top : top + rows, :].values
        shape = *array.shape[1:-2], *strip.shape[-2:]
        array[number, ..., top : top + rows, :] = strip.reshape(shape)


def _digest(file: str) -> str | None:
    if not paths.exists(file):
        return None
    with paths.opened(file) as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
