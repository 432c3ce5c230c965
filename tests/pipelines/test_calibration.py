import numpy as np
import pytest
import torch

import snapcube
from snapcube.cubes.synthetic import still_life

DETECTOR = {"photons": 20_000, "read_noise": 3}


def test_one_noisy_snapshot_gives_the_alignment(cli, rig, kind, psnr):
    generated, scene, _ = rig(kind, (128, 128), detector=DETECTOR)
    np.save("mask.npy", generated.for_scene((128, 128)).mask)
    nominal = snapcube.varied(generated, {"mask": "mask.npy"})
    errors = {"mask.offset_px": [1.4, -1.7], "mask.rotation_deg": 0.4, "detector.dark_level": 300}
    errors |= {} if kind == "video" else {"dispersion.scale": 1.05}
    true = snapcube.varied(
        nominal, errors | ({"dispersion.extent_px": 9} if kind == "dd-cassi" else {})
    )
    snapshot = snapcube.simulate(scene, true)["snapshot"].values
    snapcube.save_instrument(nominal, "i.yaml"), np.save("y.npy", snapshot)
    status, out, _ = cli("calibrate", "y.npy", "-i", "i.yaml", "-o", "new/c.yaml")
    found = snapcube.load_instrument("new/c.yaml")
    assert status == 0 and "not determined" not in out
    assert found.spec.mask.offset_px == pytest.approx((1.4, -1.7), abs=0.15)
    assert not found.spec.optics.blur_px
    assert found.spec.detector.dark_level == pytest.approx(300, rel=0.1)
    best, ours = (
        psnr(snapcube.reconstruct(snapshot, each, "fast"), scene) for each in (true, found)
    )
    assert ours > best - 0.5


@pytest.mark.parametrize("kind", ["sd-cassi", "video"])
def test_undeclared_blur_is_found_and_does_not_draw_the_offset(rig, kind):
    nominal, scene, _ = rig(kind, (128, 128), detector=DETECTOR)
    true = snapcube.varied(nominal, {"mask.offset_px": [0.15, -1.1], "optics.blur_px": 0.7})
    found = snapcube.calibrate(nominal, snapcube.simulate(scene, true)["snapshot"].values)
    assert found.instrument.spec.mask.offset_px == pytest.approx((0.15, -1.1), abs=0.2)
    assert found.instrument.spec.optics.blur_px == pytest.approx(0.7, abs=0.15)


def test_a_sharp_rig_under_good_light_is_given_no_blur():
    keys = {"detector": {"photons": 30_000, "read_noise": 4}, "dispersion.extent_px": 56}
    nominal = snapcube.varied("lab-cassi", keys | {"mask.scene_size": [128, 128]})
    errors = {"mask.offset_px": [0.8, -1.3], "mask.rotation_deg": 0.3, "dispersion.scale": 1.03}
    true = snapcube.varied(nominal, errors | {"detector.dark_level": 200})
    lamp = np.linspace(0.5, 1, 28)[:, None, None]
    scene = lamp * still_life(nominal.spec.wavelengths, (128, 128)).values
    found = snapcube.calibrate(nominal, snapcube.simulate(scene, true)["snapshot"]).instrument
    assert not found.spec.optics.blur_px


@pytest.mark.parametrize("level", [0, 1])
def test_a_snapshot_with_no_pattern_determines_nothing(rig, level):
    instrument, _, snapshot = rig("video", (64, 64))
    result = snapcube.calibrate(
        instrument, level * np.random.default_rng(0).normal(9, 1, snapshot.shape)
    )
    assert not any(each.determined for each in result.estimates.values())
    assert result.instrument.spec.mask.offset_px == (0, 0) and "not determined" in repr(result)


@pytest.mark.parametrize(
    ("kind", "axis"), [("sd-cassi", "x"), ("sd-cassi", "y"), ("dd-cassi", "x")]
)
def test_frames_and_a_white_target_give_reflectance(cli, rig, psnr, kind, axis):
    guess, scene, _ = rig(kind, (96, 104), dispersion={"axis": axis, "pixels_per_band": 1})
    nm = np.array(guess.spec.wavelengths)
    shifts = 8e6 / nm[5] ** 2 - 8e6 / nm**2
    law = {
        "axis": axis,
        "table": {"wavelengths_nm": nm.tolist(), "values": shifts.tolist()},
        "origin_px": float(shifts[0] % 1),
    }
    true = snapcube.varied(guess, {"dispersion": law}).for_scene((96, 104))
    rng, shape = np.random.default_rng(0), true.camera.snapshot_shape
    dark, gain, lamp = (
        rng.uniform(90, 110, shape),
        rng.uniform(900, 1100, shape),
        np.linspace(0.4, 1, 10)[:, None, None],
    )

    def frame(cube):
        return (
            dark + gain * true.operator.forward(torch.tensor(cube * np.ones(scene.shape))).numpy()
        )

    files = {"dark": dark, "flat": dark + gain, "white": frame(lamp)}
    files |= {str(nm[n]): frame(np.eye(10)[n, :, None, None]) for n in (0, 5, 9)}
    for name, values in files.items():
        np.save(f"{name}.npy", values)
    snapcube.save_instrument(guess, "i.yaml")
    options = [f"--{n}={n}.npy" if n.isalpha() else f"--line={n}={n}.npy" for n in files]
    assert cli("calibrate", "-i", "i.yaml", "-o", "c.yaml", *options)[0] == 0
    found = snapcube.load_instrument("c.yaml")
    np.testing.assert_allclose(
        *(each.spec.dispersion.shifts(tuple(nm)) for each in (found, true)), atol=0.1
    )
    ideal = psnr(snapcube.reconstruct(snapcube.simulate(scene, true), recipe="fast"), scene)
    assert psnr(snapcube.reconstruct(frame(lamp * scene.values), found, "fast"), scene) > ideal - 2


def test_frames_that_do_not_fit_are_explained():
    snapshot = snapcube.simulate(still_life(range(450, 651, 10), (32, 32)), "lab-cassi")["snapshot"]
    noise = np.random.default_rng(0).random((2, 32, 86))
    for options, cause in (
        ({}, "nothing to calibrate by"),
        ({"dark": noise[0], "flat": noise[0].T}, "32 x 86 and 86 x 32"),
        ({"lines": {450: noise[0], 650: noise[1]}}, "450 nm does not show the same mask"),
        ({"lines": {532: noise[0]}}, "two lines or more"),
        ({"white": 0 * snapshot}, "no light at"),
    ):
        with pytest.raises(snapcube.InputError, match=cause):
            snapcube.calibrate("lab-cassi", **options)
