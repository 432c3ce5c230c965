import pickle
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import snapcube
from snapcube.recon.data import DataTerm
from snapcube.sim.geometry import Geometry
from snapcube.sim.kernels.banded import banded_solver, dense_solver
from snapcube.sim.operators.subspace import expand


@st.composite
def operators(draw):
    """Any geometry, with a grey mask that has closed cells; and its matrix, voxel by voxel."""
    planes, rows, columns = (draw(st.integers(1, 5)) for _ in range(3))
    axis, step = draw(st.sampled_from("xy")), draw(st.sampled_from([-2, -1, 1, 2]))
    shears, stacked = draw(st.booleans()), draw(st.booleans())
    geometry = Geometry(planes, axis, step, shears)
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    shape = (planes, rows, columns) if stacked else geometry.mask_size((rows, columns))
    mask = (rng.random(shape) * (rng.random(shape) > 0.3)).astype("f4")
    matrix = np.zeros(
        (*(geometry.widened((rows, columns)) if shears else (rows, columns)), planes, rows, columns)
    )
    for p, y, x in np.ndindex(planes, rows, columns):
        shift = step * p if step > 0 else -step * (planes - 1 - p)
        moved = (y + shift, x) if axis == "y" else (y, x + shift)
        code = mask[p, y, x] if stacked else mask[y, x] if shears else mask[moved]
        matrix[(*(moved if shears else (y, x)), p, y, x)] = code
    return geometry.operator(torch.from_numpy(mask)), torch.from_numpy(matrix).flatten(2).flatten(
        0, 1
    )


def random(shape, gradient=False):
    return torch.randn(
        shape, dtype=torch.float64, generator=torch.Generator().manual_seed(1)
    ).requires_grad_(gradient)


@given(operators(), st.booleans())
def test_forward_and_adjoint_are_the_dense_matrix_and_its_transpose(pair, on_torch):
    operator, matrix = pair
    x, y = random(operator.cube_shape, on_torch), random(operator.snapshot_shape, on_torch)
    torch.testing.assert_close(
        operator.forward(x).flatten(), matrix @ x.flatten(), rtol=0, atol=1e-12
    )
    torch.testing.assert_close(
        operator.adjoint(y, onto=x).flatten(),
        x.flatten() + y.flatten() @ matrix,
        rtol=0,
        atol=1e-12,
    )
    one, other = (operator.forward(x) * y).sum(), (x * operator.adjoint(y)).sum()
    assert abs(one - other) <= 1e-10 * abs(one)
    torch.testing.assert_close(
        torch.diag(operator.gram.flatten()).double(), matrix @ matrix.T, rtol=1e-6, atol=1e-7
    )


@given(operators(), st.sampled_from([0, 0.3]))
def test_the_data_step_is_the_exact_minimiser_even_with_closed_and_missing_pixels(pair, rho):
    operator, matrix = pair
    v, seen = random(operator.cube_shape), (random(operator.snapshot_shape) > -1).double()
    y, matrix = random(operator.snapshot_shape).abs() * seen, matrix * seen.view(-1, 1)
    ridge = rho * operator.gram.mean() * torch.eye(len(matrix))
    expected = v.flatten() + matrix.T @ torch.linalg.pinv(matrix @ matrix.T + ridge) @ (
        y.flatten() - matrix @ v.flatten()
    )
    torch.testing.assert_close(
        DataTerm(operator, y, seen).prox(v, rho).flatten(), expected, rtol=1e-5, atol=1e-5
    )


