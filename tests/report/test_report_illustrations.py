"""The imagery, outlines and signatures that a run draws from its layers."""

import json
from types import SimpleNamespace

import geopandas as gpd
import numpy as np
import pytest
import rasterio
import rasterio.features
import shapely

from quadrat.execution.runner import ThreadRunner
from quadrat.graph.workspace import open_layer_graph
from quadrat.raster.layer import Band
from quadrat.recipe.loading import load_recipe
from quadrat.report import illustrations
from quadrat.report.illustrations import build_reference_geojson, render_imagery, select_color_composite, write_imagery
from testkit.rasters import make_grid, write_raster
from tests.sites import GRID


def read_imagery(directory, **sources):
    recipe = load_recipe({"name": "site", "sources": sources, "output": str(directory / "out")})
    with open_layer_graph(recipe, ThreadRunner(1)) as site:
        write_imagery(directory / "imagery.tif", render_imagery(site, [site.get_layer(name) for name in sources]))
    return rasterio.open(directory / "imagery.tif")


@pytest.mark.parametrize(
    ("bands", "expected"),
    [
        ([Band(name) for name in ("Blue", "Green", "Red", "NIR")], ("true colour", [2, 1, 0])),
        ([Band(f"b{n}", 400 + 5 * n) for n in range(100)], ("true colour", [52, 32, 17])),
        ([Band(name) for name in ("green", "red", "nir")], ("colour infrared", [2, 1, 0])),
        ([Band("b1"), Band("b2"), Band("b3")], ("false colour", [0, 1, 2])),
        ([Band("height")], ("grey", [0])),
    ],
)
def test_true_colour_is_used_where_the_bands_allow(bands, expected):
    assert select_color_composite(bands) == expected


def test_the_imagery_keeps_hues_and_gaps_and_prefers_colour(tmp_path):
    values = np.full((3, 20, 30), 0.02, np.float32)
    values[2, :, :10] = values[0, :, 20:] = 0.3
    values[:, 0, 0] = np.nan
    height = write_raster(tmp_path / "height.tif", values[0])
    photo = write_raster(tmp_path / "photo.tif", values, names=["blue", "green", "red"], nodata=np.nan)
    with read_imagery(tmp_path, height={"path": str(height)}, photo={"path": str(photo)}) as raster:
        pixels = raster.read()
    assert [pixels[:, 0, col].tolist() for col in (0, 5, 15, 25)] == [[0, 0, 0], [255, 1, 1], [1, 1, 1], [1, 1, 255]]


def test_a_large_scene_is_shrunk_and_a_sparse_mosaic_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(illustrations, "MAX_IMAGERY_PIXELS", 50**2)
    values = np.random.default_rng(0).random((200, 200), np.float32)
    with read_imagery(tmp_path, image={"path": str(write_raster(tmp_path / "large.tif", values))}) as raster:
        assert (raster.shape, raster.res) == ((50, 50), (40, 40))
    for index, corner in enumerate([(500_000, 5_800_000), (510_000, 5_790_000)]):
        write_raster(tmp_path / f"plot{index}.tif", values[:20, :20], make_grid(20, 20, corner=corner))
    with read_imagery(tmp_path, image={"path": str(tmp_path / "plot*.tif")}) as raster:
        assert (raster.res, np.count_nonzero(raster.read())) == ((10, 10), 2 * 20 * 20)


def test_signatures_are_the_means_of_each_classes_pixels(published):
    signatures, site = json.loads((published / "signatures.json").read_bytes()), published.parents[2]
    plots = gpd.read_file(site / "plots.gpkg")
    with rasterio.open(site / "image.tif") as raster:
        image = raster.read()
    assert list(signatures["layers"]) == ["img"]
    for index, label in enumerate(signatures["classes"]):
        class_geometries = plots.geometry[plots["cover"] == label]
        pixels = image[:, rasterio.features.geometry_mask(class_geometries, GRID.shape, GRID.transform, invert=True)]
        assert signatures["layers"]["img"]["mean"][index] == pytest.approx(pixels.mean(axis=1), rel=1e-4)
        assert signatures["layers"]["img"]["sd"][index] == pytest.approx(pixels.std(axis=1), rel=1e-4)


def test_the_outlines_lie_on_the_plots(published):
    outlines = gpd.read_file(published / "reference.geojson").to_crs(32633)
    plots = gpd.read_file(published.parents[2] / "plots.gpkg")
    assert outlines["label"].tolist() == plots["cover"].tolist()
    assert outlines.hausdorff_distance(plots).max() < 1.1


def test_plot_outlines_are_subsampled_evenly_by_class():
    count = 100_000
    points = shapely.points(500_000 + np.arange(count) / 10, 5_800_000)
    labels = np.where(np.arange(count) == 777, "rare", "common")
    plots = gpd.GeoDataFrame({"id": np.arange(count).astype(str), "label": labels}, geometry=points, crs=32633)
    outlines = build_reference_geojson(SimpleNamespace(plots=plots, grid=GRID))
    retained = [int(feature["properties"]["id"]) for feature in outlines["features"]]
    assert (outlines["plots"], len(retained)) == (count, illustrations.MAX_PLOTS)
    assert 777 in retained
    assert np.diff([0, *retained, count]).max() < 100
