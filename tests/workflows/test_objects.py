"""Runs with `objects`, on a checkerboard whose 35 squares are the parcels."""

from dataclasses import replace
from pathlib import Path

import geopandas as gpd
import numpy as np
import pytest
import rasterio.features
import shapely
from scipy import ndimage

import quadrat
from quadrat.core.errors import QuadratError, RecipeError
from quadrat.evaluation.splits import make_splits
from quadrat.execution.runner import ThreadRunner
from quadrat.graph.scenarios import get_scenario_layers
from quadrat.graph.workspace import open_layer_graph
from quadrat.preflight.report import check_recipe
from quadrat.recipe.loading import load_recipe
from quadrat.sampling import polygon_prediction, polygon_tiles
from quadrat.sampling.objects.matching import match_plots
from quadrat.sampling.objects.polygons import PolygonObjects
from quadrat.workflows.export import export_statistics
from quadrat.workflows.run import run_study
from tests.change.sites import (
    CLASSES_AFTER_FELLING,
    FAST_RECIPE_OVERRIDES,
    FELLED_MASK,
    read_change_summary,
    write_annual_image,
    write_monitored_site,
)
from tests.runners import PicklingRunner
from tests.sites import GRID, LABELS, TRUE_CLASSES, read_map, write_small_site

CORNERS = [(row, col) for row in range(0, 200, 40) for col in range(0, 280, 40)]
TRUE_LABELS = np.array([LABELS[TRUE_CLASSES[corner]] for corner in CORNERS], object)
SEGMENTS = {"segment": "img", "size": 10_000}
OBJECT_SETTINGS = pytest.mark.parametrize("objects", ["parcels.gpkg", SEGMENTS], ids=["parcels", "segments"])


def make_box(row, col, height=40, width=40):
    return shapely.box(*GRID.transform * (col, row + height), *GRID.transform * (col + width, row))


def write_parcels(path, **columns):
    parcels = gpd.GeoDataFrame(columns, geometry=[make_box(*corner) for corner in CORNERS], crs=str(GRID.crs))
    parcels.to_file(path)
    return parcels


def write_site(directory, **changes):
    recipe = write_small_site(directory, **FAST_RECIPE_OVERRIDES | changes)
    write_parcels(directory / "parcels.gpkg", owner=range(35))
    return recipe


def read_polygons(run):
    return gpd.read_file(Path(run.private_directory, "polygons.gpkg"))


