"""Video files, read as grey or colour frames, and previews written as MP4, GIF or PNG."""

import logging
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import av
import numpy as np
import xarray as xr
from numpy.typing import NDArray
from PIL import Image

from snapcube.cubes.colour import true_colour, white_level
from snapcube.cubes.cube import Variables
from snapcube.cubes.errors import InputError
from snapcube.cubes.io.lazy import Slices, lazy
from snapcube.cubes.io.stores import main_array

log = logging.getLogger(__name__)

_FRAMES_A_SECOND = 8
_MOST_PREVIEW_SIDE = 2048


def read_movie(path: Path) -> Variables:
    """Upright, in the file's own counts, with each frame's ``time`` in seconds."""
    with path.open("rb") as file, _opened(file) as movie:
        stream = movie.streams.video[0]
        packets = [(each.pts or 0, each.is_discard) for each in movie.demux(stream) if each.size]
        stamps = sorted(stamp for stamp, hidden in packets if not hidden)
        times = (np.array(stamps, float) - min(stamps, default=0)) * float(stream.time_base or 0)
        # A frame that the camera dropped leaves a gap in time, and a cut loses the end.
        counted = max(len(packets), times.max(initial=0) * float(stream.average_rate or 0) + 1)
        if stream.frames > counted + 2 or not stamps:
            raise InputError(
                f"is cut short: it has {len(stamps)} of its {stream.frames} frames. Copy it again."
            )
        if stream.frames > len(packets) + 2:
            log.warning("%s: %d frames were dropped.", path, stream.frames - len(packets))
    with path.open("rb") as file, _opened(file) as movie:
        first = next(movie.decode(video=0))
        bits, turns = first.format.components[0].bits, round(first.rotation / 90) % 4
    shape = len(stamps), *(first.height, first.width)[:: -1 if turns % 2 else 1]
    dtype, grey, colour = ("u2", "gray16le", "rgb48le") if bits > 8 else ("u1", "gray", "rgb24")
    read = partial(_read, stamps, turns, 16 - bits if 8 < bits < 16 else 0)
    time = {"time": ("frame", times, {"units": "s"})} if len(set(stamps)) == len(stamps) else {}
    dims = ("frame", "y", "x", "channel")
    return {
        "movie": lazy(path, shape, dtype, partial(read, grey), dims[:3]).assign_coords(time),
        "colour": lazy(path, (*shape, 3), dtype, partial(read, colour), dims),
    }


def write_png(dataset: xr.Dataset, path: Path) -> None:
    """True colour for spectra. For video, the middle frame."""
    cube = _shrunk(dataset)
    shown = cube.isel(frame=[len(cube) // 2]) if "frame" in cube.dims else cube
    pixels = list(_frames(dataset))[len(cube) // 2] if cube.ndim == 4 else true_colour(shown)
    Image.fromarray(pixels).save(path)


def write_gif(dataset: xr.Dataset, path: Path) -> None:
    first, *others = map(Image.fromarray, _frames(dataset))
    first.save(path, save_all=True, append_images=others, loop=0, duration=1000 // _FRAMES_A_SECOND)


def write_mp4(dataset: xr.Dataset, path: Path) -> None:
    with path.open("wb") as file, av.open(file, "w", "mp4") as movie:
        stream = movie.add_stream("libx264", _FRAMES_A_SECOND, {"crf": "14"})
        for frame in _frames(dataset):
            odd = [(0, side % 2 * (axis < 2)) for axis, side in enumerate(frame.shape)]
            even = np.pad(frame, odd, "edge")  # as H.264 needs
            if not stream.codec_context.is_open:
                stream.codec_context.height, stream.codec_context.width = even.shape[:2]
            picture = av.VideoFrame.from_ndarray(even, "gray" if even.ndim == 2 else "rgb24")
            movie.mux(stream.encode(picture))
        movie.mux(stream.encode())


def _opened(file: Any) -> Any:
    """A playlist in a video's clothing may not open other files or hosts."""
    return av.open(file, "r", options={"protocol_whitelist": "none"})


def _read(
    stamps: list[int], turns: int, spare_bits: int, pixels: str, path: Path, window: Slices
) -> NDArray[Any]:
    """FFmpeg stretches counts to 16 bits, which ``spare_bits`` undoes."""
    frames, first = window[0], stamps[window[0].start]
    with path.open("rb") as file, _opened(file) as movie:
        stream = movie.streams.video[0]
        seeks = frames.start > 0 and len(set(stamps)) == len(stamps) and "mp4" in movie.format.name
        if seeks:
            movie.seek(first, stream=stream)
        decoded = (frame for frame in movie.decode(stream) if not seeks or frame.pts >= first)
        skipped = 0 if seeks else frames.start
        chosen = islice(decoded, skipped, skipped + frames.stop - frames.start)
        upright = (np.rot90(frame.to_ndarray(format=pixels), turns) for frame in chosen)
        planes = [plane[window[1:]] >> spare_bits for plane in upright]
    if len(planes) < frames.stop - frames.start:
        raise InputError("some of its frames cannot be decoded. Copy it again.")
    return np.stack(planes)


def _shrunk(dataset: xr.Dataset) -> xr.DataArray:
    array = main_array(dataset)
    step = -(-max(array.shape[-2:]) // _MOST_PREVIEW_SIDE)
    return (array if array.ndim > 2 else array.expand_dims("frame"))[..., ::step, ::step].compute()


def _frames(dataset: xr.Dataset) -> Iterator[NDArray[np.uint8]]:
    planes = _shrunk(dataset).values
    white = white_level(planes)
    for plane in np.moveaxis(planes, 1, 3) if planes.ndim == 4 else planes:
        yield (np.nan_to_num(plane / white).clip(0, 1) * 255).round().astype(np.uint8)
