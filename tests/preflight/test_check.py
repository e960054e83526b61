import re

import numpy as np
import pyproj
import pytest
import rasterio
from click.testing import CliRunner

from quadrat.core.errors import QuadratError
from quadrat.execution.runner import ThreadRunner
from quadrat.preflight.report import check_recipe
from quadrat.recipe.catalogs import CatalogSettings
from quadrat.recipe.loading import load_recipe
from quadrat.sources.catalog import open_catalog
from quadrat.sources.ingest import ingest
from quadrat.storage.store import open_store
from quadrat.workflows.run import run_study
from quadrat_flows.cli import main
from testkit.rasters import write_raster
from tests.scaffold.dates import write_dated_image
from tests.sites import GRID, TRUE_CLASSES, write_small_site

COSTLY_FEATURES = {"emp": {"op": "profile", "of": "img.nir"}, "pcs": {"op": "pca", "of": "emp", "components": 2}}
TEXTURE = {"op": "texture", "of": "img.nir", "window": [3, 5]}
SEMIVARIOGRAM_SELECTION = {"of": "all", "method": "window", "rule": "semivariogram"}
WITH_SHARES = {
    "unit": "polygon",
    "statistics": ["max", "shares"],
    "features.high": {"op": "expression", "formulas": "img.nir > 0.3"},
}


def run_check(recipe, *options):
    result = CliRunner().invoke(main, ["check", str(recipe), *options], catch_exceptions=False)
    return result.exit_code, result.output


def get_section_rows(recipe, title):
    result = check_recipe(load_recipe(recipe), ThreadRunner(1))
    return {row[0]: row[1:] for section in result.sections if section.title == title for row in section.rows}


def test_check_describes_inputs_and_writes_nothing(tmp_path):
    recipe = write_small_site(tmp_path)
    before = set(tmp_path.rglob("*"))
    code, text = run_check(recipe)
    assert code == 0
    for expected in ("280 x 200 pixels of 10 m", "2 bands: red, nir", "35 of 35 plots", "Download: none"):
        assert expected in text
    assert set(tmp_path.rglob("*")) == before


def test_class_pixel_counts_respect_the_mask(tmp_path):
    rows, cols = np.indices(TRUE_CLASSES.shape) % 40 + 0.5
    in_plot = np.hypot(rows - 20, cols - 20) < 4.5
    write_raster(tmp_path / "half.tif", (cols < 20).astype("uint8"), GRID)
    recipe = write_small_site(tmp_path, sources={"img": "image.tif", "half": "half.tif"}, mask="half > 0")
    counts = [int(row[2]) for row in get_section_rows(recipe, "Reference").values()]
    assert counts == np.bincount(TRUE_CLASSES[in_plot & (cols < 20)]).tolist()


def test_band_counts_are_inferred_without_pixels(tmp_path):
    features = COSTLY_FEATURES | {"tex": {"op": "texture", "of": "pcs", "window": [3, 5]}}
    recipe = write_small_site(
        tmp_path, features=features, scenarios={"a": ["emp", "img.red"], "b": ["tex", "pcs", "pcs.pc1"]}
    )
    assert {name: row[0] for name, row in get_section_rows(recipe, "Scenarios").items()} == {"a": "11", "b": "34"}


def test_suggested_shift_aligns_the_sources(tmp_path):
    values = np.random.default_rng(0).random((50, 70)).repeat(4, 0).repeat(4, 1).astype("float32")
    write_raster(tmp_path / "a.tif", values, GRID)
    write_raster(tmp_path / "b.tif", np.roll(values, (2, 3), (0, 1)), GRID)
    recipe = write_small_site(tmp_path, sources={"a": "a.tif", "b": "b.tif"}, features={}, scenarios=None)
    line = re.search(r"shift: (\[.*\])", run_check(recipe)[1])[1]
    assert [float(metres) for metres in line.strip("[]").split(",")] == pytest.approx([-30, 20], abs=0.5)
    assert "b matches a" in run_check(recipe, "--set", f"sources.b.shift={line}")[1]


@pytest.mark.parametrize(("names", "is_advised"), [(["red", "nir"], False), (["height", "cover"], True)])
def test_one_pixel_shift_between_dates_is_tolerated(tmp_path, names, is_advised):
    values = np.random.default_rng(0).random((2, *GRID.shape), "float32")
    write_raster(tmp_path / "a.tif", values, GRID, ["red", "nir"])
    write_raster(tmp_path / "b.tif", np.roll(values, 1, 1), GRID, names)
    text = run_check(write_small_site(tmp_path, sources={"a": "a.tif", "b": "b.tif"}, features={}, scenarios=None))[1]
    assert ("shift: [" in text, "usual between dates" in text) == (is_advised, not is_advised)


def get_cloud_percentages(recipe):
    sections = check_recipe(load_recipe(recipe), ThreadRunner(1)).sections
    return {
        section.title[7:]: note.split()[0] for section in sections for note in section.notes if "like cloud" in note
    }


