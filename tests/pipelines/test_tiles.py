import numpy as np
import pytest
import torch
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import snapcube
from snapcube.pipelines import simulate as simulation
from snapcube.pipelines.execution.tiles import plan_tiles
from snapcube.pipelines.reconstruct import Reconstruction
from snapcube.recon.recipe import resolve_recipe
from snapcube.sim.geometry import Geometry


@given(
    st.integers(1, 900),
    st.integers(1, 900),
    st.sampled_from("xy"),
    st.booleans(),
    st.integers(40_000, 300_000),
)
def test_tiles_fit_the_budget_and_no_chunk_has_two_writers(rows, columns, axis, shears, most):
    tiling = plan_tiles(Geometry(12, axis, 2, shears), (rows, columns), 16, most, None)
    covered, writers = np.zeros(tiling.snapshot, int), {}
    for tile in tiling:
        covered[tile.pixels] += 1
        assert np.prod([span.stop - span.start for span in tile.window]) <= most
        down, across = (
            range(s.start // n, (s.stop - 1) // n + 1)
            for s, n in zip(tile.pixels, tiling.chunk, strict=True)
        )
        assert all(
            writers.setdefault((y, x), tile.index) == tile.index for y in down for x in across
        )
    assert (covered == 1).all()


@pytest.mark.parametrize("axis", "xy")
def test_tiles_leave_no_seams(rig, kind, axis, psnr):
    keys = {} if kind == "video" else {"dispersion": {"axis": axis, "pixels_per_band": -1}}
    instrument, scene, snapshot = rig(kind, (150, 140), **keys)
    whole, tiled = (
        snapcube.reconstruct(snapshot, instrument, "fast", tile=side) for side in (None, 80)
    )
    assert tiled.sizes["tile"] == 4 and tiled["snapshot"].equals(whole["snapshot"])
    assert psnr(tiled, scene) > psnr(whole, scene) - 0.1
    apart = np.abs(tiled["cube"] - whole["cube"]).values
    seams = np.concatenate([apart[:, 79:81].ravel(), apart[:, :, 79:81].ravel()])
    assert seams.mean() < (1e-4 if kind == "video" else 2e-3)


@pytest.mark.parametrize("axis", "xy")
def test_simulation_in_strips_equals_the_operator(rig, kind, axis, monkeypatch):
    keys = {} if kind == "video" else {"dispersion": {"axis": axis, "pixels_per_band": 2}}
    instrument, scene, whole = rig(kind, **keys)
    monkeypatch.setattr(simulation, "_VOXELS_A_STRIP", 1)
    np.testing.assert_array_equal(snapcube.simulate(scene, instrument)["snapshot"], whole)


def test_dask_input_gives_lazy_output_equal_to_the_eager_one(rig, kind):
    instrument, scene, _ = rig(kind, detector={"photons": 1e4, "bits": 14, "auto_exposure": 0.8})
    scenes, calls = xr.concat([scene, 2 * scene], "capture"), []

    def prior(cube, sigma):
        calls.append(sigma)
        return 0.99 * cube

    def chain(source):
        return snapcube.reconstruct(snapcube.simulate(source, instrument), prior=prior, tile=32)

    lazy = chain(scenes.chunk({"y": 20}))
    assert lazy["cube"].chunks[2] == (32, 16) and not calls
    xr.testing.assert_identical(lazy.compute(), chain(scenes))


def test_a_black_tile_is_no_failure(rig, kind):
    instrument, _, snapshot = rig(kind, (200, 32))
    snapshot[40:] = 0
    result = snapcube.reconstruct(snapshot, instrument, tile=64)
    assert result["cube"][:, 100:].max() < 0.02 and "unsettled" not in result["stop"].values


def test_workers_in_memory_give_what_one_gives_and_hand_the_threads_back(rig, request):
    instrument, _, snapshot = rig("video")
    stack = np.stack([snapshot, 2 * snapshot, np.nan * snapshot])
    alone = snapcube.reconstruct(stack[:2], instrument, "fast", tile=24, plane_axis=0)
    request.addfinalizer(lambda: torch.set_num_threads(1))
    torch.set_num_threads(2)
    assert snapcube.reconstruct(stack[:2], instrument, "fast", tile=24, plane_axis=0).equals(alone)
    with pytest.raises(snapcube.InputError, match="no usable pixel"):
        snapcube.reconstruct(stack, instrument, "fast", plane_axis=0)
    assert torch.get_num_threads() == 2


def test_a_lab_capture_of_660_pixels_is_one_tile_by_default():
    instrument = snapcube.load_instrument("lab-cassi").for_scene((660, 660))
    assert len(Reconstruction(instrument, resolve_recipe("default", "sd-cassi")).tiling) == 1
