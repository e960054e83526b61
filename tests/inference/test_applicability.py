import numpy as np
import pytest
from scipy.spatial.distance import cdist

from quadrat.inference.applicability import fit_applicability
from tests.estimators.sample_tables import make_blobs


def test_only_pixels_far_from_training_in_discriminative_bands_are_inapplicable():
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1], 300)

    def draw_samples():
        return (rng.normal(size=(4, 600)) + np.outer([6, -6, 0, 0], labels)).astype(np.float32)

    fitted = fit_applicability(draw_samples(), labels, np.arange(600) // 5, seed=0)
    new_values = draw_samples()
    assert fitted.compute_mask(new_values).mean() > 0.85
    assert fitted.compute_mask(new_values + np.float32([[0], [0], [4], [0]])).mean() > 0.85
    assert fitted.compute_mask(new_values + np.float32([[14], [0], [0], [0]])).mean() == 0

    uniform_values = rng.uniform(-9, 9, (4, 3000)).astype(np.float32)
    standardized = (uniform_values[fitted.bands].T - fitted.centre) * fitted.scale
    index = cdist(standardized, fitted.training.T).min(axis=1) / fitted.mean_distance
    np.testing.assert_array_equal(fitted.compute_mask(uniform_values), index <= fitted.threshold)


@pytest.mark.parametrize(("band_count", "row_count"), [(1, 5), (30, 701), (70, 300)])
def test_mask_equals_a_brute_force_search(band_count, row_count):
    values, labels = make_blobs(row_count, band_count)
    fitted = fit_applicability(values, labels, np.arange(row_count) // 3, seed=0)
    pixels = np.hstack([values, make_blobs(1501, band_count, seed=1, noise=1.3)[0]])
    pixels[0, ::5], pixels[-1, ::7], pixels[:, 3] = np.nan, np.inf, 1e30
    standardized = np.nan_to_num((pixels[fitted.bands].T - fitted.centre) * fitted.scale, posinf=0)
    expected = cdist(standardized, fitted.training.T).min(axis=1) <= fitted.limit * (1 + 5e-6)
    assert 0.1 < expected.mean() < 0.98
    np.testing.assert_array_equal(fitted.compute_mask(pixels), expected)


def test_a_zero_limit_admits_only_the_training_values():
    labels = np.arange(40) % 2
    fitted = fit_applicability(np.float32([labels, -labels]), labels, np.arange(40), seed=0)
    assert fitted.limit == 0
    assert fitted.compute_mask(np.float32([[0, 1, 0.5, 1], [0, -1, -0.5, 0]])).tolist() == [1, 1, 0, 0]
