"""A spectral cube keeps what the scene holds, and fits the snapshot that it came from."""

import numpy as np
import pytest
import torch
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

import snapcube
from snapcube.cubes.labels import Quality
from snapcube.cubes.synthetic import moving_life, still_life
from snapcube.recon.priors.spec import parse_prior

KINDS = ["sd-cassi", "dd-cassi"]


def camera(kind, bands=28, step=1, **keys):
    if kind == "video":
        return {"kind": kind, "frames": 8, "mask": {"pattern": "bernoulli"}, **keys}
    return {
        "kind": kind,
        "wavelengths_nm": {"start": 450, "stop": 650, "count": bands},
        "mask": {"pattern": "bernoulli"},
        "dispersion": {"axis": "x", "pixels_per_band": step},
        **keys,
    }


def fruit(kind="sd-cassi", side=64):
    if kind == "video":
        return moving_life(8, (side, side)).values
    return still_life(np.linspace(450, 650, 28), (side, side)).values


def snapshot_of(scene, instrument):
    return snapcube.simulate(scene.astype("f4"), instrument)["snapshot"].values.copy()


def ground(rng, bands, side):
    """Mixtures of a few jagged spectra, with texture down to the pixel."""
    shares = np.exp(2 * gaussian_filter(rng.normal(size=(4, side, side)), (0, 0.8, 0.8)))
    scene = np.tensordot(rng.random((bands, 4)), shares, 1) + 0.02 * rng.random((bands, 1, 1))
    return (scene / scene.max()).astype("f4")


def any_scene(rng, bands, side):
    kind = rng.integers(4)
    if kind == 0:
        return ground(rng, bands, side)
    if kind == 1:
        return rng.random((bands, side, side)) ** rng.uniform(1, 8)
    scene = np.zeros((bands, side, side))
    for _ in range(rng.integers(1, 12)):
        (top, left), size = rng.integers(side, size=2), 1 if kind == 2 else rng.integers(2, side)
        first, width = rng.integers(bands), rng.choice([1, 3, bands])
        scene[first : first + width, top : top + size, left : left + size] += rng.random()
    return scene


@settings(max_examples=16)
@given(st.integers(0, 2**32 - 1))
def test_any_cube_fits_its_snapshot_to_within_the_noise(seed):
    rng = np.random.default_rng(seed)
    bands, noisy = int(rng.choice([3, 8, 28, 60])), rng.random() < 0.4
    keys = {"shots": int(rng.choice([1, 1, 1, 3]))}
    keys["optics"] = {"blur_px": 0.6} if rng.random() < 0.15 else {}
    clean = camera(rng.choice(KINDS).item(), bands, int(rng.choice([-1, 1, 2])), **keys)
    scene = any_scene(rng, bands, int(rng.integers(12, 40))) * 10 ** rng.uniform(-1, 1)
    photons = 10 ** rng.uniform(2.5, 5)
    rig = {**clean, "detector": {"photons": photons, "read_noise": 2}} if noisy else clean
    capture = snapcube.simulate(scene.astype("f4"), rig)
    cube = snapcube.reconstruct(capture)["cube"].values
    light = capture["snapshot"].values * (bands / photons if noisy else 1)
    noise = np.linalg.norm(light - snapshot_of(scene, clean))
    assert cube.min() >= 0
    misfit = np.linalg.norm(light - snapshot_of(cube, clean))
    assert misfit <= max(2 * noise, 0.01 * np.linalg.norm(light)), (rig, scene.shape)


@pytest.mark.parametrize("kind", KINDS)
def test_a_laser_spot_in_an_ordinary_scene_keeps_its_band(kind):
    scene = fruit(side=96)
    scene[:, 30:62, 30:62] = 0
    scene[9, 30:62, 30:62] = 1
    capture = snapcube.simulate(scene, camera(kind))
    spectrum = snapcube.reconstruct(capture)["cube"].values[:, 36:56, 36:56].mean((1, 2))
    assert spectrum[9] > 0.75
    assert np.delete(spectrum, 9).max() < 0.1


