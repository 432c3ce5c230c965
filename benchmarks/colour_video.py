"""Score colour video through a Bayer filter, on clips that training has not seen.

    python benchmarks/colour_video.py CLIP.mp4 ... [--recipes fast default]

Each clip is shrunk to at most 256 rows, and its first three exposures of 8 frames are scored.
"""

import argparse
import time
from itertools import islice
from pathlib import Path

import av
import numpy as np

import snapcube

RIG = {"kind": "video", "frames": 8, "mask": {"pattern": "bernoulli"}, "bayer": "rggb"}


def read_clip(path: Path) -> np.ndarray:
    with av.open(path) as movie:
        frames = list(islice(movie.decode(video=0), 24))
    rows = min(256, frames[0].height)
    size = {"height": rows, "width": frames[0].width * rows // frames[0].height}
    pixels = [each.to_ndarray(format="rgb24", interpolation="LANCZOS", **size) for each in frames]
    return np.moveaxis(np.array(pixels, np.float32), 3, 1) / 255


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("clips", nargs="+", type=Path)
    parser.add_argument("--recipes", nargs="+", default=["fast", "default"])
    args = parser.parse_args()
    for recipe in args.recipes:
        scores = []
        for path in args.clips:
            capture = snapcube.simulate(clip := read_clip(path), RIG)
            start = time.perf_counter()
            result = snapcube.reconstruct(capture, recipe=recipe)
            seconds = (time.perf_counter() - start) / result.sizes["capture"]
            scores.append(snapcube.evaluate(result, clip, peak=1)["psnr_db"])
            print(f"{path.stem:24} {scores[-1]:6.2f} dB {seconds:7.3f} s a snapshot")
        print(f"{recipe}: {np.mean(scores):.2f} dB")


if __name__ == "__main__":
    main()