@pytest.mark.parametrize(
    ("scale", "names", "cloudy"),
    [
        (1, ["cloudy"], {"cloudy": "40%"}),
        (1, ["cloudy", "green", "bare"], {"cloudy": "40%"}),
        (10_000, ["cloudy", "green", "bare"], {"cloudy": "40%"}),
        (10_000, ["bare"], {}),
    ],
)
def test_cloud_detection_excludes_bare_soil(tmp_path, scale, names, cloudy):
    for name in names:
        write_dated_image(tmp_path / f"{name}.tif", name, scale)
    sources = {name: f"{name}.tif" for name in names}
    assert get_cloud_percentages(write_small_site(tmp_path, sources=sources, features={}, scenarios=None)) == cloudy


def test_the_cloudy_dates_of_a_real_series_are_those_of_its_cloud_mask(data, tmp_path):
    files = {f"d{file.stem[-5:].replace('-', '')}": file for file in sorted(data.glob("slovenia_s2/s2_*.tif"))}
    with rasterio.open(data / "slovenia_s2/cloudmask_68dates.tif") as masks:
        cloudy = [name for band_index, name in enumerate(files, 1) if masks.read(band_index).mean() > 0.5]
    assert (
        list(get_cloud_percentages({"name": "site", "sources": files, "output": tmp_path}))
        == cloudy
        == ["d0731", "d0820"]
    )


def test_a_common_name_that_the_file_lacks_points_to_sensor(tmp_path):
    write_raster(tmp_path / "s2.tif", np.ones((2, *GRID.shape), "float32"), GRID, ["B04", "B08"])
    recipe = write_small_site(tmp_path, sources={"img": {"path": "s2.tif", "bands": ["red", "nir"]}})
    assert "set `sensor`" in " ".join(run_check(recipe)[1].split())
    assert "665 to 842 nm: red, nir" in run_check(recipe, "--set", "sources.img.sensor=sentinel_2")[1]


def test_all_errors_are_reported_together(tmp_path):
    recipe = write_small_site(
        tmp_path,
        sources={"img": "image.tif", "lost": "lost.tif"},
        reference={"path": "plots.gpkg", "label": "cuver"},
        features=COSTLY_FEATURES | {"vi": {"op": "indices", "of": "img", "names": "NDVJJ"}},
        scenarios={"a": ["lost", "vi", "pcs.pc3"]},
        output="image.tif/out",
    )
    code, text = run_check(recipe)
    assert code == 2
    for expected in (
        "6 problems",
        "lost.tif",
        "cuver",
        "In 'vi': There is no index",
        "no band 'pc3'",
        "`output`",
        "`cache`",
    ):
        assert expected in text, text
    assert "2 bands: red, nir" in text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"features.late": {"op": "texture", "of": "emp.img_nir_openin_2"}}, "Did you mean 'img_nir_opening_2'"),
        ({"features.late": {"op": "expression", "formulas": "pcs.pc3 * 2"}}, "pc3"),
        ({"features.late": {"op": "lidar", "of": "img"}}, "LAS or LAZ"),
        ({"mask": "pcs.height > 2"}, "height"),
        ({"selection.few": {"of": "all", "keep": "img.nor"}}, "In 'few': .* Did you mean 'img.nir'"),
        ({"scenarios": {"a": "img", "b": "pcs"}, "selection.few": {"of": "a", "keep": "pcs"}}, "scenario a lacks"),
        ({"selection.few": {"of": "all", "keep": ["img", "emp", "pcs"]}}, "none is left"),
        ({"scenarios": "auto", "selection.few": {"of": "auto", "keep": "imgg"}}, "Did you mean 'img'"),
        ({"selection.few": {"of": "all", "method": "best_measure"}}, "op: texture"),
        ({"features.t": TEXTURE | {"window": 5}, "selection.few": {"of": "all", "method": "window"}}, "has only 5"),
        ({"features.t": TEXTURE, "selection.few": SEMIVARIOGRAM_SELECTION, "unit": "polygon"}, "need unit: pixel"),
        (
            {"features.t": TEXTURE, "selection.few": SEMIVARIOGRAM_SELECTION, "scenarios": {"all": ["t", "img.red"]}},
            "img_nir",
        ),
        ({"selection.few": {"of": "all", "run": "nowhere"}}, "not a published run"),
        ({"monitor.run": "nowhere"}, "not a published run"),
        ({"output": "image.tif/out"}, "image.tif"),
        ({"grid.resolution": 0.001}, "over the limit"),
    ],
)
def test_run_rejects_invalid_recipe_before_reading_pixels(tmp_path, changes, message):
    recipe, steps = load_recipe(write_small_site(tmp_path, features=COSTLY_FEATURES, scenarios=None), changes), set()
    with pytest.raises(QuadratError, match=message):
        run_study(recipe, ThreadRunner(1, lambda name, done, total: steps.add(name)))
    assert steps <= {"Read the reference", "Open img"}
    assert {file.name for file in tmp_path.iterdir()} - {".quadrat"} == {"image.tif", "plots.gpkg", "recipe.yaml"}
    assert {path.name for path in tmp_path.glob(".quadrat/*/*")} <= {"hashes"}
    with pytest.raises(QuadratError, match=message):
        check_recipe(recipe, ThreadRunner(1)).error_collector.raise_errors()


