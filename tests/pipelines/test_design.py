import csv
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import snapcube
from snapcube.cubes.synthetic import moving_life, still_life
from snapcube.pipelines import sweep as sweeps
from snapcube.pipelines.design import losses


@pytest.fixture
def study(rig):
    instrument, scene, _ = rig("dd-cassi", (32, 32), detector={"photons": 1000})
    snapcube.save_instrument(instrument, "i.yaml"), snapcube.save(scene, "s.nc")
    return ["sweep", "s.nc", "-i", "i.yaml", "-o", "out", "-r", "fast", "--seeds", 2]


def test_a_sweep_ranks_its_settings_and_resumes(cli, study, monkeypatch):
    status, out, _ = cli(*study, "--vary", "detector.photons=100,1e5", "--vary", "name==1+1,b")
    assert status == 0 and out.startswith("1. detector.photons=100000")
    first = xr.load_dataset("out/sweep.nc")["psnr_db"]
    assert first.dims == ("detector.photons", "name", "scene", "seed") and first.std("seed").all()
    assert {
        row["name"] for row in csv.DictReader(Path("out/ranking.csv").read_text().splitlines())
    } == {"'=1+1", "b"}
    with Path("out/runs.jsonl").open("a") as file:
        file.write('{"run": "cut sh')
    calls, run = [], sweeps._run
    monkeypatch.setattr(sweeps, "_run", lambda *given: calls.append(1) or run(*given))
    assert cli(*study, "--vary", "detector.photons=100,3000,1e5")[0] == 0 and len(calls) == 2
    second = xr.load_dataset("out/sweep.nc")["psnr_db"]
    np.testing.assert_array_equal(second[[0, 2]], first[:, 0])
    assert (second.mean("seed").diff("detector.photons") > 0).all() and Path(
        "out/sweep.png"
    ).exists()


def test_an_error_that_reconstruction_does_not_know_of_costs_more(rig, kind):
    instrument, scene, _ = rig(kind, (48, 48))
    grid = {"mask.offset_px": [[0, 0], [0.7, 0.7]]}
    known, unknown = (
        snapcube.sweep([scene], instrument, **{key: grid}, recipe="fast", seeds=1)[
            "psnr_db"
        ].values.ravel()
        for key in ("vary", "perturb")
    )
    assert unknown[0] == known[0] and unknown[1] < known[1] - 0.3


def test_a_bad_setting_is_refused_before_any_work_and_a_failed_run_fails_alone(cli, study):
    status, _, error = cli(*study, "--vary", "mask.opne=0.3")
    assert status == 2 and "Did you mean 'open'" in error and not Path("out").exists()
    status, out, error = cli(*study, "--vary", "detector.bits=2,16")
    assert status == 1 and "saturates" in error and out.startswith("1. detector.bits=16")


@pytest.mark.parametrize("method", ["gradient", "dictionary"])
def test_a_designed_mask_can_be_built_and_beats_a_random_one(cli, rig, kind, method, monkeypatch):
    monkeypatch.setattr(losses, "_PATCHES", 2048), monkeypatch.setattr(losses, "_KINDS", 3)
    monkeypatch.setattr(losses, "_SENSING_PATCHES", 512), monkeypatch.setattr(losses, "_ATOMS", 100)
    instrument, unseen, _ = rig(kind, (64, 64))
    scene = (
        moving_life(6, (128, 128))
        if kind == "video"
        else still_life(instrument.spec.wavelengths, (128, 128))
    )
    snapcube.save_instrument(instrument, "i.yaml"), np.save("s.npy", scene.values[:, ::-1])
    cell = 1 if (kind, method) == ("dd-cassi", "gradient") else 2  # where luck counts for less
    options = f"--method {method} --steps {80 // cell} --open 0.375 --cell {cell}".split()
    assert cli("design", "s.npy", "-i", "i.yaml", "-o", "d.yaml", *options)[0] == 0
    designed = snapcube.load_instrument("d.yaml")
    mask = designed.for_scene((64, 64)).mask[..., :64, :64]
    assert set(np.unique(mask)) == {0, 1} and mask.mean() == 0.375
    assert (mask[..., ::cell, ::cell] == mask[..., cell - 1 :: cell, cell - 1 :: cell]).all()
    random = snapcube.varied(instrument, {"mask.open": 0.375, "mask.cell_px": cell})
    ours, theirs = (
        snapcube.sweep([unseen], each, {"name": ["a"]}, recipe="fast")["psnr_db"].mean()
        for each in (designed, random)
    )
    assert ours > theirs + 0.2
