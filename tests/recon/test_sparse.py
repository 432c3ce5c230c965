from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Lasso, orthogonal_mp
from torch.nn import functional

import snapcube
from snapcube.cubes.synthetic import still_life
from snapcube.recon.sparse.coding import fista
from snapcube.recon.sparse.convolutional import Coder, TracedCoder
from snapcube.recon.sparse.pursuit import Pursuit
from snapcube.recon.training import denoisers, upscaling


def unit_rows(rng, count, size):
    rows = rng.normal(size=(count, size))
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def score(found, truth):
    return -10 * np.log10(np.mean((found - truth) ** 2))


@given(st.integers(0, 999), st.integers(10, 70), st.integers(20, 90), st.booleans())
def test_omp_agrees_with_scikit_learns(seed, size, count, to_an_error):
    rng = np.random.default_rng(seed)
    atoms, signals = unit_rows(rng, count, size), rng.normal(size=(20, size))
    ours = snapcube.omp(
        atoms, signals, **({"error": 0.85 * size} if to_an_error else {"sparsity": 6})
    )
    busy = (signals**2).sum(1) > 0.85 * size * to_an_error  # it always takes one atom
    theirs = orthogonal_mp(
        atoms.T, signals.T, **({"tol": 0.85 * size} if to_an_error else {"n_nonzero_coefs": 6})
    )
    np.testing.assert_allclose(ours.toarray()[busy], theirs.T[busy], atol=2e-3)


def test_zero_weights_leave_values_out():
    rng = np.random.default_rng(0)
    atoms, known = unit_rows(rng, 50, 100), rng.random((30, 100)) < 0.6
    truth = rng.uniform(1, 2, (30, 3)) @ atoms[:3]
    codes = snapcube.omp(atoms, np.where(known, truth, 99), 3, weights=known)
    np.testing.assert_allclose(codes @ atoms, truth, atol=1e-4)


def test_a_group_shares_the_support_that_none_of_its_members_shows_alone():
    rng = np.random.default_rng(0)
    atoms = unit_rows(rng, 64, 32).astype("f4")
    group = (rng.normal(size=(200, 2)) @ atoms[[5, 9]] + 0.8 * rng.normal(size=(200, 32))).astype(
        "f4"
    )
    assert sorted(Pursuit(atoms).code(group[None], 2, np.zeros(1, "f4")).atoms[0]) == [5, 9]


def test_fista_solves_the_lasso():
    rng = np.random.default_rng(0)
    atoms, signals = unit_rows(rng, 30, 20), rng.normal(size=(5, 20))
    theirs = Lasso(0.4 / 20, fit_intercept=False, tol=1e-10, max_iter=10**5).fit(atoms.T, signals.T)
    np.testing.assert_allclose(
        fista(*map(torch.tensor, (atoms, signals)), 0.4, 2000), theirs.coef_, atol=1e-4
    )


def test_ksvd_recovers_a_planted_dictionary():
    rng = np.random.default_rng(0)
    planted, codes = unit_rows(rng, 50, 20), rng.normal(size=(1500, 50))
    signals = (codes * (rng.random(codes.shape).argsort(1) < 3)) @ planted
    found = snapcube.ksvd(signals + 0.1 * signals.std() * rng.normal(size=signals.shape), 50, 3, 80)
    assert np.mean(np.abs(planted @ found.T).max(1) > 0.99) >= 0.9


@pytest.mark.parametrize(
    ("shape", "threads"), [((2, 13, 21), 1), ((1, 3, 2), 1), ((2, 90, 110), 2)]
)
def test_convolutional_codes_meet_the_conditions_for_a_minimum(shape, threads, request):
    request.addfinalizer(lambda: torch.set_num_threads(1))
    torch.set_num_threads(threads), torch.manual_seed(0)
    filters, images = functional.normalize(torch.randn(20, 1, 4, 4), dim=(2, 3)), torch.randn(shape)
    coder = Coder(filters, images, 1.0, rho=5)
    coder.run(700)
    codes, (made, smooth) = coder.codes(), coder.parts()
    taps = [(y, x) for y in range(4) for x in range(4)]
    expected = sum((codes * filters[:, :, y, x, None]).sum(1).roll((y, x), (1, 2)) for y, x in taps)
    torch.testing.assert_close(made + smooth, expected, atol=1e-4, rtol=0)
    slopes = sum(
        (images - made).roll((-y, -x), (1, 2))[:, None] * filters[:, :, y, x, None] for y, x in taps
    )
    assert slopes.abs().max() < 1.01 and (slopes - codes.sign())[codes != 0].abs().max() < 0.01