@pytest.mark.parametrize(
    ("bands", "changes", "expected"),
    [
        (["img.nir"], {}, None),
        (["img.nir", "hs.b9"], {}, "scenario all lacks: hs.b9"),
        (["img.nir"], {"selection.few.name": "leen"}, "Did you mean 'lean'"),
        (["img.nir"], {"unit": "polygon"}, "lacks: img.nir"),
        (["img.nir.max", "high.value.share_1"], WITH_SHARES, None),
        (["pcs.pc12"], {"features.pcs": {"op": "pca", "of": "img", "components": "kaiser"}}, None),
        (["auto_img_mnf.mnf1"], {"scenarios": "auto", "selection.few.of": "auto"}, None),
    ],
)
def test_reused_bands_are_validated_unless_data_dependent(tmp_path, bands, changes, expected):
    baseline_store = open_store(tmp_path / "earlier")
    baseline_store.write_json("item.json", {"id": "earlier", "collection": "site", "properties": {}})
    baseline_store.write_json("selection.json", {"lean": {"lda": {"bands": bands}}})
    recipe = write_small_site(tmp_path, scenarios=None, selection={"few": {"of": "all", "run": "earlier"}})
    errors = check_recipe(load_recipe(recipe, changes), ThreadRunner(1)).error_collector.errors
    assert [expected in text for text in errors] == [True] * bool(expected)


def test_data_dependent_band_is_accepted(tmp_path):
    features = {"tex": {"op": "texture", "of": "img", "pick": "highest_entropy"}}
    assert run_check(write_small_site(tmp_path, features=features, scenarios={"a": "tex.img_nir_mean_3"}))[0] == 0


@pytest.mark.parametrize(
    "change", ["unit=polygon", "scenarios=auto", "map=no", "selection.few={of: textured, keep: img}"]
)
def test_cost_is_estimated_for_recipe_variants(tmp_path, change):
    code, text = run_check(write_small_site(tmp_path), "--set", change)
    assert (code, "Time: about" in text) == (0, True)


def test_only_public_catalog_requires_an_area(tmp_path):
    write_small_site(tmp_path)
    ingest([tmp_path / "image.tif"], tmp_path / "uploads", "flights", "2020-06-01")
    recipe = write_small_site(tmp_path, sources={"img": {"catalog": "uploads"}}, reference=None)
    assert "280 x 200 pixels" in run_check(recipe)[1]
    with pytest.raises(QuadratError, match="needs an area to search"):
        open_catalog("img", CatalogSettings(catalog="usgs"), None, None)


@pytest.mark.integration
def test_bucket_probe_detects_missing_bucket_and_leaves_no_file(tmp_path, bucket):
    recipe = write_small_site(tmp_path, cache="cache", private_output=f"{bucket}/private")
    assert run_check(recipe, "--set", f"output={bucket}/maps")[0] == 0
    assert open_store(bucket).list_names() == []
    code, text = run_check(recipe, "--set", "output=s3://quadrat-no-such-bucket/maps")
    assert (code, "quadrat-no-such-bucket" in text) == (2, True)


def test_reported_area_is_geodesic_in_any_crs(tmp_path):
    true_hectares = abs(pyproj.Geod(ellps="WGS84").geometry_area_perimeter(GRID.geographic_extent.geom)[0]) / 1e4
    _, text = run_check(write_small_site(tmp_path, grid={"crs": "EPSG:3857"}))
    assert float(re.search(r"The area is ([\d.]+) ha", text)[1]) == pytest.approx(true_hectares, abs=0.2)
    assert f"{true_hectares:.1f} ha" in run_check(write_small_site(tmp_path))[1]


def test_check_reports_nodata_fraction_of_one_band(tmp_path):
    values = np.ones((2, *TRUE_CLASSES.shape), "float32")
    values[1, :, ::4] = np.nan
    write_raster(tmp_path / "soil.tif", values, GRID)
    recipe = write_small_site(
        tmp_path, sources={"img": "image.tif", "soil": "soil.tif"}, scenarios={"all": ["img", "soil"]}
    )
    sections = check_recipe(load_recipe(recipe), ThreadRunner(1)).sections
    notes = {section.title: " ".join(section.notes) for section in sections}
    assert "nodata in b2 (25%)." in notes["Source soil"]
    assert "nodata" not in notes["Source img"]
