import laspy
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import LinearNDInterpolator

from quadrat import lidar_metrics
from quadrat.core.errors import FeatureError
from quadrat.features.lidar.triangulation import Triangulation
from tests.features.lidar.clouds import (
    SOUTH,
    WEST,
    build_layer_from_files,
    compute_slope_elevation,
    make_forest_points,
    write_point_cloud,
)

INSIDE = {"x": slice(3, -3), "y": slice(3, -3)}


@given(st.integers(0, 1000), st.integers(20, 600))
def test_triangulation_equals_qhull(seed, count):
    rng = np.random.default_rng(seed)
    (x, y), z = rng.integers(10**10, 10**10 + 10**6, (2, count)), rng.random(count)
    at = rng.integers(10**10 - 10**5, 10**10 + 10**6, (2, 200))
    actual = Triangulation(x, y, z, 10**7).interpolate(*at)
    expected = LinearNDInterpolator(np.column_stack([x, y]) - 10**10, z)(at.T - 10**10)
    usable = ~np.isnan(actual)
    np.testing.assert_allclose(actual[usable], expected[usable], atol=1e-9)
    assert usable.sum() >= 0.9 * np.isfinite(expected).sum()


@given(
    st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6), st.integers(0, 99)), min_size=1, max_size=90), st.randoms()
)
def test_repeated_collinear_and_cocircular_points_have_one_surface(points, rng):
    at = np.mgrid[-1:26, -1:26].reshape(2, -1) * 5000

    def interpolate_surface(rows):
        x, y, z = np.array(rows).T
        return Triangulation(x * 20_000, y * 20_000, z.astype(float), 10**6).interpolate(*at)

    actual = interpolate_surface(points)
    np.testing.assert_array_equal(actual, interpolate_surface([*rng.sample(points, len(points)), (500, 300, 0)]))
    for (x, y), lowest in pd.DataFrame(points).groupby([0, 1])[2].min().items():
        assert actual.reshape(27, 27)[4 * x + 1, 4 * y + 1] == lowest


def test_the_terrain_is_subtracted(tmp_path):
    flat = lidar_metrics(write_point_cloud(tmp_path / "flat.las", make_forest_points(20, 20, terrain=None))).isel(
        INSIDE
    )
    sloping = lidar_metrics(write_point_cloud(tmp_path / "sloping.las", make_forest_points(20, 20))).isel(INSIDE)
    np.testing.assert_allclose(sloping.dtm.T, compute_slope_elevation(sloping.x, sloping.y), atol=0.006)
    np.testing.assert_allclose(sloping.chm, flat.chm, atol=0.011)
    np.testing.assert_allclose(sloping.dsm - sloping.dtm, flat.chm.where(flat.n > 0), atol=0.17)


def test_a_normalised_cloud_keeps_its_heights_and_has_no_terrain(tmp_path, workspace):
    cloud = make_forest_points(terrain=lambda x, y: 0.08)
    layer = build_layer_from_files([write_point_cloud(tmp_path / "cloud.las", cloud)], workspace, metrics="zmax")
    assert np.nanmax(layer.read()) == np.float32(cloud.z.max())
    assert "lie at zero" in layer.notes[0]
    with pytest.raises(FeatureError, match="heights above ground, not elevations"):
        layer.get_band_index("dtm")


def test_low_coastal_ground_is_not_detected_as_normalised(tmp_path):
    dataset = lidar_metrics(write_point_cloud(tmp_path / "cloud.las", make_forest_points(terrain=lambda x, y: 0.4)))
    np.testing.assert_allclose(dataset.dtm.mean(), 0.4, atol=1e-6)


def test_an_unclassified_cloud_gets_a_terrain_from_its_lowest_returns(tmp_path):
    cloud = make_forest_points(40, 40, density=3).assign(classification=1)
    under_roof = cloud.x.between(WEST + 15, WEST + 25) & cloud.y.between(SOUTH + 15, SOUTH + 25)
    cloud.loc[under_roof, "z"] = 120
    dataset = lidar_metrics(write_point_cloud(tmp_path / "cloud.las", cloud))
    inside = dataset.isel(x=slice(6, -6), y=slice(6, -6))
    np.testing.assert_allclose(inside.dtm.T, compute_slope_elevation(inside.x, inside.y), atol=0.2)
    assert "lowest return" in dataset.notes and "pground" not in dataset


def test_there_is_no_height_far_from_any_ground(tmp_path):
    cloud = make_forest_points(100, 6)
    west, east = cloud[cloud.x < WEST + 20], cloud[cloud.x >= WEST + 20].assign(classification=1)
    dataset = lidar_metrics(
        [write_point_cloud(tmp_path / "west.las", west), write_point_cloud(tmp_path / "east.las", east)]
    )
    near, far = dataset.isel(x=slice(1, 55), y=slice(1, -1)), dataset.isel(x=slice(60, None))
    assert near.dtm.notnull().all() and far.dtm.isnull().all() and far.zmax.isnull().all()
    assert far.density.mean() > 7 and far.dsm.min() > 100
    assert "east.las" in dataset.notes


@pytest.mark.parametrize("noise_flags", [{"classification": 7}, {"classification": 18}, {"withheld": 1}])
def test_marked_noise_changes_nothing(tmp_path, noise_flags):
    cloud = make_forest_points().assign(withheld=0)
    noisy = pd.concat([cloud, cloud.head(50).eval("z = z + 3").assign(**noise_flags)])
    assert lidar_metrics(write_point_cloud(tmp_path / "a.las", noisy)).equals(
        lidar_metrics(write_point_cloud(tmp_path / "b.las", cloud))
    )


@pytest.mark.parametrize("classified", [True, False])
def test_isolated_outliers_change_nothing(tmp_path, classified):
    cloud = make_forest_points() if classified else make_forest_points().assign(classification=1)
    outliers = cloud.head(4).assign(classification=1, z=[40, 160, 161, 900_000])
    noisy = write_point_cloud(tmp_path / "noisy.las", pd.concat([cloud, outliers]))
    assert lidar_metrics(noisy).equals(lidar_metrics(write_point_cloud(tmp_path / "clean.las", cloud)))
    assert lidar_metrics(noisy, remove_outliers=False).dsm.max() == 900_000


def test_real_noise_is_removed_without_its_classification(data, tmp_path):
    source = data / "neon_mlbs/LAS/MLBS_1.las"
    cloud = laspy.read(source)
    cloud.classification[cloud.classification == 7] = 1
    cloud.write(tmp_path / "unmarked.las")
    assert lidar_metrics(tmp_path / "unmarked.las").equals(lidar_metrics(source))
    assert lidar_metrics(tmp_path / "unmarked.las", remove_outliers=False).chm.max() > 100
