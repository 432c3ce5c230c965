import re
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import snapcube
from snapcube.cubes.synthetic import moving_life
from snapcube.recon import solvers
from snapcube.recon.recipe import load_recipe, resolve_recipe, shipped_recipes
from snapcube.sim.kernels import jit


def by_matrix(matrix, shape):
    """An operator that takes only the matrix's own kind of array."""
    return SimpleNamespace(
        forward=lambda cube: matrix @ cube.reshape(-1),
        adjoint=lambda snapshot: (matrix.T @ snapshot).reshape(shape),
        cube_shape=shape,
    )


def error_of(cube, truth):
    return float(np.sqrt(np.mean((np.asarray(cube) - np.asarray(truth)) ** 2)))


@pytest.mark.parametrize("keys", [{}, {"shots": 2, "optics": {"blur_px": 0.5}}])
def test_solve_gives_the_cube_of_reconstruct(rig, kind, keys):
    instrument, _, snapshot = rig(kind, (24, 32), **keys)
    cube = snapcube.reconstruct(snapshot, instrument, "fast")["cube"].values
    np.testing.assert_array_equal(snapcube.solve(snapshot, instrument.operator, "fast"), cube)
    tensor = snapcube.solve(torch.from_numpy(snapshot), instrument, "fast")["cube"]
    assert torch.equal(tensor, torch.from_numpy(cube))


@given(st.integers(0, 99), st.booleans(), st.booleans(), st.sampled_from(["f4", "f8"]))
def test_an_own_operator_that_sees_everything_gives_the_scene(seed, on_torch, flat, dtype):
    rng = np.random.default_rng(seed)
    scene = 300 * rng.random((5, 6) if flat else (2, 4, 5))
    matrix = rng.normal(size=(4 * scene.size, scene.size)).astype(dtype)
    snapshot = matrix @ scene.ravel()
    snapshot[:3] = np.nan
    operator = by_matrix(torch.from_numpy(matrix) if on_torch else matrix, scene.shape)
    cube = snapcube.solve(snapshot, operator, "fast").cube
    assert cube.shape[-2:] == scene.shape[-2:] and error_of(cube, scene) < 0.03 * scene.mean()


@pytest.mark.parametrize("recipe", shipped_recipes())
def test_every_recipe_serves_an_own_operator(recipe):
    scene = moving_life(4, (24, 24)).values
    codes = np.random.default_rng(0).random(scene.shape) < 0.5
    camera = SimpleNamespace(forward=lambda x: (codes * x).sum(0), adjoint=lambda y: codes * y)
    snapshot = camera.forward(scene)
    grey = snapshot / codes.sum(0).clip(1)
    assert error_of(snapcube.solve(snapshot, camera, recipe), scene) < 0.8 * error_of(grey, scene)


def test_an_own_operator_works_in_a_subspace_but_not_in_a_network(rig):
    instrument, scene, snapshot = rig("dd-cassi", (32, 32))
    own = SimpleNamespace(forward=instrument.operator.forward, adjoint=instrument.operator.adjoint)
    found, known = (
        error_of(snapcube.solve(torch.from_numpy(snapshot), each, "fast", kind="dd-cassi"), scene)
        for each in (own, instrument)
    )
    assert found < 1.2 * known
    with pytest.raises(snapcube.InputError, match="need an instrument"):
        snapcube.solve(torch.from_numpy(snapshot), own, "default", kind="dd-cassi")


def test_the_dot_test_tells_a_wrong_adjoint_and_solve_refuses_it(rig, kind):
    assert snapcube.dot_test(rig(kind)[0].operator, (rig(kind)[1].shape)) < 1e-12
    matrix = np.random.default_rng(0).random((30, 40))
    for wrong, least in ((1.1 * matrix, 0.09), (matrix[:, ::-1], 0.1)):
        operator = by_matrix(matrix, (2, 4, 5))
        operator.adjoint = by_matrix(wrong, (2, 4, 5)).adjoint
        assert snapcube.dot_test(operator) > least
        with pytest.raises(snapcube.InputError, match="not the transpose"):
            snapcube.solve(np.ones(30), operator)


