import tracemalloc

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rioxarray
import shapely
from exactextract import exact_extract
from hypothesis import given
from hypothesis import strategies as st
from shapely import box

import quadrat
from quadrat.core.errors import RecipeError, ReferenceDataError
from testkit.rasters import make_array, make_grid
from tests.sampling.plots import (
    GRID,
    REFERENCE_STATISTICS,
    compute_reference_statistics,
    convert_to_grid_crs,
    make_random_polygons,
    seeds,
)

REAL_DATASETS = [
    ("lanjaron_corine/sat.tif", "lanjaron_corine/clc.gpkg", "clc"),
    ("para_s2_l2a/sen2.tif", "para_s2_l2a/training_polygons.gpkg", None),
    ("slovenia_s2/s2_l1c_2015-07-11.tif", "slovenia_s2/LULC.gpkg", None),
]


def make_edge_case_bands(seed):
    """Return bands of normal values, class codes, extreme outliers and a large mean, all with NaN."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(4, *GRID.shape)).astype(np.float32)
    values[1] = rng.integers(0, 3, tuple(GRID.shape))
    values[2, ::7, ::7] = 1e20
    values[3] += 1e6
    values[rng.random(values.shape) < 0.1] = np.nan
    values[0, :20, :12], values[0, 30, 30], values[0, 25, 25] = np.nan, np.inf, -np.inf
    return values


def force_small_chunks(patch):
    patch.setattr("quadrat.sampling.batch_statistics.MAX_BATCH_VALUES", 400)
    patch.setattr("quadrat.sampling.batch_statistics.TILE_SIZES", (8,))


@given(seeds, st.booleans())
def test_statistics_match_numpy_with_and_without_chunking(seed, is_chunked):
    values, shapes = make_edge_case_bands(seed), make_random_polygons(seed)
    with pytest.MonkeyPatch.context() as patch:
        if is_chunked:
            force_small_chunks(patch)
        table = quadrat.zonal_stats(make_array(values), shapes, list(REFERENCE_STATISTICS))
    np.testing.assert_allclose(table, compute_reference_statistics(values, shapes), rtol=1e-8, atol=1e-12)


@given(seeds)
def test_weighted_statistics_are_independent_of_chunking(seed):
    arguments = (
        make_array(make_edge_case_bands(seed)),
        make_random_polygons(seed, 5),
        [*REFERENCE_STATISTICS, "share_1", "clear_share"],
    )
    expected = quadrat.zonal_stats(*arguments, weighting="coverage")
    with pytest.MonkeyPatch.context() as patch:
        force_small_chunks(patch)
        np.testing.assert_allclose(
            quadrat.zonal_stats(*arguments, weighting="coverage"), expected, rtol=1e-6, atol=1e-12
        )


@pytest.mark.parametrize("weighting", ["centre", "coverage"])
def test_results_are_bit_identical_at_any_tiling(monkeypatch, weighting):
    arguments = make_array(make_edge_case_bands(0)), make_random_polygons(0, 40), list(REFERENCE_STATISTICS)
    expected = quadrat.zonal_stats(*arguments, weighting=weighting, workers=1)
    monkeypatch.setattr("quadrat.sampling.reading.choose_tile_size", lambda requests: 7)
    monkeypatch.setattr("quadrat.sampling.batch_statistics.NEIGHBORHOOD_SIZE", 16)
    tiled = quadrat.zonal_stats(*arguments, weighting=weighting, workers=2)
    pd.testing.assert_frame_equal(tiled, expected, check_exact=True)


def test_a_huge_polygon_has_an_exact_median_in_little_memory(monkeypatch):
    monkeypatch.setattr("quadrat.sampling.batch_statistics.MAX_BATCH_VALUES", 256**2)
    grid = make_grid(2000, 2000)
    values = np.random.default_rng(0).gamma(2, size=(2000, 2000)).astype(np.float32)
    cube, shapes = make_array(values, grid), convert_to_grid_crs([box(0, 0, 2000, 2000)], grid)
    quadrat.zonal_stats(cube[:300, :300], shapes, "median")
    tracemalloc.start()
    table = quadrat.zonal_stats(cube, shapes, "median")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert table.iloc[0, 0] == np.median(values.astype(float))
    assert peak < values.nbytes / 3


def test_rows_keep_their_index_and_empty_ones_have_count_zero():
    values = np.full(tuple(GRID.shape), 7, np.int16)
    values[:2, :2] = -9999
    bow_tie = shapely.Polygon([(10, 10), (14, 14.2), (14, 10), (10, 14.2)])
    shapes = convert_to_grid_crs([box(90, 0, 99, 9), box(0, 0, 4, 2), None, box(0, 0, 2, 2), bow_tie]).to_crs(4326)
    polygons = gpd.GeoDataFrame(geometry=shapes).set_axis(list("eddba"))
    cube = make_array(values).rename("dem").assign_attrs(nodata=-9999)
    table = quadrat.zonal_stats(cube, polygons, ["Average", "SUM", "count", "clear share"])
    assert table.index.tolist() == list("eddba")
    assert table.columns.tolist() == ["dem.mean", "dem.sum", "dem.count", "dem.clear_share"]
    nan = np.nan
    expected = [[nan, nan, 0, nan], [7, 28, 4, 0.5], [nan, nan, 0, nan], [nan, nan, 0, 0], [7, 56, 8, 1]]
    np.testing.assert_array_equal(table, expected)
    assert quadrat.zonal_stats(cube, polygons[:0], "mean").shape == (0, 1)


def test_shares_expand_only_for_class_bands():
    values = np.zeros((2, *GRID.shape), np.float32)
    values[0, 0, :4], values[1] = [3, 3, 12, np.nan], 0.5
    shapes = convert_to_grid_crs([box(0, 0, 4, 1), box(2, 0, 3, 2)])
    table = quadrat.zonal_stats(make_array(values), shapes, ["shares", "max"])
    assert table.columns.tolist() == ["b1.share_0", "b1.share_3", "b1.share_12", "b1.max", "b2.max"]
    np.testing.assert_allclose(table.iloc[:, :3], [[0, 2 / 3, 1 / 3], [0.5, 0, 0.5]])
    with pytest.raises(RecipeError, match="needs a band of classes"):
        quadrat.zonal_stats(make_array(values[1]), shapes, "shares")


def test_invalid_arguments_are_rejected():
    cube, shapes = make_array(make_edge_case_bands(0)), make_random_polygons(0)
    for statistics, message in (("meen", "Did you mean 'mean'"), ("p101", "p0 to p100"), ([], "at least one")):
        with pytest.raises(RecipeError, match=message):
            quadrat.zonal_stats(cube, shapes, statistics)
    with pytest.raises(ReferenceDataError, match="no CRS"):
        quadrat.zonal_stats(cube, gpd.GeoSeries(shapes.to_list()), "mean")


def open_real_dataset(data, raster, vector, layer):
    cube = rioxarray.open_rasterio(data / raster, masked=True)[:2].astype(np.float32).load().drop_attrs(deep=False)
    return cube, gpd.read_file(data / vector, layer=layer).to_crs(cube.rio.crs)


@pytest.mark.parametrize(("raster", "vector", "layer"), REAL_DATASETS)
def test_real_data_agree_with_rasterio_and_numpy(data, raster, vector, layer):
    cube, polygons = open_real_dataset(data, raster, vector, layer)
    actual = quadrat.zonal_stats(cube, f"{data / vector}|layername={layer or ''}", list(REFERENCE_STATISTICS))
    np.testing.assert_allclose(
        actual, compute_reference_statistics(cube.values, polygons.geometry, cube.odc.geobox), rtol=1e-11
    )


@pytest.mark.parametrize(("raster", "vector", "layer"), REAL_DATASETS)
def test_real_data_agree_with_exactextract(data, raster, vector, layer):
    cube, polygons = open_real_dataset(data, raster, vector, layer)
    names = ["count", "sum", "mean", "min", "max"]
    expected = exact_extract(cube[0], polygons, [*names, "stdev", "values", "coverage"], output="pandas")
    actual = quadrat.zonal_stats(cube[0], polygons, [*names, "std", "median", "p90"], weighting="coverage").to_numpy()
    np.testing.assert_allclose(actual[:, :6], expected.iloc[:, :6].astype(float), rtol=1e-5, atol=1e-7)
    for row, values, coverage in zip(actual, expected["values"], expected["coverage"], strict=True):
        assert row[6:].tolist() == np.quantile(values, [0.5, 0.9], weights=coverage, method="inverted_cdf").tolist()
