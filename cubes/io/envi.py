"""ENVI: a text header beside a raw data file.

GDAL gives up on a header at a long line, a remark within a list or a byte-order mark, and goes on
with its defaults. So the keys are read here, and GDAL is shown a clean copy for the map's sake.
"""

import gzip
import logging
import math
import re
import textwrap
from contextlib import ExitStack
from dataclasses import dataclass
from glob import escape
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from snapcube.cubes.cube import Variables
from snapcube.cubes.errors import MAX_LAZY_VALUES, InputError, check_size, size_text
from snapcube.cubes.io.lazy import Slices, check_length, lazy
from snapcube.cubes.io.paths import note_read
from snapcube.cubes.tables import MAX_BYTES

log = logging.getLogger(__name__)

Header = dict[str, str]

_DATA_SUFFIXES = (".img", "", ".dat", ".raw", ".bsq", ".bil", ".bip", ".bin")
_TYPES = {1: "u1", 2: "i2", 3: "i4", 4: "f4", 5: "f8", 12: "u2", 13: "u4", 14: "i8", 15: "u8"}
_ORDERS = {"bsq": (0, 1, 2), "bil": (1, 0, 2), "bip": (1, 2, 0)}  # the axes, slowest first
_SIZE_KEYS = ("bands", "lines", "samples")
_MAP_KEYS = ("map_info", "coordinate_system_string", "projection_info", "geo_points", "rpc_info")
_ENTRY = re.compile(r"^[ \t]*([^=:{}\n]+)[=:][ \t]*(\s*\{[^{}]*\}|.*)", re.M)


def read_header(path: Path) -> Header:
    """The keys, in lower case with underscores."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(4 * MAX_BYTES + 1)
    if len(text) > 4 * MAX_BYTES:
        raise InputError(f"its header is over {4 * MAX_BYTES // 2**20} MiB. Check the file.")
    header: Header = {}
    for words, given in _ENTRY.findall(re.sub(r"(?m)^[ \t]*[;#].*", "", text)):
        key, value = re.sub(r"[\s_-]+", "_", words.strip().lower()), given.strip()
        if value.startswith("{") and not value.endswith("}") and key != "description":
            raise InputError(f"in its header, '{words.strip()}' has no closing brace. Add one.")
        value = value if value.startswith("{") else re.sub(r"\s*(;|\s#).*", "", value).strip("\"'")
        if header.get(key, value) != value and key in (*_SIZE_KEYS, "data_type", "interleave"):
            raise InputError(f"its header gives '{words.strip()}' twice. Keep the right one.")
        header[key] = value
    return header


def data_file_of(header: Path) -> Path | None:
    """The file of the header's name with a usual suffix, or else the one of the stated size."""
    keys = read_header(header)
    usual = (".tif", ".tiff") if "tiff" in keys.get("file_type", "").lower() else _DATA_SUFFIXES
    for name in (header.stem + each for end in usual for each in (end, end.upper())):
        if header.with_name(name).is_file():
            return header.with_name(name)
    others = [each for each in header.parent.glob(f"{escape(header.stem)}.*") if each != header]
    size = _Data.of(keys).size if others else 0
    fitting = [each for each in others if each.stem == header.stem and each.stat().st_size == size]
    return fitting[0] if len(fitting) == 1 else None


def read_envi(header: Path, data: Path | None = None) -> Variables:
    from snapcube.cubes.io import rasters

    keys, data = read_header(header), data or data_file_of(header)
    if data is None:
        raise InputError(
            f"its data file is missing. Put {header.stem}.img or {header.stem} beside it."
        )
    note_read(header, data)
    if "tiff" in keys.get("file_type", "").lower():
        return rasters.read_geotiff(data, keys)
    layout = _Data.of(keys)
    if not layout.packed:
        layout.check(data)
    array = lazy(data, layout.shape, layout.dtype, layout, ("band", "y", "x"))
    with ExitStack() as stack:
        shown = stack.enter_context(rasters.open_raster(_clean_copy(stack, keys, data)))
        return rasters.with_tags(array, rasters.place_of(shown), keys, [])


def write_envi(dataset: xr.Dataset, path: Path) -> None:
    from snapcube.cubes.io.rasters import write_raster

    write_raster(dataset, path.with_suffix(".img"), "ENVI")
    made = path.with_suffix(".hdr").replace(path)
    # GDAL describes the file by the scratch path at which it was written.
    made.write_bytes(re.sub(rb"(?s)description = \{.*?\.img\}\n", b"", made.read_bytes(), count=1))


