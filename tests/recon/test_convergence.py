import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import snapcube
from snapcube.recon.convergence.jacobians import Jacobian
from snapcube.recon.data import DataTerm
from snapcube.recon.driver import Driver
from snapcube.recon.recipe import resolve_recipe
from snapcube.recon.solve import run_stages
from snapcube.recon.solvers import Step
from snapcube.sim.geometry import Geometry


def camera(masks):
    np.save("masks.npy", np.asarray(masks, "f4"))
    return snapcube.load_instrument(
        {"kind": "video", "frames": len(masks), "mask": {"file": "masks.npy", "plane_axis": 0}}
    )


@pytest.fixture
def example():
    """H = [[1, 1, 0, 0], [0, 0, 1, 2]]."""
    return camera([[[1, 1]], [[1, 2]]])


@pytest.mark.parametrize("recipe", ["gap", "accelerated-gap"])
def test_an_expanding_prior_meets_both_published_thresholds_and_is_refuted(example, recipe):
    report = snapcube.check(example, recipe, prior=lambda cube, _: 1.05 * cube)
    first, second = report.conditions[:2]
    assert (first["threshold"], second["threshold"], first["measured"]) == pytest.approx(
        (0.291, 0.225, 0.05), abs=1e-3
    )
    assert (
        first["meets_threshold"]
        and second["meets_threshold"]
        and not any(c["guarantee"] for c in report.conditions)
    )
    assert report.contraction == "refuted" and report.convergence != "proved"
    pair = report.witness
    assert np.linalg.norm(pair["first_mapped"] - pair["second_mapped"]) / np.linalg.norm(
        pair["first"] - pair["second"]
    ) == pytest.approx(1.05, abs=1e-3)


def test_a_declared_contraction_proves_plain_gap_and_nothing_else(example):
    def negative(cube, _):
        return -0.9 * cube

    declared = snapcube.declare(negative, lipschitz=0.9)
    plain, accelerated = (
        snapcube.check(example, recipe, prior=declared) for recipe in ("gap", "accelerated-gap")
    )
    assert (plain.contraction, plain.convergence, plain.rate) == ("proved", "proved", 0.9)
    assert accelerated.contraction == "refuted" and accelerated.map[
        "jacobian_norm"
    ] == pytest.approx(1.9, rel=1e-3)
    undeclared = snapcube.check(example, "gap", prior=negative)
    assert (undeclared.contraction, undeclared.convergence) == ("inconclusive", "observed")


def test_a_false_declaration_is_refuted_and_proves_nothing(example):
    report = snapcube.check(
        example, "gap", prior=snapcube.declare(lambda cube, _: 0.95 * cube, lipschitz=0.5)
    )
    assert report.prior[-1]["declaration_refuted"] and report.contraction == "inconclusive"


def test_a_random_prior_gets_no_verdict(example):
    report = snapcube.check(
        example, "gap", prior=lambda cube, _: 0.5 * cube + 0.01 * torch.randn_like(cube)
    )
    assert report.contraction == report.convergence == "inconclusive"


@pytest.mark.parametrize("gradient", [True, False])
@pytest.mark.parametrize(
    ("solver", "rho", "momentum"),
    [("gap", 0, 0), ("gap", 0.3, 0.5), ("accelerated-gap", 0, 0), ("admm", 0.3, 0)],
)
def test_every_estimate_is_within_one_percent_of_dense_algebra(solver, rho, momentum, gradient):
    rng = np.random.default_rng(0)
    masks, size = rng.uniform(0.3, 1, (3, 3, 4)), 36
    d, one = 0.4 * np.eye(size) + rng.normal(0, 0.04, (size, size)), np.eye(size)

    def prior(cube, _):
        return (
            torch.from_numpy(d).float() @ cube.flatten() if gradient else d @ cube.numpy().ravel()
        ).reshape(cube.shape)

    stage = {
        "solver": solver,
        "steps": 3,
        "sigma": 0.1,
        "prior": "tv",
        "rho": rho,
        "momentum": momentum,
    }
    report = snapcube.check(camera(masks), {"stages": [stage]}, prior=prior)
    h = np.hstack([np.diag(mask.ravel()) for mask in masks])
    p = one - h.T @ np.linalg.solve(h @ h.T + rho * np.trace(h @ h.T) / 12 * np.eye(12), h)
    null, step = (
        one - np.linalg.pinv(h) @ h,
        d @ p if solver == "gap" else one / 2 + (2 * p - one) @ (2 * d - one) / 2,
    )
    if momentum:
        null, step = (
            np.kron(np.eye(2), null),
            np.block([[(1 + momentum) * step, -momentum * step], [one, 0 * one]]),
        )
    expected = {
        "lipschitz_lower": np.linalg.norm(d, 2),
        "residual_lipschitz_lower": np.linalg.norm(d - one, 2),
        "operator_norm": np.linalg.norm(h, 2),
        "null_space_dimension": 24,
        "jacobian_norm": np.linalg.norm(step, 2),
        "spectral_radius": abs(np.linalg.eigvals(step)).max(),
        "null_space_jacobian_norm": np.linalg.norm(step @ null, 2),
        "null_space_spectral_radius": abs(np.linalg.eigvals(null @ step @ null)).max(),
    }
    found = report.prior[-1] | report.instrument | report.map
    assert {key: found[key] for key in expected} == pytest.approx(expected, rel=0.01)


