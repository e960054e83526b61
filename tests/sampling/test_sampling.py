from dataclasses import dataclass, field

import geopandas as gpd
import numpy as np
import pytest
import rioxarray
import shapely
from hypothesis import given
from odc.geo.geobox import GeoBox
from shapely import box

from quadrat.core.errors import ReferenceDataError
from quadrat.execution.runner import create_temporary_workspace
from quadrat.raster.arrays import convert_xarray_to_layer
from quadrat.raster.grid import to_pixels
from quadrat.raster.layer import Band, Layer
from quadrat.sampling.pixels import sample_pixels
from quadrat.sampling.polygon_unit import sample_polygons
from quadrat.sampling.reference import read_reference
from testkit.rasters import make_grid, make_layer
from tests.sampling.plots import (
    GRID,
    get_exclusion_reasons,
    make_random_polygons,
    make_reference,
    make_reference_settings,
    rasterize_with_gdal,
    save_plots,
    seeds,
)


@dataclass(eq=False, kw_only=True)
class CoordinateLayer(Layer):
    """Each pixel's values are its row and column. Records the windows that are read."""

    windows: list = field(default_factory=list)

    def compute(self, window, bands, inputs):
        self.windows.append(window)
        return (np.indices(window.shape) + np.reshape(window[:2], (2, 1, 1))).astype(np.float32)[bands]


def make_coordinate_layer(grid=GRID, name="at"):
    return CoordinateLayer(name=name, bands=(Band("row"), Band("col")), grid=grid, key=name)


def run_pixel_sampling(reference, layers, workspace, mask=None, max_pixels=50_000, seed=0):
    return sample_pixels(reference, layers, mask, layers[0].grid, max_pixels=max_pixels, seed=seed, workspace=workspace)


@given(seeds)
def test_each_unambiguous_pixel_is_sampled_once(tmp_path_factory, seed):
    shapes = make_random_polygons(seed, 20).to_numpy()
    rows, cols = np.indices(tuple(GRID.shape)) + 0.5
    plot_shapes = [shape for shape in to_pixels(shapes, GRID) if shapely.contains_xy(shape, cols, rows).any()]
    plot_shapes.append(box(0, 0, 1, 1))
    reference = make_reference(tmp_path_factory.mktemp("plots"), plot_shapes, np.arange(len(plot_shapes)) % 2)
    with create_temporary_workspace() as workspace:
        samples = run_pixel_sampling(reference, [make_coordinate_layer()], workspace).samples
    inside = np.array([rasterize_with_gdal(shape) for shape in reference.features.geometry])
    assert sorted(samples.rows.pixel.tolist()) == np.argwhere(inside[::2].any(0) ^ inside[1::2].any(0)).tolist()
    np.testing.assert_array_equal(samples.values.T, samples.rows.pixel)
    source = samples.rows.plots["id"].astype(int).to_numpy()[samples.rows.plot] - 1
    assert inside[source, *samples.rows.pixel.T].all()
    assert (np.array(samples.rows.classes, int)[samples.rows.target.y] == source % 2).all()
    assert (np.diff(samples.rows.plot) >= 0).all()


def test_each_plot_without_a_row_is_listed_with_its_reason(tmp_path, workspace):
    plots = {
        "kept": (box(0, 0, 10, 10), "a"),
        "outside the mapped area": (box(60, 0, 70, 10), "a"),
        "another class": (box(2, 2, 4, 4), "b"),
        "no pixel centre": (box(5.1, 5.1, 5.3, 5.3), "b"),
        "no data in 'gaps'": (box(20, 0, 22, 2), "a"),
        "inside the mask": (box(30, 0, 32, 2), "a"),
        "kept too": (box(40, 0, 42, 2), "c"),
        "plots of its class": (box(40, 0, 42, 2), "c"),
    }
    gaps, mask = np.ones((2, *GRID.shape)), np.ones(tuple(GRID.shape))
    gaps[0, :, :5], gaps[:, :, 20:22], mask[:, 30], mask[:, 31] = np.nan, np.nan, 0, np.nan
    reference = make_reference(tmp_path, *zip(*plots.values(), strict=True))
    result = run_pixel_sampling(
        reference, [make_coordinate_layer(), make_layer(gaps, "gaps")], workspace, make_layer(mask)
    )
    assert all(list(plots)[int(plot) - 1] in reason for plot, reason in get_exclusion_reasons(result).items())
    assert len(result.excluded_plots) == 6
    assert result.pixel_counts.tolist() == [96, 4]
    assert result.samples.rows.classes == ("a", "c")
    assert [column.name for column in result.samples.columns] == ["at.row", "at.col", "gaps.b1", "gaps.b2"]
    assert "No usable plot is left of: b." in result.notes


