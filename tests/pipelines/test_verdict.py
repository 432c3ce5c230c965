import warnings
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat
from scipy.ndimage import gaussian_filter

import snapcube
from snapcube.pipelines.verdict import judge_snapshot

ROUGH = {"stages": [{"solver": "gap", "steps": 2, "sigma": 0.05, "prior": "diffusion"}]}


def with_mask(instrument, mask):
    return snapcube.varied(instrument, {"mask": {"file": "mask.npy"}}, {"mask": mask.copy()})


def light_of(scene, instrument):
    return snapcube.simulate(scene, instrument)["snapshot"].values


@pytest.mark.parametrize("tile", [None, 32])
def test_the_misfit_is_the_saved_cubes_in_memory_lazily_and_in_a_store(rig, kind, tile):
    instrument, _, snapshot = rig(kind)
    snapshot[5, 7] = np.nan
    np.save("y.npy", snapshot)
    options = {"recipe": ROUGH, "tile": tile, "noise": 0.01}
    snapcube.reconstruct_files("y.npy", instrument, "x.zarr", **options)
    lazy = snapcube.reconstruct(da.from_array(snapshot), instrument, **options).compute()
    for result in (
        snapcube.reconstruct(snapshot, instrument, **options),
        lazy,
        xr.open_zarr("x.zarr"),
    ):
        light = np.where(light_of(1 + 0 * result["cube"].values, instrument) > 0, snapshot, np.nan)
        missed = np.nanmean((light - light_of(result["cube"].values, instrument)) ** 2) ** 0.5
        true = missed / np.nanmean(light**2) ** 0.5
        assert float(result["misfit"]) == pytest.approx(true, rel=0.02)
        assert float(result["misfit_to_noise"]) == pytest.approx(missed / 0.01, rel=0.02)
        assert result["fit"].values == ("doubtful" if true > 0.05 else "good")


def test_a_cube_that_misses_its_snapshot_is_doubtful_unless_noise_explains_that(rig, cli):
    instrument, _, snapshot = rig("video")
    results = [
        snapcube.reconstruct(snapshot, instrument, "gap", prior=lambda x, _: 0.7 * x, noise=noise)
        for noise in (0.01, 1)
    ]
    assert [each["fit"].item() for each in results] == ["doubtful", "good"]
    assert "misses the snapshot by" in results[0]["fit_reason"].item()


@pytest.mark.parametrize(
    ("slip", "cause"),
    [
        (np.flipud, "flipped top to bottom"),
        (np.fliplr, "flipped left to right"),
        (lambda mask: 1 - mask, "inverted"),
        (np.transpose, "transposed"),
        (lambda mask: np.roll(mask, (-3, 2), (0, 1)), "moved down by 3 and right by -2"),
        (lambda mask: np.random.default_rng(1).permuted(mask), "calibrate"),
    ],
)
def test_a_wrong_mask_is_a_mismatch_and_its_slip_is_named(rig, slip, cause):
    instrument, _, snapshot = rig("sd-cassi", (56, 56))
    wrong = with_mask(instrument, slip(instrument.for_scene((56, 56)).mask))
    with pytest.warns(UserWarning, match=cause):
        assert snapcube.reconstruct(snapshot, wrong, ROUGH)["fit"] == "mismatch"


@pytest.mark.parametrize(("key", "value"), [("axis", "y"), ("pixels_per_band", 2)])
@pytest.mark.parametrize("kind", ["sd-cassi", "dd-cassi"])
def test_a_wrong_dispersion_is_named(rig, kind, key, value):
    instrument, scene, _ = rig(kind, (80, 80))
    snapshot = light_of(scene, snapcube.varied(instrument, {f"dispersion.{key}": value}))
    with pytest.warns(UserWarning, match=f"dispersion.{key}: {value}"):
        snapcube.reconstruct(snapshot, instrument, ROUGH)


@given(st.integers(0, 2**32 - 1))
def test_no_scene_is_a_mismatch_for_its_own_instrument(seed):
    rng = np.random.default_rng(seed)
    planes, side = int(rng.choice([2, 8, 40])), int(rng.integers(6, 70))
    keys = {"kind": rng.choice(["sd-cassi", "dd-cassi"]).item()}
    keys["wavelengths_nm"] = {"start": 450, "stop": 650, "count": planes}
    keys["dispersion"] = {"pixels_per_band": int(rng.integers(1, 3))}
    keys["mask"] = {"pattern": rng.choice(["bernoulli", "blue-noise", "complementary"]).item()}
    scene = rng.random((rng.choice([1, planes]), side, side)) ** rng.choice([0, 1, 8, 500])
    scene = scene * rng.random((planes, 1, 1)) ** rng.choice([0, 30])
    instrument = snapcube.load_instrument(keys).for_scene((side, side))
    light = gaussian_filter(light_of(scene, instrument), rng.choice([0, 0.5]))
    light += rng.normal(0, light.std() * rng.choice([0, 0.3, 3]), light.shape)
    assert judge_snapshot(instrument, light, 0).fit != "mismatch"


def test_a_blurred_mask_is_doubtful(rig):
    instrument, _, snapshot = rig("dd-cassi", (96, 96))
    result = snapcube.reconstruct(gaussian_filter(snapshot, 0.6), instrument, ROUGH)
    assert result["fit"] == "doubtful" and "calibrate" in result["fit_reason"].item()


def test_a_mismatch_is_written_and_named_on_every_run(cli, captures):
    folder = captures(2, (48, 56))
    np.save(folder / "c1.npy", np.load(folder / "c1.npy")[::-1])
    for _ in range(2):
        status, _, said = cli("reconstruct", folder, "-i", "cacti", "-r", "fast", "-o", "x.zarr")
        assert status == 1 and "c1.npy: the snapshot does not match" in said and "c0" not in said
    result = xr.open_zarr("x.zarr")
    assert result["fit"].values.tolist() == ["good", "mismatch"] and result["cube"].notnull().all()


def test_another_instrument_than_the_captures_own_is_remarked_on(rig, caplog):
    instrument, scene, _ = rig("sd-cassi")
    capture = snapcube.simulate(scene, instrument)
    snapcube.reconstruct(capture, snapcube.varied(instrument, {"name": "twin"}), ROUGH)
    assert not caplog.text
    snapcube.reconstruct(
        capture, snapcube.varied(instrument, {"dispersion.pixels_per_band": -1}), ROUGH
    )
    assert "differs in its dispersion." in caplog.text


def test_a_files_own_mask_is_never_passed_over(cli, rig):
    instrument, scene, _ = rig("video")
    snapcube.save_instrument(instrument, "rig.yaml")
    capture = snapcube.simulate(scene, instrument)
    for name, mask, status in (("same", capture["mask"], 0), ("other", 1 - capture["mask"], 2)):
        savemat(
            f"{name}.mat", {"meas": capture["snapshot"], "mask": np.moveaxis(mask.values, 0, 2)}
        )
        run = cli("reconstruct", f"{name}.mat", "-i", "rig.yaml", "-r", "fast", "-o", f"{name}.npy")
        assert run[0] == status and Path(f"{name}.npy").exists() != bool(status)
    assert "other.mat: holds its own mask" in run[2]


def test_a_sweep_of_tolerances_does_not_warn(rig, caplog):
    instrument, scene, _ = rig("video")
    with warnings.catch_warnings(action="error", category=UserWarning):
        scores = snapcube.sweep(
            [scene], instrument, perturb={"mask.seed": [7]}, recipe=ROUGH, seeds=1
        )
    assert scores["psnr_db"].notnull().all() and not caplog.text
