import errno
import json
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr

import snapcube
from snapcube import InputError, Running
from snapcube.pipelines.execution import batch
from snapcube.pipelines.execution.locks import locked
from snapcube.pipelines.execution.store import PictureWriter

FAST = ("-i", "cacti", "-r", "fast")
AS_IN_A_TERMINAL = """import signal, snapcube.cli
signal.signal(signal.SIGINT, signal.default_int_handler)
snapcube.cli.main()"""


def run(source, output="x.zarr", **options):
    return snapcube.reconstruct_files([source], "cacti", output, **{"recipe": "fast", **options})


def stored(path="x.zarr", **options):
    return xr.open_zarr(path, **options).compute()


def files(path):
    return {each: each.read_bytes() for each in Path(path).rglob("*") if each.is_file()}


def test_a_batch_holds_what_python_gives_in_the_order_of_the_numbers(captures):
    folder = captures(3, first=8)
    run(folder, tile=24)
    result = stored()
    assert [Path(source).name for source in result["source"].values] == [
        "c8.npy",
        "c9.npy",
        "c10.npy",
    ]
    alone = snapcube.reconstruct(np.load(folder / "c10.npy"), "cacti", "fast", tile=24)
    for name in alone.data_vars:
        np.testing.assert_array_equal(result.isel(capture=2)[name], alone[name])
    assert json.loads(result.attrs["recipe"])["name"] == "fast"
    np.testing.assert_array_equal(snapcube.load_instrument("x.zarr").mask, result["mask"])


def test_the_same_command_skips_what_is_done_and_takes_in_new_captures(captures):
    run(captures(2))
    summary = run(captures(1, first=2))
    assert (summary.captures, summary.resumed) == (3, 2)
    run("captures", "fresh.zarr")
    xr.testing.assert_identical(stored(), stored("fresh.zarr"))


def test_one_capture_grows_into_a_batch_but_is_not_swapped_for_another(captures):
    folder = captures(2)
    run(folder / "c0.npy")
    assert stored()["cube"].dims == ("frame", "y", "x")
    (folder / "c0.npy").rename(folder / "moved.npy")
    assert run(folder / "moved.npy").resumed == 1
    with pytest.raises(InputError, match="another input"):
        run(folder / "c1.npy")
    run(folder)
    assert stored().sizes["capture"] == 2


def test_each_size_gets_a_group(captures):
    captures(2)
    run(captures(1, (16, 24), first=2))
    assert stored(group="32x40").sizes["capture"] == 2 and stored(group="16x24")["cube"].shape == (
        1,
        8,
        16,
        24,
    )


@pytest.mark.parametrize("change", ["recipe", "tile", "instrument", "changed"])
def test_a_change_is_refused_and_never_mixed_in(captures, change):
    folder = captures(2)
    run(folder)
    before = files("x.zarr")
    if change == "changed":
        np.save(folder / "c1.npy", np.load(folder / "c0.npy"))
    instrument = (
        {"kind": "video", "frames": 8, "mask": {"pattern": "shifting", "seed": 1}}
        if change == "instrument"
        else "cacti"
    )
    options = {
        "recipe": "gap-tv" if change == "recipe" else "fast",
        "tile": 16 if change == "tile" else None,
    }
    with pytest.raises(InputError, match=change):
        snapcube.reconstruct_files([folder], instrument, "x.zarr", **options)
    assert files("x.zarr") == before
    assert not snapcube.reconstruct_files(
        [folder], instrument, "x.zarr", **options, running=Running(overwrite=True)
    ).resumed


def test_a_bad_capture_fails_alone_and_is_done_once_mended(captures, cli):
    folder = captures(4)
    good = (folder / "c1.npy").read_bytes()
    (folder / "c1.npy").write_bytes(good[:300])
    np.save(folder / "c2.npy", np.full((32, 40), np.nan))
    status, _, err = cli("reconstruct", folder, *FAST, "-o", "x.zarr")
    assert status == 1 and "c1.npy" in err and "c2.npy" in err and "2 of 4" in err
    result = stored()
    assert np.isfinite(result["cube"]).all(("frame", "y", "x")).values.tolist() == [
        True,
        False,
        False,
        True,
    ]
    assert (result["quality"][1] == 1).all() and "no usable pixel" in result["error"].values[2]
    assert cli("reconstruct", captures(4), *FAST, "-o", "x.zarr")[0] == 0
    assert np.isfinite(stored()["cube"]).all() and not any(stored()["error"].values)


