from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin
from scipy.ndimage import convolve
from scipy.signal import convolve2d
from skimage.restoration import inpaint_biharmonic

import snapcube
from snapcube.cubes.io import source_image as photos
from snapcube.cubes.synthetic import still_life
from snapcube.recon.restoration.denoising import estimate_sigma, estimate_sigmas
from snapcube.sim.operators.imaging import Filtering, shrunk

COLOUR = np.moveaxis(still_life([620, 540, 460], (64, 72)).values, 0, 2)
GREY = COLOUR[..., 1]
NOISE = np.random.default_rng(0).normal(size=COLOUR.shape).astype("f4")
LUCK = np.random.default_rng(1).random(GREY.shape)


def score(found, truth=GREY):
    return -10 * np.log10(np.mean((found - truth) ** 2))


@given(st.integers(1, 6), st.integers(1, 6), st.integers(1, 3), st.integers(0, 99))
def test_filtering_is_a_valid_convolution_with_an_exact_adjoint(rows, taps, stride, seed):
    torch.manual_seed(seed)
    operator = Filtering(torch.rand(taps, 3, dtype=torch.float64), (rows, 4), stride)
    x, y = (torch.randn(1, *s, dtype=torch.float64) for s in (operator.scene_shape, (rows, 4)))
    np.testing.assert_allclose(
        operator.forward(x)[0],
        convolve2d(x[0], operator.taps, "valid")[::stride, ::stride],
        atol=1e-12,
    )
    assert float((operator.forward(x) * y).sum()) == pytest.approx(
        float((x * operator.adjoint(y)).sum())
    )


@pytest.mark.parametrize("sigma", [0.02, 0.1, 30])
def test_sigma_is_estimated(sigma):
    scene = still_life([560], (200, 200)).values[0] * max(1, sigma * 10)
    noisy = scene + np.random.default_rng(0).normal(0, sigma, scene.shape)
    assert estimate_sigma(torch.tensor(noisy)) == pytest.approx(sigma, rel=0.1)


@pytest.mark.parametrize("prior", ["ffdnet", "tv", "dictionary", "wnnm", "acsc", "csc"])
def test_every_prior_serves_every_task(prior):
    def gain(damaged, task, **options):
        return score(snapcube.restore(damaged, task, prior=prior, **options)) - score(damaged)

    streak = np.array([[0, 0, 0, 0, 0], [0, 0, 3, 2, 2], [0, 0, 0, 1, 0]]) / 8
    assert gain(GREY + 0.1 * NOISE[..., 0], "denoise") > 5
    assert gain(GREY + 0.2 * LUCK * NOISE[..., 0], "denoise", sigma=0.2 * LUCK) > 3
    assert gain(GREY * (LUCK > 0.5), "inpaint", mask=LUCK <= 0.5) > 15
    assert gain(convolve(GREY, streak) + 0.003 * NOISE[..., 0], "deblur", psf=streak) > 6
    small = shrunk(torch.tensor(GREY)[None, None], 2)[0, 0].numpy()
    assert (
        score(snapcube.restore(small, "upscale", prior=prior))
        > score(small.repeat(2, 0).repeat(2, 1)) + 2
    )


@pytest.mark.parametrize("pattern", ["rggb", "GBRG"])
def test_demosaicking_keeps_what_was_measured_and_fills_in_the_rest(pattern):
    y, x = np.indices(GREY.shape)
    channel = np.array(["rgb".index(c) for c in pattern.lower()])[y % 2 * 2 + x % 2]
    found = snapcube.restore(COLOUR[y, x, channel], "demosaic", pattern=pattern)
    np.testing.assert_allclose(found[y, x, channel], COLOUR[y, x, channel], atol=1e-5)
    assert score(found, COLOUR) > 30


def test_salt_and_pepper_is_found_but_highlights_are_left():
    assert score(snapcube.restore(np.where(LUCK < 0.2, LUCK < 0.1, GREY))) > 34
    clipped = (3 * GREY).clip(0, 1)
    np.testing.assert_array_equal(snapcube.restore(clipped, sigma=0), clipped)


def test_texture_that_all_bands_share_is_not_taken_for_noise():
    rng, levels = np.random.default_rng(0), np.linspace(0.01, 0.03, 30)
    cube = rng.random((40, 40)) + levels[:, None, None] * rng.normal(size=(30, 40, 40))
    np.testing.assert_allclose(estimate_sigmas(torch.tensor(cube)), levels, rtol=0.15)


def test_gaps_do_not_make_denoising_blur_what_was_measured_well():
    rng = np.random.default_rng(0)
    cube = rng.random((40, 40)) + 0.001 * rng.normal(size=(12, 40, 40))
    cube[3], cube[:, 5, 5] = np.nan, np.nan
    clean = snapcube.restore(cube)
    assert np.nanstd(clean - cube) < 0.0015 and np.isnan(clean).sum() == 1600


