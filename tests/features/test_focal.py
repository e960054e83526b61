import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from quadrat.core.errors import LimitError
from quadrat.features.context import FeatureContext
from quadrat.features.focal import build_focal_layer
from quadrat.recipe.focal import FocalSettings
from testkit.rasters import make_layer, read_tiled


def build_focal(values, **settings):
    image = make_layer(values)
    return build_focal_layer(
        FocalSettings(of="image", **settings), FeatureContext("context", image.grid, None, {"image": image})
    )


def compute_reference_statistic(values, size, statistic):
    windows = sliding_window_view(np.pad(values.astype(float), size // 2, constant_values=np.nan), (size, size))
    with warnings.catch_warnings(action="ignore"):
        return np.where(np.isnan(values), np.nan, statistic(windows, axis=(2, 3)))


@given(seed=st.integers(0, 999), missing=st.sampled_from([0, 0.05, 0.7]), tile=st.integers(3, 20))
def test_statistics_equal_reference_for_any_tiling(seed, missing, tile):
    rng = np.random.default_rng(seed)
    values = rng.normal(3000, 20, (2, 19, 23)).astype(np.float32)
    values[rng.random(values.shape) < missing] = np.nan
    layer = build_focal(values, window=[7, 3])
    expected = [
        compute_reference_statistic(band, size, window_values)
        for band in values
        for size in (7, 3)
        for window_values in (np.nanmean, np.nanstd)
    ]
    np.testing.assert_allclose(layer.read(), expected, rtol=1e-6)
    np.testing.assert_array_equal(read_tiled(layer, tile), layer.read())
    np.testing.assert_array_equal(layer.read(bands=[3, 6]), layer.read()[[3, 6]])


def test_band_names_and_support_radius_follow_the_windows():
    layer = build_focal(np.ones((5, 5)), window=[3, 9, 3], statistics="STD")
    assert layer.band_names == ["image_b1_std_3", "image_b1_std_9"]
    assert layer.support_radius == 4
    assert not layer.read().any()


def test_band_count_over_limit_raises():
    with pytest.raises(LimitError, match="20,400 bands"):
        build_focal(np.ones((200, 2, 2)), window=list(range(3, 105, 2)))
