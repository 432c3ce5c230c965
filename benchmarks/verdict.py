"""Count the verdicts on right and wrong instruments, over the test suites and the real captures."""

import argparse
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from score import instrument_of
from suites import SUITES

from snapcube.pipelines.verdict import judge_snapshot
from snapcube.recon.preprocess import Readings, estimate_levels
from snapcube.sim.instrument import Instrument


def variants(right: Instrument) -> Iterator[tuple[str, Instrument]]:
    mask = right.mask
    masks = {
        "right": mask,
        "another mask": np.random.default_rng(5).permutation(mask.ravel()).reshape(mask.shape),
        "flipped down": mask[..., ::-1, :],
        "flipped across": mask[..., ::-1],
        "inverted": mask.max() - mask,
        "transposed": mask.mT,
        "shifted": np.roll(mask, (3, -5), (-2, -1)),
    }
    for name, other in masks.items():
        if other.shape == mask.shape:
            yield name, replace(right, mask=other.copy())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of data sets; see docs/benchmarks.md")
    data, counts, seconds = parser.parse_args().data, defaultdict(Counter), []
    with tempfile.TemporaryDirectory() as folder:
        for suite in SUITES.values():
            for case in suite(data, "test"):
                light = case.snapshots[0]
                for name, rig in variants(instrument_of(case.rig, Path(folder))):
                    dark = estimate_levels(Readings.of(light), rig.camera).dark
                    start = time.perf_counter()
                    counts[name][judge_snapshot(rig, light, dark).fit] += 1
                    seconds += [time.perf_counter() - start] * (name == "right")
    for name, count in counts.items():
        print(f"{name}: {dict(count)}")
    print(f"The right instrument takes {np.median(seconds):.4f} s, and at most {max(seconds):.3f}.")


if __name__ == "__main__":
    main()