def test_krylov_estimates_are_within_one_percent_too():
    scale = torch.linspace(0.2, 0.9, 3000)
    jacobian = Jacobian(lambda v: scale * v + 0.1 * v.flip(0), torch.ones(3000), 60)
    blocks = torch.stack(
        [torch.tensor([[a, 0.1], [0.1, b]]) for a, b in zip(scale, scale.flip(0), strict=True)]
    )
    norm = float(torch.linalg.matrix_norm(blocks, 2).max())
    assert jacobian.matrix is None
    assert (jacobian.stretch().ratio, jacobian.radius()) == pytest.approx((norm, norm), rel=0.01)


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(["sd-cassi", "dd-cassi", "video"]),
    st.integers(2, 6),
    st.integers(4, 9),
    st.sampled_from([-2, 1]),
    st.integers(0, 99),
)
def test_certified_is_proved_and_its_rate_and_bound_hold_from_any_start(
    kind, planes, side, step, seed
):
    rng = np.random.default_rng(seed)
    geometry = (
        Geometry(planes) if kind == "video" else Geometry(planes, "x", step, kind == "sd-cassi")
    )
    shape = (planes, side, side + 1) if kind == "video" else geometry.mask_size((side, side + 1))
    np.save("m.npy", rng.uniform(0.3, 1, shape) * (rng.random(shape) > 0.3))
    keys = (
        {"frames": planes}
        if kind == "video"
        else {
            "wavelengths_nm": [*range(450, 450 + planes)],
            "dispersion": {"pixels_per_band": step},
        }
    )
    instrument = snapcube.load_instrument(
        {"kind": kind, "mask": {"file": "m.npy", "plane_axis": 0}, **keys}
    )
    operator = instrument.whole
    y = operator.forward(torch.from_numpy(rng.random(operator.cube_shape, "f4")))
    report = snapcube.check(instrument, "certified", y)
    assert report.contraction == report.convergence == "proved"

    data, problems = DataTerm(operator, y, (operator.gram > 0).float()), []
    driver = Driver()
    result = run_stages(
        data,
        resolve_recipe("certified", kind),
        driver,
        watch=lambda p: problems.append(p) or p.prior,
    )
    problem, z = problems[-1], result.coefficients

    def mapped(start):
        return (
            next(problem.steps(problem.prior, Step(start.view(z.shape)), [0]))
            .estimate.flatten()
            .double()
        )

    offset = mapped(torch.zeros_like(z))
    matrix = torch.stack(
        [(mapped(100 * column) - offset) / 100 for column in torch.eye(z.numel())], 1
    )
    assert torch.linalg.matrix_norm(matrix, 2) <= report.rate + 1e-5
    fixed = torch.linalg.solve(torch.eye(z.numel()) - matrix, offset).view(z.shape).float()
    assert (
        torch.dist(result._replace(coefficients=fixed).cube(), result.cube()) <= driver.error_bound
    )
    start = torch.from_numpy(rng.normal(0, 3, z.shape).astype("f4"))
    steps = problem.steps(problem.prior, Step(start), [0] * 30)
    last = driver.run("gap", steps, Step(start), [0] * 30, 0, report.rate)
    assert torch.dist(last.estimate, fixed) <= min(
        driver.error_bound, report.rate**30 * torch.dist(start, fixed)
    )


def test_certified_stores_its_bound_and_forgets_its_start(rig, kind):
    instrument, _, snapshot = rig(kind)
    plain = snapcube.reconstruct(snapshot, instrument, "certified")
    zero = snapcube.reconstruct(snapshot, instrument, {"follows": "certified", "start": "zero"})
    assert plain["stop"] == zero["stop"] == "converged" and plain["error_bound"] < 0.02
    assert (
        np.sqrt(np.mean((plain["cube"] - zero["cube"]) ** 2))
        <= plain["error_bound"] + zero["error_bound"]
    )


def test_the_command_gives_json_plots_and_a_witness(cli, captures):
    snapshot = captures(1, (12, 12)) / "c0.npy"
    Path("mine.py").write_text("def grow(cube, sigma):\n    return 1.01 * cube\n")
    status, out, _ = cli(
        "check", snapshot, "-i", "cacti", "-r", "gap", "--prior", "mine:grow", "--json"
    )
    report = json.loads(out)
    assert (status, report["contraction"]) == (0, "refuted") and "first" in np.load(
        report["witness_file"]
    )
    status, out, _ = cli("check", snapshot, "-i", "cacti", "-o", "found")
    assert (
        status == 0
        and "Contraction  proved" in out
        and Path("found/check.png").stat().st_size > 10_000
    )
    assert "unfolded network" in cli("check", snapshot, "-i", "cacti", "-r", "default")[1]
