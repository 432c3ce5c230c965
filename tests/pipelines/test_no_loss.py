"""No input and no finished result is lost, doubled or left stale."""

import errno
import fcntl
import os
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import torch
import xarray as xr
import zarr

import snapcube
from snapcube import InputError, Running, WorkError
from snapcube.cubes.io import paths
from snapcube.pipelines.execution import executors, locks
from snapcube.recon.networks.weights import bundled
from snapcube.recon.priors.fingerprints import prior_fingerprint

FAST = ("-i", "cacti", "-r", "fast")
OVERWRITE = Running(overwrite=True)


def run(source, target, **options):
    return snapcube.reconstruct_files([source], "cacti", target, **{"recipe": "fast", **options})


def names(folder="."):
    return sorted(path.name for path in Path(folder).iterdir())


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_random_runs_failures_kills_renames_and_overwrites_lose_nothing():
    script = Path(__file__).with_name("state_machine.py")
    done = subprocess.run([sys.executable, script, "0", "8"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "8 sequences lost nothing" in done.stdout


@pytest.mark.parametrize("kind", [".nc", ".mat", ".npy", ".hdr", ".tif", ".gif", ".png"])
def test_every_format_resumes_to_the_result_of_an_unbroken_run(captures, kind):
    (captures(2, (16, 20)) / "c2.npy").touch()
    assert len(run("captures", f"a/x{kind}").failures) == 1
    assert run(captures(1, (16, 20), first=2), f"a/x{kind}").resumed == 2
    Path("captures").rename("moved")
    assert run("moved", f"a/x{kind}").resumed == 3
    summary = run(captures(7, (16, 20), "moved", first=3), f"a/x{kind}")
    assert summary.resumed == (0 if kind in (".gif", ".png") else 3)
    fresh = run("moved", f"b/x{kind}")
    assert names("a") == names("b")
    for one, other in zip(summary.outputs, fresh.outputs, strict=True):
        np.testing.assert_array_equal(snapcube.open_cube(one), snapcube.open_cube(other))
    with pytest.raises(InputError, match="another recipe"):
        run("moved", f"a/x{kind}", recipe="gap-tv")


def test_a_store_opens_after_a_kill_while_it_was_growing(captures):
    run(captures(2), "x.zarr")
    zarr.open_array("x.zarr/error").resize((3,))
    assert len(snapcube.open_cube("x.zarr")) == len(xr.open_zarr("x.zarr")["cube"]) == 2


def test_an_output_that_was_edited_is_the_users_own(captures):
    run(captures(2), "x.npy")
    np.save("x.npy", np.load("x.npy") * 2)
    with pytest.raises(InputError, match="already exists"):
        run(captures(1, first=2), "x.npy")


def test_an_overwrite_waits_for_a_capture_that_failed_and_spares_the_users_files(captures):
    run(folder := captures(2), "x.zarr")
    Path("x.zarr/notes.txt").write_text("mine")
    before = xr.open_zarr("x.zarr").compute()
    (folder / "c1.npy").write_text("cut")
    assert run(folder, "x.zarr", recipe="gap-tv", running=OVERWRITE).failures
    xr.testing.assert_identical(xr.open_zarr("x.zarr"), before)
    assert run(captures(2), "x.zarr", recipe="gap-tv", running=OVERWRITE).resumed == 1
    assert "gap-tv" in xr.open_zarr("x.zarr").attrs["recipe"]
    assert Path("x.zarr/notes.txt").read_text() == "mine"
    assert names() == ["captures", "x.zarr"]


@pytest.mark.parametrize(
    "command",
    [
        "reconstruct y.npy -i rig.yaml -r fast -o mask.npy",
        "reconstruct y.npy -i rig.yaml -r fast -o dark.npy",
        "reconstruct y.npy -i mask.npy -r fast -o link.npy",
        "reconstruct y.npy -i rig.yaml --weights weights.npy -o weights.npy",
        "simulate scene.npy -i rig.yaml -o ./sub/../scene.npy",
        "convert scene.img scene.hdr",
        "convert planes planes/1.png",
        "restore inpaint y.npy --mask dark.npy -o dark.npy",
        "design scenes -i rig.yaml -o rig.yaml --steps 1",
        "info planes -o planes/1.png",
    ],
)
def test_nothing_that_a_run_read_is_replaced(cli, command):
    codes = np.random.default_rng(0).integers(0, 2, (4, 16, 16)).astype("f4")
    for name, values in {
        "mask": codes,
        "scene": codes,
        "y": codes.sum(0),
        "dark": codes[0],
    }.items():
        np.save(name, values)
    Path("rig.yaml").write_text(
        "{kind: video, frames: 4, mask: mask.npy, detector: {dark_frame: dark.npy}}"
    )
    Path("link.npy").symlink_to("mask.npy"), Path("sub").mkdir()
    torch.save(snapcube.recon.networks.weights._read(bundled("video")), "weights.npy")
    snapcube.save(codes, "scene.hdr"), snapcube.save(codes, "scenes/a.nc")
    for number in range(4):
        snapcube.save(
            xr.DataArray(codes[number, None], dims=("frame", "y", "x")), f"planes/{number}.png"
        )
    before = everything()
    status, _, error = cli(*command.split(), "--overwrite")
    assert status == 2 and "both an input and the output" in error, error
    assert everything() == before


def test_an_instrument_that_was_loaded_earlier_still_guards_its_files():
    np.save("mask.npy", np.ones((4, 8, 8))), np.save("y.npy", np.ones((8, 8)))
    rig = snapcube.load_instrument({"kind": "video", "frames": 4, "mask": "mask.npy"})
    with pytest.raises(InputError, match="both an input"):
        snapcube.reconstruct_files("y.npy", rig, "mask.npy", running=OVERWRITE)


@pytest.mark.parametrize("failing", range(5))
def test_a_pair_is_replaced_whole_or_not_at_all(monkeypatch, failing):
    snapcube.save(np.zeros((2, 3, 4), "u1"), "a.hdr"), Path("a.img.ovr").write_text("old")
    before, moves, move = everything(), iter(range(99)), paths.move

    def flaky(*places):
        if next(moves) == failing:
            raise OSError(errno.EIO, "failed")
        move(*places)

    monkeypatch.setattr(paths, "move", flaky)
    with pytest.raises(WorkError):
        snapcube.save(np.ones((3, 4, 5), "f4"), "a.hdr", overwrite=True)
    assert everything() == before
    snapcube.save(np.ones((3, 4, 5), "f4"), "a.hdr", overwrite=True)
    assert names() == ["a.hdr", "a.img"]


def test_a_full_disk_is_an_error_in_every_format_and_keeps_the_old_file():
    script = """
import resource, numpy, snapcube
cube = numpy.random.default_rng(0).random((8, 64, 64), "f4")
for kind in ("nc", "mat", "npy", "hdr", "tif"):
    snapcube.save(cube[:1], f"a.{kind}")
resource.setrlimit(resource.RLIMIT_FSIZE, (cube.nbytes - 900,) * 2)
for kind in ("nc", "mat", "npy", "hdr", "tif"):
    try:
        snapcube.save(cube, f"a.{kind}", overwrite=True)
    except snapcube.WorkError:
        print(len(snapcube.open_cube(f"a.{kind}")), end="")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "11111"), done.stderr


SOURCE = """
import functools, numpy, torch
GAIN = {}
def helper(cube): return cube * {}
def plain(cube, sigma, power={}): return helper(cube) ** power * GAIN
def closed(by): return lambda cube, sigma: plain(cube, sigma) * by * numpy.load("w.npy")
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.inner = torch.nn.Linear(1, 1, bias=False), closed({})
        torch.nn.init.constant_(self.layer.weight, {})
    def forward(self, cube, sigma, extra): return self.inner(cube, sigma) + {} + extra
prior = functools.partial(Net(), extra={})
"""


def test_a_prior_is_known_by_all_that_determines_it():
    def digest(*numbers):
        np.save("w.npy", numbers[-1])
        exec(SOURCE.format(*numbers), names := {"__name__": "__main__"})
        mark, known = prior_fingerprint(snapcube.declare(names["prior"]))
        assert known
        return mark

    assert digest(*[1] * 8) == digest(*[1] * 8)
    assert len({digest(*(1 + np.eye(9, 8, dtype=int)[n]).tolist()) for n in range(9)}) == 9


def test_a_prior_that_cannot_be_told_is_never_resumed(captures):
    prior = partial(lambda cube, sigma, lock: cube, lock=threading.Lock())
    assert not run(captures(1), "x.zarr", prior=prior).failures
    with pytest.raises(InputError, match="cannot be told"):
        run("captures", "x.zarr", prior=prior)


def test_captures_of_one_name_in_two_folders_are_two(captures):
    run(captures(1, folder="monday"), "x.zarr")
    np.save(captures(1, folder="tuesday") / "c0.npy", np.ones((32, 40)))
    assert run("tuesday", "x.zarr").resumed == 0
    assert xr.open_zarr("x.zarr").sizes["capture"] == 2


def test_results_among_the_captures_are_passed_over(captures):
    for kind in (".npy", ".tif", ".mat", ".zarr"):
        run(captures(1) / "c0.npy", f"captures/result{kind}")
    assert run("captures", "x.zarr").captures == 1


@pytest.fixture
def no_system_locks(monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    monkeypatch.setattr(locks, "RENEW_SECONDS", 0.02)


def test_a_lease_outlives_an_outage(no_system_locks, monkeypatch):
    system = type(locks.filesystem("x")[0])
    write, failures, renewed = system.pipe_file, iter(range(3)), threading.Event()

    def flaky(*arguments):
        if next(failures, None) is not None:
            raise RuntimeError("no OSError, as botocore's are not")
        write(*arguments), renewed.set()

    with locks.locked(str(Path("x.zarr").absolute())) as lock:
        monkeypatch.setattr(system, "pipe_file", flaky)
        assert renewed.wait(30)
        lock.confirm()


def test_a_run_that_has_lost_its_lease_stops_writing(no_system_locks, captures, monkeypatch):
    monkeypatch.setattr(locks, "RENEW_SECONDS", 99)
    at_the_loss = {}

    def progress(done, _):
        if done == 0:
            Path(".x.zarr.lock.lease").write_text("another")
            at_the_loss.update(everything())

    with pytest.raises(WorkError, match="took it over"):
        run(captures(3), "x.zarr", running=Running(progress=progress))
    assert everything() == at_the_loss


def test_the_memory_is_the_least_that_a_group_or_a_job_allows(monkeypatch):
    Path("memory.max").write_text("3000000000\n"), Path("none").write_text("max\n")
    monkeypatch.setattr(executors, "_LIMITS", {".": "memory.max", "./": "none"})
    assert executors.usable_memory() == 3e9
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "100"), monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    assert executors.usable_memory() == 400 * 2**20


def test_a_name_that_is_not_utf8_is_reconstructed_and_resumed(captures):
    (captures(1) / "c0.npy").rename(os.fsdecode(b"captures/caf\xe9.npy"))
    assert not run("captures", "x.nc").failures and run("captures", "x.nc").resumed == 1
    assert scipy.io.whosmat(snapcube.save(xr.load_dataset("x.nc"), "x.mat")[0])