def test_every_parcel_is_classified_from_points(tmp_path, monkeypatch):
    monkeypatch.setattr(polygon_prediction, "MAX_CHUNK_SIZE", 10)
    monkeypatch.setattr(polygon_tiles, "TILE_SIZE", 128)
    recipe = write_site(tmp_path, objects={"path": "parcels.parquet"}, statistics=["mean", "std"])
    plots = gpd.read_file(tmp_path / "plots.gpkg")[:18]
    plots.set_geometry(plots.centroid).to_file(tmp_path / "plots.gpkg")
    shapes = [*(make_box(*corner) for corner in CORNERS), make_box(900, 0), None]
    columns = {"fid": np.arange(37)[::-1] // 2, "Mapped": "earlier"}
    parcels = gpd.GeoDataFrame(columns, geometry=shapes, crs=str(GRID.crs)).to_crs("EPSG:4326")
    parcels.to_parquet(tmp_path / "parcels.parquet")

    run = run_study(load_recipe(recipe), PicklingRunner(2))
    polygons = read_polygons(run)
    assert list(polygons.columns) == ["fid", "input_Mapped", "mapped", "agreement", "geometry"]
    assert polygons["fid"].tolist() == parcels["fid"].tolist()
    assert polygons.geometry[:36].geom_equals(parcels.geometry[:36]).all()
    assert polygons["mapped"].fillna("").tolist() == [*TRUE_LABELS, "", ""]
    np.testing.assert_array_equal(read_map(run), TRUE_CLASSES + 1)
    assert "The map covers 35 of 37 polygons." in run.accuracy["notes"]


def test_public_files_do_not_show_which_polygons_are_plots(tmp_path):
    recipe = write_site(tmp_path, unit="polygon", statistics=["mean", "max"], validation={"repeats": 5, "audit": False})
    # Random labels make the models disagree.
    labels = np.where(np.arange(35) % 3, np.random.default_rng(0).choice(LABELS, 35), None)
    write_parcels(tmp_path / "plots.gpkg", cover=labels, id=[f"parcel-{index}" for index in range(35)])
    run = quadrat.run(recipe)

    polygons = read_polygons(run)
    assert list(polygons.columns) == ["id", "label", "cover", "mapped", "agreement", "geometry"]
    assert polygons["label"].isna().tolist() == [label is None for label in labels]
    assert polygons["mapped"].notna().all()
    assert not run.accuracy["left_out"]
    # Five models vote on an unlabelled polygon, and two or three on a plot, whose 50% or 67% would identify it.
    assert {40, 60} & set(polygons.dropna()["agreement"])
    assert set(np.unique(read_map(run, "agreement.tif"))) <= {20, 40, 60, 80, 100}
    assert not [file for file in Path(run).rglob("*.*") if file.suffix == ".gpkg" or b"parcel-" in file.read_bytes()]


def test_plots_label_the_objects_that_they_mostly_share():
    outlines = gpd.GeoSeries(
        [make_box(0, 0), make_box(0, 40), make_box(0, 80), make_box(0, 0, 80, 80)], crs=GRID.crs.proj
    )
    plots = [
        make_box(5, 38, 10, 10),
        make_box(0, 45, 40, 200),
        make_box(100, 0),
        make_box(60, 60, 2, 2).centroid,
        make_box(20, 20, 2, 2).centroid,
        make_box(100, 0).centroid,
    ]
    objects = PolygonObjects("parcels", outlines.to_frame(), outlines, are_all_plots=False, buffer_metres=10)
    matches = match_plots(gpd.GeoSeries(plots, crs=outlines.crs), objects)
    assert list(zip(matches.plot, matches.objects, strict=True)) == [(0, 1), (1, 1), (1, 2), (2, -3), (3, 3), (4, 0)]
    assert (matches.shapes.area / 100).tolist() == [38**2, 38**2, 38**2, 40**2, 78**2, 38**2]


def test_segment_map_equals_its_polygons(tmp_path):
    run = run_study(load_recipe(write_site(tmp_path, objects=SEGMENTS, mask="img.nir < 0.5")), PicklingRunner(2))
    classes, polygons = read_map(run), read_polygons(run)
    shapes = zip(polygons.geometry, polygons["mapped"].map(LABELS.index) + 1, strict=True)
    np.testing.assert_array_equal(rasterio.features.rasterize(shapes, GRID.shape, transform=GRID.transform), classes)
    assert (classes == TRUE_CLASSES + 1)[classes > 0].mean() > 0.97
    assert polygons.area.mean() == pytest.approx(10_000, rel=0.2)
    unmapped = run.reader.read_document("maps.json")["maps"][0]["unmapped_hectares"]
    assert unmapped["no_data"] == pytest.approx(0.54, rel=0.01)
    assert unmapped["mask"] + unmapped["no_data"] == pytest.approx((classes == 0).sum() / 100, rel=0.01)
    assert "Scored on the pixels of 35 held-out plots" in run.accuracy["verdicts"][-1]


@pytest.mark.parametrize("statistics", [["mean"], ["mean", "std"]])
def test_segments_stay_on_one_side_and_are_tested_on_every_plot_pixel(tmp_path, statistics):
    recipe_path = write_site(tmp_path, objects=SEGMENTS, statistics=statistics)
    recipe = load_recipe(recipe_path, {"validation.max_pixels": 60_000})
    # These plots abut, and their borders cut through segments.
    plots = write_parcels(tmp_path / "plots.gpkg", cover=TRUE_LABELS)
    plots.set_geometry(plots.translate(70, -70)).to_file(tmp_path / "plots.gpkg")
    with open_layer_graph(recipe) as graph:
        samples = graph.unit.extract_features(graph.reference, get_scenario_layers(graph)).samples
        block, index = np.nan_to_num(graph.get_segments().read(), nan=-1).astype(np.int64)
        red = graph.get_layer("img").read(bands=[0])[0]
    rows, ids = samples.rows, block << 32 | index
    plot_image = np.arange(35).reshape(5, 7).repeat(40, axis=0).repeat(40, axis=1)[:-7, :-7]
    pairs, counts = np.unique([plot_image.ravel(), ids[7:, 7:].ravel()], axis=1, return_counts=True)
    row_pairs, pair_indices = np.unique([rows.plot, rows.objects], axis=1, return_inverse=True)
    np.testing.assert_array_equal([*row_pairs, np.bincount(pair_indices, rows.weight)], [*pairs, counts])
    segment_means = ndimage.mean(red, ids, rows.objects)
    np.testing.assert_allclose(samples.test_values[0], segment_means, 1e-5)
    np.testing.assert_allclose(samples.values[0], red[*rows.pixel.T] if statistics == ["mean"] else segment_means, 1e-5)

    is_majority = (counts == ndimage.maximum(counts, pairs[1], pairs[1]))[pair_indices]
    assert not is_majority.all()
    for split in make_splits(rows, recipe.validation, 0).splits:
        assert not set(rows.objects[split.train]) & set(rows.objects[split.test])
        assert not set(rows.plot[split.train]) & set(rows.plot[split.test])
        assert is_majority[split.train].all() == (statistics != ["mean"])
        assert rows.weight[split.test].sum() == np.isin(plot_image, rows.plot[split.test]).sum()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"objects": {"path": "a.gpkg", "segment": "img"}}, "either path"),
        ({"objects": {"path": "a.gpkg", "size": 5}}, "size applies only with segment"),
        ({"objects": {"segment": "imag"}}, "no layer 'imag'"),
        ({"objects": SEGMENTS, "unit": "pixel"}, "Set unit: polygon"),
        ({"unit": "segment"}, "needs the layer to segment"),
        ({"objects": SEGMENTS, "validation": {"split": "pixel"}}, "both sides"),
        ({"objects": "a.gpkg", "map": {"majority_filter": 3}}, "map.majority_filter"),
    ],
)
def test_contradictory_settings_are_rejected(settings, message):
    with pytest.raises(RecipeError, match=message):
        load_recipe({"name": "site", "sources": {"img": "image.tif"}} | settings)


