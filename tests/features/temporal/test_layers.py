"""Both temporal features as layers: tiling, merged sensors, and the time axis in another year."""

import pickle
from datetime import date, timedelta

import numpy as np
import pytest

from quadrat.core.errors import FeatureError
from quadrat.raster.layer import Band, choose_tile_size
from quadrat.raster.series import compute_day_offset
from quadrat.recipe.dates import Period
from testkit.rasters import make_layer, read_tiled
from tests.features.building import build_feature


def make_series_layer(start, offsets, period=None, name="s2", variables=("red", "nir"), shape=(9, 11)):
    days = [date.fromisoformat(start) + timedelta(offset) for offset in offsets]
    bands = [
        Band(f"{variable}_{day:%Y_%m_%d}", time=Period(day, day), variable=variable)
        for day in days
        for variable in variables
    ]
    values = np.random.default_rng(0).random((len(bands), *shape))
    layer = make_layer(np.where(values < 0.3, np.nan, values), name, bands)
    layer.period = Period.parse(period) if period else None
    return layer


@pytest.fixture
def build_layer(workspace):
    return lambda op, *sources, **settings: build_feature(workspace, *sources, op=op, **settings)


@pytest.mark.parametrize(
    ("op", "values"),
    [
        ("interpolate", {}),
        *(("interpolate", {"method": name}) for name in ("whittaker", "covariance")),
        ("temporal", {}),
    ],
)
def test_values_do_not_depend_on_tiles_or_requested_bands(build_layer, op, values):
    source = make_series_layer("2022-01-03", range(0, 360, 9), shape=(50, 47))
    layer = pickle.loads(pickle.dumps(build_layer(op, source, **values)))
    expected = layer.read()
    np.testing.assert_array_equal(read_tiled(layer, 19), expected)
    np.testing.assert_array_equal(layer.read(bands=[3, 20, 40]), expected[[3, 20, 40]])


def test_one_variable_reads_only_its_own_dates_and_more_dates_give_smaller_tiles(build_layer):
    few, many = (build_layer("temporal", make_series_layer("2022-01-01", range(n))) for n in (30, 600))
    assert [list(request.bands) for request in few.get_input_requests([0, 5])] == [list(range(0, 60, 2))]
    assert choose_tile_size([many.request_all_bands()]) < choose_tile_size([few.request_all_bands()])


def test_sensors_merge_through_their_common_bands(build_layer):
    first = make_series_layer("2022-01-01", [0, 16], variables=("red", "rededge1"))
    second = make_series_layer("2022-01-01", [16, 32], name="landsat", variables=("red",))
    first.values[:], second.values[:] = 1, 3
    layer = build_layer("interpolate", first, second)
    assert layer.band_names == ["red_2022_01_01", "red_2022_01_17", "red_2022_02_02"]
    assert layer.read()[:, 0, 0].tolist() == [1, 2, 3]


@pytest.mark.parametrize("step", [1, 5, 16, 73])
def test_declared_dates_give_the_same_steps_in_a_leap_year(build_layer, step):
    layers = [
        build_layer("interpolate", make_series_layer(f"{year}-01-01", offsets, f"{year}-01-01/{year}-12-31"), step=step)
        for year, offsets in ((2016, [6, 100, 365]), (2017, [40, 300]))
    ]
    leap, common = (
        [(band.variable, compute_day_offset(band, layer.period)) for band in layer.bands] for layer in layers
    )
    assert leap == common


def test_a_fitted_timeline_moves_to_another_year_whatever_its_acquisition_dates(build_layer):
    fitted = {}
    first = build_layer("interpolate", make_series_layer("2016-01-07", range(0, 351, 10)), fitted=fitted)
    second = build_layer("interpolate", make_series_layer("2018-12-28", range(0, 300, 7)), fitted=fitted)
    assert len(second.bands) == len(first.bands) == 44
    assert second.band_names[:2] == ["red_2019_01_07", "red_2019_01_23"]


def test_a_fitted_covariance_is_reused_only_for_the_same_acquisition_dates(build_layer):
    fitted, offsets = {}, range(0, 360, 20)
    source = make_series_layer("2016-01-07", offsets, shape=(30, 30))
    expected = build_layer("interpolate", source, method="covariance", fitted=fitted).read()[:, :20, :20]
    subset = make_layer(source.values[:, :20, :20], "s2", source.bands)
    np.testing.assert_array_equal(
        build_layer("interpolate", subset, method="covariance", fitted=fitted).read(), expected
    )

    later = make_series_layer("2017-01-07", offsets, shape=(25, 25))
    np.testing.assert_array_equal(
        build_layer("interpolate", later, method="covariance", fitted=fitted).read(),
        build_layer("interpolate", later, method="covariance").read(),
    )


def test_metrics_are_the_same_in_another_year(build_layer):
    first, second = (
        build_layer("temporal", make_series_layer(f"{year}-01-05", range(0, 360, 12))) for year in (2016, 2017)
    )
    assert first.bands == second.bands
    np.testing.assert_array_equal(first.read(), second.read())


def test_a_fitted_timeline_rejects_another_part_of_the_year(build_layer):
    fitted = {}
    build_layer("temporal", make_series_layer("2016-04-01", [0, 90]), fitted=fitted)
    with pytest.raises(FeatureError, match="fitted on the period 2016-04-01/2016-06-30, but its input covers 2017-08"):
        build_layer("temporal", make_series_layer("2017-08-01", [0, 90]), fitted=fitted)