def test_the_coder_that_training_traces_takes_the_same_steps():
    torch.manual_seed(0)
    problem = torch.randn(9, 1, 5, 5) / 5, torch.randn(2, 21, 30), 0.4, 3.0, 6.0, 0.2
    torch.testing.assert_close(TracedCoder(*problem).run(3), Coder(*problem).run(3))


@pytest.fixture
def noisy():
    clean = still_life([560], (72, 80)).values[0]
    return clean, (clean + np.random.default_rng(0).normal(0, 0.1, clean.shape)).astype("f4")


@pytest.mark.parametrize(
    "prior",
    [
        *("wnnm", "ksvd", "group-sparse", "csc", "acsc"),
        *(
            {"name": "dictionary", "coder": c, "stride": 2}
            for c in ("omp", "fista", "universal", "lista")
        ),
    ],
    ids=str,
)
def test_each_prior_removes_most_of_the_noise(noisy, prior):
    assert score(snapcube.denoise(noisy[1], prior, sigma=0.1), noisy[0]) > 28


@pytest.mark.parametrize("prior", ["dictionary", "acsc", "wnnm"])
def test_a_noise_map_beats_one_sigma(noisy, prior):
    clean, levels = noisy[0], np.linspace(0.01, 0.2, 80) * np.ones((72, 1))
    uneven = clean + (noisy[1] - clean) * levels / 0.1
    mapped, plain = (snapcube.denoise(uneven, prior, sigma=s) for s in (levels, levels.mean()))
    assert score(mapped, clean) > score(plain, clean) + 1


@pytest.mark.parametrize(
    ("model", "settings", "prior"),
    [
        ("dictionary", ["levels=2", "atoms=40", "incoherence=0.05"], {"name": "ksvd"}),
        ("lista", ["depth=2"], {"name": "dictionary", "coder": "lista"}),
        ("csc", ["atoms=12"], {"name": "csc"}),
        ("acsc", ["depth=3", "atoms=16"], {"name": "acsc"}),
        ("csc-sr", ["atoms=8", "filter_steps=3"], None),
    ],
)
def test_each_sparse_model_trains_draws_its_atoms_and_serves(
    cli, noisy, monkeypatch, model, settings, prior
):
    monkeypatch.setattr(denoisers, "PATCHES", 2048), monkeypatch.setattr(upscaling, "BATCHES", 2)
    Path("scenes").mkdir()
    np.save("scenes/a.npy", still_life([560], (160, 160)).values[0])
    options = [f"--set={each}" for each in settings]
    assert cli("train", model, "scenes", "-o", "w.safetensors", "--steps", 6, *options)[0] == 0
    assert Path("w.png").read_bytes().startswith(b"\x89PNG")
    if prior:
        assert (
            score(snapcube.denoise(noisy[1], prior, sigma=0.1, weights="w.safetensors"), noisy[0])
            > 20.1
        )
    else:
        small = noisy[0].reshape(36, 2, 40, 2).mean((1, 3))
        assert (
            score(
                snapcube.restore(small, "upscale", prior="csc-sr", weights="w.safetensors"),
                noisy[0],
            )
            > 28
        )
    with pytest.raises(snapcube.InputError, match="another network"):
        snapcube.denoise(
            noisy[1], "csc" if model == "acsc" else "acsc", sigma=0.1, weights="w.safetensors"
        )


def test_a_colour_dictionary_serves_only_data_with_its_channels(cli, monkeypatch):
    monkeypatch.setattr(denoisers, "PATCHES", 4096)
    clean = still_life([460, 540, 620], (100, 100)).values
    Path("scenes").mkdir(), np.save("scenes/a.npy", clean)
    assert (
        cli(
            "train",
            "dictionary",
            "scenes",
            "-o",
            "w.safetensors",
            "--steps",
            3,
            "--set",
            "channels=3",
            "--set",
            "patch=5",
        )[0]
        == 0
    )
    noisy = clean + np.random.default_rng(0).normal(0, 0.1, clean.shape)
    assert (
        score(snapcube.denoise(noisy, "dictionary", sigma=0.1, weights="w.safetensors"), clean) > 28
    )
    with pytest.raises(snapcube.InputError, match="3 channels, but the data have 2 planes"):
        snapcube.denoise(noisy[:2], "dictionary", sigma=0.1, weights="w.safetensors")