@pytest.mark.integration
def test_unusable_objects_are_rejected_before_any_work(tmp_path):
    recipe = write_site(tmp_path)
    parcels = write_parcels(tmp_path / "parcels.gpkg")
    parcels.translate(1e5).to_file(tmp_path / "far.gpkg")
    parcels.centroid.to_file(tmp_path / "points.gpkg")
    for objects, message in [
        ("far.gpkg", "No polygon of .* lies in the mapped area"),
        ("points.gpkg", "holds no polygon"),
        ({"segment": "img.blue"}, "no band 'blue'"),
        ({"segment": "img", "size": 50}, "one pixel has 100"),
    ]:
        changes = {"objects": objects if isinstance(objects, dict) else str(tmp_path / objects)}
        with pytest.raises(QuadratError, match=message):
            quadrat.run(recipe, changes=changes)
        with pytest.raises(QuadratError, match=message):
            check_recipe(load_recipe(recipe, changes), ThreadRunner(1)).error_collector.raise_errors()


@pytest.mark.integration
@OBJECT_SETTINGS
def test_objects_are_checked_measured_and_predicted_without_the_plots(tmp_path, objects):
    reference = {"path": "plots.gpkg", "label": "cover", "buffer": 10}
    recipe = write_site(tmp_path, objects=objects, reference=reference, scenarios="auto")
    check = check_recipe(load_recipe(recipe), ThreadRunner(1))
    [line] = next(section.lines for section in check.sections if section.title == "Objects")
    assert not check.error_collector.errors
    assert line.endswith(("35 of 35 polygons lie in the mapped area", "(100 pixels) each, 560 on the grid"))

    run = quadrat.run(recipe)
    polygons = read_polygons(run)
    export_statistics(load_recipe(recipe), str(tmp_path / "statistics.gpkg"), ThreadRunner(1))
    table = gpd.read_file(tmp_path / "statistics.gpkg")
    assert table.geometry.geom_equals(polygons.geometry).all()
    assert table.groupby(polygons["mapped"])["img.nir.mean"].mean().tolist() == pytest.approx([0.3, 0.4, 0.2], abs=0.02)

    (tmp_path / "plots.gpkg").unlink()
    prediction = quadrat.predict(run, changes={"cache": str(tmp_path / "empty")}, workers=1)
    assert read_polygons(prediction).equals(polygons)
    for name in ("map.tif", "agreement.tif"):
        np.testing.assert_array_equal(read_map(prediction, name), read_map(run, name))


