"""Propagation of a terrain model's vertical unit from the file to the slope."""

import numpy as np
import pytest
import rasterio

from quadrat.core.errors import FeatureError
from quadrat.sources.ingest import ingest
from testkit.rasters import make_grid, write_raster
from testkit.scenes import open_source
from tests.features.building import build_feature
from tests.sources.files.support import open_file_layer

GRID = make_grid(9, 9, 1, "EPSG:26910")
TEN_PERCENT = pytest.approx(np.degrees(np.arctan(0.1)), abs=1e-3)


def write_ramp_in_feet(file, crs="EPSG:26910+6360", **profile):
    return write_raster(file, np.tile(np.arange(9) * 0.1 * 3937 / 1200, (9, 1)), GRID, crs=crs, **profile)


def compute_slope(workspace, layer, **settings):
    return build_feature(workspace, layer, op="terrain", names="slope", **settings).read()[0, 4, 4]


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_the_vertical_unit_of_a_file_is_used(tmp_path, workspace, version):
    assert (
        compute_slope(workspace, open_file_layer(write_ramp_in_feet(tmp_path / "a.tif", geotiff_version=version)))
        == TEN_PERCENT
    )


def test_the_unit_of_a_band_is_used(tmp_path, workspace):
    with rasterio.open(write_ramp_in_feet(tmp_path / "a.tif", "EPSG:26910"), "r+") as file:
        file.units = ["ft"]
    assert compute_slope(workspace, open_file_layer(tmp_path / "a.tif")) == TEN_PERCENT


@pytest.mark.parametrize("settings", [{}, {"composite": "median"}])
def test_vertical_unit_is_preserved_by_ingest(tmp_path, workspace, settings):
    ingest(write_ramp_in_feet(tmp_path / "a.tif"), tmp_path / "catalog", "dtm", "2020-01-01")
    layer = open_source(tmp_path / "catalog", workspace, GRID.extent, **settings).build_layer(GRID)
    assert compute_slope(workspace, layer) == TEN_PERCENT


def test_layer_computed_from_feet_requires_height_unit(tmp_path, workspace):
    file = write_ramp_in_feet(tmp_path / "a.tif")
    formula = build_feature(workspace, open_file_layer(file), op="expression", formulas={"z": "image * 0.3048"})
    for layer in (formula, open_file_layer(file, scale=0.3048)):
        with pytest.raises(FeatureError, match="height_unit"):
            compute_slope(workspace, layer)
        assert compute_slope(workspace, layer, height_unit="metre") == TEN_PERCENT
