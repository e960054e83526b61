"""`quadrat init`, then `quadrat run`, on deliveries as they arrive."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from quadrat.recipe.loading import load_recipe
from quadrat.scaffold import scaffold_recipe
from quadrat_flows.cli import main
from tests.sites import read_map
from tests.sources.files import deliveries
from tests.sources.files.deliveries import DELIVERIES, get_classes, get_cloud_mask, write_delivery, write_file

# The default classifier, repeats and label audit would take several times as long, and read the same pixels.
QUICK_SETTINGS = ("--set", "classifiers=[lda]", "--set", "validation.audit=false", "--repeats", "2", "--workers", "1")


def generate_recipe(directory):
    summary = scaffold_recipe([str(directory)], directory / "recipe.yaml")
    return load_recipe(directory / "recipe.yaml"), "\n".join(summary)


def init_and_run():
    """Return the directory of the run."""
    for arguments in (["init"], ["run", *QUICK_SETTINGS]):
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
    return Path(result.stdout.splitlines()[-1])


@pytest.mark.integration
@pytest.mark.parametrize("is_archive", [False, True])
@pytest.mark.parametrize("name", DELIVERIES)
def test_a_delivery_is_mapped_by_the_unedited_recipe(tmp_path, monkeypatch, name, is_archive):
    monkeypatch.chdir(tmp_path)
    write_delivery(name, tmp_path, is_archive)
    deliveries.write_plots("plots.gpkg")
    classes = read_map(init_and_run())
    expected_sources = {"pix4d": 2, "odm": 3}.get(name, 1)
    assert len(load_recipe("recipe.yaml").sources) == expected_sources
    resolution = DELIVERIES[name][1]
    is_cloud = get_cloud_mask(resolution, 60 * (name in ("sentinel_2_l2a", "landsat_l2", "landsat_l1", "hls")))
    assert not classes[is_cloud].any()
    assert np.mean(classes[~is_cloud] == get_classes(resolution)[~is_cloud] + 1) > 0.9


@pytest.mark.integration
def test_neon_with_a_duplicate_tile_is_mapped_by_the_unedited_recipe(data, tmp_path, monkeypatch):
    site = tmp_path / "neon"
    shutil.copytree(data / "neon_mlbs", site, ignore=shutil.ignore_patterns("crowns.gpkg"))
    shutil.copy(site / "HSI/MLBS_7.tif", site / "HSI/MLBS_7 (1).tif")
    monkeypatch.chdir(site)
    run_directory = init_and_run()
    recipe = load_recipe("recipe.yaml")
    assert (list(recipe.sources), recipe.reference.label) == (["hsi", "rgb", "chm", "las"], "taxonID")
    assert len(np.unique(read_map(run_directory))) > 5


def test_dates_are_sources_and_an_extracted_archive_counts_once(tmp_path):
    directory = deliveries.write_landsat(tmp_path)
    shutil.make_archive(str(directory), "tar", directory)
    archive = deliveries.pack_directory(deliveries.write_landsat(tmp_path, day="20230617"), "tar")
    recipe, summary = generate_recipe(tmp_path)
    assert {name: source.path for name, source in recipe.sources.items()} == {
        "landsat_2023_06_01": (f"{directory}/*.TIF",),
        "landsat_2023_06_17": (str(archive),),
    }
    assert recipe.sources["landsat_2023_06_01"].bands == ("blue", "green", "red", "nir", "swir16", "swir22")
    assert "one date" in recipe.scenarios and "Skipped" not in summary


def test_a_duplicate_tile_stays_in_its_mosaic(tmp_path):
    for index in range(5):
        grid = deliveries.make_grid(9, 9, corner=(500_000 + 90 * index, 5_800_000))
        deliveries.write_raster(tmp_path / f"tile_{index}.tif", np.full((3, 9, 9), index + 1, "uint8"), grid)
    shutil.copy(tmp_path / "tile_2.tif", tmp_path / "tile_2 - Copy.tif")
    recipe, summary = generate_recipe(tmp_path)
    assert len(recipe.sources) == 1 and "6 files" in summary


@pytest.mark.parametrize("band_count", [1, 3])
def test_ground_truth_is_no_imagery_and_ground_heights_are_terrain(tmp_path, band_count):
    write_file(tmp_path / "a_image.tif", [deliveries.get_reflectance(name, 30) * 500 for name in "rgb"], 30, "uint8")
    write_file(tmp_path / "a_ground.tif", [get_classes(30) * 50] * band_count, 30, "uint8")
    write_file(tmp_path / "lidar_ground.tif", 100 + deliveries.get_reflectance("z", 30), 30, "float32")
    recipe, summary = generate_recipe(tmp_path)
    assert list(recipe.sources) == ["a_image", "lidar_ground"]
    assert "a_ground (not used)" in summary and "lidar_ground: Terrain model" in summary
