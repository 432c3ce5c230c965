"""The field's own files work with no YAML."""

import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from scipy.io import savemat

import snapcube
from snapcube.cubes.synthetic import moving_life, still_life

MASK = np.random.default_rng(0).integers(0, 2, (20, 48, 48)).astype("f4")
VIDEO = (moving_life(6, (48, 48)).values * 200).round()


def last(planes):
    return np.moveaxis(planes, 0, -1)


def scores(cli, *arguments):
    status, out, error = cli("evaluate", *arguments, "--json")
    assert status == 0, error
    return json.loads(out)


@pytest.mark.parametrize("frames", [6, 20])
def test_a_mask_in_its_own_file_may_be_longer_than_the_exposure(cli, frames):
    snapshot = (VIDEO * MASK[:6]).sum(0)
    Path("in").mkdir()
    savemat("in/meas.mat", {"meas": snapshot})
    savemat("in/mask.mat", {"mask": last(MASK[:frames])})
    assert (
        "1 of 1" in cli("reconstruct", "in", "-i", "in/mask.mat", "-r", "fast", "-o", "x.zarr")[2]
    )
    np.save("mask.npy", MASK[:6])
    right = snapcube.reconstruct(
        snapshot, {"kind": "video", "frames": 6, "mask": "mask.npy"}, "fast"
    )
    np.testing.assert_array_equal(xr.open_zarr("x.zarr")["cube"][0], right["cube"])
    np.testing.assert_array_equal(
        snapcube.reconstruct(snapshot, "in/mask.mat", "fast")["cube"], right["cube"]
    )
    cli("reconstruct", "in", "-i", "in/mask.mat", "-r", "fast", "--frames", 5, "-o", "y.zarr")
    assert xr.open_zarr("y.zarr").sizes["frame"] == 5


def test_a_scene_that_only_dims_keeps_all_its_frames():
    video = np.concatenate([VIDEO[:3], 0.1 * VIDEO[3:]])
    savemat("mask.mat", {"mask": last(MASK[:6])})
    assert snapcube.reconstruct((video * MASK[:6]).sum(0), "mask.mat", "fast").sizes["frame"] == 6


def test_the_bayer_layout_gives_colour_and_is_scored_on_its_mosaic(cli):
    raw = (VIDEO * np.tile([[1, 0.6], [0.6, 0.2]], (24, 24))).round()
    variables = {"meas": (raw * MASK[:6]).sum(0), "mask": last(MASK[:6]), "orig": last(raw)}
    savemat("a.mat", {f"{name}_bayer": values for name, values in variables.items()})
    assert cli("reconstruct", "a.mat", "-r", "fast", "-o", "x.zarr")[0] == 0
    colour = xr.open_zarr("x.zarr")["cube"].mean(("frame", "y", "x")).values
    assert colour / VIDEO.mean() == pytest.approx([1, 0.6, 0.2], abs=0.04)
    found = scores(cli, "x.zarr", "a.mat")
    assert found["psnr_db"] > 22 and found["captures"][0]["peak"] == 255


@pytest.mark.parametrize(("axis", "step"), [("x", 2), ("y", -1)])
def test_a_sheared_stack_or_a_narrow_mask_is_a_single_disperser(cli, axis, step):
    nm = np.linspace(450, 650, 5).tolist()
    np.save("mask.npy", MASK[0])
    dispersion = {"axis": axis, "pixels_per_band": step}
    rig = snapcube.load_instrument(
        {"kind": "sd-cassi", "wavelengths_nm": nm, "mask": "mask.npy", "dispersion": dispersion}
    )
    capture = snapcube.simulate(still_life(nm, (48, 48)), rig)
    stack = [
        snapcube.simulate(one[:, None, None] * np.ones((48, 48)), rig)["snapshot"]
        for one in np.eye(5)
    ]
    savemat("a.mat", {"meas": capture["snapshot"].values, "mask": last(np.array(stack))})
    assert "--wavelengths" in cli("reconstruct", "a.mat", "-o", "x.npy")[2]
    right = snapcube.reconstruct(capture, recipe="fast")["cube"]
    for given in [(), ("-i", "mask.npy")][: 1 + (step > 0)]:
        options = "--wavelengths", "450:650:5", "-r", "fast", "--overwrite"
        assert cli("reconstruct", "a.mat", *given, *options, "-o", "x.npy")[0] == 0
        np.testing.assert_allclose(np.load("x.npy"), right, atol=1e-5)


@pytest.mark.parametrize(("dtype", "peak"), [("u1", 255), ("f8", 255), ("u2", VIDEO.max())])
def test_a_truth_of_8_bits_is_scored_with_the_peak_255(dtype, peak):
    found = snapcube.evaluate(VIDEO - 0.5 * (VIDEO > 0) + 0.5 * (VIDEO == 0), VIDEO.astype(dtype))
    assert found["psnr_db"] == pytest.approx(20 * np.log10(peak / 0.5))


def test_missing_pixels_are_left_out_but_missing_tiles_are_unfinished():
    cube = xr.DataArray(np.where(MASK[0], np.nan, np.ones((6, 48, 48))), dims=("frame", "y", "x"))
    assert snapcube.evaluate(cube, cube.fillna(9) + 1, 10)["psnr_db"] == pytest.approx(20)
    result = xr.Dataset({"cube": cube, "quality": (("y", "x"), MASK[0].astype("u1"))})
    with pytest.raises(snapcube.InputError, match="unfinished"):
        snapcube.evaluate(result, VIDEO)
