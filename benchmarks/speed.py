"""The speed of the operators, the command line's start, and the convergence checks."""

import time
from itertools import product
from pathlib import Path

import numpy as np
import torch
import yaml
from everything import KINDS, prepared
from measuring import command, least_seconds, run_chosen
from score import baseline
from suites import LAB_NM, cave_sd

import snapcube
from snapcube.recon import driver


def operators(_data: Path, _scratch: Path) -> None:
    operator, cube = snapcube.load_instrument("lab-cassi").operator, torch.rand(28, 256, 256)
    both = least_seconds(lambda: operator.adjoint(operator.forward(cube)), 300)
    values, spare = cube.numpy(), np.empty(cube.shape, np.float32)
    copies = {"NumPy": lambda: np.copyto(spare, values), "torch": cube.clone}
    for name, copy in copies.items():
        ratio = both / (2 * least_seconds(copy, 300))
        print(f"forward + adjoint: {both * 1e3:.3f} ms, {ratio:.2f} times two copies by {name}")


def start(data: Path, scratch: Path) -> None:
    print(f"--help: {min(command('--help')[0] for _ in range(5)):.2f} s")
    mask = {"file": str(data / "real/cassi/mask.mat")}
    rig = {
        "kind": "sd-cassi",
        "wavelengths_nm": LAB_NM,
        "mask": mask,
        "dispersion": {"pixels_per_band": 2},
    }
    (scratch / "rig.yaml").write_text(yaml.safe_dump(rig))
    for recipe in ("fast", "default"):
        files = (
            data / "real/cassi/scene1.mat",
            "-i",
            scratch / "rig.yaml",
            "-o",
            scratch / f"{recipe}.zarr",
        )
        print(
            "660 x 714, {}: {:.1f} s, {:.0f} MB, exit {}".format(
                recipe, *command("reconstruct", *files, "-r", recipe)
            )
        )


def scaling(_data: Path, _scratch: Path) -> None:
    for recipe, kind in product(("fast", "default"), KINDS):
        runs = {side: prepared(f"recipe {recipe} {kind}", (28, side, side)) for side in (512, 2048)}
        small = least_seconds(runs[512], 3)
        ratio = least_seconds(runs[2048], 2 if recipe == "fast" else 1) / 16 / small
        print(
            f"{recipe} {kind}: {small:.2f} s at 512, and {ratio:.2f} times that a voxel at 2048",
            flush=True,
        )


def checks(data: Path, scratch: Path) -> None:
    case = next(cave_sd(data, "train"))
    np.save(scratch / "mask.npy", case.rig.mask)
    instrument = snapcube.load_instrument(
        {**case.rig.description, "mask": str(scratch / "mask.npy")}
    )
    snapshot = case.snapshots[0]
    unit = least_seconds(lambda: baseline(case.rig, snapshot), 1)
    run = least_seconds(lambda: snapcube.reconstruct(snapshot, instrument, "fast"), 3)
    print(
        "check fast: "
        f"{least_seconds(lambda: snapcube.check(instrument, 'fast', snapshot), 1) / unit:.1f} "
        "baselines"
    )

    lengths, spent = driver.lengths, []

    def timed(new: torch.Tensor, old: torch.Tensor) -> tuple[float, float]:
        begun, result = time.perf_counter(), lengths(new, old)
        spent.append(time.perf_counter() - begun)
        return result

    driver.lengths = timed
    snapcube.reconstruct(snapshot, instrument, "fast")
    driver.lengths = lengths
    print(f"monitoring: {sum(spent) / (run - sum(spent)):.1%} of a run of fast")


if __name__ == "__main__":
    run_chosen(operators, start, scaling, checks)