@given(operators(), st.integers(1, 6))
def test_a_folded_operator_is_the_operator_after_the_basis(pair, count):
    operator, matrix = pair
    basis, coefficients = (
        random((operator.cube_shape[0], count)).float(),
        random((count, *operator.scene_shape)).float(),
    )
    folded, y = operator.in_basis(basis), random(operator.snapshot_shape).float()
    close = {"rtol": 1e-3, "atol": 1e-3}
    torch.testing.assert_close(
        folded.forward(coefficients), operator.forward(expand(basis, coefficients)), **close
    )
    torch.testing.assert_close(folded.adjoint(y), expand(basis.T, operator.adjoint(y)), **close)
    dense = torch.einsum(
        "mpv,pk->mkv", matrix.unflatten(1, (len(basis), -1)), basis.double()
    ).flatten(1)
    seen = (y > -1) & (operator.gram > 0)
    dense = dense * seen.view(-1, 1)
    expected = torch.linalg.solve(
        dense @ dense.T + 0.5 * torch.eye(len(dense)), (y * seen).flatten().double()
    )
    torch.testing.assert_close(
        folded.gram_solver(seen.float(), torch.tensor(0.5))(y).flatten(), expected.float(), **close
    )


@pytest.mark.parametrize(
    ("kind", "axis", "step", "pixel", "value"),
    [
        # Band 2 of 3, at row 1 and column 2, through the mask 10 * row + column + 1.
        ("sd-cassi", "x", 2, (1, 6), 13),
        ("sd-cassi", "x", -2, (1, 2), 13),
        ("sd-cassi", "y", 1, (3, 2), 13),
        ("dd-cassi", "y", 1, (1, 2), 33),
        ("dd-cassi", "x", 2, (1, 2), 17),
        ("dd-cassi", "x", -2, (1, 2), 13),
        ("video", "y", 1, (1, 2), 33),
    ],
)
def test_an_impulse_lands_where_it_was_worked_by_hand(kind, axis, step, pixel, value):
    np.save("mask.npy", 10 * np.arange(6)[:, None] + np.arange(8) + 1)
    keys = {
        "wavelengths_nm": [450, 500, 600],
        "mask": "mask.npy",
        "dispersion": {"axis": axis, "pixels_per_band": step},
    }
    if kind == "video":
        keys = {
            "frames": 3,
            "mask": {"file": "mask.npy", "shift": {"axis": axis, "pixels_per_frame": step}},
        }
    operator = snapcube.load_instrument({"kind": kind, **keys}).operator
    cube = torch.zeros(operator.cube_shape)
    cube[2, 1, 2] = 1
    snapshot = operator.forward(cube)
    assert snapshot[pixel] == snapshot.sum() == value


def test_gradients_pass_through_the_data_step_to_the_cube_and_the_mask():
    def step(cube, mask):
        operator = Geometry(3, "x", 1, True).operator(mask)
        return DataTerm(operator, torch.ones(2, 5), torch.ones(2, 5)).prox(cube, 0.1)

    assert torch.autograd.gradcheck(step, (random((3, 2, 3), True), random((2, 3), True)))


def test_threads_change_nothing():
    operator, cube = snapcube.load_instrument("lab-cassi").operator, torch.rand(28, 200, 240)
    one = operator.adjoint(operator.forward(cube))
    torch.set_num_threads(2)
    try:
        assert torch.equal(operator.adjoint(operator.forward(cube)), one)
    finally:
        torch.set_num_threads(1)


def test_operators_pickle_and_take_batches():
    operator = pickle.loads(pickle.dumps(snapcube.load_instrument("lab-cassi").operator))
    cubes = torch.rand(2, 28, 4, 5)
    torch.testing.assert_close(operator.forward(cubes)[1], operator.forward(cubes[1]))


@pytest.mark.parametrize("axis", "xy")
@pytest.mark.parametrize("masks", [(), (5,)])
def test_a_gpus_dense_solve_equals_the_banded_one(axis, masks):
    rand = partial(torch.rand, generator=torch.Generator().manual_seed(0))
    operator = Geometry(5, axis, -2, True).operator(rand(*masks, 7, 9))
    basis, (gaps, ridge, residual) = rand(5, 3) - 0.5, rand(3, *operator.snapshot_shape)
    given = operator.masks, operator.places, basis @ basis.T, (gaps > 0.1).float(), ridge + 0.01
    torch.testing.assert_close(dense_solver(*given)(residual), banded_solver(*given)(residual))
