"""The pool of open rasters stays within its limit on file descriptors."""

import os
import shutil

import numpy as np
import pytest
import rasterio

from quadrat.sources import gdal
from testkit.rasters import write_raster

VALUES = np.arange(64, dtype="uint8").reshape(1, 8, 8)


def count_open_descriptors():
    return len(os.listdir("/dev/fd"))


@pytest.mark.parametrize("driver", ["ENVI", "GTiff"])
def test_sidecars_count_towards_the_descriptor_limit(driver, tmp_path, monkeypatch):
    (original := tmp_path / "original").mkdir()
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        write_raster(original / "scene.dat", VALUES, driver=driver)
        with rasterio.open(original / "scene.dat", "r+") as dataset:
            dataset.write_mask(VALUES[0] > 0)
    monkeypatch.setattr(gdal, "MAX_IDLE_DESCRIPTORS", 8)
    monkeypatch.setattr(gdal, "_handles", pool := gdal._HandlePool())
    initial_count = count_open_descriptors()

    for index in range(8):
        path = shutil.copytree(original, tmp_path / str(index)) / "scene.dat"
        assert gdal.read_raster(str(path), lambda dataset: dataset.read(masked=True), version=1).count() == 63

    idle_count = count_open_descriptors() - initial_count
    pool.close_idle()
    assert idle_count <= 8
