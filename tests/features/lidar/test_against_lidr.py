import geopandas as gpd
import numpy as np
import pandas as pd
import pytest

from quadrat import lidar_metrics
from quadrat.features.lidar.metrics import METRIC_SETS
from tests.features.lidar.clouds import write_point_cloud
from tests.features.lidar.lidr import CASES, TEST_DIRECTORY, align_with_lidr, exclude_edge_cells, run_lidr


def assert_tables_close(actual, expected):
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-5, atol=1e-5)


def generate_case(name, directory):
    points, resolution, _ = CASES[name]
    dataset = lidar_metrics(write_point_cloud(directory / "cloud.laz", points()), resolution)
    return align_with_lidr(dataset, TEST_DIRECTORY / f"expected/{name}.csv")


def test_standard_and_shape_metrics_equal_lidr(tmp_path):
    actual, expected = generate_case("heights", tmp_path)
    assert list(expected) == METRIC_SETS["standard"] + METRIC_SETS["shape"]
    assert expected.zsd.isna().any() and expected.zentropy.isna().any() and expected.zpcum5.isna().any()
    assert_tables_close(actual, expected)


def test_terrain_and_normalised_heights_equal_lidr(tmp_path):
    actual, expected = (exclude_edge_cells(table, 4) for table in generate_case("elevations", tmp_path))
    assert len(actual) == 16
    # lidR rounds its terrain model to the file's centimetres.
    np.testing.assert_allclose(actual.pop("dtm"), expected.pop("dtm"), atol=0.0051)
    assert_tables_close(actual, expected)


@pytest.mark.integration
@pytest.mark.parametrize(("file", "resolution"), [("MixedConifer.laz", 1), ("Megaplot.laz", 5)])
def test_real_normalised_clouds_agree_with_lidr(data, tmp_path, file, resolution):
    cloud = data / "lidar_clouds" / file
    assert_tables_close(
        *align_with_lidr(lidar_metrics(cloud, resolution), run_lidr(cloud, tmp_path / "lidr.csv", resolution, "raw"))
    )


@pytest.mark.integration
def test_real_terrain_and_heights_agree_with_lidr(data, tmp_path):
    cloud = data / "chablais_lidar/las_chablais3.laz"
    tables = align_with_lidr(lidar_metrics(cloud), run_lidr(cloud, tmp_path / "lidr.csv", 1, "normalize"))
    actual, expected = (exclude_edge_cells(table, 3) for table in tables)
    assert_tables_close(actual[["n", "dsm", "imean", "pground"]], expected[["n", "dsm", "imean", "pground"]])
    np.testing.assert_allclose(actual.dtm, expected.dtm, atol=0.0051)
    np.testing.assert_allclose(actual[["zmax", "zmean", "zq50"]], expected[["zmax", "zmean", "zq50"]], atol=0.0101)


def test_canopy_heights_match_the_measured_trees(data):
    canopy = lidar_metrics(data / "chablais_lidar/las_chablais3.laz", 0.5, "chm").chm
    stems = gpd.read_file(data / "chablais_lidar/tree_inventory.gpkg")
    tallest = stems[[stem.h >= stems.h[stems.distance(stem.geometry) < 5].max() for stem in stems.itertuples()]]
    x, y = np.meshgrid(canopy.x, canopy.y)
    detected = [np.nanmax(canopy.values[np.hypot(x - stem.x, y - stem.y) <= 1.5]) for stem in tallest.geometry]
    assert len(detected) == 29
    assert np.median(np.abs(detected - tallest.h)) < 1
    assert np.corrcoef(detected, tallest.h)[0, 1] > 0.95
