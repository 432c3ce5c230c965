import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import structural_similarity

import snapcube
from snapcube.cubes.cube import as_cube
from snapcube.cubes.spectra import resampling_matrix
from snapcube.pipelines.metrics import score


@given(st.integers(2, 200), st.integers(1, 40), st.booleans())
def test_resampling_keeps_a_straight_spectrum(sources, targets, falling):
    source, target = (
        np.linspace(300, 900, sources)[:: -1 if falling else 1],
        np.linspace(550, 650, targets),
    )
    np.testing.assert_allclose(resampling_matrix(source, target) @ source, target, rtol=1e-3)


def test_a_narrow_line_between_two_wide_bands_is_not_lost():
    line = np.arange(400, 701) == 510
    assert (resampling_matrix(np.arange(400, 701), [450.5, 500.5, 550.5]) @ line)[
        1
    ] == pytest.approx(1 / 50, rel=0.05)


def test_resampling_never_extrapolates():
    with pytest.raises(
        snapcube.InputError, match="covers 400 to 700 nm, but the instrument needs 450 to 900"
    ):
        resampling_matrix(np.arange(400, 701, 10), [450, 900])


def test_scores_match_values_worked_by_hand():
    truth, found = (
        np.ones((2, 16, 16)) * [[[0.5]], [[0]]],
        np.ones((2, 16, 16)) * [[[0.4]], [[0.4]]],
    )
    scores = score(found, truth, 1, spectral=True)
    assert scores.psnr_db == pytest.approx((20 - 20 * np.log10(0.4)) / 2)
    assert scores.spectral_angle_deg == pytest.approx(45)
    assert scores.ssim == pytest.approx(((0.4 + 1e-4) / (0.41 + 1e-4) + 1e-4 / (0.16 + 1e-4)) / 2)


@pytest.mark.parametrize(("nm", "channel"), [(620, 0), (530, 1), (460, 2)])
def test_true_colour_has_the_hue_of_the_light(nm, channel):
    bands = np.arange(400, 701, 10)
    assert (
        snapcube.true_colour(as_cube((bands == nm)[:, None, None], wavelengths=bands)).argmax()
        == channel
    )
    assert (snapcube.true_colour(as_cube(np.ones((31, 1, 1)), wavelengths=bands)) >= 254).all()


@given(st.integers(11, 40), st.integers(11, 40), st.integers(0, 99))
def test_ssim_agrees_with_scikit_images(rows, columns, seed):
    truth, noise = np.random.default_rng(seed).random((2, 2, rows, columns), "f4")
    found = 0.8 * truth + 0.2 * noise
    options = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 0}
    theirs = structural_similarity(found, truth, data_range=1, **options)
    assert score(3 * found, 3 * truth, 3, spectral=False).ssim == pytest.approx(theirs, abs=1e-5)
