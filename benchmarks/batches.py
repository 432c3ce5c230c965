"""Tiles, memory, scaling, resume after SIGKILL, and the refusal of hostile files."""

import resource
import subprocess
import time
from pathlib import Path

import numpy as np
import xarray as xr
from measuring import SNAPCUBE, command, run_chosen
from score import method
from suites import CAVE_NM, dual_disperser, read_pngs, simulated, single_disperser, video_camera

from snapcube.cubes.synthetic import still_life


def tiles(data: Path, scratch: Path) -> None:
    from skimage.io import imread

    cube, rng = read_pngs(data / "cave/test/feathers"), np.random.default_rng(0)
    frames = sorted((data / "video/train/tennis").glob("*.jpg"))[:8]
    clip = np.stack([imread(path, as_gray=True) for path in frames])[:, :, 170:682].astype("f4")
    cases = [
        simulated(
            "sd-cassi",
            single_disperser(rng.integers(0, 2, (512, 512)).astype("f4"), CAVE_NM.tolist()),
            cube,
        ),
        simulated("dd-cassi", dual_disperser(cube.shape, CAVE_NM), cube),
        simulated("video", video_camera(rng.integers(0, 2, clip.shape).astype("f4")), clip),
    ]
    for case in cases:
        for recipe in ("fast", "default"):
            whole, tiled = (
                case.score([method(case.rig, recipe, scratch, tile=side)(case.snapshots[0])])
                for side in (512, 256)
            )
            print(f"{case.name} {recipe}: whole {whole:.2f} dB, tiled {tiled:.2f} dB", flush=True)


def large(_data: Path, scratch: Path) -> None:
    piece = still_life(CAVE_NM.tolist(), (512, 512)).values
    with (scratch / "scene.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (31, 4096, 4096)}
        )
        for band in piece:
            file.write(np.tile(band, (8, 8)))
    line = "4096 x 4096 x 31, {}: {:.0f} s, {:.0f} MB, exit {}"
    print(
        line.format(
            "simulate",
            *command(
                "simulate", scratch / "scene.npy", "-i", "dual-disperser", "-o", scratch / "y.zarr"
            ),
        )
    )
    print(
        line.format(
            "default", *command("reconstruct", scratch / "y.zarr", "-o", scratch / "x.zarr")
        )
    )


def many(_data: Path, scratch: Path) -> None:
    for count in (1_000, 10_000):
        folder = _captures(scratch / str(count), count, (32, 32))
        figures = command(
            "reconstruct", folder, "-i", "cacti", "-r", "fast", "-o", f"{folder}.zarr"
        )
        print("{} captures: {:.1f} s, {:.0f} MB, exit {}".format(count, *figures), flush=True)


def workers(data: Path, scratch: Path) -> None:
    import torch

    import snapcube

    scenes = [read_pngs(folder) for folder in sorted((data / "cave/train").iterdir())[:10]]
    instrument = snapcube.load_instrument("dual-disperser")
    snapshots = np.stack(
        [
            snapcube.simulate(s, instrument)["snapshot"]
            for scene in scenes
            for s in (scene, scene[:, ::-1])
        ]
    )
    np.save(scratch / "y.npy", snapshots)
    np.save(scratch / "tiny.npy", snapshots[:2, :16, :16])

    def seconds(name: str, count: int) -> float:
        files = scratch / name, "-i", "dual-disperser", "-o", scratch / "x.zarr", "--overwrite"
        return command("reconstruct", *files, "--plane-axis", 0, "--workers", count, threads=count)[
            0
        ]

    start_up = seconds("tiny.npy", 1)
    one, two = (seconds("y.npy", count) - start_up for count in (1, 2))
    torch.set_num_threads(1)
    snapcube.reconstruct(snapshots[0, :16, :16], instrument)
    start = time.perf_counter()
    for snapshot in snapshots[::4]:  # they all take the same steps
        snapcube.reconstruct(snapshot, instrument)
    bare = 4 * (time.perf_counter() - start)
    print(
        f"one worker {one:.1f} s, two {two:.1f} s ({one / two:.2f} times), bare calls {bare:.1f} "
        f"s ({one / bare - 1:+.0%})"
    )


def kills(_data: Path, scratch: Path) -> None:
    folder, rng = _captures(scratch / "captures", 40, (96, 160)), np.random.default_rng(0)
    arguments = ["reconstruct", folder, "-i", "cacti", "-r", "fast", "--tile", 80, "-o"]
    began = time.time()
    whole = command(*arguments, scratch / "whole.zarr")[0]
    writing = whole - ((scratch / "whole.zarr/mask/zarr.json").stat().st_mtime - began)
    expected, same, partial = xr.open_zarr(scratch / "whole.zarr").compute(), 0, 0
    for trial in range(20):
        output = scratch / f"{trial}.zarr"
        process = subprocess.Popen(
            [*SNAPCUBE, *map(str, [*arguments, output])], stderr=subprocess.DEVNULL
        )
        while not output.exists():
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.9 * writing))
        process.kill()
        partial += process.wait() < 0
        same += command(*arguments, output)[2] == 0 and xr.open_zarr(output).compute().identical(
            expected
        )
    print(f"{partial} of 20 runs were killed while writing; {same} resumed to an identical result")


def hostile(data: Path, scratch: Path) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
    for name in (
        "mat/cube_224_bands.mat",
        "geotiff/L7_ETMs.tif",
        "png/balloons_16bit/balloons_ms_01.png",
    ):
        (scratch / Path(name).name).write_bytes((data / "formats" / name).read_bytes()[:200_000])
    with (scratch / "claim.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (10**5,) * 3}
        )
    (scratch / "claim.hdr").write_text(
        "ENVI\nsamples = 30000\nlines = 30000\nbands = 200\ndata type = 4\ninterleave = bsq\n"
    )
    (scratch / "claim.img").write_bytes(bytes(4096))
    lines = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(30)]
    (scratch / "bomb.yaml").write_text("\n".join(["a0: &a0 [1]", *lines]))
    (scratch / "deep.yaml").write_text("a: " + "[" * 100_000)
    (scratch / "huge.yaml").write_text(
        "{kind: video, frames: 2000, mask: {pattern: bernoulli, scene_size: [30000, 30000]}}"
    )
    for path in sorted(path for path in scratch.iterdir() if path.suffix != ".img"):
        arguments = (
            ["info", path] if path.suffix == ".yaml" else ["convert", path, scratch / "out.nc"]
        )
        print("{}: {:.2f} s, {:.0f} MB, exit {}".format(path.name, *command(*arguments)))


def _captures(folder: Path, count: int, size: tuple[int, int]) -> Path:
    import snapcube

    folder.mkdir()
    clip = np.repeat(still_life([560], size).values, 8, axis=0)
    snapshot, rng = snapcube.simulate(clip, "cacti")["snapshot"].values, np.random.default_rng(0)
    for number in range(count):
        np.save(folder / f"{number}.npy", snapshot + rng.normal(0, 0.01, size).astype("f4"))
    return folder


if __name__ == "__main__":
    run_chosen(tiles, large, many, workers, kills, hostile)
