"""Find training scenes, read them when they are needed, and cut random patches from them."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from snapcube.cubes.cube import CUBE_NAMES, plane_dims
from snapcube.cubes.errors import InputError, reading
from snapcube.cubes.io.formats import READERS
from snapcube.cubes.io.paths import by_number
from snapcube.cubes.io.pictures import pictures_in
from snapcube.cubes.io.read import open_cube, pick, read_variables
from snapcube.cubes.io.stores import is_store

KEPT_BYTES = 2 * 2**30  # of the scenes that were used last
_STILLS_APART = 16  # frames
_LUMA = (0.299, 0.587, 0.114)


class _Kept:
    """The scenes that one training run has in memory."""

    def __init__(self) -> None:
        self.scenes: OrderedDict[Scene, Tensor] = OrderedDict()
        self.bytes, self.lock = 0, threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Another process starts with none."""
        return _Kept, ()

    def get(self, scene: Scene) -> Tensor:
        with self.lock:
            if scene not in self.scenes:
                self.scenes[scene] = _read(scene)
                self.bytes += self.scenes[scene].nbytes
            self.scenes.move_to_end(scene)
            while self.bytes > KEPT_BYTES and len(self.scenes) > 1:
                self.bytes -= self.scenes.popitem(last=False)[1].nbytes
            return self.scenes[scene]


class Library(NamedTuple):
    """A table of measured spectra."""

    wavelengths: Tensor
    spectra: Tensor  # (spectrum, wavelength)


@dataclass(frozen=True)
class Scene:
    """Some ``planes`` of a file, or of a folder of pictures. Its length counts them."""

    path: Path
    planes: range
    _kept: _Kept
    frame: int | None = None  # of a colour movie, whose channels are then the planes

    def __len__(self) -> int:
        return len(self.planes)

    @property
    def values(self) -> Tensor:
        """``(plane, y, x)`` with its brightest value at one. A folder's colour frames turn grey."""
        return self._kept.get(self)

    def runs(self, most: int) -> list[Scene]:
        """Even parts of a video that are short enough to read at once."""
        count = -(-len(self) // most)
        edges = [len(self) * part // count for part in range(count + 1)]
        return [replace(self, planes=self.planes[edges[n] : edges[n + 1]]) for n in range(count)]

    def stills(self) -> list[Scene]:
        """A few frames of a colour clip, as pictures. Other scenes have none."""
        frames, still = self.planes[::_STILLS_APART], replace(self, planes=range(3))
        if not _is_stack(self.path):
            colour = "colour" in read_variables(self.path)
            return [replace(still, frame=frame) for frame in frames if colour]
        files = pictures_in(self.path)
        return [replace(still, path=files[n]) for n in frames if len(_values(files[0])) == 3]

    def wavelengths(self) -> Tensor | None:
        """Those that its file states."""
        stated = None if _is_stack(self.path) else open_cube(self.path).coords.get("wavelength")
        return None if stated is None else torch.tensor(stated.values, dtype=torch.float32)

    def library(self) -> Library | None:
        """What a file holds that has ``wavelengths`` and ``spectra``, one to a row."""
        variables = {} if _is_stack(self.path) else read_variables(self.path)
        if not set(Library._fields) <= variables.keys():
            return None
        nm, spectra = (torch.tensor(np.array(variables[k], np.float32)) for k in Library._fields)
        if spectra.shape[1:] != (nm.numel(),) or not (spectra.sum() + nm.sum()).isfinite():
            raise InputError(
                f"{self.path}: 'spectra' needs a finite value for each of its {nm.numel()} "
                "wavelengths. Give one spectrum to a row."
            )
        return Library(nm.flatten(), spectra)


def list_scenes(folders: Sequence[Path]) -> list[Scene]:
    """The scenes in these folders. Each file is one, and so is each store or folder of planes."""
    scenes, kept = [], _Kept()
    for folder in folders:
        entries = sorted(folder.iterdir(), key=by_number) if folder.is_dir() else []
        shown = (entry for entry in entries if not entry.name.startswith("."))
        found = [e for e in shown if e.suffix.lower() in READERS or is_store(e) or _is_stack(e)]
        if not found:
            raise InputError(
                f"{folder}: is not a folder of scenes. Give a folder that holds pictures, cube "
                "files, or folders of planes."
            )
        scenes += [Scene(path, range(_plane_count(path)), kept) for path in found]
    return scenes


def _plane_count(path: Path) -> int:
    if _is_stack(path):
        return len(pictures_in(path))
    with reading(path, "a scene"):
        array = pick(read_variables(path), None, CUBE_NAMES, (3, 2))
        named = [array.sizes[dim] for dim in plane_dims(array)]
        return 1 if array.ndim == 2 else named[0] if named else len(open_cube(path))


def _read(scene: Scene) -> Tensor:
    path, span = scene.path, slice(scene.planes.start, scene.planes.stop)
    if _is_stack(path):
        planes = [grey(_values(picture)) for picture in pictures_in(path)[span]]
        if len({plane.shape for plane in planes}) > 1:
            raise InputError(f"{path}: its pictures differ in size. Move out the odd ones.")
        values = torch.cat(planes)
    elif scene.frame is not None:
        frame = np.array(read_variables(path)["colour"][scene.frame], np.float32)
        values = torch.from_numpy(frame).permute(2, 0, 1)
    else:
        values = _values(path, span)
    if not values.isfinite().all():
        raise InputError(f"{path}: has NaN or infinite values. Move it out.")
    return (values / (values.max() if values.max() > 0 else 1)).half()


def grey(scene: Tensor) -> Tensor:
    """The luminance of a colour picture, as one plane. Other scenes stay as they are."""
    return torch.tensordot(scene.new_tensor(_LUMA), scene, 1)[None] if len(scene) == 3 else scene


def patch(
    scene: Tensor, rows: int, columns: int, rng: np.random.Generator, zoom: float = 1
) -> Tensor:
    """A random window, turned and mirrored at random, and shrunk by up to ``zoom``."""
    if rng.random() < 0.5:
        scene = scene.mT
    zoom = min(zoom, scene.shape[1] / rows, scene.shape[2] / columns)
    height, width = max(1, int(rows * zoom)), max(1, int(columns * zoom))
    top = rng.integers(scene.shape[1] - height + 1)
    left = rng.integers(scene.shape[2] - width + 1)
    window = scene[:, top : top + height, left : left + width].float()
    if (height, width) != (rows, columns):
        window = functional.interpolate(
            window[None], (rows, columns), mode="bicubic", antialias=True
        )[0]
    return window.flip([axis for axis in (1, 2) if rng.random() < 0.5]).clamp(min=0)


def _is_stack(path: Path) -> bool:
    return path.is_dir() and bool(pictures_in(path))


def _values(path: Path, planes: slice = slice(None)) -> Tensor:
    return torch.from_numpy(np.array(open_cube(path)[planes], np.float32))