def test_a_capture_that_diverges_alone_leaves_no_output(captures):
    with pytest.raises(snapcube.WorkError, match=r"c0\.npy: .*diverged"):
        run(captures(1) / "c0.npy", prior=lambda cube, _: cube * np.nan)
    assert [path.name for path in Path().iterdir()] == ["captures"]


def test_the_summary_names_what_did_not_settle(captures):
    summary = run(
        captures(1),
        recipe="accelerated-gap",
        prior=lambda cube, _: cube.flip(0).clamp(0, 1) + 0.3 * cube.flip(1).sin(),
    )
    assert [Path(key).name for key in summary.unsettled] == ["c0.npy"] and stored()[
        "stop"
    ] == "unsettled"


def test_a_second_run_on_one_output_is_turned_away(captures):
    with locked(str(Path("x.zarr").absolute())), pytest.raises(InputError, match="another run"):
        run(captures(1))


@pytest.mark.parametrize("broken", ["pictures", "ledger"])
def test_a_full_disk_leaves_a_store_that_resumes(captures, monkeypatch, broken):
    folder, writes = captures(4), []
    owner, name = (PictureWriter, "write") if broken == "pictures" else (zarr.Array, "__setitem__")
    write = getattr(owner, name)

    def until_full(self, *arguments):
        writes.append(broken == "pictures" or self.basename == "done")
        if writes[-1] and sum(writes) > 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(self, *arguments)

    with (
        monkeypatch.context() as patch,
        pytest.raises(snapcube.WorkError, match=r"No space.*resume"),
    ):
        patch.setattr(batch, "FLUSH_SECONDS", 0)
        patch.setattr(owner, name, until_full)
        run(folder)
    assert run(folder).resumed == 2
    run(folder, "fresh.zarr")
    xr.testing.assert_identical(stored(), stored("fresh.zarr"))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_resumes_to_the_same_bits(captures, stop):
    folder = captures(20)
    command = [
        sys.executable,
        "-c",
        AS_IN_A_TERMINAL,
        "reconstruct",
        folder,
        *FAST,
        "--tile",
        "24",
        "-o",
        "x.zarr",
    ]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    while not Path("x.zarr/cube/c/3").exists() and process.poll() is None:
        time.sleep(0.002)
    process.send_signal(stop)
    assert "Traceback" not in process.communicate()[1] and process.returncode in (
        130,
        -signal.SIGKILL,
    )
    assert np.isnan(stored()["cube"]).any()
    run(folder, tile=24)
    run(folder, "fresh.zarr", tile=24)
    xr.testing.assert_identical(stored(), stored("fresh.zarr"))


def test_a_store_of_format_version_1_opens_whole(cli):
    zipfile.ZipFile(Path(__file__).parents[1] / "data/format-1.zip").extractall()
    result, cube = stored("result.zarr"), snapcube.open_cube("result.zarr")
    assert result.attrs["snapcube_format"] == 1 and cube.shape == (2, 4, 16, 20)
    assert result["stop"].values.tolist() == [["finished"] * 2] * 2 and list(
        cube["wavelength"]
    ) == [450, 500, 550, 600]
    again = snapcube.reconstruct(
        stored("capture.zarr"), recipe=json.loads(result.attrs["recipe"]), tile=16
    )
    assert np.median(np.abs(again["cube"].values - cube.values)) < 0.01
    assert cli("report", "result.zarr")[0] == 0


def test_the_instruments_own_files_among_the_captures_are_no_captures(cli, captures):
    folder = captures(2)
    masks = snapcube.load_instrument("cacti").for_scene((32, 40)).whole.codes.numpy()
    np.save(folder / "mask.npy", masks), np.save(folder / "dark.npy", np.zeros((32, 40)))
    (folder / "rig.yaml").write_text(
        "{kind: video, frames: 8, mask: mask.npy, detector: {dark_frame: dark.npy}}"
    )
    options = "-i", folder / "rig.yaml", "-r", "fast"
    assert "2 of 2 captures" in cli("reconstruct", folder, *options, "-o", "a.zarr")[2]
    np.savez(folder / "both.npz", mask=masks, meas=np.load(folder / "c0.npy"))
    (folder / "mask.npy").unlink()
    (folder / "rig.yaml").write_text("{kind: video, frames: 8, mask: both.npz}")
    assert "4 of 4 captures" in cli("reconstruct", folder, *options, "-o", "b.zarr")[2]
