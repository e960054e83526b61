"""Every directory of real data, from `init` through `check` to `features`. Expected values are read with rasterio."""

import numpy as np
import pytest
import rasterio
from rio_cogeo import cog_validate

from quadrat.execution.runner import ThreadRunner
from quadrat.preflight.report import check_recipe
from quadrat.recipe.loading import load_recipe
from quadrat.scaffold import scaffold_recipe
from quadrat.workflows.export import export_layer

LANDSAT_RED = "LC08_L2SP_008059_20191201_20200825_02_T1_SR_B4.TIF"
PLANET = "20170831_172754_101c_3B_AnalyticMS.tif"
# Its XML's reflectanceCoefficient for the first band.
PLANET_BLUE = 1.81512636125e-05


def generate_recipe(data, directory, tmp_path, **changes):
    scaffold_recipe([str(data / directory)], tmp_path / "recipe.yaml")
    return load_recipe(tmp_path / "recipe.yaml", changes)


@pytest.mark.parametrize(
    ("directory", "label", "band", "file", "band_number", "scale", "offset"),
    [
        pytest.param("neon_mlbs", "taxonID", "hsi.b50", "HSI/MLBS_1.tif", 50, 1, 0, marks=pytest.mark.integration),
        ("indian_pines", "class_name", "aviris.400.02 nm", "aviris.tif", 1, 1, 0),
        ("lanjaron_corine", "CODE_18", "sat.B4", "sat.tif", 3, 1, 0),
        ("slovenia_s2", "LULC_NAME", "s2_l1c_2015_09_09.B08", "s2_l1c_2015-09-09.tif", 8, 1, 0),
        ("para_s2_l2a", "class", "sen2.B2", "sen2.tif", 2, 1, 0),
        ("leipzig_s2", "land_cover", "leipzig_raster.b08", "leipzig_raster.tif", 6, 1, 0),
        ("kootenay_uas", None, "kootenaychm", "kootenayCHM.tif", 1, 1, 0),
        ("landsat8_c2_l2", None, "landsat.red", LANDSAT_RED, 1, 2.75e-5, -0.2),
        ("planetscope_harvey", None, "planet.blue", PLANET, 1, PLANET_BLUE, 0),
        ("s2_l2a_tiles", None, "sentinel_2_l2a.red", "S2A_33TWL_20230815_0_L2A/B04.tif", 1, 1e-4, 0),
    ],
)
def test_exported_band_equals_the_source_file(data, tmp_path, directory, label, band, file, band_number, scale, offset):
    one_day = {"sources.sentinel_2_l2a.dates": "2023-08-15"} if directory == "s2_l2a_tiles" else {}
    recipe = generate_recipe(data, directory, tmp_path, **one_day)
    errors = list(check_recipe(recipe, ThreadRunner(2)).error_collector.errors)
    assert (recipe.reference and recipe.reference.label) == label
    assert len(errors) == (label is None)
    assert all("`reference`" in error or "`label`" in error for error in errors)

    export_layer(recipe, band, str(tmp_path / "band.tif"), ThreadRunner(2))
    with rasterio.open(data / directory / file) as source, rasterio.open(tmp_path / "band.tif") as written:
        # Not the top rows, where another Sentinel-2 tile overlaps.
        rows, cols = np.random.default_rng(0).integers([[source.height // 8], [0]], np.c_[[*source.shape]], (2, 200))
        expected = source.read(band_number)[rows, cols] * scale + offset
        actual = np.array([values[0] for values in written.sample(zip(*source.xy(rows, cols), strict=True))])
    valid = np.isfinite(actual)
    assert valid.sum() >= 10
    assert actual[valid] == pytest.approx(expected[valid], rel=1e-5, abs=1e-6)


@pytest.mark.integration
@pytest.mark.parametrize(
    ("directory", "layer", "max_height"),
    [("chablais_lidar", "las_chablais3_metrics", 30), ("lidar_clouds", "megaplot_metrics", 29.97)],
)
def test_exported_point_cloud_has_the_expected_max_height(data, tmp_path, directory, layer, max_height):
    recipe = generate_recipe(data, directory, tmp_path)
    assert len(check_recipe(recipe, ThreadRunner(2)).error_collector.errors) == (recipe.reference is None)
    export_layer(recipe, f"{layer}.zmax", str(tmp_path / "height.tif"), ThreadRunner(2))
    with rasterio.open(tmp_path / "height.tif") as written:
        assert np.nanmax(written.read()) == pytest.approx(max_height, abs=1)


def test_items_without_their_pixels_become_sources(data, tmp_path):
    assert "sentinel-2-l2a" in [
        source.collection for source in generate_recipe(data, "stac_items", tmp_path).sources.values()
    ]


@pytest.mark.integration
def test_scattered_plots_on_a_fine_grid_make_a_small_cog(data, tmp_path):
    recipe = load_recipe({"name": "neon", "sources": {"rgb": data / "neon_mlbs/RGB"}, "output": tmp_path / "out"})
    export_layer(recipe, "rgb", str(tmp_path / "rgb.tif"), ThreadRunner(2))
    assert (tmp_path / "rgb.tif").stat().st_size < 30e6
    assert cog_validate(tmp_path / "rgb.tif", quiet=True)[0]
    with rasterio.open(tmp_path / "rgb.tif") as written, rasterio.open(data / "neon_mlbs/RGB/MLBS_7.tif") as plot:
        assert written.width * written.height > 6e9
        window = written.window(*plot.bounds).round_offsets().round_lengths()
        assert np.array_equal(written.read(window=window), plot.read())
