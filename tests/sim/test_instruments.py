from pathlib import Path

import numpy as np
import pytest
import scipy.io
import torch

import snapcube
from snapcube import InputError
from snapcube.sim.loading import shipped_instruments

CLEAN = """name: lab
kind: sd-cassi
wavelengths_nm: [450, 500, 600]
mask: {pattern: bernoulli, open: 0.5, seed: 10}
dispersion: {axis: x, pixels_per_band: 2}
detector: {read_noise: 0.001}
"""
SD = {"kind": "sd-cassi", "wavelengths_nm": [450, 500, 600], "dispersion": {"pixels_per_band": 2}}


def load(text, encoding="utf-8"):
    Path("lab.yaml").write_bytes(text.encode(encoding))
    return snapcube.load_instrument("lab.yaml")


@pytest.mark.parametrize("name", shipped_instruments())
def test_a_shipped_instrument_takes_a_scene_in_any_units_and_gives_it_back(name):
    instrument = snapcube.load_instrument(name)
    scene = np.full((instrument.geometry.planes, 32, 32), 900, "f4")
    result = snapcube.reconstruct(snapcube.simulate(scene, instrument), recipe="fast")
    assert float(result["cube"].mean()) == pytest.approx(900, rel=0.03)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n\r\n"),
        ("kind: sd-cassi", "Kind: SD_CASSI"),
        ("0.001", "1e-3"),
        ("seed: 10", "seed: 010"),
        ("pixels_per_band", "Pixels-per-band"),
        ("name", "\ufeff# My rig\n---\nname"),
        ("name", "The rig in room 4\n=========\n\nname"),
        ("kind: ", "kind = "),
        ("kind: ", "kind:"),
        ("kind: ", "kind:\t"),
        ("450, 500, 600", "450; 500; 600"),
        ("[450, 500, 600]", "450,0; 500,0; 600 nm"),
        ("[450, 500, 600]", "450 500 600"),
        ("0.5", "'0.5'"),
        ("axis: x", "axis: X"),
    ],
)
def test_a_file_as_people_type_it_equals_a_clean_one(old, new):
    assert load(CLEAN.replace(old, new)).spec == load(CLEAN).spec


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("dispersion", "dispersoin", "Did you mean 'dispersion'"),
        ("open:", "opne:", "mask: unknown key 'opne'. Did you mean 'open'"),
        ("name: lab", "KIND: video", "line 2: the key 'kind' is repeated"),
        ("0.5", "1.5", "mask.open: should be less than or equal to 1"),
        ("0.5", "true", "mask.open: should be a number"),
        ("per_band: 2", "per_band: 300", "pixels_per_band: should be from -256 to 256"),
        ("450, 500", "450,5, 500,5", "write decimals with a point"),
        ("[450, 500, 600]", "{start: 450, stop: 600}", "'wavelengths_nm.count' is missing"),
        ("name: lab", "frames: 8", "'frames' has no meaning"),
        ("name: lab", "shots 2", "not valid YAML"),
        ("pattern: bernoulli, open: 0.5, seed: 10", "file: gone.npy", "gone.npy: no such file"),
        ("lab", "!!python/object/apply:os.getcwd []", "not valid YAML"),
        ("lab", "[" * 5000, "past the limits"),
        ("lab", "&a [*a]", "past the limits"),
        (
            "name: lab",
            "a0: &a0 [1]\n"
            + "\n".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]" for n in range(40)),
            "past the limits",
        ),
    ],
    ids=lambda text: text[:20],
)
def test_a_faulty_file_is_named_with_the_cause(old, new, message):
    with pytest.raises(InputError, match=rf"^lab\.yaml: .*{message}"):
        load(CLEAN.replace(old, new))


