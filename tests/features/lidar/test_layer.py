import gc
import pickle

import numpy as np
import pandas as pd
import pyproj
import pytest
from affine import Affine
from odc.geo.geobox import GeoBox

from quadrat import lidar_metrics
from quadrat.core.errors import FeatureError
from quadrat.execution.runner import ThreadRunner, Workspace
from quadrat.features.context import FeatureContext
from quadrat.features.lidar import binning
from quadrat.features.lidar import dataset as dataset_module
from quadrat.features.lidar.coverage import PointCloudCoverage
from quadrat.features.lidar.layer import build_lidar_layer
from quadrat.features.lidar.rasterise import Rasteriser
from quadrat.features.terrain.heights import build_elevation_layer
from quadrat.raster.blocks import get_or_load_block
from quadrat.recipe.lidar import LidarSettings
from quadrat.storage.store import open_store
from testkit.rasters import make_grid, make_layer, read_tiled
from tests.features.lidar.clouds import (
    SOUTH,
    WEST,
    build_layer_from_files,
    compute_slope_elevation,
    make_forest_points,
    write_point_cloud,
)


class PicklingRunner(ThreadRunner):
    """Pickles each task as a cluster does, and runs it twice."""

    def map(self, name, function, items):
        function, items = pickle.loads(pickle.dumps((function, items)))
        return super().map(name, function, [*items, *items])[: len(items)]


def make_forest_with_lake(width=110, height=70):
    cloud = make_forest_points(
        width, height, density=1.5, terrain=lambda x, y: compute_slope_elevation(x, y) + np.sin(x / 3) * np.cos(y / 4)
    )
    return cloud[np.hypot(cloud.x - WEST - 62, cloud.y - SOUTH - 36) > 24]


def set_block_size(size, monkeypatch):
    monkeypatch.setattr(PointCloudCoverage, "block_size", size)


@pytest.mark.parametrize(("classified", "settings"), [(True, {}), (False, {"max_density": 2, "echo_radius": 2.5})])
def test_values_are_the_same_for_any_files_order_blocks_and_workers(tmp_path, monkeypatch, classified, settings):
    cloud = make_forest_with_lake()
    cloud.loc[::400, "z"] += 70
    cloud = cloud if classified else cloud.assign(classification=0)
    single_band = Workspace(open_store(tmp_path / "alone"), ThreadRunner(1))
    single_file = build_layer_from_files(
        [write_point_cloud(tmp_path / "whole.las", cloud)], single_band, **settings
    ).layer_with_hidden_bands

    set_block_size(32, monkeypatch)
    monkeypatch.setattr(binning, "CHUNK_POINTS", 1500)
    shuffled = cloud.sample(frac=1, random_state=0)
    tiles = shuffled.groupby([shuffled.x > WEST + 50.3, shuffled.y > SOUTH + 31])
    files = [
        write_point_cloud(
            tmp_path / f"{file_index}.laz", tile, offsets=[WEST - 7.77 * file_index, SOUTH, 31.01 * file_index]
        )
        for file_index, (_, tile) in enumerate(tiles)
    ]
    split = build_layer_from_files(
        files, Workspace(open_store(tmp_path / "split"), PicklingRunner(2)), **settings
    ).layer_with_hidden_bands
    assert split.grid == single_file.grid
    np.testing.assert_array_equal(read_tiled(split, 50), single_file.read())


def test_density_is_zero_in_a_lake_and_missing_outside_the_survey(tmp_path):
    cloud = make_forest_with_lake().query("x - @WEST + y - @SOUTH > 30")
    # Scan lines that leave whole columns of cells empty.
    dataset = lidar_metrics(write_point_cloud(tmp_path / "cloud.las", cloud[cloud.x % 3 < 2]))
    lake, corner = dataset.sel(x=WEST + 62.5, y=SOUTH + 36.5), dataset.sel(x=WEST + 10.5, y=SOUTH + 10.5)
    assert lake.density == 0 and lake.dtm.notnull() and lake.chm.isnull()
    assert corner.to_dataarray().isnull().all()
    assert dataset.density.isel(x=slice(35, -5), y=slice(5, -5)).notnull().all()
    assert dataset.density.sum() == (cloud.x % 3 < 2).sum()