@pytest.mark.integration
@pytest.mark.parametrize(("objects", "method"), [("parcels.gpkg", "apply"), (SEGMENTS, "retrain")])
def test_monitoring_finds_a_felled_square(tmp_path, objects, method):
    recipe = write_monitored_site(tmp_path, objects=objects, statistics="mean", monitor={"method": method})
    write_parcels(tmp_path / "parcels.gpkg")
    quadrat.run(recipe)
    write_annual_image(tmp_path, CLASSES_AFTER_FELLING, 1)
    run = quadrat.run(recipe)
    assert (read_map(run)[FELLED_MASK] == 2).mean() > 0.98
    assert read_change_summary(run)["hectares"]["changed"] == pytest.approx(16, rel=0.05)


@pytest.mark.integration
@pytest.mark.parametrize("objects", [None, SEGMENTS], ids=["reference", "segments"])
def test_objects_get_values_and_intervals_in_a_regression(tmp_path, objects):
    settings = {
        "reference": {"path": "heights.gpkg", "target": "height"},
        "classifiers": "random_forest",
        "unit": "polygon",
    }
    recipe = write_site(tmp_path, objects=objects, statistics="mean", **settings)
    heights = np.array([20.0, 1, 8])[TRUE_CLASSES]
    measured = [heights[corner] + index % 4 / 10 if index % 5 else None for index, corner in enumerate(CORNERS)]
    write_parcels(tmp_path / "heights.gpkg", height=measured)
    run = quadrat.run(recipe)
    polygons = read_polygons(run)
    assert ((polygons["lower"] <= polygons["mapped"]) & (polygons["mapped"] <= polygons["upper"])).all()
    assert np.nanmean(abs(read_map(run) - heights)) < 1.5
    assert np.isfinite(read_map(run)).mean() > 0.99


@pytest.mark.parametrize(("object_width", "is_grouped"), [(7, False), (80, True)])
def test_plots_are_grouped_by_segment_only_if_most_training_pixels_would_be_dropped(tmp_path, object_width, is_grouped):
    recipe = load_recipe(write_site(tmp_path))
    write_parcels(tmp_path / "plots.gpkg", cover=TRUE_LABELS)
    with open_layer_graph(recipe) as graph:
        pixel_rows = graph.unit.extract_features(graph.reference, get_scenario_layers(graph)).samples.rows
    objects = pixel_rows.pixel[:, 0] // 40 * 1000 + pixel_rows.pixel[:, 1] // object_width
    pixel_plan = make_splits(pixel_rows, recipe.validation, 0)
    plan = make_splits(replace(pixel_rows, objects=objects, trains_on_pixels=True), recipe.validation, 0)
    assert not any(set(objects[split.train]) & set(objects[split.test]) for split in plan.splits)
    assert np.array_equal(plan.splits[0].test, pixel_plan.splits[0].test) != is_grouped
    assert (plan.dropped_fraction == 0) == is_grouped


def test_an_object_of_one_pixel_is_classified_although_it_has_no_standard_deviation(tmp_path):
    recipe = write_site(tmp_path, objects="small.gpkg", statistics=["mean", "std"])
    parcels = write_parcels(tmp_path / "small.gpkg")
    pixel = GRID[100:101, 100:101].extent.geom
    gpd.GeoSeries([*parcels.geometry, pixel], crs=parcels.crs).to_file(tmp_path / "small.gpkg")
    assert read_polygons(quadrat.run(recipe))["mapped"].iloc[-1] == LABELS[TRUE_CLASSES[100, 100]]
