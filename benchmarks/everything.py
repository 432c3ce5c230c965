"""Time every recipe, prior, format and command at several sizes, beside peers and the machine.

    python benchmarks/everything.py [--only TEXT] [--sizes 64 512] [--cap SECONDS]

Each row runs in a process of its own, from small sizes to large, which gives its peak memory. It
stops before a size at which it would pass the cap. Peers that are not installed are left out.
"""

import argparse
import contextlib
import importlib.util
import json
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

# Each size of scene that is tried: planes, rows and columns.
SIZES = {
    64: [(8, 64, 64), (224, 61, 67)],
    512: [(28, 512, 512), (9, 509, 517)],
    2048: [(28, 2048, 2048)],
}
WARMING = (4, 24, 24)  # loading kernels and weights is not the work
KINDS = ("sd-cassi", "dd-cassi", "video")
FORMATS = (".zarr", ".nc", ".mat", ".npy", ".hdr", ".tif", ".mp4")
PRIORS = (
    "tv",
    "diffusion",
    "guided",
    "ffdnet",
    "acsc",
    "csc",
    "dictionary",
    "ksvd",
    "group-sparse",
    "wnnm",
    "nltt",
)
COMMANDS = {
    "simulate": "simulate scene.npy -i rig.yaml -o new.zarr --plane-axis 0",
    "reconstruct fast": "reconstruct y.zarr -r fast -o new.zarr",
    "reconstruct default": "reconstruct y.zarr -o new.zarr",
    "evaluate": "evaluate scene.nc scene.npy --plane-axis 0",
    "convert": "convert scene.nc new.tif",
    "info": "info y.zarr",
    "report": "report x.zarr -o new.html",
    "check": "check y.zarr -r gap-tv",
    "calibrate": "calibrate y.zarr -i rig.yaml -o new.yaml",
    "design": "design scene.nc -i rig.yaml -o new.yaml --steps 20",
    "sweep": "sweep scene.nc -i rig.yaml -o new -r fast --seeds 1 --vary mask.open=0.4,0.5",
    "restore": "restore denoise scene.nc -o new.nc",
}
PEERS = {"skimage tv": "skimage", "skimage gap-tv": "skimage", "bm3d": "bm3d"}


def rows() -> Iterator[str]:
    recipes = sorted(path.stem for path in (Path(__file__).parents[1] / "recon/recipes").iterdir())
    yield from (f"recipe {name} {kind}" for name in recipes for kind in KINDS)
    yield from (f"prior {name}" for name in PRIORS)
    yield from (f"{way} {suffix}" for suffix in FORMATS for way in ("write", "read"))
    yield from (f"command {name}" for name in COMMANDS)
    yield from (
        f"peer {name}" for name, module in PEERS.items() if importlib.util.find_spec(module)
    )


