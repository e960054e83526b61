import shutil
from datetime import date

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from click.testing import CliRunner
from odc.geo.geom import box

from quadrat.execution.runner import ThreadRunner
from quadrat.preflight.report import check_recipe
from quadrat.recipe.loading import load_recipe
from quadrat.scaffold.catalogs import build_public_source
from quadrat.sources.ingest import ingest
from quadrat_flows.cli import main
from testkit.rasters import write_raster
from tests.scaffold.dates import write_dated_image
from tests.sites import GRID, TRUE_CLASSES, write_image, write_plots


@pytest.fixture
def site(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    monkeypatch.chdir(tmp_path / "site")
    write_plots("plots.gpkg")
    return tmp_path / "site"


def run_init(*arguments):
    return CliRunner().invoke(main, ["init", *arguments], catch_exceptions=False)


def load_checked_recipe(file="recipe.yaml"):
    """Validate the recipe with `check_recipe`, and return it with the description of each source."""
    recipe = load_recipe(file)
    check_result = check_recipe(recipe, ThreadRunner(1))
    check_result.error_collector.raise_errors()
    return recipe, {
        section.title[7:]: " ".join(section.lines)
        for section in check_result.sections
        if section.title.startswith("Source")
    }


def generate_noise(bands, grid=GRID):
    return np.random.default_rng(bands).integers(1, 900, (bands, *grid.shape), dtype="uint16")


def test_files_are_grouped_by_tile_band_date_and_type(site):
    for name, half in (("west", GRID[:, :140]), ("east", GRID[:, 140:])):
        write_raster(f"flight_{name}.tif", generate_noise(40, half), half)
        for day in ("2020-05-01", "2020-08-01"):
            write_raster(f"photo_{day}_{name}.tif", generate_noise(3, half), half)
    for name in ("T33_B04_10m", "T33_B08_10m", "parkDTM", "park_chm", "cloud_mask"):
        write_raster(f"{name}.tif", generate_noise(1), GRID)
    (site / "bands.csv").write_text("band;nm\n" + "".join(f"{index + 1};{400 + 12 * index},5\n" for index in range(40)))
    (site / "broken.tif").write_text("not a raster")
    assert "Skipped" in run_init().output
    recipe, sources = load_checked_recipe()
    assert list(sources) == ["flight", "photo_2020_05_01", "photo_2020_08_01", "t33_b", "park_chm", "parkdtm"]
    assert all("2 files" in sources[name] for name in list(sources)[:4])
    assert "40 bands, 400 to 868 nm" in sources["flight"]
    assert "2 bands: B04, B08" in sources["t33_b"]
    assert {(feature.op, feature.of[0]) for feature in recipe.features.values()} >= {
        ("mnf", "flight"),
        ("terrain", "parkdtm"),
    }


def test_series_gets_a_single_date_scenario_and_excludes_overcast_dates(site):
    for month, surface in enumerate(("overcast", "cloudy", "green", "bare"), 5):
        write_dated_image(f"s2_2020-0{month}-01.tif", surface)
    assert "s2_2020_05_01 (not used)" in run_init().output
    scenarios = load_checked_recipe()[0].scenarios
    assert scenarios["one date"] == ("s2_2020_07_01",)
    assert set(scenarios["spectral"]) == {"s2_2020_06_01", "s2_2020_07_01", "s2_2020_08_01"}


def test_representative_date_of_a_stack_has_no_clouds_or_gaps(site):
    ndvi = TRUE_CLASSES / 4 + np.random.default_rng(0).normal(0, 0.02, (5, *TRUE_CLASSES.shape))
    ndvi[0], ndvi[1, ::2], ndvi[2, :, ::2] = generate_noise(1)[0] / 900, np.nan, np.nan
    write_raster("ndvi.tif", ndvi.astype("float32"), GRID, [f"2020-0{month}-01" for month in range(1, 6)])
    run_init()
    assert load_checked_recipe()[0].scenarios["one date"] in (("ndvi.2020-04-01",), ("ndvi.2020-05-01",))


@pytest.mark.parametrize(("side", "has_texture"), [(200, True), (20, False)])
def test_texture_is_proposed_only_if_the_spatial_buffer_is_feasible(site, side, has_texture):
    write_image("image.tif")
    cells = np.argwhere(np.ones((8, 8)))
    x, y = 500_200 + side * cells[:, 0], 5_799_700 - side * cells[:, 1]
    covers = {"cover": np.array(["a", "b"])[cells.sum(axis=1) % 2]}
    gpd.GeoDataFrame(covers, geometry=shapely.box(x, y, x + 20, y + 20), crs=32633).to_file("plots.gpkg")
    run_init()
    recipe = load_checked_recipe()[0]
    assert ("texture" in recipe.features, "one date" in recipe.scenarios) == (has_texture, False)
    assert recipe.map.preserve_edges and (not has_texture or recipe.features["texture"].adaptive)
    notes = [note for section in check_recipe(recipe, ThreadRunner(1)).sections for note in section.notes]
    assert not any("optimistic" in note for note in notes)


@pytest.mark.parametrize("name", ["no", "a: b # c", "ąę [1], {x}", "*&!'\"", "2020", "~line\nbreak"])
def test_special_characters_are_quoted_and_paths_are_relative(site, name):
    file = name.replace("\n", " ")
    write_image(site / f"{file}.tif")
    plots = gpd.read_file("plots.gpkg").rename(columns={"cover": name})
    plots.assign(**{name: plots[name] + "\nunit: polygon"}).to_parquet("plots.parquet")
    (site / "plots.gpkg").unlink()
    assert run_init("--to", "recipes/first.yaml").exit_code == 0
    recipe, _ = load_checked_recipe(shutil.copytree(site, site.with_name("moved")) / "recipes/first.yaml")
    assert (recipe.reference.label, recipe.unit) == (name, "pixel")
    assert [source.path for source in recipe.sources.values()] == [(str(site.with_name("moved") / f"{file}.tif"),)]


def test_label_and_group_columns_are_detected(site):
    write_image("image.tif")
    plots = gpd.read_file("plots.gpkg").sort_values("cover")
    indices = np.arange(len(plots))
    other_columns = {"observer": np.where(indices % 2, "A", "B"), "height": indices % 4 / 3, "tree_id": indices // 2}
    other_columns["soil"] = np.where(indices % 2, "sand", "peat")
    table = plots.assign(**other_columns, x=plots.centroid.x, y=plots.centroid.y).drop(columns="geometry")
    table[[*other_columns, "cover", "x", "y"]].to_csv("trees.csv", sep=";", index=False)
    run_init("*.tif", "trees.csv")
    reference = load_checked_recipe()[0].reference
    assert (reference.label, reference.group, reference.crs) == ("cover", "tree_id", "EPSG:32633")
    assert "other candidate columns: soil\n" in (site / "recipe.yaml").read_text()


@pytest.fixture
def table(site):
    """The plots as a table in degrees. Replaces plots.gpkg, and writes an image."""
    write_image("image.tif")
    plots = gpd.read_file("plots.gpkg")
    (site / "plots.gpkg").unlink()
    centres = plots.centroid.to_crs(4326)
    return pd.DataFrame({"cover": plots["cover"], "longitude": centres.x, "latitude": centres.y})


def test_plot_sheet_is_detected_and_parsed_as_in_a_run(site, table):
    table.loc[:3, "cover"] = ["NA", "NA", "Water", "FOREST"]
    with pd.ExcelWriter("field.xlsx") as workbook:
        pd.DataFrame({"Read me": ["Surveyed in June"]}).to_excel(workbook, sheet_name="Notes", index=False)
        table.to_excel(workbook, sheet_name="Plots", index=False)
    assert "Skipped" not in run_init().output
    assert load_checked_recipe()[0].reference.layer == "Plots"
    assert "# 3 classes" in (site / "recipe.yaml").read_text()


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda table: table.assign(latitude=["about 52", *table["latitude"][1:]]), "'about 52' is not a number"),
        (lambda table: table.set_axis(["cover", "E", "N"], axis=1), "no columns named like x and y"),
        (lambda table: table.assign(point=table.index + 1, pixel="r1c1", run="run-1"), "is a check sample"),
        (lambda table: table.assign(cover="", tree_id=table.index // 2, observer=table["cover"]), "No plots with"),
    ],
)
def test_table_without_classes_is_reported(table, corrupt, message):
    corrupt(table).to_csv("plots.csv", index=False)
    output = run_init().output
    assert "No plots with classes" in output
    assert message in output


@pytest.mark.parametrize("name", ["old.gpkg", "old.zip", "old.xlsx"])
def test_corrupt_file_is_skipped_and_reported(site, name):
    write_image("image.tif")
    (site / name).write_bytes(b"PK\x03\x04 cut short")
    assert f"Skipped: Cannot read {site / name}" in run_init().output
    assert load_checked_recipe()[0].reference.label == "cover"


def test_an_ingested_catalogue_is_a_source(site, tmp_path):
    write_image(tmp_path / "image.tif")
    ingest([tmp_path / "image.tif"], site / "uploads", "flights", "2020-06-01")
    run_init()
    recipe, sources = load_checked_recipe()
    assert list(sources) == ["flights"]
    assert recipe.sources["flights"].catalog == str(site / "uploads/catalog.json")


def test_plots_alone_get_sentinel_2_of_their_last_summer(site):
    run_init()
    assert load_recipe("recipe.yaml").sources["s2"].catalog == "earth-search"
    summers = [
        build_public_source(box(15, y, 16, y + 1, "EPSG:4326"), date(2024, 7, 1)).settings["dates"] for y in (50, -40)
    ]
    assert summers == ["2023-06/2023-08", "2023-12/2024-02"]


def test_init_never_overwrites_and_writes_nothing_without_input_files(site):
    (site / "recipe.yaml").write_text("mine")
    (site / "empty").mkdir()
    results = [run_init(), run_init("empty", "--to", "a.yaml"), run_init("lost/*.tif", "--to", "a.yaml")]
    assert [result.exit_code for result in results] == [2, 2, 2]
    assert (site / "recipe.yaml").read_text() == "mine"
    assert not (site / "a.yaml").exists()