def test_each_doubling_of_the_shots_gains(psnr):
    scene = ground(np.random.default_rng(0), 16, 32)
    captures = (snapcube.simulate(scene, camera("dd-cassi", 16, shots=2**n)) for n in range(6))
    scores = [psnr(snapcube.reconstruct(each), scene) for each in captures]
    assert np.diff(scores).min() > 1
    assert scores[-1] > 55


@pytest.mark.parametrize("kind", [*KINDS, "video"])
def test_points_are_light_and_pixels_at_the_limit_are_hot(kind):
    rng, scene = np.random.default_rng(0), 0.1 * fruit(kind)
    points = tuple(rng.choice(np.arange(6, 58, 5), (2, 6)))
    scene[:, *points] = 1
    snapshot = rng.poisson(2000 * snapshot_of(scene, camera(kind))).astype("f4")
    result = snapcube.reconstruct(snapshot, camera(kind), "fast")
    assert not (result["quality"] & Quality.HOT).any()
    assert result["cube"].values[:, *points].mean() > 0.25 * 2000
    stuck = np.zeros(snapshot.shape, bool)
    stuck[[3, 24, 44, 59], [13, 39, 24, 49]] = True
    snapshot[stuck] = 65535
    np.testing.assert_array_equal(
        snapcube.solve(snapshot, snapcube.load_instrument(camera(kind)), "fast").hot, stuck
    )


@pytest.mark.parametrize(
    ("kind", "optics", "is_hot"),
    [("dd-cassi", {}, False), ("sd-cassi", {}, True), ("dd-cassi", {"blur_px": 1}, True)],
)
def test_a_lone_bright_pixel_is_hot_only_if_the_optics_cannot_make_it(kind, optics, is_hot):
    rig = snapcube.load_instrument(camera(kind, optics=optics))
    snapshot = snapshot_of(fruit(), rig)
    snapshot[30, 40] += 3 * snapshot.max()
    hot = snapcube.solve(snapshot, rig, "gap-tv").hot
    assert hot.sum() == hot[30, 40] == is_hot


def test_one_odd_pixel_does_not_set_the_scale():
    rig = snapcube.load_instrument(camera("video"))
    snapshot = snapshot_of(fruit("video"), rig)
    usual = snapcube.solve(snapshot, rig, "fast").levels.peak
    snapshot[20, 20] = 5000
    assert snapcube.solve(snapshot, rig, "fast").levels.peak == pytest.approx(usual, rel=0.05)


def test_thin_lines_set_the_scale():
    scene = np.full((8, 64, 64), 0.03)
    scene[:, 20] = scene[:, :, 40] = 1
    result = snapcube.reconstruct(snapcube.simulate(scene, camera("video")), recipe="fast")
    assert float(result["peak"]) == pytest.approx(1, rel=0.05)


def test_a_declared_detector_gives_the_noise():
    scene = ground(np.random.default_rng(0), 28, 48)
    rig = camera("dd-cassi", detector={"photons": 5600, "read_noise": 9, "gain": 2, "bits": 16})
    true = np.std(snapshot_of(scene, rig) / 400 - snapshot_of(scene, camera("dd-cassi")))
    capture = snapcube.simulate(scene, rig)
    assert float(snapcube.reconstruct(capture, recipe="fast")["noise"]) == pytest.approx(true, 0.05)
    stated = snapcube.reconstruct(capture, recipe="fast", noise=100)
    assert float(stated["noise"]) == pytest.approx(100 / 400)


@pytest.mark.parametrize("noise", [0, 0.3])
def test_texture_is_not_estimated_as_noise(noise):
    rng, rig = np.random.default_rng(0), snapcube.load_instrument(camera("dd-cassi"))
    grain = gaussian_filter(rng.normal(size=(96, 96)), 1)
    snapshot = snapshot_of(np.stack([0.5 + (0.02 if noise else 0.4) * grain] * 28), rig)
    found = snapcube.solve(snapshot + rng.normal(0, noise, (96, 96)), rig, "gap-tv").levels.noise
    assert found == pytest.approx(noise, abs=0.06)


