"""Predictions from catalogues, of polygons and quantities, and of a real site."""

import shutil

import geopandas as gpd
import numpy as np
import pytest
import rasterio
import rasterio.features
from odc.geo.geobox import GeoBox
from sklearn.linear_model import Ridge

import quadrat
from quadrat.core.errors import RecipeError
from testkit.rasters import write_raster
from tests.sites import GRID, LABELS, TRUE_CLASSES, read_map, write_image, write_small_site

pytestmark = pytest.mark.integration

SMALL_STUDY = {"features": {}, "scenarios": None, "validation": {"repeats": 2, "audit": False}}


def test_a_catalogue_is_mapped_on_the_area_of_the_deleted_plots_and_on_other_dates(tmp_path):
    source = {"catalog": "catalog/catalog.json", "collection": "air", "dates": "2023"}
    recipe = write_small_site(tmp_path, sources={"img": source}, **SMALL_STUDY)
    write_image(tmp_path / "later.tif", seed=1)
    for name, date in (("image.tif", "2023-06-01"), ("later.tif", "2024-06-01")):
        quadrat.ingest([str(tmp_path / name)], str(tmp_path / "catalog"), "air", date)
    run = quadrat.run(recipe)
    (tmp_path / "plots.gpkg").unlink()
    assert run.reader.grid.shape != GRID.shape
    np.testing.assert_array_equal(read_map(quadrat.predict(run)), read_map(run))

    later = quadrat.predict(run, start="2024-01-01", end="2024-12-31")
    assert (later.reader.grid, later.reader.period) == (run.reader.grid, "2024-01-01/2024-12-31")
    assert 0.7 < (read_map(later) == read_map(run)).mean() < 1


def test_polygon_models_classify_another_layer(tmp_path):
    run = quadrat.run(write_small_site(tmp_path, unit="polygon", **SMALL_STUDY))
    parcels = gpd.read_file(tmp_path / "plots.gpkg")
    (tmp_path / "plots.gpkg").unlink()
    with pytest.raises(RecipeError, match=r"objects\.path"):
        quadrat.predict(run)
    parcels = parcels.set_geometry(parcels.translate(60, 60))
    prediction = quadrat.predict(run, changes={"objects": parcels})
    polygons = gpd.read_file(f"{prediction.private_directory}/polygons.gpkg")
    assert polygons["mapped"].tolist() == parcels["cover"].tolist()


def test_a_regressor_object_reproduces_its_values_and_intervals(tmp_path):
    recipe = write_small_site(tmp_path, reference={"path": "plots.gpkg", "target": "height"}, **SMALL_STUDY)
    plots = gpd.read_file(tmp_path / "plots.gpkg")
    plots["height"] = plots["cover"].map(dict(zip(LABELS, (10, 20, 0), strict=True))) + np.linspace(0, 1, len(plots))
    run = quadrat.run(recipe, reference=plots, classifiers=Ridge(1e-3))
    prediction = quadrat.predict(run)
    for name in ("map", "interval"):
        np.testing.assert_array_equal(prediction.open_map(name), run.open_map(name))
    assert np.nanmean(prediction.open_map().values[TRUE_CLASSES == 1]) > 15
    assert prediction.accuracy["map_accuracy"]["rmse"]["mean"] is None
    assert quadrat.load_samples(recipe, reference=plots, classifiers=Ridge()).y.max() == plots["height"].max()


def test_models_from_the_west_of_a_site_map_its_east(data, tmp_path):
    site, halves = data / "lem_cbers", {"west": slice(260), "east": slice(260, None)}
    for path in sorted(site.glob("cbers_*.tif")):
        with rasterio.open(path) as scene:
            grid, values = GeoBox(scene.shape, scene.transform, scene.crs.to_wkt()), scene.read()
        for name, columns in halves.items():
            (tmp_path / name).mkdir(exist_ok=True)
            write_raster(
                tmp_path / name / path.name, values[..., columns], grid[:, columns], ["NDVI", "EVI"], nodata=-9999
            )
    shutil.copy(site / "fields.gpkg", tmp_path / "west")
    run = quadrat.run(
        {
            "name": "crops",
            "sources": {"cbers": {"path": tmp_path / "west/*.tif", "per": "date"}},
            "reference": {"path": tmp_path / "west/fields.gpkg", "label": "label"},
            "classifiers": ["lda"],
            "validation": {"repeats": 5, "audit": False},
            "output": tmp_path / "out",
        }
    )
    for name in ("west", ".quadrat"):
        shutil.rmtree(tmp_path / name)

    classes = quadrat.predict(run, changes={"sources.cbers.path": tmp_path / "east/*.tif"}).open_map()
    fields = gpd.read_file(site / "fields.gpkg").dropna(subset="label").to_crs(grid.crs.wkt)
    codes = fields["label"].map(dict(zip(classes.labels, classes.codes, strict=True))).fillna(255)
    truth = rasterio.features.rasterize(zip(fields.geometry, codes, strict=True), grid.shape, transform=grid.transform)
    expected = truth[:, halves["east"]]
    accuracy = (classes.values == expected)[expected > 0].mean()
    majority_fraction = np.unique_counts(expected[expected > 0]).counts.max() / (expected > 0).sum()
    assert classes.odc.geobox.transform == grid[:, halves["east"]].transform
    assert accuracy > 2 * majority_fraction
