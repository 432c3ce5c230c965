import math
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import snapcube
from snapcube.cubes.synthetic import moving_life, still_life
from snapcube.recon.data import DataTerm
from snapcube.sim.curves import Optic
from snapcube.sim.dispersion import refractive_index
from snapcube.sim.instrument import Instrument
from snapcube.sim.operators.coded_sum import CodedSum
from snapcube.sim.schema import OpticsSpec

NM = [450, 500, 560, 650]
SLOPE = {"wavelengths_nm": [400, 700], "values": [0.3, 0.9]}
LENS = {"focal_length_mm": 50, "pixel_um": 100}
ANY_KIND = {
    "blur": {"optics.blur_px": 0.6},
    "cells": {"mask.cell_px": 1.5},
    "contrast": {"mask.contrast": 20},
    "misplaced": {"mask.offset_px": [0.4, -1.2], "mask.rotation_deg": 3},
    "motion": {"optics.motion": {"axis": "x", "pixels": 1.5}},
    "shots": {"shots": 2},
    "grey side": {"side_camera": "grey"},
}
SPECTRAL = {
    "fraction": {"dispersion.scale": -0.7},
    "along y": {"dispersion.axis": "y"},
    "bent": {"dispersion.smile_px": -1.3, "dispersion.keystone_px": 0.8},
    "prism": {
        "dispersion.pixels_per_band": None,
        "dispersion.prism": {"glass": "F2", "apex_deg": 30, **LENS},
    },
    "blur curve": {"optics.blur_px": SLOPE},
    "curves": {"optics.quantum_efficiency": SLOPE, "optics.filters": [SLOPE]},
    "colours": {"mask.filters": 3},
    "rgb side": {"side_camera": "rgb"},
}
OPTICS = ANY_KIND | SPECTRAL


def built(kind, changes, **keys):
    planes = (
        {"frames": 4}
        if kind == "video"
        else {"wavelengths_nm": NM, "dispersion": {"pixels_per_band": 1}}
    )
    return snapcube.varied(
        {"kind": kind, "mask": {"pattern": "bernoulli"}, **planes, **keys}, changes
    )


def matrix_of(operator, shape):
    impulses = torch.eye(math.prod(shape), dtype=torch.float64).view(-1, *shape)
    return operator.forward(impulses).flatten(1).T


def passes_the_operator_tests(instrument):
    operator, shape = instrument.for_scene((5, 6)).whole, (4, 5, 6)
    matrix = matrix_of(operator, shape)
    torch.manual_seed(0)
    x = torch.randn(shape, dtype=torch.float64)
    y = torch.randn_like(operator.forward(x))
    for dtype, tolerance in ((torch.float64, 1e-12), (torch.float32, 1e-5)):  # torch, and kernels
        found = operator.forward(x.to(dtype)).flatten(), operator.adjoint(y.to(dtype)).flatten()
        expected = matrix @ x.flatten(), y.flatten() @ matrix
        torch.testing.assert_close(found, expected, atol=tolerance, rtol=0, check_dtype=False)
    seen = (matrix.sum(1) > 0).view(y.shape).float()
    for basis in (None, torch.linalg.qr(torch.rand(4, 3)).Q):
        term = DataTerm(operator if basis is None else operator.in_basis(basis), 0 * seen, seen)
        inputs = torch.eye(120 if basis is None else 90)
        step = torch.stack([term.prox(each.view(-1, 5, 6), 0.01).flatten() for each in inputs])
        torch.testing.assert_close(step, step.T, atol=2e-3, rtol=0)
        values = torch.linalg.eigvalsh(step)  # it moves no two cubes apart, and does move some
        assert -0.3 < values[0] < 0.3 and values[-1] < 1.001


@pytest.mark.parametrize("name", OPTICS)
def test_each_optic_passes_the_operator_tests(kind, name):
    if kind != "video" or name in ANY_KIND:
        passes_the_operator_tests(built(kind, OPTICS[name]))


@settings(max_examples=15)
@given(
    st.sampled_from(["sd-cassi", "dd-cassi"]),
    st.sets(st.sampled_from(list(OPTICS)), min_size=2, max_size=6),
)
def test_optics_pass_them_in_any_combination(kind, names):
    passes_the_operator_tests(
        built(kind, {k: v for n in sorted(names) for k, v in OPTICS[n].items()})
    )


def impulse(instrument, band, y, x, size=(9, 9)):
    cube = torch.zeros(4, *size)
    cube[band, y, x] = 1
    return snapcube.varied(instrument, {"mask.open": 1}).operator.forward(cube).numpy()


