"""Formulas, smoothing and band references on a series."""

from datetime import date, timedelta

import numpy as np
import pytest
from scipy.signal import savgol_filter

from quadrat.core.errors import FeatureError, RecipeError
from quadrat.features.dated_bands import select_named_bands
from quadrat.features.series_merging import merge_series
from quadrat.raster.layer import Band
from quadrat.raster.series import group_by_variable
from quadrat.recipe.dates import Period
from quadrat.sources.catalog.composite_bands import format_interval_label, plan_composite_bands
from testkit.rasters import make_layer, read_tiled
from tests.features.building import build_feature

DAYS = [date(2021, month, 10) for month in (5, 6, 7)]
VALUES = np.random.default_rng(0).uniform(0.1, 0.6, (3, 2, 4, 5)).astype(np.float32)
RED, NIR = VALUES[:, 0], VALUES[:, 1]


def make_series(values=VALUES, name="s2", variables=("red", "nir"), days=DAYS, per="month", methods=("median",)):
    intervals = {format_interval_label(day, per): [day] for day in days}
    outputs = plan_composite_bands(list(map(Band, variables)), variables[0], methods, intervals)
    return make_layer(values, name, [output.band for output in outputs])


def test_expressions_apply_date_by_date_with_static_and_named_bands(workspace):
    formulas = {"ratio": "nir / s2.red * dem", "gain": "nir - nir_2021_05", "may": "s2.red_2020_05"}
    dem = make_layer(RED[0], "dem")
    layer = build_feature(workspace, make_series(), dem, op="expression", formulas=formulas)
    assert layer.band_names == [*(f"{name}_2021_0{month}" for name in ("ratio", "gain") for month in (5, 6, 7)), "may"]
    assert [(band.variable, band.time.start) for band in layer.bands[3:6]] == [("gain", day) for day in DAYS]
    np.testing.assert_allclose(layer.read(), [*NIR / RED * RED[0], *NIR - NIR[0], RED[0]], rtol=1e-5)


def test_an_expression_reads_one_composite_method_or_a_whole_single_variable_series(workspace):
    series = make_series(variables=["nir"], methods=["p10", "p90"])
    spread = build_feature(workspace, series, op="expression", formulas={"spread": "nir_p90 - nir_p10"})
    doubled = build_feature(workspace, spread, op="expression", formulas="2 * f")
    assert doubled.band_names == ["value_2021_05", "value_2021_06", "value_2021_07"]
    np.testing.assert_allclose(doubled.read(), 2 * (NIR - RED), rtol=1e-5)
    other = make_series(name="other", per="date")
    with pytest.raises(FeatureError, match="no date in common"):
        build_feature(workspace, make_series(), other, op="expression", formulas="s2.red - other.red")


def test_indices_of_a_stack_and_of_another_sensor_form_one_series(workspace):
    days = [day + timedelta(3) for day in DAYS]
    bands = [
        Band(f"{day:%Y%m%d}_{name}", time=Period(day, day), variable=name, variable_wavelength=wavelength)
        for day in days
        for name, wavelength in {"b1": 655, "b2": 865}.items()
    ]
    stack = make_layer(VALUES[::-1], "landsat", bands)
    layer = build_feature(workspace, make_series(), stack, op="indices", names="NDVI")
    assert layer.band_names[2:4] == ["s2_NDVI_2021_07", "landsat_NDVI_2021_05_13"]
    assert group_by_variable(layer.bands) == {"NDVI": [0, 3, 1, 4, 2, 5]}
    ndvi = (NIR - RED) / (NIR + RED)
    np.testing.assert_allclose(layer.read(), [*ndvi, *ndvi[::-1]], atol=1e-6)
    one_date = build_feature(
        workspace, stack, op="indices", names="NDVI", bands={"red": "20210613_b1", "nir": "20210613_b2"}
    )
    assert one_date.band_names == ["NDVI"]
    np.testing.assert_allclose(one_date.read()[0], ndvi[1], atol=1e-6)


def test_sensors_merge_by_name_or_spectral_region_and_need_the_same_unit():
    sentinel = make_series(np.concatenate([VALUES, VALUES[:, :1]], axis=1), variables=["B04", "B8A", "B05"])
    settings = {"name": "landsat", "variables": ["nir", "red"], "days": [day + timedelta(3) for day in DAYS]}
    merged = merge_series("f", [sentinel, make_series(VALUES / 2, **settings)])
    groups = group_by_variable(merged.bands)
    assert list(groups) == ["B04", "B8A"]
    np.testing.assert_array_equal(merged.read(bands=groups["B04"]), np.stack([RED, NIR / 2], 1).reshape(6, 4, 5))
    with pytest.raises(FeatureError, match=r"different units.*scale"):
        merge_series("f", [sentinel, make_series(VALUES * 10_000, **settings)])


def test_a_reference_names_a_band_a_variable_or_the_same_date_of_another_year():
    series = make_series()
    assert select_named_bands(series, "nir").band_names == ["nir_2021_05", "nir_2021_06", "nir_2021_07"]
    assert select_named_bands(series, "nir_2019_06").band_names == ["nir_2021_06"]
    assert select_named_bands(make_series(per="date"), "red_2020_07_02").band_names == ["red_2021_07_10"]
    for name in ("nir_2021_08", "nir_2020_11", "swir_2020_06"):
        with pytest.raises(RecipeError, match="has no band"):
            select_named_bands(series, name)


@pytest.mark.parametrize(("along", "derivative"), [("bands", 0), ("time", 0), ("time", 1)])
def test_savgol_fits_the_nearest_observations_of_a_series(workspace, along, derivative):
    rng = np.random.default_rng(0)
    offsets = np.cumsum(rng.integers(3, 20, 20))
    values = np.where(rng.random((20, 3, 4)) < 0.4, np.nan, rng.random((20, 3, 4))).astype(np.float32)
    values[:, 0, 0] = rng.random(20)
    series = make_series(
        values, variables=["ndvi"], days=[DAYS[0] + timedelta(int(day)) for day in offsets], per="date"
    )
    layer = build_feature(workspace, series, op="savgol", along=along, derivative=derivative)
    coordinates, expected = offsets if along == "time" else np.arange(20), np.full(values.shape, np.nan)
    for band, row, col in np.argwhere(~np.isnan(values)):
        valid = np.flatnonzero(~np.isnan(values[:, row, col]))
        window = valid[max(min(valid.searchsorted(band) - 3, len(valid) - 7), 0) :][:7]
        fit = np.polyfit(coordinates[window] - coordinates[band], values[window, row, col], 2)
        expected[band, row, col] = fit[2 - derivative]
    actual = read_tiled(layer, 3)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    np.testing.assert_array_equal(layer.read(bands=[4]), actual[4:5])
    if along == "bands":
        np.testing.assert_allclose(actual[:, 0, 0], savgol_filter(values[:, 0, 0], 7, 2), atol=1e-5)
        undated = build_feature(workspace, make_layer(values), op="savgol").read()
        np.testing.assert_array_equal(actual[~np.isnan(undated)], undated[~np.isnan(undated)])