def test_points_in_the_buffers_of_two_tiles_count_once(tmp_path, workspace):
    points = make_forest_points()
    middle = points.x.median()
    tiles = [points[points.x < middle + 2], points[points.x > middle - 2]]
    files = [write_point_cloud(tmp_path / f"tile_{index}.las", tile) for index, tile in enumerate(tiles)]
    expected = build_layer_from_files(
        [write_point_cloud(tmp_path / "whole.las", points)], workspace, metrics=["n", "zmean"]
    )
    buffered = build_layer_from_files(files, workspace, expected.grid, metrics=["n", "zmean"])
    np.testing.assert_array_equal(buffered.read(), expected.read())


def test_max_density_equalises_overlaps_without_changing_the_terrain(tmp_path):
    lines = [make_forest_points(20, 10, density=20), make_forest_points(8, 10, density=40, seed=1)]
    files = [write_point_cloud(tmp_path / f"{file_index}.las", line) for file_index, line in enumerate(lines)]
    full, subsampled = lidar_metrics(files), lidar_metrics(files, max_density=6)
    assert full.density[:, :8].mean() > 2.5 * full.density[:, 8:].mean()
    assert (subsampled.density[:-1] == 6).all() and subsampled.dtm.equals(full.dtm)
    assert subsampled.pground.mean() == pytest.approx(full.pground.mean(), abs=4)


@pytest.mark.parametrize(
    "grid",
    [
        make_grid(9, 11, 2.5, corner=(WEST - 3.3, SOUTH + 18.7)),
        make_grid(30, 30, 0.1, corner=(WEST + 4, SOUTH + 8)),
        GeoBox((9, 9), Affine.translation(WEST, SOUTH + 12) * Affine.rotation(25) * Affine.scale(2, -3), "EPSG:32633"),
        make_grid(12, 12, 2, "EPSG:2180", corner=(227_685, 505_809)),
        make_grid(9, 14, 2e-5, "EPSG:4326", corner=(15, 52.35045)),
    ],
    ids=["unaligned", "fine", "rotated", "other CRS", "degrees"],
)
def test_points_fall_in_the_right_cells_of_any_grid(tmp_path, workspace, grid):
    cloud = make_forest_points(20, 16).eval("x = x + 0.003").eval("y = y + 0.003")
    to_grid = pyproj.Transformer.from_crs(32633, grid.crs.proj, always_xy=True)
    cols, rows = ~grid.transform * to_grid.transform(cloud.x.values, cloud.y.values)
    expected = np.histogram2d(rows, cols, grid.shape, [(0, grid.height), (0, grid.width)])[0]
    layer = build_layer_from_files(
        [write_point_cloud(tmp_path / "cloud.las", cloud, scale=0.001)], workspace, grid, metrics=["n", "density"]
    )
    counts, density = np.nan_to_num(layer.read())
    assert expected.sum() > 50
    np.testing.assert_array_equal(counts, expected)
    area = grid.extent.to_crs("EPSG:32633").area / counts.size
    np.testing.assert_allclose(density, expected / area, rtol=0.005)


def test_elevations_are_bands_only_by_name(tmp_path, workspace):
    files = [write_point_cloud(tmp_path / "cloud.las", make_forest_points())]
    layer = build_layer_from_files(files, workspace)
    assert {"chm", "density"} <= set(layer.band_names) and not {"dtm", "dsm"} & set(layer.band_names)
    assert len(layer.read()) == len(layer.bands) and layer.support_radius == 1
    assert (
        build_elevation_layer(layer, "chm", None).metres_per_unit
        == build_elevation_layer(layer, "dtm", None).metres_per_unit
        == 1
    )
    terrain = FeatureContext("topo", layer.grid, workspace, {"alsf": layer}).get_layer("alsf.dtm")
    named = build_layer_from_files(files, workspace, metrics=["dtm", "zmax"])
    assert terrain.band_names == ["dtm"] and named.band_names == ["dtm", "zmax"] and named.support_radius == 0
    np.testing.assert_array_equal(terrain.read()[0], named.read()[0])