def test_subsampling_preserves_class_weights_and_is_stratified(tmp_path, workspace, monkeypatch):
    grid = make_grid(1200, 1000)
    reference = make_reference(
        tmp_path, [box(0, 0, 1000, 1000), box(0, 1000, 100, 1100), box(500, 1100, 505, 1105)], "abc", grid
    )
    rows = run_pixel_sampling(reference, [make_coordinate_layer(grid)], workspace, max_pixels=2025).samples.rows
    assert np.bincount(rows.plot).tolist() == [1000, 1000, 25]
    np.testing.assert_allclose(np.bincount(rows.target.y, rows.weight), [1_000_000, 10_000, 25])
    assert np.histogram2d(*rows.pixel[rows.plot == 0].T, 4)[0].min() > 40
    assert len(np.unique(rows.pixel, axis=0)) == 2025

    monkeypatch.setattr("quadrat.sampling.reading.choose_tile_size", lambda requests: 100)
    repeated = run_pixel_sampling(reference, [make_coordinate_layer(grid, "other")], workspace, max_pixels=2025).samples
    np.testing.assert_array_equal(repeated.values.T, rows.pixel)
    assert (
        run_pixel_sampling(
            reference, [make_coordinate_layer(grid)], workspace, max_pixels=2025, seed=1
        ).samples.rows.key
        != rows.key
    )


def test_mostly_masked_plot_gets_a_second_draw(tmp_path, workspace):
    grid, mask = make_grid(200, 400), np.ones((200, 400))
    mask[:, 4:200] = 0
    reference = make_reference(tmp_path, [box(0, 0, 200, 200), box(200, 0, 400, 200)], "ab", grid)
    result = run_pixel_sampling(reference, [make_coordinate_layer(grid)], workspace, make_layer(mask), max_pixels=1000)
    rows = result.samples.rows
    assert np.bincount(rows.plot)[0] > 50
    np.testing.assert_allclose(result.pixel_counts, [800, 40_000], rtol=0.25)
    np.testing.assert_array_equal(result.samples.values.T, rows.pixel)
    assert len(np.unique(rows.pixel, axis=0)) == len(rows.pixel)


def test_scattered_plots_are_read_in_small_windows_and_cached(tmp_path, workspace):
    grid = make_grid(100_000, 100_000)
    corners = np.random.default_rng(0).integers(0, 3000, (60, 2)) + np.repeat([[0], [90_000]], 30, axis=0)
    shapes, first, second = (
        shapely.box(*corners.T, *(corners + 3).T),
        make_coordinate_layer(grid),
        make_coordinate_layer(grid, "second"),
    )
    wide = first.select_bands([0, 1] * 100)
    before = run_pixel_sampling(make_reference(tmp_path, shapes, "ab" * 30, grid), [wide], workspace).samples
    assert sum(window.height * window.width for window in first.windows) < 20 * 60 * 9
    first.windows.clear()
    after = run_pixel_sampling(make_reference(tmp_path, shapes, "ba" * 30, grid), [wide, second], workspace).samples
    assert second.windows and not first.windows
    assert after.column_keys[:200] == before.column_keys
    assert after.rows.key != before.rows.key


def test_error_suggests_swapped_axes(tmp_path, workspace):
    (tmp_path / "plots.csv").write_text("x,y,class\n5799905,500105,a\n5799805,500205,b\n")
    with pytest.raises(ReferenceDataError, match=r"plots\.csv.*outside the mapped area \(2 plots\).*x and y swapped"):
        run_pixel_sampling(
            read_reference(make_reference_settings(tmp_path / "plots.csv", crs=32633)),
            [make_coordinate_layer()],
            workspace,
        )