def test_a_stack_in_detector_coordinates_is_the_same_instrument_as_its_mask():
    mask = np.random.default_rng(0).random((6, 9)).astype("f4")
    shifted = np.stack([np.pad(mask, ((0, 0), (2 * p, 4 - 2 * p))) for p in range(3)], axis=2)
    scipy.io.savemat(
        "m.mat",
        {
            "flat": mask,
            "shifted": shifted,
            "scene": np.stack([mask] * 3),
            "back": shifted[..., ::-1],
        },
    )
    cube = torch.rand(3, 6, 9)
    flat, *others = (
        snapcube.load_instrument(
            {**SD, "mask": {"file": "m.mat", "variable": name}}
        ).operator.forward(cube)
        for name in ("flat", "shifted", "scene")
    )
    assert all(torch.equal(flat, other) for other in others)
    with pytest.raises(InputError, match="Change the sign"):
        snapcube.load_instrument({**SD, "mask": {"file": "m.mat", "variable": "back"}})


def test_two_axes_that_match_the_planes_must_be_settled():
    np.save("m.npy", np.ones((4, 9, 4)))
    with pytest.raises(InputError, match=r"plane_axis\) to 0 \(4 planes\) or 2"):
        snapcube.load_instrument({"kind": "video", "frames": 4, "mask": "m.npy"})
    settled = snapcube.load_instrument(
        {"kind": "video", "frames": 4, "mask": {"file": "m.npy", "plane_axis": 2}}
    )
    assert settled.operator.cube_shape == (4, 4, 9)


def test_a_complementary_mask_opens_each_pixel_equally(rig, kind):
    instrument, scene, _ = rig(kind, mask={"pattern": "complementary"})
    flat = instrument.operator.forward(torch.ones(scene.shape))
    assert (flat[:, 10:-10] == len(scene) // 2).all()


def test_blue_noise_has_its_open_share_and_few_low_frequencies(rig):
    def low_power(pattern):
        mask = rig("sd-cassi", mask={"pattern": pattern, "open": 0.3})[0].for_scene((64, 64)).mask
        assert mask.mean() == pytest.approx(0.3, abs=0.02)
        return (np.abs(np.fft.fft2(mask - mask.mean())[:6, :6]) ** 2).mean()

    assert low_power("blue-noise") < 0.2 * low_power("bernoulli")


def test_detector_noise_has_the_stated_mean_and_variance():
    detector = {"photons": 4000, "throughput": 0.5, "read_noise": 10, "gain": 2, "dark_level": 100}
    rig = {
        "kind": "video",
        "frames": 2,
        "mask": {"pattern": "bernoulli", "open": 1},
        "detector": detector,
    }
    counts = snapcube.simulate(np.full((2, 200, 200), 0.25), rig)["snapshot"].values
    assert counts.mean() == pytest.approx(2 * 500 + 100, rel=0.002)
    assert counts.var() == pytest.approx(4 * (500 + 100), rel=0.03)


def test_a_seed_fixes_the_noise():
    first, same, other = (
        snapcube.simulate(np.ones((32, 8, 8)), "satellite-cassi", seed)["snapshot"]
        for seed in (1, 1, 2)
    )
    assert first.equals(same) and not first.equals(other)


def test_dark_and_flat_frames_and_dead_pixels_are_undone(rig, psnr):
    plain, scene, snapshot = rig("video")
    rng = np.random.default_rng(0)
    dark, flat = rng.uniform(5, 9, snapshot.shape), rng.uniform(0.6, 1.4, snapshot.shape)
    np.save("dark.npy", np.stack([dark - 1, dark + 1]))
    np.save("flat.npy", 100 * flat + dark)
    flawed, _, counts = rig(
        "video",
        detector={
            "dark_frame": "dark.npy",
            "flat_frame": "flat.npy",
            "gain": 30,
            "dead_pixels": 0.01,
        },
    )
    assert np.median(np.abs(counts - dark - 30 * flat * snapshot)) < 0.3
    assert (
        psnr(snapcube.reconstruct(counts, flawed, "fast"), scene)
        > psnr(snapcube.reconstruct(snapshot, plain, "fast"), scene) - 0.5
    )
    with pytest.raises(InputError, match="dark_frame is 48 x 56, but the snapshot is 8 x 8"):
        rig(
            "video",
            mask={"pattern": "bernoulli", "scene_size": [8, 8]},
            detector={"dark_frame": "dark.npy"},
        )


def test_a_scene_that_saturates_the_detector_is_refused(rig):
    with pytest.raises(InputError, match="auto_exposure"):
        rig("video", detector={"photons": 1e6, "bits": 8})
