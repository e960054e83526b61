"""COGs as read by GDAL and validated by rio-cogeo."""

import numpy as np
import pytest
import rasterio
from affine import Affine
from odc.geo.geobox import GeoBox
from rasterio.enums import ColorInterp
from rio_cogeo import cog_validate

from quadrat.raster.cog import write_cog
from quadrat.raster.grid import Window
from quadrat.raster.layer import CUBE_BANDS, Band


def write_valid_cog(file, pixels, **options):
    grid = GeoBox(pixels.shape[1:], Affine(10, 0, 500_000, 0, -10, 5_000_000), "EPSG:32633")
    bands = [Band(f"b{index}") for index in range(len(pixels))]
    write_cog(file, grid, bands, [(Window.from_grid(grid), pixels)], dtype="uint8", **options)
    assert cog_validate(file, strict=True, quiet=True)[0]
    return file


@pytest.mark.parametrize("band_count", [2, 4, 5])
def test_no_probability_band_is_marked_as_alpha(tmp_path, band_count):
    percent = np.zeros((band_count, 600, 600), np.uint8)
    percent[:, ::2] = 100
    file = write_valid_cog(tmp_path / "a.tif", percent, nodata=255)
    with rasterio.open(file) as raster, rasterio.open(file, overview_level=0) as overview:
        assert ColorInterp.alpha not in raster.colorinterp
        assert (overview.read() == 50).all()


@pytest.mark.parametrize(("band_count", "nodata"), [(1, None), (3, None), (3, 0), (40, 0)])
def test_overviews_have_no_dark_border_along_a_mask(tmp_path, band_count, nodata):
    # Just over two blocks high, for two overview levels. A cube has smaller blocks.
    _, rows, cols = np.indices((band_count, *((257, 531) if band_count > CUBE_BANDS else (1025, 1531))))
    mask = (cols + 0.3 * rows) % 700 < 300
    file = write_valid_cog(tmp_path / "a.tif", np.ma.MaskedArray(np.where(mask, 0, 100), mask), nodata=nodata)
    for level in (0, 1):
        with rasterio.open(file, overview_level=level) as overview:
            assert np.unique(overview.read(masked=True).compressed()).tolist() == [100]