def prepared(row: str, shape: tuple[int, int, int]) -> Callable[[], object]:
    """What the row times. It works in the current folder."""
    import numpy as np

    import snapcube
    from snapcube.cubes.synthetic import still_life

    group, name = row.split(" ", 1)
    kind = name.split()[-1] if group == "recipe" else "dd-cassi"
    nm, piece = np.linspace(450, 650, shape[0]), [min(side, 256) for side in shape[1:]]
    scene = np.tile(still_life(nm, piece).values, (1, *(-(-n // 256) for n in shape[1:])))
    scene = np.ascontiguousarray(scene[:, : shape[1], : shape[2]])
    keys = {"wavelengths_nm": nm.tolist(), "dispersion": {"pixels_per_band": 1}}
    keys = {"frames": shape[0]} if kind == "video" else keys
    rig = snapcube.load_instrument({"kind": kind, "mask": {"pattern": "bernoulli"}, **keys})
    capture = snapcube.simulate(scene, rig) if group in ("recipe", "peer", "command") else None
    if group == "recipe":
        return partial(snapcube.reconstruct, capture, rig, name.split()[0])
    if group in ("prior", "peer"):
        scene += np.random.default_rng(0).standard_normal(shape, "f4") / 10
        return (
            partial(snapcube.denoise, scene, name, sigma=0.1)
            if group == "prior"
            else peer(name, scene, rig, capture)
        )
    labelled = still_life(nm, (1, 1)).pad(y=(0, shape[1] - 1), x=(0, shape[2] - 1)).copy(data=scene)
    if group == "write":
        return partial(snapcube.save, labelled, f"{time.time_ns()}{name}")
    if group == "read":
        snapcube.save(labelled, path := f"{time.time_ns()}{name}")
        return lambda: snapcube.open_cube(path, plane_axis=2 if name == ".mat" else 0).values
    np.save("scene.npy", scene), snapcube.save(labelled, "scene.nc")
    snapcube.save(capture, "y.zarr"), snapcube.save_instrument(rig, "rig.yaml")
    if name == "report":
        snapcube.save(
            snapcube.reconstruct(
                capture,
                recipe={"stages": [{"solver": "gap", "steps": 1, "sigma": 0, "prior": "tv"}]},
            ),
            "x.zarr",
        )
    # Started from here, the command would inherit this process's peak memory.
    timer = [sys.executable, Path(__file__).absolute().with_name("measuring.py")]
    return partial(subprocess.check_output, [*timer, *COMMANDS[name].split()])


def peer(name: str, noisy, rig, capture) -> Callable[[], object]:
    if name == "bm3d":
        from bm3d import bm3d

        return lambda: [bm3d(plane, 0.1) for plane in noisy]
    from score import baseline
    from skimage.restoration import denoise_tv_chambolle
    from suites import Rig

    if name == "skimage tv":
        return partial(denoise_tv_chambolle, noisy, 0.1, eps=0, max_num_iter=40, channel_axis=0)
    codes = rig.for_scene(noisy.shape[1:]).whole.codes.numpy()
    return partial(baseline, Rig({"kind": "dd-cassi"}, codes, codes), capture["snapshot"].values)


def measure(row: str, shapes: list[tuple[int, int, int]], cap: float) -> None:
    """Print the row's cells, one a line."""
    import resource

    is_command, rate, start_up, home = row.startswith("command"), 0, 0, Path.cwd()
    for shape in shapes if is_command else [WARMING, *shapes]:
        voxels = math.prod(shape)
        if rate * voxels > cap:
            return
        with tempfile.TemporaryDirectory(dir=home) as folder, contextlib.chdir(folder):
            run, start = prepared(row, shape), time.perf_counter()
            result = run()
            seconds = time.perf_counter() - start
            megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            if is_command:
                seconds, megabytes, status = json.loads(result)
                assert not status, f"exit status {status}"
            del run, result
        if shape != WARMING:
            print(f"{1e9 * seconds / voxels:.4g}, {megabytes:.0f}", flush=True)
            start_up = start_up or seconds * is_command
            rate = max(seconds - start_up, 0) / voxels


def machine() -> str:
    import torch
    from measuring import least_seconds

    values, square = torch.ones(2**26), torch.rand(2048, 2048)
    copy = values.clone()
    bandwidth = 2 * values.nbytes / least_seconds(lambda: copy.copy_(values), 5) / 1e9
    rate = 2 * 2048**3 / least_seconds(lambda: square @ square, 5) / 1e9
    return (
        f"The machine copies at {bandwidth:.0f} GB/s ({8 / bandwidth:.2f} ns a voxel), and "
        f"multiplies float32 matrices at {rate:.0f} GFLOPS."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--only", nargs="+", default=[""], help="rows whose name holds one of these"
    )
    parser.add_argument("--sizes", nargs="+", type=int, choices=SIZES, default=list(SIZES))
    parser.add_argument("--cap", type=float, default=60, help="seconds a cell")
    parser.add_argument("--row", help=argparse.SUPPRESS)
    options = parser.parse_args()
    shapes = sorted((shape for size in options.sizes for shape in SIZES[size]), key=math.prod)
    if options.row:
        return measure(options.row, shapes, options.cap)
    with ProcessPoolExecutor(1) as pool:  # a child inherits its parent's peak memory
        print(pool.submit(machine).result(), "\nEach cell: nanoseconds a voxel, and peak MB.\n")
    print(f"{'':34}" + "".join(f"{'x'.join(map(str, shape)):>16}" for shape in shapes))
    for row in (row for row in rows() if any(text in row for text in options.only)):
        command = [sys.executable, Path(__file__).absolute(), *sys.argv[1:], "--row", row]
        with tempfile.TemporaryDirectory() as folder:
            child = subprocess.Popen(command, cwd=folder, stdout=-1, stderr=-1, text=True)
            try:
                cells, errors = child.communicate(timeout=4 * options.cap + 60)
            except subprocess.TimeoutExpired:
                child.kill()
                cells, errors = child.communicate()[0], "stopped"
        cause = errors.splitlines()[-1] if child.returncode else ""
        print(f"{row:34}", *(f"{cell:>15}" for cell in cells.splitlines()), cause, flush=True)
    return None


if __name__ == "__main__":
    main()