@pytest.mark.parametrize("kind", [*KINDS, "video"])
def test_pixels_are_weighed_by_their_noise(kind):
    rng, scene, rig = np.random.default_rng(0), fruit(kind), snapcube.load_instrument(camera(kind))
    snapshot = snapshot_of(scene, rig)
    noise = np.where(rng.random(snapshot.shape) < 0.1, 0.3, 0.003) * snapshot.mean()
    snapshot += rng.normal(0, noise)
    each, alike = (
        -10
        * np.log10(np.mean((snapcube.solve(snapshot, rig, "fast", noise=stated).cube - scene) ** 2))
        for stated in (noise, np.sqrt(np.mean(noise**2)))
    )
    assert each > alike + 0.2


@pytest.mark.parametrize("kind", [*KINDS, "video"])
def test_a_saturated_pixel_is_a_lower_bound(kind):
    scene = 0.2 * fruit(kind)
    scene[:, 20:44, 14:50] = 1
    ceiling = float(0.3 * snapshot_of(scene, camera(kind)).max())
    rig = camera(kind, detector={"saturation": ceiling})
    snapshot = np.minimum(snapshot_of(scene, camera(kind)), ceiling)
    result = snapcube.reconstruct(snapshot, rig, "fast")
    assert (
        snapshot_of(result["cube"].values, camera(kind))[snapshot >= ceiling].min() > 0.95 * ceiling
    )
    assert (result["quality"] & Quality.SATURATED).any()


@pytest.mark.parametrize("noise", [-1, np.nan, "loud", np.ones(3)])
def test_a_noise_that_is_none_is_refused(noise):
    rig = snapcube.load_instrument(camera("video"))
    for call in (snapcube.reconstruct, snapcube.solve):
        with pytest.raises(snapcube.InputError, match="noise"):
            call(np.ones((16, 16)), rig, "fast", noise=noise)


def test_another_noise_does_not_resume_a_store(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("y.npy", snapshot_of(fruit("video", 32), "cacti"))
    command = ["reconstruct", "y.npy", "-i", "cacti", "-r", "fast", "-o", "x.zarr", "--noise"]
    assert cli(*command, 0.25)[0] == 0
    assert float(xr.open_zarr("x.zarr")["noise"]) == 0.25
    status, _, said = cli(*command, 0.5)
    assert status and "--noise" in said


@given(st.tuples(*[st.integers(1, 6)] * 3), st.floats(0, 0.3))
def test_the_piecewise_kernel_is_its_formula(shape, sigma):
    prior = parse_prior("piecewise").make()
    cube = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    by_torch = prior(cube.clone().requires_grad_(), sigma).detach()
    torch.testing.assert_close(prior(cube, sigma), by_torch)
    assert float(by_torch.sum()) == pytest.approx(float(cube.sum()), rel=1e-4)


def test_saturated_pixels_of_a_colour_video_are_lower_bounds():
    scene = np.repeat(0.2 * fruit("video")[:, None], 3, 1)
    scene[..., 20:44, 14:50] = 1
    clean = camera("video", bayer="rggb")
    rig = {**clean, "detector": {"saturation": 2000, "photons": 8000}}
    counts = snapshot_of(scene, rig)
    cube = snapcube.reconstruct(counts, rig, "fast")["cube"].values
    assert snapshot_of(cube, clean)[counts >= 2000].min() > 1.9


def test_many_glints_of_one_brightness_are_not_taken_for_a_limit():
    scene, rig = (
        0.1 * ground(np.random.default_rng(0), 3, 64),
        snapcube.load_instrument(camera("dd-cassi", 3)),
    )
    scene[:, 2::4, 2::4] = 1
    assert not snapcube.solve(snapshot_of(scene, rig), rig, "gap-tv").hot.any()