def test_impulses_land_where_they_were_worked_by_hand():
    half = impulse(built("sd-cassi", {"dispersion.pixels_per_band": 1.25}), 1, 4, 2)
    assert half[4, 3:5].tolist() == [0.75, 0.25] and half.shape == (9, 13)
    # At the field's edge, the last band moves by the smile, and by half the keystone.
    bent = impulse(
        built("sd-cassi", {"dispersion.smile_px": 2, "dispersion.keystone_px": -2}), 3, 0, 2
    )
    assert bent[1, 2 + 3 + 2] == pytest.approx(1)
    blurred = impulse(
        built("dd-cassi", {"optics.blur_px": 0.9, "optics.quantum_efficiency": SLOPE}), 1, 4, 4
    )
    variance = blurred.sum(0) @ (np.arange(9) - 4) ** 2 / blurred.sum()
    assert blurred.sum() == pytest.approx(0.5) and variance == pytest.approx(0.81 + 1 / 6, rel=0.05)
    streak = impulse(built("video", {"optics.motion": {"pixels": 2}}), 0, 4, 4)
    np.testing.assert_allclose(streak[3:6, 4], [0.25, 0.5, 0.25], atol=1e-4)


def test_a_mask_is_turned_anticlockwise_and_then_moved():
    mask = np.zeros((21, 21), "f4")
    mask[10, 15] = 1
    np.save("m.npy", mask)
    turned = {
        "mask": {
            "file": "m.npy",
            "rotation_deg": math.degrees(math.atan(3 / 4)),
            "offset_px": [2, 1],
            "contrast": 10,
        }
    }
    code = built("sd-cassi", turned).whole.codes[0]
    assert code[10 - 3 + 2, 10 + 4 + 1] == pytest.approx(1) and code[0, 0] == pytest.approx(0.1)


def test_glasses_have_their_catalogue_indices():
    catalogue = {
        "n-bk7": 1.5168,
        "f2": 1.62004,
        "n-sf11": 1.78472,
        "fused-silica": 1.45846,
        "caf2": 1.43385,
    }
    for glass, index in catalogue.items():
        assert refractive_index(glass, 587.56) == pytest.approx(index, abs=3e-5)


def test_prism_and_grating_shifts_follow_snells_law_and_the_grating_equation():
    def spread(**law):
        spec = built("sd-cassi", {}, wavelengths_nm=[486.13, 656.27], dispersion=law).spec
        return np.diff(spec.dispersion.shifts(spec.wavelengths))[0]

    # Light meets the first face squarely, so sin(out) = n sin(30), with n = 1.52238 and 1.51432.
    turn = math.asin(1.52238 / 2) - math.asin(1.51432 / 2)
    lens = {"focal_length_mm": 100, "pixel_um": 10}
    assert spread(
        prism={"glass": "BK7", "apex_deg": 30, "incidence_deg": 0, **lens}
    ) == pytest.approx(1e4 * turn, rel=2e-3)
    blue, middle, red = (
        math.asin(nm * 300e-6 - math.sin(math.radians(10))) for nm in (486.13, 571.2, 656.27)
    )
    expected = 1e4 * (math.tan(red - middle) - math.tan(blue - middle))
    assert spread(grating={"lines_per_mm": 300, "incidence_deg": 10, **lens}) == pytest.approx(
        expected
    )
    assert spread(
        polynomial={"centre_nm": 486.13, "coefficients": [7, 0.1, 1e-3]}
    ) == pytest.approx(17.014 + 28.9476, rel=1e-5)


def test_optics_that_keep_one_pixel_a_voxel_keep_the_closed_form():
    changes = OPTICS["curves"] | OPTICS["misplaced"] | OPTICS["colours"] | OPTICS["cells"]
    assert isinstance(built("sd-cassi", changes).for_scene((8, 8)).whole, CodedSum)
    assert isinstance(
        built("dd-cassi", changes | OPTICS["bent"] | OPTICS["prism"]).for_scene((8, 8)).whole,
        CodedSum,
    )


@pytest.mark.parametrize("recipe", ["gap-tv", "fast", "default", "certified", "desci"])
def test_recipes_serve_real_optics(rig, kind, recipe, psnr):
    keys = {"optics": {"blur_px": 0.4}, "shots": 2}
    if kind != "video":
        keys["dispersion"] = {"pixels_per_band": 1.3, "smile_px": 0.6}
    plain, real = (
        psnr(snapcube.reconstruct(snapshot, instrument, recipe), scene)
        for instrument, scene, snapshot in (rig(kind, (32, 40)), rig(kind, (32, 40), **keys))
    )
    assert real > plain - 1