def test_bad_input_to_solve_is_explained(rig):
    instrument, _, snapshot = rig("video")
    with pytest.raises(snapcube.InputError, match="pass a stack to reconstruct"):
        snapcube.solve(np.stack([snapshot] * 2), instrument.operator)
    with pytest.raises(snapcube.WorkError, match="adjoint failed with ValueError"):
        snapcube.solve(np.ones(7), by_matrix(np.ones((3, 4)), (1, 2, 2)))
    with pytest.raises(snapcube.InputError, match="no usable pixel"):
        snapcube.solve(np.full(3, np.nan), by_matrix(np.ones((3, 4)), (1, 2, 2)))


def test_every_step_that_runs_is_in_the_history(rig, monkeypatch):
    instrument, scene, snapshot = rig("video", (16, 16))
    snapshot[3, 4] = np.nan
    result = snapcube.reconstruct(snapshot, instrument)
    assert result["stages"].item() == "gap-tv: accelerated-gap; default: video-network"
    assert (result["stage"] == 1).sum() == 30 and (result["stage"] == 2).sum() == 1
    colour = snapcube.varied(instrument, {"bayer": "rggb"})
    calls, capture = [], snapcube.simulate(scene.expand_dims(channel=3, axis=1), colour)
    result = snapcube.reconstruct(capture, prior=lambda cube, _: calls.append(1) or cube)
    assert result["sigma"].count() == len(calls) == 5 * 60


def test_the_calls_down_to_a_solver_are_those_that_the_docs_name(rig):
    instrument, _, snapshot = rig("video", (8, 8))
    calls = []

    def prior(cube, _):
        frame, calls[:] = sys._getframe(), []
        while (frame := frame.f_back).f_code.co_name != "reconstruct":
            if frame.f_globals["__name__"].startswith("snapcube"):
                calls.insert(0, frame.f_code.co_qualname)
        return cube

    snapcube.reconstruct(snapshot, instrument, prior=prior)
    page = (Path(__file__).parents[2] / "docs/development.md").read_text()
    assert calls[:-1] == re.findall(r"^\| \d+ \| `([\w.]+)`", page, re.M) and len(calls) == 11


def test_a_new_solver_is_one_line_in_the_table(rig, monkeypatch):
    def landweber(data, prior, start, sigmas):
        cube = start.estimate
        for sigma in sigmas:
            step = data.residual(cube) / data.operator.gram.max()
            yield solvers.Step(cube := prior(data.operator.adjoint(step, onto=cube), sigma))

    monkeypatch.setitem(solvers.SOLVERS, "landweber", solvers.Solver(landweber, (), False))
    instrument, scene, snapshot = rig("video")
    stage = {"solver": "Landweber", "sigma": 0.02, "prior": "tv"}
    few, many = (
        snapcube.solve(snapshot, instrument, {"stages": [stage | {"steps": n}]}) for n in (1, 80)
    )
    assert error_of(many, scene) < 0.9 * error_of(few, scene)
    with pytest.raises(snapcube.InputError, match="only the solver gap or admm takes 'rho'"):
        load_recipe({"stages": [stage | {"steps": 1, "rho": 1}]})


@pytest.mark.parametrize(
    ("kind", "keys", "recipe"),
    [
        ("video", {}, "desci"),
        ("video", {}, "certified"),
        ("video", {}, "csc"),
        ("video", {}, "default"),
        ("dd-cassi", {}, "dictionary"),
        ("dd-cassi", {}, "nltt-tv"),
        ("sd-cassi", {"optics": {"blur_px": 0.6}}, "fast"),
        ("sd-cassi", {}, "fast"),
    ],
)
def test_kernels_give_on_three_threads_what_they_give_on_one(rig, kind, keys, recipe, monkeypatch):
    instrument, _, snapshot = rig(kind, (70, 37), **keys)
    stages = [each.model_dump() for each in resolve_recipe(recipe, kind).stages]
    short = {"stages": [each | {"steps": 2} if "steps" in each else each for each in stages]}
    alone = snapcube.solve(snapshot, instrument, short)
    splits, pool = [], jit._pool
    monkeypatch.setattr(jit, "_LEAST_WORK_A_THREAD", 1)
    monkeypatch.setattr(jit, "_pool", lambda process: splits.append(1) or pool(process))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert error_of(snapcube.solve(snapshot, instrument, short), alone) < 2e-5 and splits