def test_pixel_in_both_files_is_held_out(tmp_path, workspace):
    training = save_plots(tmp_path / "train.gpkg", [box(0, 0, 2, 2), box(9, 9, 11, 11)], "ab")
    validation = save_plots(tmp_path / "check.gpkg", [box(1, 0, 5, 2)], "A")
    reference = read_reference(make_reference_settings(training), make_reference_settings(validation, label=None))
    result = run_pixel_sampling(reference, [make_coordinate_layer()], workspace)
    assert result.pixel_counts.tolist() == [2, 4, 8]
    assert result.samples.rows.plots["held_out"].tolist() == [False, False, True]
    by_polygon = sample_polygons(reference, [make_coordinate_layer()], {}, GRID, ["mean"], workspace)
    assert get_exclusion_reasons(by_polygon) == {"1": "shares pixels with a validation plot"}
    with pytest.raises(ReferenceDataError, match=r"No plot of .*train\.gpkg"):
        run_pixel_sampling(
            read_reference(make_reference_settings(training), make_reference_settings(training)),
            [make_coordinate_layer()],
            workspace,
        )


def test_polygon_statistics_use_native_grids(tmp_path, workspace):
    shapes = [box(0, 0, 4, 4), box(60, 0, 70, 9), box(2, 2, 6, 6), box(5, 5, 8, 8), box(0, 0, 2, 2), box(30, 0, 32, 2)]
    reference = make_reference(tmp_path, shapes, "aaaabb")
    fine, coarse, mask = (
        make_coordinate_layer(),
        make_coordinate_layer(make_grid(20, 25, 20), "coarse"),
        np.ones(tuple(GRID.shape)),
    )
    mask[:, 30:], mask[:, 0] = 0, 0
    arguments = {"at": make_layer(mask)}, GRID, ["max", "count"], workspace
    result = sample_polygons(reference, [fine, coarse], *arguments)
    assert get_exclusion_reasons(result) == {
        "2": "lies outside the mapped area",
        "6": "has no data in 'at' inside the mask",
    }
    first = dict(zip((column.name for column in result.samples.columns), result.samples.values[:, 0], strict=True))
    assert [first[name] for name in ("at.row.max", "at.row.count", "coarse.col.max", "coarse.col.count")] == [
        3,
        12,
        1,
        4,
    ]
    assert result.samples.rows.plots["group"].tolist() == ["1", "1", "1", "5"]

    fine.windows.clear()
    repeated = sample_polygons(make_reference(tmp_path, shapes, "abaabb"), [fine], *arguments)
    assert not fine.windows
    assert repeated.samples.column_keys == result.samples.column_keys[:4]


def test_leipzig_samples_match_point_attributes(data, workspace):
    file = data / "leipzig_s2/leipzig_points.gpkg"
    layer = convert_xarray_to_layer(rioxarray.open_rasterio(data / "leipzig_s2/leipzig_raster.tif").load())
    samples = run_pixel_sampling(
        read_reference(make_reference_settings(file, label="land_cover")), [layer], workspace
    ).samples
    np.testing.assert_array_equal(samples.values.T, gpd.read_file(file)[layer.band_names].to_numpy(np.float32))


def test_neon_crowns_never_share_a_pixel(data, workspace):
    reference = read_reference(
        make_reference_settings(data / "neon_mlbs/crowns.gpkg", label="taxonid", group="indvdID")
    )
    grid = GeoBox.from_bbox(reference.extent.boundingbox, resolution=1)
    result = run_pixel_sampling(reference, [make_coordinate_layer(grid)], workspace)
    rows = result.samples.rows
    assert len(np.unique(rows.pixel, axis=0)) == len(rows.pixel) > 5000
    assert len(rows.plots) + len(result.excluded_plots) == 732
    assert list(get_exclusion_reasons(result).values()).count("has no label") == 29
    tree = shapely.STRtree(reference.features.geometry)
    pixel, plot = tree.query(shapely.points(*(grid.transform * (rows.pixel.T[::-1] + 0.5))), "within")
    assert (np.array(rows.classes)[rows.target.y[pixel]] == reference.features["label"].to_numpy()[plot]).all()