@pytest.mark.parametrize("axis", "xy")
def test_tiles_and_check_serve_real_optics(rig, psnr, axis):
    dispersion = {"axis": axis, "pixels_per_band": 0.8, "smile_px": 1}
    instrument, scene, snapshot = rig(
        "sd-cassi", (96, 104), dispersion=dispersion, optics={"blur_px": 0.4}
    )
    whole, tiled = (
        snapcube.reconstruct(snapshot, instrument, "fast", tile=side) for side in (None, 56)
    )
    assert psnr(tiled, scene) == pytest.approx(psnr(whole, scene), abs=0.3)
    small = snapcube.varied(instrument, {"mask.scene_size": [12, 12]})
    assert snapcube.check(small, "certified").contraction == "proved"
    assert snapcube.check(small, "gap-tv").contraction == "inconclusive"


@pytest.mark.parametrize(
    "changes", [{"shots": 2}, {"side_camera": "rgb"}, {"side_camera": "grey", "shots": 2}], ids=str
)
def test_more_pictures_pay_and_pass_through_files(cli, rig, psnr, changes):
    instrument, scene, snapshot = rig("sd-cassi")
    (
        snapcube.save_instrument(snapcube.varied(instrument, changes), "i.yaml"),
        snapcube.save(scene, "s.nc"),
    )
    assert cli("simulate", "s.nc", "-i", "i.yaml", "-o", "y.zarr")[0] == 0
    assert cli("reconstruct", "y.zarr", "-r", "fast", "--tile", 32, "-o", "x.zarr")[0] == 0
    result, capture = xr.open_zarr("x.zarr"), xr.open_zarr("y.zarr")
    assert all(
        np.array_equal(result[name], capture[name]) for name in capture if "snapshot" in name
    )
    assert psnr(result, scene) > psnr(snapcube.reconstruct(snapshot, instrument, "fast"), scene) + 2
    assert cli("report", "x.zarr", "--truth", "s.nc")[0] == 0
    batch = snapcube.simulate(xr.concat([scene, 2 * scene], "capture"), "i.yaml")
    assert (
        psnr(snapcube.reconstruct(batch, recipe="fast").isel(capture=1)[["cube"]] / 2, scene)
        > psnr(result, scene) - 1
    )
    with pytest.raises(snapcube.InputError, match=r"2 shots|side camera"):
        snapcube.reconstruct(snapshot, "i.yaml")


@pytest.mark.parametrize("blur", [0, 0.4])
def test_a_bayer_camera_gives_colour_video(cli, psnr, blur):
    instrument = built("video", {"bayer": "grbg", "optics.blur_px": blur})
    video = moving_life(4, (48, 58)).values[:, None] * np.array([1, 0.7, 0.4], "f4")[:, None, None]
    operator, y = instrument.for_scene((48, 58)).whole, torch.rand(48, 58)
    assert float((operator.forward(torch.tensor(video)) * y).sum()) == pytest.approx(
        float((operator.adjoint(y).numpy() * video).sum()), rel=1e-5
    )
    snapcube.save_instrument(instrument, "i.yaml"), np.save("v.npy", np.moveaxis(video, 1, 3))
    assert cli("simulate", "v.npy", "-i", "i.yaml", "-o", "y.zarr")[0] == 0
    assert cli("reconstruct", "y.zarr", "-o", "x.zarr", "--tile", 33)[0] == 0
    result = xr.open_zarr("x.zarr")
    assert result["cube"].dims == ("frame", "channel", "y", "x") and psnr(result, video) > 23
    for command in (
        ["evaluate", "x.zarr", "v.npy"],
        ["report", "x.zarr"],
        ["convert", "x.zarr", "x.mp4"],
        ["check", "y.zarr"],
        ["simulate", "x.mp4", "-i", "i.yaml", "-o", "again.npy"],
    ):
        assert cli(*command)[0] == 0


@pytest.mark.parametrize("kind", ["sd-cassi", "dd-cassi"])
def test_a_finer_simulation_keeps_the_light_but_not_the_model(kind):
    scene, plain = (
        still_life(range(400, 701, 5), (24, 24)),
        built(kind, {"dispersion.pixels_per_band": 2}),
    )
    coarse, fine = (
        snapcube.simulate(scene, snapcube.varied(plain, {"optics.oversampling": n}))["snapshot"]
        for n in (1, 4)
    )
    assert fine.shape == coarse.shape and float(fine.sum()) == pytest.approx(
        float(coarse.sum()), rel=0.04
    )
    assert 0.02 < abs(fine - coarse).mean() / coarse.mean() < 0.5


@pytest.mark.parametrize(
    "text",
    [
        "400,0.3\n700,0.9\n",
        '\ufeffSensor X\r\n\r\n"Wavelength, nm";"QE"\r\n700;0,9\r\n400;0,3\r\n;\r\n',
        "# um\n0.4\t30%\n0.7\t90 %",
        'nm,qe\n400,"0,3"\n700,"0,9",\n',
        "2024 data sheet\nnm,part,qe\n400,a,0.3\n700,b,0.9",
        "400   .3\n700  9e-1\n",
    ],
)
def test_a_curve_reads_as_people_save_it_and_travels_with_the_capture(text):
    Path("qe.csv").write_text(text, encoding="utf-8", newline="")
    capture = snapcube.simulate(
        np.ones((4, 8, 8)), built("dd-cassi", {"optics.quantum_efficiency": "qe.csv"})
    )
    Path("qe.csv").unlink(), snapcube.save(capture, "y.zarr")
    curve = snapcube.load_instrument("y.zarr").spec.optics.quantum_efficiency
    np.testing.assert_allclose(curve.at(np.array([400, 550])), [0.3, 0.6])


