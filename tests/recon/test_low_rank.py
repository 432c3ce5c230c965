import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

import snapcube
from snapcube.recon.patches.matching import Grouping
from snapcube.recon.patches.shrinkage import shrink_groups
from snapcube.sim.kernels.simd import aligned, whole

seeds = st.integers(0, 999)


@settings(max_examples=8)
@given(seeds, st.booleans())
def test_the_prox_is_no_worse_than_a_generic_minimiser(seed, ascending):
    rng = np.random.default_rng(seed)
    matrix, weights = rng.normal(size=(3, 3)), rng.uniform(0, 1.5, 3)
    weights = np.sort(weights) if ascending else weights

    def objective(flat):
        x = flat.reshape(3, 3)
        return np.sum((x - matrix) ** 2) / 2 + weights @ np.linalg.svdvals(x)

    generic = min(minimize(objective, rng.normal(size=9)).fun for _ in range(5))
    assert objective(snapcube.nuclear_prox(matrix, weights).ravel()) <= generic + 1e-9


@given(seeds)
def test_the_closed_form_is_the_fixed_point_of_reweighting(seed):
    matrix = np.random.default_rng(seed).normal(size=(6, 9))
    found = snapcube.reweighted_prox(matrix, 1.5, 0.1)
    weights = 1.5 / (np.linalg.svdvals(found) + 0.1)
    np.testing.assert_allclose(snapcube.nuclear_prox(matrix, weights), found, atol=1e-9)


@given(seeds, st.integers(1, 70), st.integers(1, 100), st.integers(0, 12), st.booleans())
def test_group_shrinkage_equals_that_by_the_svd(seed, members, size, rank, repeated):
    rng, rank = np.random.default_rng(seed), min(rank, members, size)
    left, right = (np.linalg.qr(rng.normal(size=(n, rank))).Q for n in (members, size))
    values = np.full(rank, 5) if repeated else rng.uniform(3, 30, rank)
    matrix = left * values @ right.T + (0 if repeated else 0.05) * rng.normal(size=(members, size))
    groups, ranks = aligned(1, members, whole(size)), np.zeros(1, "f4")
    groups[0, :, :size] = matrix
    shrink_groups(groups, np.ones(1, "f4"), False, ranks)
    np.testing.assert_allclose(groups[0, :, :size], snapcube.reweighted_prox(matrix, 1), atol=3e-3)
    assert ranks[0] == rank


@given(seeds, st.integers(1, 3), st.integers(1, 30), st.integers(1, 40), st.booleans())
def test_matching_finds_the_nearest_patches_and_they_average_back(
    seed, planes, rows, columns, joint
):
    cube = torch.rand(planes, rows, columns, generator=torch.Generator().manual_seed(seed))
    grouping = Grouping(patch=5, members=6, window=64, depth=2, joint=joint)
    grid, members = grouping.grid(cube), grouping.match(cube, seed)
    torch.testing.assert_close(grid.changed(cube, members, lambda *_: None, taper=1), cube)
    values = grid.laid(cube)
    group, everything = (
        grid.cut(values, members[:1])[0],
        grid.cut(values, grid.corners(1)[None])[0],
    )
    found, least = (np.sort(((each - group[0]) ** 2).sum(1)) for each in (group, everything))
    np.testing.assert_allclose(found, least[: len(found)], rtol=1e-4)


def test_matching_follows_motion_beyond_its_window():
    wide = torch.nn.functional.avg_pool2d(torch.rand(1, 26, 122), 3, 1)[0]
    video = torch.stack([wide[:, 3 * n : 3 * n + 96] for n in range(8)])
    grouping = Grouping(members=8, window=8, depth=7)
    grid, members = grouping.grid(video), grouping.match(video)
    middle = members[np.abs(members[:, 0] % grid.pitch - 48) < 8]
    groups = grid.cut(grid.laid(video), middle)
    assert np.abs(groups - groups[:, :1]).max() == 0


@pytest.mark.parametrize("prior", ["wnnm", "nltt", "group-sparse", "ksvd", "csc", "acsc"])
@pytest.mark.parametrize("shape", [(1, 1), (3, 50), (2, 9, 7), (40, 40)])
def test_flat_and_tiny_images_and_zero_sigma_are_safe(prior, shape):
    flat, noisy = np.full(shape, 0.6, "f4"), np.random.default_rng(0).random(shape, "f4")
    np.testing.assert_allclose(snapcube.denoise(flat, prior, sigma=0.1), flat, atol=2e-3)
    assert not snapcube.denoise(0 * flat, prior, sigma=0.1).any()
    np.testing.assert_array_equal(snapcube.denoise(noisy, prior, sigma=0), noisy)
    assert np.abs(snapcube.denoise(noisy, prior, sigma=0.3) - 0.5).max() < 0.7


@pytest.mark.parametrize(("rank", "plain_succeeds"), [(12, True), (36, False)])
def test_robust_pca_and_completion_recover_a_low_rank_matrix(rank, plain_succeeds):
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(120, rank)) @ rng.normal(size=(rank, 120))
    gross = truth + (rng.random(truth.shape) < 0.1) * rng.uniform(-50, 50, truth.shape)
    holed = np.where(rng.random(truth.shape) < 0.3, np.nan, truth)
    for weighted in (True, False):
        low, sparse = snapcube.robust_pca(gross, weighted=weighted)
        np.testing.assert_allclose(low + sparse, gross, atol=1e-9)
        for found in (low, snapcube.complete_matrix(holed, weighted=weighted)):
            error = np.linalg.norm(found - truth) / np.linalg.norm(truth)
            assert (error < 1e-4) == (weighted or plain_succeeds)


def test_a_row_with_nothing_known_is_refused_not_guessed():
    with pytest.raises(snapcube.InputError, match="row 1 has no known entry"):
        snapcube.complete_matrix([[1, 2], [np.nan, np.nan]])
    assert not snapcube.robust_pca(np.zeros((3, 4)))[0].any()
