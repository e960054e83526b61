"""A read that fails raises SourceError, and never returns values."""

import os

import numpy as np
import pytest
import rasterio.shutil

from quadrat.core.errors import SourceError
from quadrat.sources.gdal import read_raster
from testkit.rasters import make_grid, write_raster

VALUES = np.random.default_rng(0).integers(1, 250, (1, 256, 256)).astype("uint8")
FORMATS = {
    "tif": {"driver": "COG", "blocksize": 128},
    "jp2": {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100, "blockxsize": 64, "blockysize": 64},
    "png": {"driver": "PNG"},
    "bil": {"driver": "EHdr"},
    "img": {"driver": "HFA"},
    "gpkg": {"driver": "GPKG"},
    "nc4": {"driver": "netCDF", "format": "NC4"},
}


def write_format(directory, extension):
    write_raster(directory / "original.tif", VALUES, make_grid(256, 256))
    path = directory / f"scene.{extension}"
    rasterio.shutil.copy(directory / "original.tif", path, **FORMATS[extension])
    return path


def read_pixels(href, **options):
    return read_raster(str(href), lambda dataset: dataset.read(), **options)


@pytest.mark.parametrize("extension", FORMATS)
def test_truncated_file_raises(extension, tmp_path, monkeypatch):
    monkeypatch.setenv("GDAL_NUM_THREADS", "4")
    path = write_format(tmp_path, extension)
    np.testing.assert_array_equal(read_pixels(path)[:1], VALUES)
    os.truncate(path, path.stat().st_size * 3 // 4)
    with pytest.raises(SourceError, match=path.name):
        read_pixels(path)


def test_geopackage_with_a_truncated_last_page_raises(tmp_path):
    path = write_format(tmp_path, "gpkg")
    os.truncate(path, path.stat().st_size - 1500)
    with pytest.raises(SourceError, match="truncated"):
        read_pixels(path)
