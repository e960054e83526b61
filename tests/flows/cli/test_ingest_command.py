import numpy as np
import pystac
import pytest

from quadrat.raster.layer import Band
from testkit.rasters import write_raster
from tests.flows.cli.test_commands import invoke_command
from tests.sources.files.support import open_file_layer


@pytest.mark.parametrize("wavelengths", ["660, 830", "centres.csv"])
def test_settings_are_written_into_the_copy(tmp_path, monkeypatch, wavelengths):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "centres.csv").write_text("660\n830\n")
    write_raster("a.tif", np.array([[[7, 10]], [[7, 20]]], "int16"), crs=None)
    options = "--crs EPSG:32633 --nodata 7 --scale 0.5,2 --offset -1 --band-names red,nir --shift -5,0"
    result = invoke_command(
        "ingest",
        "a.tif",
        "--catalog",
        "up",
        "--collection",
        "c",
        "--date",
        "2024-06-15",
        *options.split(),
        "--wavelengths",
        wavelengths,
    )
    assert "Upload files: done" in result.stderr
    layer = open_file_layer(pystac.Item.from_file(result.stdout.strip()).assets["data"].get_absolute_href())
    assert layer.bands == (Band("red", 660), Band("nir", 830))
    assert (layer.grid.crs.epsg, layer.grid.transform.c) == (32633, 499_995)
    np.testing.assert_array_equal(layer.read(), [[[np.nan, 4]], [[np.nan, 39]]])