def test_a_rerun_redoes_only_unfinished_blocks_and_reads_no_file_twice(tmp_path, workspace, monkeypatch):
    files = [write_point_cloud(tmp_path / "cloud.laz", make_forest_points(64, 16, density=2))]
    set_block_size(16, monkeypatch)
    reads, measured = [], []
    read_returns, bands = binning.read_returns, Rasteriser.compute_bands

    def fail_on_third_block(self, points, window, coverage_mask):
        measured.append(window.col)
        if len(measured) >= 3 and not resumed:
            raise MemoryError
        return bands(self, points, window, coverage_mask)

    monkeypatch.setattr(binning, "read_returns", lambda *chunk: reads.append(chunk) or read_returns(*chunk))
    monkeypatch.setattr(Rasteriser, "compute_bands", fail_on_third_block)
    workspace, resumed = Workspace(workspace.store, ThreadRunner(1)), False
    with pytest.raises(MemoryError):
        build_layer_from_files(files, workspace, metrics="n")
    measured, resumed = [], True
    build_layer_from_files(files, workspace, metrics="n")
    get_or_load_block.cache_clear()
    assert np.nansum(build_layer_from_files(files, workspace, metrics="n").read()) == 64 * 16 * 2
    assert measured == [32, 48] and len(reads) == 1
    assert workspace.store.list_names("points") == []


@pytest.mark.parametrize("merged", [False, True])
def test_cost_of_distant_plots_scales_with_their_area(tmp_path, workspace, merged):
    plots = [
        make_forest_points(20, 20, 2, seed).eval(f"x = x + {seed * 4001}").eval(f"y = y + {seed * 3003}")
        for seed in range(3)
    ]
    tiles = [pd.concat(plots)] if merged else plots
    layer = build_layer_from_files(
        [write_point_cloud(tmp_path / f"{n}.las", tile) for n, tile in enumerate(tiles)], workspace
    )
    assert sum(entry.size for entry in workspace.store.list_entries("blocks")) < 1.1 * 3 * 400 * 4 * len(layer.bands)


def test_a_large_result_is_lazy_and_outlives_the_call(tmp_path, monkeypatch):
    file = write_point_cloud(tmp_path / "cloud.las", make_forest_points())
    expected = lidar_metrics(file, metrics="shape")
    monkeypatch.setattr(dataset_module, "MAX_IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(dataset_module, "LAZY_CHUNK_SIZE", 8)
    lazy = lidar_metrics(file, metrics="shape")
    get_or_load_block.cache_clear()
    gc.collect()
    assert lazy.chunks and lazy.compute().identical(expected)


def test_inputs_that_cannot_be_rasterised_raise(tmp_path, workspace):
    files = [write_point_cloud(tmp_path / "cloud.las", make_forest_points())]
    with pytest.raises(FeatureError, match="No file of 'als' overlaps"):
        build_layer_from_files(files, workspace, make_grid(5, 5, corner=(WEST + 9000, SOUTH)))
    with pytest.raises(FeatureError, match="marked as noise"):
        build_layer_from_files(
            [write_point_cloud(tmp_path / "noise.las", make_forest_points().assign(classification=7))], workspace
        )
    image = make_layer(np.ones((2, 2)))
    with pytest.raises(FeatureError, match="needs a source of LAS or LAZ"):
        build_lidar_layer(LidarSettings(of="image"), FeatureContext("a", image.grid, workspace, {"image": image}))


def test_maximum_cell_size_includes_every_point(tmp_path):
    assert lidar_metrics(write_point_cloud(tmp_path / "cloud.las", make_forest_points()), 1000, "n").n.item() == len(
        make_forest_points()
    )


@pytest.mark.parametrize("count", [1, 2])
def test_a_cloud_of_almost_no_points(tmp_path, count):
    cloud = pd.DataFrame({"x": [WEST] * count, "y": [SOUTH] * count, "z": [50.0, 53][:count]})
    dataset = lidar_metrics(write_point_cloud(tmp_path / "cloud.las", cloud))
    assert dataset.n.sum() == count and dataset.dtm.max() == 50 and dataset.chm.max() == 3 * (count - 1)