def test_planes_help_each_other():
    cube = still_life(np.linspace(450, 650, 12), (48, 48)).values
    noisy = cube + np.random.default_rng(0).normal(0, 0.1, cube.shape)
    assert (
        score(snapcube.restore(noisy, sigma=0.1), cube)
        > score(snapcube.denoise(noisy, sigma=0.1), cube) + 1.5
    )


@pytest.mark.parametrize(
    ("name", "dtype", "channels"),
    [
        ("a.png", "u1", 4),
        ("a.png", "u2", 1),
        ("a.png", "u2", 3),
        ("a.tif", "u2", 3),
        ("a.jpg", "u1", 3),
    ],
)
def test_a_picture_keeps_its_depth_transparency_and_tags(cli, name, dtype, channels):
    top, text = np.iinfo(dtype).max, PngImagePlugin.PngInfo()
    text.add_text("Author", "=Zoë")
    planes = (np.moveaxis(COLOUR, 2, 0)[: min(channels, 3)] * top).astype(dtype)
    alpha = (LUCK * top).astype(dtype) if channels == 4 else None
    tags = {"dpi": (100, 100), "pnginfo": text}, {"description": "kept", "resolution": (100, 100)}
    photos.write_photo(planes, photos.Photo(planes, alpha, *tags), Path(name))
    assert cli("restore", "upscale", name, "-o", f"big-{name}", "--prior", "csc-sr")[0] == 0
    big = photos.read_photo(Path(f"big-{name}"))
    assert big.planes.dtype == dtype and big.planes.shape == (len(planes), 128, 144)
    assert big.planes.mean() == pytest.approx(planes.mean(), rel=0.01)
    assert alpha is None or (big.alpha[::2, ::2] == alpha).all()
    with Image.open(f"big-{name}") as image:
        assert image.info["dpi"][0] == pytest.approx(200, abs=0.1)
        assert "png" not in name or image.text["Author"] == "=Zoë"
    assert "tif" not in name or tifffile.TiffFile("big-a.tif").pages.first.description == "kept"
    assert cli("restore", "upscale", name, "-o", f"big-{name}")[0] == 2


def test_a_geotiff_keeps_its_type_place_wavelengths_and_no_data(cli):
    values, place = (
        (np.moveaxis(COLOUR, 2, 0) * 9000).astype("i2"),
        rasterio.Affine(30, 0, 5e5, 0, -30, 4e6),
    )
    values[:, :5] = -9999
    with rasterio.open(
        "a.tif", "w", "GTiff", 72, 64, 3, "EPSG:32633", place, "int16", -9999
    ) as file:
        file.write(values)
        file.descriptions = "620 nm", "540 nm", "460 nm"
    assert (
        cli("restore", "upscale", "a.tif", "-o", "b.tif", "--prior", "{name: tv, sweeps: 2}")[0]
        == 0
    )
    with rasterio.open("b.tif") as file:
        assert (file.dtypes[0], file.nodata, file.res, file.crs) == (
            "int16",
            -9999,
            (15, 15),
            "EPSG:32633",
        )
        assert (
            file.bounds == (5e5, 4e6 - 64 * 30, 5e5 + 72 * 30, 4e6)
            and file.descriptions[0] == "620 nm"
        )
        assert (file.read()[:, :10] == -9999).all() and file.read()[:, 10:].min() > -500


@pytest.mark.parametrize(
    ("task", "options", "cause"),
    [
        ("inpaint", {"mask": np.ones((3, 3))}, "mask is 3 x 3, but the picture is 64 x 72"),
        ("inpaint", {"mask": np.ones(GREY.shape)}, "every pixel is missing"),
        ("inpaint", {}, "nothing is missing"),
        ("deblur", {}, "needs the blur"),
        ("deblur", {"psf": -1}, "psf must be"),
        ("denoise", {"scale": 2}, "no meaning"),
        ("denoise", {"sigma": np.ones((5, 5))}, "noise map is 5 x 5"),
        ("upscale", {"scale": 0}, "whole number"),
        ("demosaic", {"pattern": "rgbw"}, "unknown pattern"),
        ("sharpen", {}, "unknown task"),
    ],
)
def test_bad_options_are_explained(task, options, cause):
    with pytest.raises(snapcube.InputError, match=cause):
        snapcube.restore(GREY, task, **options)


def test_one_step_of_inpainting_already_beats_the_biharmonic_fill():
    picture = still_life([560], (72, 80)).values[0]
    holes = np.random.default_rng(0).random(picture.shape) < 0.5
    one, usual = (snapcube.restore(picture, "inpaint", mask=holes, steps=n) for n in (1, None))
    errors = [np.std(each - picture) for each in (usual, one, inpaint_biharmonic(picture, holes))]
    assert errors[0] < errors[1] < errors[2]
    with pytest.raises(snapcube.InputError, match="steps is 0"):
        snapcube.restore(picture, "inpaint", mask=holes, steps=0)