@pytest.mark.parametrize("row", ["300,n/a", "300,", "300,0,5", "300,about 0.5"])
def test_a_bad_first_row_is_not_taken_for_a_title(row):
    Path("qe.csv").write_text(f"nm,qe\n{row}\n400,0.3\n700,0.9\n")
    with pytest.raises(snapcube.InputError, match=r"qe\.csv: line [23]"):
        built("dd-cassi", {"optics.quantum_efficiency": "qe.csv"})


@pytest.mark.parametrize("changes", [{"side_camera": "rgb"}, {"mask.filters": 4}], ids=str)
@pytest.mark.parametrize("kind", ["sd-cassi", "dd-cassi"])
def test_default_does_no_harm_where_its_network_was_not_trained(rig, psnr, kind, changes):
    instrument, scene, _ = rig(
        kind, (64, 64), wavelengths_nm={"start": 450, "stop": 650, "count": 28}
    )
    capture = snapcube.simulate(scene, snapcube.varied(instrument, changes))
    fast, default = (
        psnr(snapcube.reconstruct(capture, recipe={"follows": r, "finish": {"steps": 40}}), scene)
        for r in ("fast", "default")
    )
    assert default > fast - 0.2


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"optics.blur_px": -1}, "optics.blur_px"),
        (
            {"optics.quantum_efficiency": SLOPE | {"wavelengths_nm": [500, 700]}},
            "quantum_efficiency: the curve covers 500",
        ),
        ({"optics.filters": [SLOPE | {"values": [30, 90]}]}, "optics.filters.*percentage"),
        (
            {"wavelengths_nm": [310, 400], **OPTICS["prism"]},
            "dispersion.prism.glass: f2 is known from 320",
        ),
        (
            {**OPTICS["prism"], "dispersion.prism.apex_deg": 100},
            "dispersion.prism: some wavelengths do not leave",
        ),
        ({"dispersion.grating": {"lines_per_mm": 300, **LENS}}, "dispersion: give one of"),
        ({"dispersion.scale": 0}, "spread over 0"),
        ({"bayer": "rggb"}, "bayer: only a video"),
        ({"optics.filters": ["absent.csv"]}, "absent.csv: no such file"),
    ],
)
def test_impossible_optics_are_refused_by_their_key(changes, cause):
    with pytest.raises(snapcube.InputError, match=cause):
        built("sd-cassi", changes)


def test_an_instrument_shows_in_a_notebook_with_its_text_as_text():
    page = built("video", {"name": "<b>rig</b>", "optics.blur_px": 0.5})._repr_html_()
    assert "blur_px: 0.5" in page and "&lt;b&gt;rig" in page and "<b>" not in page


@pytest.mark.parametrize("name", ["y.mat", "y.npy", "y.nc"])
def test_a_batch_of_shots_survives_other_formats(cli, name):
    instrument = built("video", {"shots": 2})
    snapcube.save_instrument(instrument, "i.yaml")
    snapcube.save(capture := snapcube.simulate(moving_life(8, (12, 14)), instrument), name)
    assert cli("reconstruct", name, "-i", "i.yaml", "-r", "fast", "-o", "x.zarr")[0] == 0
    np.testing.assert_array_equal(xr.open_zarr("x.zarr")["snapshot"], capture["snapshot"])
    with pytest.raises(snapcube.InputError, match="no room for the side"):
        snapcube.save(
            snapcube.simulate(np.ones((4, 8, 8)), built("video", {"side_camera": "grey"})), "s.npy"
        )


def test_a_new_optic_is_one_class_and_one_key():
    class Vignette(Optic):
        def on_mask(self, mask):
            return mask * torch.linspace(0.5, 1, mask.shape[-1])

        def transmission(self, nm):
            return nm / 1000

    class WithVignette(OpticsSpec):
        vignette: Vignette = Vignette()

    plain = built("sd-cassi", {}).for_scene((5, 6))
    spec = plain.spec.model_copy(update={"optics": WithVignette()})
    cube = torch.rand(plain.operator.cube_shape)
    shares = torch.linspace(0.5, 1, 6) * torch.tensor(spec.wavelengths)[:, None, None] / 1000
    found = Instrument(spec, plain.mask).operator.forward(cube)
    torch.testing.assert_close(found, plain.operator.forward(cube * shares))
