import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import snapcube
from snapcube.cubes.labels import Quality
from snapcube.cubes.synthetic import still_life
from snapcube.recon.data import DataTerm
from snapcube.recon.driver import Driver
from snapcube.recon.networks import execution
from snapcube.recon.recipe import load_recipe, resolve_recipe, shipped_recipes
from snapcube.recon.solve import run_stages
from snapcube.recon.solvers import Step, admm
from snapcube.sim.geometry import Geometry
from snapcube.sim.runtime import most_threads, this_threads


@pytest.mark.parametrize("recipe", shipped_recipes())
def test_every_recipes_own_stages_beat_a_grey_guess(rig, kind, recipe, psnr):
    """They run without the recipe that they follow, which would hide a stage that does nothing."""
    instrument, scene, snapshot = rig(kind, (32, 40))
    own = load_recipe(recipe).model_dump(exclude={"follows", "finish"})
    result = snapcube.reconstruct(snapshot, instrument, own, noise=0.1)
    assert result["cube"].dims == ("frame" if kind == "video" else "band", "y", "x")
    grey = {"stages": [{"solver": "gap", "steps": 1, "sigma": 0, "prior": "tv"}]}
    assert psnr(result, scene) > psnr(snapcube.reconstruct(snapshot, instrument, grey), scene) + 0.2


def test_a_recipe_runs_its_own_stages_after_those_that_it_follows(rig):
    instrument, _, snapshot = rig("video", (16, 16))
    stage = {"solver": "gap", "steps": 3, "sigma": 0.1, "prior": "tv"}
    listed = [*load_recipe("gap-tv").stages_for("video"), stage]
    recipes = {"follows": "gap-tv", "stages": [stage]}, {"stages": listed}, "gap-tv"
    following, whole, first = (snapcube.solve(snapshot, instrument, r).cube for r in recipes)
    assert np.array_equal(following, whole) and np.abs(following - first).max() > 0.01


def test_default_beats_fast_and_the_baseline(rig, kind, psnr):
    keys = {} if kind == "video" else {"wavelengths_nm": {"start": 450, "stop": 650, "count": 28}}
    instrument, scene, snapshot = rig(kind, (128, 128), **keys)
    plain, fast, default = (
        psnr(snapcube.reconstruct(snapshot, instrument, r), scene)
        for r in ("gap-tv", "fast", "default")
    )
    assert default > max(fast, plain) + 0.3


@pytest.mark.parametrize(
    ("axis", "step", "falling"),
    [("x", -1, False), ("y", 1, False), ("y", -1, True), ("x", 1, True)],
)
def test_default_serves_either_axis_sign_and_band_order(rig, psnr, axis, step, falling):
    nm = np.linspace(450, 650, 10)[:: -1 if falling else 1].tolist()
    instrument, scene, snapshot = rig(
        "sd-cassi", (64, 72), wavelengths_nm=nm, dispersion={"axis": axis, "pixels_per_band": step}
    )
    fast, default = (
        psnr(snapcube.reconstruct(snapshot, instrument, r), scene) for r in ("fast", "default")
    )
    assert default > fast > 22


@pytest.mark.parametrize("size", [(1, 1), (2, 9), (13, 5)])
@pytest.mark.parametrize("planes", [1, 3, 40])
def test_any_size_and_number_of_planes_gives_a_finite_cube(rig, kind, size, planes):
    keys = (
        {"frames": planes}
        if kind == "video"
        else {"wavelengths_nm": {"start": 450, "stop": 900, "count": planes}}
    )
    instrument, scene, snapshot = rig(
        kind, size, mask={"pattern": "bernoulli", "open": 0.95}, **keys
    )
    for values in (snapshot, 0 * snapshot):
        cube = snapcube.reconstruct(values, instrument)["cube"]
        assert (
            cube.shape == scene.shape
            and np.isfinite(cube).all()
            and bool(cube.any()) == values.any()
        )


@pytest.mark.parametrize("factor", [2.0**-40, 3000])
def test_scaling_the_snapshot_scales_the_cube(rig, kind, factor):
    instrument, _, snapshot = rig(kind)
    one, other = (
        snapcube.reconstruct(snapshot * k, instrument, "fast")["cube"] / k for k in (1, factor)
    )
    np.testing.assert_allclose(one, other, atol=3e-3)


