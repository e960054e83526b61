import numpy as np
import pandas as pd
import pytest
import rioxarray
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import savgol_filter

import quadrat
from quadrat.core.errors import FeatureError, RecipeError
from testkit.rasters import make_array, make_layer, read_tiled
from tests.features.building import build_feature

SPECTRA = np.random.default_rng(0).random((24, 5, 6)).astype(np.float32)


def smooth_spectra(values, wavelengths, **options):
    cube = make_array(values).assign_coords(wavelength=("band", wavelengths))
    return quadrat.savgol(cube, **options).to_dataarray().values


@given(st.sampled_from([5, 7, 13]), st.integers(2, 4), st.integers(0, 2), st.sampled_from([5, -3]))
def test_equals_scipy_on_evenly_spaced_bands(window, order, derivative, step):
    actual = smooth_spectra(SPECTRA, 600 + step * np.arange(24), window=window, order=order, derivative=derivative)
    np.testing.assert_allclose(
        actual, savgol_filter(SPECTRA.astype(float), window, order, derivative, step, axis=0), atol=2e-6
    )


def test_stops_at_the_water_vapour_gaps_of_neon(data):
    cube = rioxarray.open_rasterio(data / "neon_mlbs/HSI/MLBS_1.tif").values / 10_000
    wavelengths = 378 + 5 * pd.read_csv(data / "neon_mlbs/wavelengths.csv")["sensor_band"].to_numpy()
    expected = np.concatenate([savgol_filter(segment, 7, 2, axis=0) for segment in np.split(cube, [192, 265])])
    np.testing.assert_allclose(smooth_spectra(cube, wavelengths), expected, atol=1e-6)


def test_parabola_is_preserved_with_uneven_steps_overlaps_and_short_segments():
    wavelengths = np.array([400, 404, 410, 415, 425, 430, 434, 441, 432, 437, 442, 900, 1500, 1505.0])
    values = np.broadcast_to(((wavelengths[:, None, None] - 420) / 100) ** 2, (14, 2, 2))
    np.testing.assert_allclose(smooth_spectra(values, wavelengths, window=5), values, atol=1e-5)


def test_missing_value_affects_only_its_window_for_any_tiling(workspace):
    values = SPECTRA.copy()
    values[10, 1, 1] = np.nan
    layer = build_feature(workspace, make_layer(values), op="savgol", window=5)
    assert np.argwhere(np.isnan(layer.read())).tolist() == [[band, 1, 1] for band in range(8, 13)]
    np.testing.assert_array_equal(read_tiled(layer, 2), layer.read())
    np.testing.assert_array_equal(layer.read(bands=[3, 20]), layer.read()[[3, 20]])
    assert "no wavelengths" in layer.notes[0]


def test_invalid_window_or_order_raises():
    with pytest.raises(RecipeError, match=r"order \(5\) must be below window \(5\)"):
        quadrat.savgol(make_array(SPECTRA), window=5, order=5)
    with pytest.raises(RecipeError, match="derivative"):
        quadrat.savgol(make_array(SPECTRA), derivative=3)
    with pytest.raises(FeatureError, match="smaller window"):
        quadrat.savgol(make_array(SPECTRA[:4]))
