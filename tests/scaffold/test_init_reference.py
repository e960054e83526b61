"""`quadrat init` on reference data that is not one labelled file, and exports beside such data."""

import shutil

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely

from quadrat.core.errors import RecipeError
from quadrat.execution.runner import ThreadRunner
from quadrat.recipe.loading import load_recipe
from quadrat.sampling.reference import read_reference
from quadrat.scaffold import scaffold_recipe
from quadrat.scaffold.columns import ReferenceCandidate
from quadrat.sources.catalog.items import convert_to_wgs84
from quadrat.workflows.export import export_statistics
from testkit.rasters import write_raster
from tests.sites import GRID, TRUE_CLASSES, write_image, write_plots


@pytest.fixture
def plots(tmp_path, monkeypatch):
    """35 labelled polygons, not yet on disk, and their image."""
    monkeypatch.chdir(tmp_path)
    write_image("image.tif")
    write_plots(".plots.geojson")
    # The spacing check is slow, and test_init.py covers it.
    monkeypatch.setattr("quadrat.scaffold.generation.find_buffer_violating_radii", lambda *_: [])
    return gpd.read_file(".plots.geojson")


def generate_recipe(directory):
    scaffold_recipe([str(directory)], directory / "recipe.yaml")
    return load_recipe(directory / "recipe.yaml")


def count_labels(recipe):
    return read_reference(recipe.reference).features["label"].value_counts().to_dict()


@pytest.mark.parametrize("point_labels", [["IMG_1.JPG", "IMG_2.JPG"], ["DJI_0001", "DJI_0002"]])
def test_files_of_one_class_each_outrank_a_few_points(tmp_path, plots, point_labels):
    for label, polygons in plots.groupby("cover"):
        polygons[["geometry"]].to_file(f"{label}.shp")
    gpd.GeoDataFrame(geometry=[plots.union_all().convex_hull], crs=plots.crs).to_file("boundary.shp")
    gpd.GeoDataFrame({"image": point_labels * 3}, geometry=plots.centroid[:6]).to_file("photos.shp")
    assert count_labels(generate_recipe(tmp_path)) == plots["cover"].value_counts().to_dict()


def test_files_with_one_label_column_are_combined(tmp_path, plots):
    plots[:20].to_file("north.gpkg")
    plots[20:30].to_file("south.gpkg")
    plots[30:].to_file("validation.gpkg")
    assert count_labels(generate_recipe(tmp_path)) == plots["cover"][:30].value_counts().to_dict()


def test_copies_are_not_combined(tmp_path, plots):
    plots.to_file("june.gpkg")
    plots[:30].to_file("may.gpkg")
    assert generate_recipe(tmp_path).reference.path == str(tmp_path / "june.gpkg")


def test_numbered_files_are_not_classes(tmp_path, plots):
    plots[["geometry"]][:20].to_file("crowns_1.shp")
    plots[["geometry"]][20:].to_file("crowns_2.shp")
    assert generate_recipe(tmp_path).reference.label is None


def test_archive_with_a_shapefile_for_each_class(tmp_path, plots):
    (tmp_path / ".parts").mkdir()
    for label, polygons in plots.groupby("cover"):
        polygons[["geometry"]].to_file(f".parts/{label}.shp")
    shutil.make_archive("training", "zip", ".parts")
    assert count_labels(generate_recipe(tmp_path)) == plots["cover"].value_counts().to_dict()


def test_transect_has_an_outline_of_bounded_size(plots):
    transect = gpd.GeoDataFrame(geometry=plots.centroid[:6])
    assert shapely.get_num_coordinates(convert_to_wgs84(ReferenceCandidate({}, transect, {}).extent)) < 11_000


def test_geodatabase_is_found(tmp_path, plots):
    plots.to_file("survey.gdb", driver="OpenFileGDB")
    assert count_labels(generate_recipe(tmp_path)) == plots["cover"].value_counts().to_dict()


def test_table_is_joined_and_protected_from_exports(tmp_path, plots):
    plots["tag"] = [f"T{index}" for index in plots.index]
    plots[["tag", "geometry"]][:20].to_file("crowns_1.gpkg")
    plots[["tag", "geometry"]][20:].to_file("crowns_2.gpkg")
    plots[["tag", "cover"]][::-1].rename(columns={"tag": "Tree"}).to_csv("field.csv", index=False)
    assert read_reference(generate_recipe(tmp_path).reference).features["label"].tolist() == plots["cover"].tolist()

    reference = {"path": "crowns_*.gpkg", "join": {"path": "field.csv", "key": "tag", "table_key": "tree"}}
    recipe = load_recipe({"name": "crowns", "sources": {"image": "image.tif"}, "reference": reference})
    for target, message in (("field.csv", "joined table"), ("crowns_3.gpkg", "files of the reference")):
        with pytest.raises(RecipeError, match=message):
            export_statistics(recipe, target, ThreadRunner(1))
    export_statistics(recipe, "statistics.csv", ThreadRunner(1))
    assert pd.read_csv("statistics.csv")["cover"].tolist() == plots["cover"].tolist()


@pytest.mark.usefixtures("plots")
def test_label_raster_is_the_reference_and_not_a_feature(tmp_path):
    labels = np.zeros(TRUE_CLASSES.shape, np.uint8)
    labels[20::40, 20::40] = TRUE_CLASSES[20::40, 20::40] + 1
    write_raster("training.tif", labels, GRID)
    write_raster("cloud_mask.tif", labels // 2, GRID)
    recipe = generate_recipe(tmp_path)
    assert list(recipe.sources) == ["image"]
    assert count_labels(recipe) == {str(code): np.count_nonzero(labels == code) for code in (1, 2, 3)}


@pytest.mark.parametrize("target_column", ["biomass_t_ha", "basal_area"])
def test_numeric_column_becomes_regression_target(tmp_path, plots, target_column):
    values = np.arange(len(plots)) * 3.0 + 0.25
    columns = {"POINT_X": values + 500_000, "Shape_Area": values + 100, target_column: values}
    plots[["geometry"]].assign(**columns).to_file("plots.gpkg")
    gpd.GeoDataFrame(geometry=pd.concat([plots.centroid] * 2), crs=plots.crs).to_file("waypoints.geojson")
    reference = generate_recipe(tmp_path).reference
    assert (reference.path, reference.label, reference.target) == (str(tmp_path / "plots.gpkg"), None, target_column)


def test_target_is_only_suggested_if_plots_have_classes(tmp_path, plots):
    plots.assign(height=np.arange(len(plots)) + 0.5).to_file("plots.gpkg")
    reference = generate_recipe(tmp_path).reference
    assert (reference.label, reference.target) == ("cover", None)
    assert "# target: height" in (tmp_path / "recipe.yaml").read_text()