def test_raw_counts_with_a_dark_level_and_hot_and_missing_pixels_need_no_tuning(rig, kind, psnr):
    instrument, scene, snapshot = rig(kind, (96, 96))
    rng = np.random.default_rng(0)
    counts = rng.poisson(snapshot * 2000).astype("f4")
    rough, luck = counts + 1500, rng.random(counts.shape)
    rough[luck < 0.002], rough[luck > 0.99] = 60_000, np.nan
    result, tidy = snapcube.reconstruct(rough, instrument), snapcube.reconstruct(counts, instrument)
    assert float(result["dark"]) == pytest.approx(1500, rel=0.1)
    assert psnr(result[["cube"]] / 2000, scene) > psnr(tidy[["cube"]] / 2000, scene) - 1
    assert (result["quality"] & Quality.HOT).any() and (result["quality"] & Quality.MISSING).any()


def test_saturated_pixels_are_flagged(rig):
    instrument, _, snapshot = rig("video", detector={"saturation": 2.2})
    result = snapcube.reconstruct(snapshot, instrument, "fast")
    np.testing.assert_array_equal(result["quality"] & Quality.SATURATED > 0, snapshot >= 2.2)
    assert (snapshot >= 2.2).any()


@pytest.mark.parametrize("rho", [0, 0.2])
def test_admm_takes_the_steps_of_the_textbook_form(rho):
    torch.manual_seed(0)
    operator = Geometry(3, "x", 1, True).operator(torch.rand(4, 5) + 0.1)
    data, z = DataTerm(operator, torch.rand(4, 7), torch.ones(4, 7)), torch.rand(3, 4, 5)
    u = torch.zeros_like(z)
    for step in admm(data, lambda cube, _: cube.tanh(), Step(z), [0] * 6, rho):
        x = data.prox(z - u, rho)
        z = (x + u).tanh()
        u = u + x - z
        torch.testing.assert_close(step.estimate, z, rtol=1e-4, atol=1e-4)


def test_a_users_prior_gets_scaled_planes_and_may_answer_in_numpy(rig, kind, psnr):
    from scipy.ndimage import gaussian_filter

    instrument, scene, snapshot = rig(kind)
    seen = []

    def blur(cube, sigma):
        seen.append((tuple(cube.shape), float(cube.mean()), sigma))
        return gaussian_filter(cube.numpy(), (0, 0.6, 0.6))

    result = snapcube.reconstruct(snapshot * 500, instrument, prior=blur)
    assert all(
        shape == scene.shape and 0.1 < mean < 1 and 0 < sigma < 1 for shape, mean, sigma in seen
    )
    assert psnr(result[["cube"]] / 500, scene) > 19


@pytest.mark.parametrize("factor", [np.nan, 1.1, 3])
def test_a_diverged_run_is_an_error_and_no_result(rig, factor):
    instrument, _, snapshot = rig("video")
    with pytest.raises(snapcube.WorkError, match="diverged"):
        snapcube.reconstruct(
            snapshot, instrument, "gap", prior=lambda cube, _: factor * cube + 0.01 * cube.flip(0)
        )


def test_only_rest_at_a_fixed_sigma_is_called_convergence(rig):
    instrument, _, snapshot = rig("video")

    def run(sigma):
        return snapcube.reconstruct(
            snapshot,
            instrument,
            {
                "stages": [
                    {
                        "solver": "gap",
                        "steps": 300,
                        "sigma": sigma,
                        "prior": "diffusion",
                        "tolerance": 1e-4,
                    }
                ]
            },
        )

    fixed, falling = run(0.1), run({"start": 1e-4, "stop": 1e-9})
    assert fixed["stop"] == "converged" and fixed["change"].count() < 300 and fixed["rate"] < 1
    assert (
        falling["change"][0, -1] < 1e-6
        and falling["stop"] == "finished"
        and np.isnan(falling["rate"])
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "stages: [{solver: gap, steps: 5, sigma: 0.1, prior: tw}]",
            "stages.1.prior: unknown prior 'tw'",
        ),
        (
            "stages: [{solver: gap, steps: 5, sigma: 0.1, prior: {name: tv, sweep: 2}}]",
            "Did you mean 'sweeps'",
        ),
        (
            "stages: [{solver: admm, steps: 5, sigma: 0.1, prior: tv, momentum: 0.5}]",
            "only the solver gap",
        ),
        ("stages: [{solver: gap, steps: 5, prior: tv}]", "'stages.1.sigma' is missing"),
    ],
)
def test_a_faulty_recipe_is_explained(text, message):
    Path("r.yaml").write_text(text)
    with pytest.raises(snapcube.InputError, match=f"r.yaml: .*{message}"):
        load_recipe("r.yaml")