@dataclass(frozen=True)
class _Data:
    """How the values lie in the data file. Called with that file, it reads a window."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    order: tuple[int, ...]
    offset: int
    margins: tuple[int, int]  # the bytes before and after each step of the slowest axis
    packed: bool

    @classmethod
    def of(cls, keys: Header) -> _Data:
        kind, swapped = _whole(keys, "data_type"), _whole(keys, "byte_order", 0)
        interleave = keys.get("interleave", "bsq" if _whole(keys, "bands") == 1 else "").lower()
        for key, (given, choices) in {
            "data type": (kind, _TYPES),
            "byte order": (swapped, (0, 1)),
            "interleave": (interleave, _ORDERS),
        }.items():
            if given not in choices:
                listed = ", ".join(map(str, choices))
                raise InputError(f"its header has '{key} = {given}'. Write one of {listed}.")
        shape = tuple(_whole(keys, key) for key in _SIZE_KEYS)
        check_size(shape, MAX_LAZY_VALUES)
        before, after = map(int, re.findall(r"\d+", keys.get("major_frame_offsets", "0 0")))
        dtype, offset = np.dtype("<>"[swapped] + _TYPES[kind]), _whole(keys, "header_offset", 0)
        packed = bool(_whole(keys, "file_compression", 0))
        return cls(shape, dtype, _ORDERS[interleave], offset, (before, after), packed)

    @property
    def size(self) -> int:
        padding = sum(self.margins) * self.shape[self.order[0]]
        return self.offset + padding + math.prod(self.shape) * self.dtype.itemsize

    def check(self, data: Path) -> None:
        """A file that fits another shape would be scrambled. Any other excess is only a tail."""
        values = math.prod(self.shape) * self.dtype.itemsize
        check_length(data, self.shape, self.dtype, self.size - values)
        if not (extra := data.stat().st_size - self.size) or not values:
            return
        found = (
            f"{data.name} has {self.size + extra:,} bytes, but the header's "
            f"{size_text(self.shape)} values of {self.dtype.name} need {self.size:,}"
        )
        if any(extra % (values // length) == 0 for length in self.shape):
            raise InputError(f"{found}. Correct its bands, lines, samples or data type.")
        log.warning("%s. The rest is left out.", found)

    def __call__(self, path: Path, window: Slices) -> NDArray[Any]:
        if self.packed:
            check_size(self.shape)
            with gzip.open(path) as file:
                memory: Any = file.read(self.size)
        else:
            memory = np.memmap(path, np.uint8, "r")
        lengths, size = [self.shape[axis] for axis in self.order], self.dtype.itemsize
        strides = lengths[1] * lengths[2] * size + sum(self.margins), lengths[2] * size, size
        stored = np.ndarray(lengths, self.dtype, memory, self.offset + self.margins[0], strides)
        return np.array(stored.transpose(np.argsort(self.order))[window], order="C")


def _whole(keys: Header, key: str, usual: int | None = None) -> int:
    name = key.replace("_", " ")
    if not keys.get(key):
        if usual is None:
            raise InputError(f"its header has no '{name}'. Add a line '{name} = ...', in UTF-8.")
        return usual
    if not (found := re.fullmatch(r"\{?\s*\+?(\d{1,15})(\.0*)?\s*\}?", keys[key])):
        raise InputError(f"its header has '{name} = {keys[key]:.40}'. Write a whole number.")
    return int(found[1])


def _clean_copy(stack: ExitStack, keys: Header, data: Path) -> str:
    """The name of a one-pixel ENVI file in memory, with this one's place."""
    from rasterio import MemoryFile

    lines = ["ENVI", *(f"{key} = 1" for key in (*_SIZE_KEYS, "data type"))]
    for key in (key for key in _MAP_KEYS if key in keys):
        text = f"{key.replace('_', ' ')} = {keys[key]}"
        lines += textwrap.wrap(text, 4000, break_long_words=False, break_on_hyphens=False)
    files = {"a.img": bytes(2), "a.hdr": "\n".join(lines).encode()}
    if (side := data.with_name(f"{data.name}.aux.xml")).is_file():
        files["a.img.aux.xml"] = side.read_bytes()
    first, *_ = [
        stack.enter_context(MemoryFile(content, dirname=f"snapcube{id(stack)}", filename=name))
        for name, content in files.items()
    ]
    return str(first.name)
