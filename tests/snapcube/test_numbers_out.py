import io
import json
from pathlib import Path

import numpy as np
import pytest

import snapcube
from snapcube.cubes.synthetic import still_life
from snapcube.pipelines import spectra


def table(text):
    return text.splitlines()[0].split(","), np.genfromtxt(io.StringIO(text), delimiter=",")[1:]


@pytest.fixture
def cube():
    scene = still_life([450, 550, 650], (12, 14))
    scene[:, 2, 4] = np.nan
    snapcube.save(scene, "x.hdr")
    return scene.values


def test_spectra_of_pixels_and_regions_are_written_as_csv(cli, cube, monkeypatch):
    monkeypatch.setattr(spectra, "_VALUES_A_READ", 40)
    command = "spectra", "x.hdr", "--at", "9,13", "--at", "2,4", "--region", "1:6,3:9"
    (names, rows), region = table(cli(*command)[1]), cube[:, 1:6, 3:9]
    assert names[:2] == ["wavelength_nm", "row 9 column 13"]
    assert names[3:] == ["rows 1:6 columns 3:9 mean", "rows 1:6 columns 3:9 sd"]
    due = [[450, 550, 650], cube[:, 9, 13], cube[:, 2, 4]]
    due += [np.nanmean(region, (1, 2)), np.nanstd(region, (1, 2))]
    np.testing.assert_allclose(rows.T, due, rtol=1e-5)
    assert cli(*command, "-o", "s.csv")[0] == 0 and Path("s.csv").read_text() == cli(*command)[1]
    assert cli(*command, "-o", "s.csv")[0] == 2


@pytest.mark.parametrize("place", ["9, 13", "(9,13)", " 9 13 ", "9;13", "9:10,13:14"])
def test_a_place_may_be_typed_in_several_ways(cli, cube, place):
    assert cli("spectra", "x.hdr", "--at", place) == cli("spectra", "x.hdr", "--at", "9,13")


@pytest.mark.parametrize("place", ["12,0", "3", "-1,2", "5:5,1:3", "1.5,2", "1,2,3", None])
def test_a_place_that_is_none_is_refused(cli, cube, place):
    status, out, said = cli("spectra", "x.hdr", *([f"--at={place}"] if place else []))
    assert (status, out) == (2, "") and (place or "--at") in said


def test_a_batch_of_videos_gives_a_time_course_for_each_capture(cli, captures):
    cli("reconstruct", captures(2), "-i", "cacti", "-r", "fast", "-o", "x.zarr")
    names, rows = table(cli("spectra", "x.zarr", "--at", "3,5")[1])
    assert names[0] == "capture" and rows[:, 0].tolist() == [0] * 8 + [1] * 8
    np.testing.assert_allclose(
        rows[:, 2], snapcube.open_cube("x.zarr")[..., 3, 5].values.ravel(), 1e-6
    )


def test_each_plane_has_its_scores(cli):
    truth = np.ones((3, 16, 16))
    np.save("truth.npy", truth)
    np.save("x.npy", truth - np.array([0.1, 0.01, 0.001])[:, None, None])
    (scores,) = json.loads(cli("evaluate", "x.npy", "truth.npy", "--json")[1])["captures"]
    assert scores["planes"]["psnr_db"] == pytest.approx([20, 40, 60], abs=0.01)
    assert np.mean(scores["planes"]["ssim"]) == pytest.approx(scores["ssim"])
    assert "Plane 1  40.00 dB" in cli("evaluate", "x.npy", "truth.npy", "--planes")[1]
