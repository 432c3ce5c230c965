from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from scipy.optimize import minimize
from skimage.restoration import denoise_tv_chambolle

import snapcube
from snapcube.cubes.synthetic import still_life
from snapcube.recon.networks.denoisers import FFDNet
from snapcube.recon.networks.execution import full_precision, in_pieces
from snapcube.recon.networks.weights import bundled, trained
from snapcube.recon.priors import frozen
from snapcube.recon.priors.combined import nearest_means
from snapcube.recon.priors.spec import parse_prior

shapes = st.tuples(st.integers(1, 4), st.integers(1, 14), st.integers(1, 14))
PICTURE = still_life([560], (63, 81)).values[0]
NOISY = PICTURE + np.random.default_rng(0).normal(0, 0.1, PICTURE.shape).astype("f4")


def random(shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    "settings",
    [
        "tv",
        {"name": "tv", "across": 0.5, "smoothing": 0.2},
        {"name": "tv", "isotropic": False, "warm": False},
        "diffusion",
        {"name": "diffusion", "repeats": 1, "across": 0.4, "shared": 0.5},
        {"name": "guided", "radius": 3.5},
    ],
    ids=str,
)
@given(shape=shapes)
def test_a_kernel_agrees_with_its_torch_form(settings, shape):
    by_kernel, by_torch, cube = (
        parse_prior(settings).make(),
        parse_prior(settings).make(),
        random(shape),
    )
    for _ in range(2):
        torch.testing.assert_close(
            by_kernel(cube, 0.05),
            by_torch(cube.clone().requires_grad_(), 0.05),
            rtol=1e-3,
            atol=1e-4,
        )


@given(shapes, st.sampled_from([0, 1]), st.integers(1, 3))
def test_the_frozen_filter_is_symmetric_within_its_declared_bound(shape, across, repeats):
    prior = frozen.FrozenSpec(name="frozen", edge=1, across=across, repeats=repeats).guided_by(
        random(shape)
    )
    cubes = torch.eye(int(np.prod(shape))).view(-1, *shape)
    matrix = torch.stack([prior(cube, 0).flatten() for cube in cubes])
    torch.testing.assert_close(matrix, matrix.T)
    assert torch.linalg.matrix_norm(matrix.double(), 2) <= prior.lipschitz + 1e-6
    on_torch = frozen.SymmetricFilter(prior.ties.clone().requires_grad_(), prior.damping, repeats)
    torch.testing.assert_close(on_torch(cubes[0], 0), prior(cubes[0], 0))


def test_tv_reaches_the_minimiser_that_scikit_image_finds():
    ours = parse_prior({"name": "tv", "sweeps": 3000}).make()(
        torch.from_numpy(NOISY[None, :24, :24]), 0.1
    )
    np.testing.assert_allclose(
        ours[0], denoise_tv_chambolle(NOISY[:24, :24].astype(float), 0.1, 1e-12, 20_000), atol=2e-3
    )


def test_the_guided_filter_keeps_colour_that_is_a_line_in_the_guide():
    guide = random((1, 20, 20))
    cube = torch.cat([guide, 0.5 - 0.8 * guide])
    prior = parse_prior(
        {"name": "guided", "flatness": 1e-4, "first": {"name": "tv", "strength": 0}}
    ).make()
    torch.testing.assert_close(prior(cube, 0.1), cube, rtol=0, atol=1e-3)


@given(st.integers(1, 5), st.integers(1, 3), st.integers(0, 99))
def test_fusion_weights_are_as_good_as_a_generic_minimiser_finds(one, other, seed):
    vectors = np.random.default_rng(seed).normal(size=(one + other, 6))
    first = np.arange(one + other) < one

    def gap(weights):
        return np.sum((np.where(first, weights, -weights) @ vectors) ** 2)

    sums = [
        {"type": "eq", "fun": lambda w, part=part: w[part].sum() - 1} for part in (first, ~first)
    ]
    generic = minimize(
        gap, np.where(first, 1 / one, 1 / other), bounds=[(0, 1)] * len(first), constraints=sums
    )
    weights = nearest_means(vectors @ vectors.T, one)
    assert weights.min() >= 0 and weights[first].sum() == pytest.approx(1) == weights[~first].sum()
    assert gap(weights) <= generic.fun + 1e-4


@pytest.mark.parametrize(
    "prior", ["ffdnet", "tv", ["ffdnet", {"name": "tv", "strength": 0.1}]], ids=str
)
@pytest.mark.parametrize("unit", [1, 255, 3e4])
def test_denoising_works_in_the_images_own_units(prior, unit):
    clean = snapcube.denoise(xr.DataArray(NOISY * unit, dims=("y", "x")), prior, sigma=0.1 * unit)
    assert clean.dims == ("y", "x")
    assert np.std(clean.values / unit - PICTURE) < 0.045


def test_ffdnet_follows_a_noise_map():
    noisy = np.where(np.arange(81) < 40, PICTURE, NOISY)
    mapped = snapcube.denoise(
        noisy, sigma=np.where(np.arange(81) < 40, 0.01, 0.1) * np.ones((63, 1))
    )
    assert all(
        np.std(mapped - PICTURE) < np.std(snapcube.denoise(noisy, sigma=level) - PICTURE)
        for level in (0.01, 0.1)
    )


def test_pieces_join_up_to_the_whole_picture():
    network, images = (
        trained(FFDNet.sized_for, bundled("ffdnet"), torch.device("cpu")),
        random((1, 1, 131, 150)),
    )
    with full_precision():
        inputs = images, torch.full_like(images, 0.1)
        torch.testing.assert_close(
            in_pieces(network, inputs, 64 * 64, network.reach), network(*inputs), rtol=0, atol=1e-4
        )


class Planted:
    def __reduce__(self):
        return Path("ran").touch, ()


def test_weights_in_pytorchs_early_format_give_the_same_result():
    state = load_file(bundled("ffdnet"))
    state = {name: torch.stack([0 * value, value]).float()[1] for name, value in state.items()}
    torch.save(state, "early.pth", _use_new_zipfile_serialization=False)
    found, due = (snapcube.denoise(NOISY, sigma=0.1, weights=w) for w in ("early.pth", None))
    np.testing.assert_array_equal(found, due)
    Path("early.pth").write_bytes(Path("early.pth").read_bytes()[:-9])
    with pytest.raises(snapcube.InputError, match=r"early\.pth: cannot be read"):
        snapcube.denoise(NOISY, sigma=0.1, weights="early.pth")


def test_a_bad_weights_file_is_named_and_never_runs():
    Path("short.safetensors").write_bytes(bundled("ffdnet").read_bytes()[:5000])
    torch.save({"model.0.weight": Planted()}, "code.pth")
    torch.save({"model.0.weight": Planted()}, "early.pth", _use_new_zipfile_serialization=False)
    for weights, cause in [
        ("gone.pth", "no such"),
        ("early.pth", "cannot be read"),
        ("short.safetensors", "cannot be read"),
        ("code.pth", "cannot be read"),
        (bundled("video"), "another network"),
    ]:
        with pytest.raises(snapcube.InputError, match=f"{Path(weights).name}: .*{cause}"):
            snapcube.denoise(NOISY, sigma=0.1, weights=weights)
    assert not Path("ran").exists()


def test_the_published_weights_load_and_denoise(data):
    assert (
        np.std(
            snapcube.denoise(NOISY, sigma=0.1, weights=data / "weights/ffdnet_gray.pth") - PICTURE
        )
        < 0.03
    )
