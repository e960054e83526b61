"""What a published map shows, and what it leaves as nodata."""

import json
from pathlib import Path

import geopandas as gpd
import numpy as np
import pytest
import shapely

import quadrat
from quadrat.core.errors import SourceError
from quadrat.inference import unmapped
from quadrat.sampling import pixel_unit
from quadrat_flows.cli.summary import print_summary
from testkit.rasters import make_grid, write_raster
from tests.sites import read_map

GRID = make_grid(80, 80)
TRUTH = np.add.outer(np.arange(80) // 10, np.arange(80) // 10) % 2
CENTRES = [(row, col) for row in range(5, 80, 10) for col in range(5, 80, 10)]
# UTM's scale on its central meridian is 0.9996.
PIXEL_HECTARES = 0.01 / 0.9996**2


def make_image(seed=0):
    noise = np.random.default_rng(seed).normal(0, 0.01, (2, 80, 80))
    return (np.array([[0.1, 0.1], [0.2, 0.5]])[:, TRUTH] + noise).astype(np.float32)


def write_plots(path, centres=CENTRES, labels=None):
    boxes = [shapely.Point(GRID.transform * (col, row)).buffer(20, cap_style="square") for row, col in centres]
    labels = ["ab"[TRUTH[centre]] for centre in centres] if labels is None else labels
    gpd.GeoDataFrame({"cover": labels}, geometry=boxes, crs=str(GRID.crs)).to_file(path)


def run_recipe(directory, image, **settings):
    write_raster(directory / "image.tif", image, GRID, ["red", "nir"][: len(image)])
    recipe = {
        "name": "site",
        "sources": {"img": "image.tif"},
        "reference": {"path": "plots.gpkg", "label": "cover"},
        "classifiers": ["lda"],
        "validation": {"repeats": 4, "audit": False},
    }
    (directory / "recipe.yaml").write_text(json.dumps(recipe | settings))
    return quadrat.run(directory / "recipe.yaml", workers=1)


def read_map_entry(run):
    return json.loads(Path(run, "maps.json").read_text())["maps"][0]


def read_polygons(directory, run):
    return gpd.read_file(next(directory.glob(f"out*/site/{run.id}/polygons.gpkg")))


def assert_unmapped_pixels(run, **expected_counts):
    expected = {cause: count * PIXEL_HECTARES for cause, count in expected_counts.items()}
    assert read_map_entry(run)["unmapped_hectares"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("tile_size", "block_size"), [(512, 1024), (16, 8)])
def test_unmapped_area_is_reported_by_cause(tmp_path, monkeypatch, capsys, tile_size, block_size):
    monkeypatch.setattr(pixel_unit, "MAX_TILE_SIZE", tile_size)
    monkeypatch.setattr(unmapped, "BLOCK_SIZE", block_size)
    image = make_image()
    image[0, 50:55] = 9
    image[:, 55:62] = np.nan
    image[1, 62:] = np.nan
    write_plots(tmp_path / "plots.gpkg", CENTRES[:40])
    corner = shapely.box(*GRID.transform * (40, 80), *GRID.transform * (80, 45))
    gpd.GeoSeries([GRID.extent.geom - corner], crs=str(GRID.crs)).to_file(tmp_path / "area.gpkg")
    run = run_recipe(tmp_path, image, area="area.gpkg", mask="img.red < 5", map={"majority_filter": 3})

    expected = TRUTH + 1
    expected[50:] = expected[45:, 40:] = 0
    assert np.array_equal(read_map(run) > 0, expected > 0)
    assert_unmapped_pixels(run, area=35 * 40, mask=5 * 40, no_data=7 * 40, gap=18 * 40)
    assert any("7.21 ha" in note and "img.nir" in note for note in run.accuracy["notes"])
    print_summary(run)
    for text in (capsys.readouterr().out, Path(run, "report.html").read_text()):
        assert "2.80 ha under cloud or without data" in " ".join(text.split())


def test_a_gap_that_the_plots_have_is_mapped(tmp_path):
    image = make_image()
    image[0, 50:] = np.nan
    write_plots(tmp_path / "plots.gpkg")
    run = run_recipe(tmp_path, image)
    np.testing.assert_array_equal(read_map(run), TRUTH + 1)
    assert_unmapped_pixels(run, area=0, mask=0, no_data=0, gap=0)


def test_unmapped_polygons_are_reported_by_cause(tmp_path):
    image = make_image()
    image[0, :10, :10] = 9
    image[:, :10, 10:30] = np.nan
    image[1, 70:, :30] = np.nan
    write_plots(tmp_path / "plots.gpkg", CENTRES[:48])
    write_plots(tmp_path / "test.gpkg", CENTRES[48:])
    validation = {"reference": {"path": "test.gpkg", "label": "cover"}, "audit": False}
    run = run_recipe(tmp_path, image, unit="polygon", statistics="mean", mask="img.red < 5", validation=validation)
    assert_unmapped_pixels(run, area=0, mask=16, no_data=2 * 16, gap=3 * 16)
    polygons = read_polygons(tmp_path, run)
    assert polygons["mapped"].isna().sum() == polygons["agreement"].isna().sum() == 6
    assert (polygons["mapped"] == polygons["label"]).sum() == (read_map(run) > 0).sum() / 16 == 58


@pytest.mark.parametrize(
    "settings",
    [
        {"validation": {"repeats": 12, "audit": False}},
        {"map": {"method": "refit"}},
        {"validation": {"reference": {"path": "test.gpkg", "label": "cover"}, "audit": False}},
    ],
    ids=["vote", "refit", "validation_file"],
)
def test_the_polygon_map_of_noise_does_not_repeat_its_labels(tmp_path, settings):
    rng = np.random.default_rng(0)
    labels = rng.choice(list("abcd"), 64)
    write_plots(tmp_path / "plots.gpkg", CENTRES[:56], labels[:56])
    write_plots(tmp_path / "test.gpkg", CENTRES[56:], labels[56:])
    forest = {"name": "random_forest", "params": {"n_estimators": 5, "bootstrap": False}}
    image = rng.random((2, 80, 80), np.float32)
    polygons = read_polygons(tmp_path, run_recipe(tmp_path, image, unit="polygon", classifiers=[forest], **settings))
    assert polygons["mapped"].notna().all()
    # Chance is 0.25, with a standard error of 0.06. A model that trained on a polygon always repeats its label.
    assert (polygons["mapped"] == polygons["label"]).mean() < 0.45


def test_applied_models_use_shares_of_values_that_have_disappeared(tmp_path):
    cover = np.uint8(TRUTH + 1)[None]
    cover[0, 5::10, 5::20] = 3
    write_plots(tmp_path / "plots.gpkg")
    settings = {"unit": "polygon", "statistics": "shares"}
    first_run = run_recipe(tmp_path, cover, **settings)
    run = run_recipe(
        tmp_path, np.uint8(TRUTH + 1)[None], monitor={"method": "apply", "run": str(first_run)}, **settings
    )
    polygons = read_polygons(tmp_path, run)
    assert polygons["mapped"].tolist() == polygons["label"].tolist()


@pytest.mark.integration
@pytest.mark.parametrize("unit", ["pixel", "polygon"])
def test_applied_models_keep_their_ties_and_voters_on_noise(tmp_path, unit):
    rng = np.random.default_rng(0)
    labels = rng.choice(list("abcd"), 64)
    write_plots(tmp_path / "plots.gpkg", labels=labels)
    image = rng.random((2, 80, 80), np.float32)
    first_run = run_recipe(tmp_path, image, unit=unit)
    write_plots(tmp_path / "plots.gpkg", CENTRES[::-1], labels[::-1])
    run = run_recipe(tmp_path, image, unit=unit, name="applied", monitor={"method": "apply", "run": str(first_run)})
    for name in ("map.tif", "agreement.tif"):
        np.testing.assert_array_equal(read_map(run, name), read_map(first_run, name))


@pytest.mark.integration
def test_applied_models_leave_a_new_gap_as_nodata(tmp_path):
    write_plots(tmp_path / "plots.gpkg")
    monitor = {"method": "apply", "run": str(run_recipe(tmp_path, make_image()))}
    image = make_image(seed=1)
    image[1, 50:] = np.nan
    assert_unmapped_pixels(run_recipe(tmp_path, image, monitor=monitor), area=0, mask=0, no_data=0, gap=30 * 80)
    image[0, :50] = np.nan
    with pytest.raises(SourceError, match="Nothing can be mapped"):
        run_recipe(tmp_path, image, monitor=monitor)