def test_a_reconstruction_can_be_differentiated(rig, kind):
    instrument, scene, snapshot = rig(kind, (16, 16))
    operator, y = (
        instrument.for_scene((16, 16)).camera,
        torch.from_numpy(snapshot).requires_grad_(),
    )
    data = DataTerm(operator, y, torch.ones_like(y))
    cube = run_stages(data, resolve_recipe("fast", kind), Driver()).cube()
    (cube - torch.from_numpy(scene.values)).square().sum().backward()
    assert y.grad.isfinite().all() and y.grad.any()


def test_each_worker_thread_keeps_to_its_own_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    together = threading.Barrier(3)

    def used(_):
        together.wait(10)
        return {this_threads(torch.device("cuda")).index for _ in range(2)}

    assert most_threads(torch.device("cuda")) == 3 * most_threads(torch.device("cuda:1"))
    with ThreadPoolExecutor(3) as pool:
        assert sorted(map(tuple, pool.map(used, range(3)))) == [(0,), (1,), (2,)]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("recipe", ["fast", "default", "certified", "tv-ffdnet"])
def test_cuda_agrees_with_the_cpu(rig, kind, recipe, psnr):
    instrument, scene, snapshot = rig(kind)
    cpu, cuda = (
        psnr(snapcube.reconstruct(snapshot, instrument, recipe, device=d), scene)
        for d in ("cpu", "cuda")
    )
    assert cuda == pytest.approx(cpu, abs=0.2)


def test_sharp_colour_edges_in_a_clean_scene_do_not_blow_up():
    scene = still_life(range(400, 701, 10), (512, 512))[:, :160]
    result = snapcube.reconstruct(snapcube.simulate(scene, "dual-disperser"), recipe="fast")
    assert result["cube"].max() < 1.5


def test_captures_that_share_a_device_are_batched_and_keep_their_own_results(
    rig, kind, monkeypatch
):
    instrument, scene, snapshot = rig(kind, (24, 32))
    other = snapcube.simulate(scene.values[:, ::-1], instrument)["snapshot"].values
    recipe = "default" if kind == "video" else {"stages": [{"solver": "spectral-network"}]}
    solve = partial(snapcube.reconstruct, instrument=instrument, recipe=recipe)
    alone = [solve(each)["cube"].values for each in (snapshot, other)]
    monkeypatch.setattr(execution, "_is_shared", lambda _: True)
    with ThreadPoolExecutor(2) as pool:
        with execution._TURNS[torch.device("cpu")]:  # the device is busy until both have queued
            futures = [pool.submit(solve, each) for each in (snapshot, other)]
            while [*map(len, execution._WAITING.values())] != [2]:
                assert not any(future.done() for future in futures)
                time.sleep(0.01)
        shared = [future.result()["cube"].values for future in futures]
    assert np.std(np.subtract(shared, alone)) < 2e-3 < np.std(alone[0] - alone[1]) / 10


def test_average_and_keep_mix_a_stages_estimates(rig):
    instrument, _, snapshot = rig("video", (16, 16))

    def solved(**keys):
        stage = {"solver": "gap", "steps": 4, "sigma": 0.1, "prior": "diffusion"} | keys
        return snapcube.solve(snapshot, instrument, {"start": "zero", "stages": [stage]}).cube

    np.testing.assert_allclose(solved(keep=0.25), 0.75 * solved(), atol=1e-6)
    np.testing.assert_allclose(solved(average=0.5), (solved() + solved(steps=3)) / 2, atol=1e-6)
