"""COGs of many bands, decoded by GDAL and validated by rio-cogeo."""

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
from rio_cogeo import cog_validate

from quadrat.execution.runner import create_temporary_workspace
from quadrat.raster.grid import Window
from quadrat.raster.layer import Band
from quadrat.raster.stored_cog import RasterSpec, compress_cube
from quadrat.raster.stored_cog import spec as spec_module
from testkit.rasters import make_grid

BANDS = [Band(f"b{index}") for index in range(33)]


def write_cube(path, grid, windows, read_pixels, **options):
    with create_temporary_workspace() as workspace:
        compress_cube(RasterSpec("key", grid, BANDS, windows, read_pixels, **options), workspace).download(path)
    assert cog_validate(path, quiet=True)[:2] == (True, [])


def downsample_with_gdal(values, shape):
    """GDAL's nearest-neighbour overview of (band, row, column) `values`."""
    profile = dict(zip(("count", "height", "width"), values.shape, strict=True))
    with rasterio.open("", "w+", "MEM", dtype=values.dtype, transform=make_grid(1, 1).transform, **profile) as dataset:
        dataset.write(values)
        dataset.build_overviews([2])
        return dataset.read(out_shape=(len(values), *shape))


@pytest.mark.parametrize(
    ("dtype", "shape", "has_mask"),
    [
        ("uint8", (1, 1), True),
        ("uint16", (257, 131), True),
        ("int16", (3, 515), False),
        ("int64", (129, 2), True),
        ("float32", (130, 258), False),
        ("float64", (5, 129), True),
    ],
)
def test_gdal_decodes_pixels_masks_and_overviews(tmp_path, monkeypatch, dtype, shape, has_mask):
    monkeypatch.setattr(spec_module, "MAX_SEGMENT_WIDTH", 256)
    rng, grid, path = np.random.default_rng(0), make_grid(*shape), tmp_path / "cube.tif"
    values = (rng.normal(size=(len(BANDS), *shape)) * 9000).astype("float64" if "float" in dtype else int).astype(dtype)
    masks = np.uint8(255) * (rng.random((1, *shape)) < (0.7 if has_mask else 1))
    pixels = np.ma.MaskedArray(values, np.broadcast_to(masks == 0, values.shape)) if has_mask else values
    options = {"dtype": dtype, "nodata": None, "has_mask": has_mask}
    write_cube(path, grid, [Window.from_grid(grid)], lambda window: pixels[:, *window.slices], **options)
    with rasterio.open(path) as raster:
        np.testing.assert_array_equal(raster.read(), values)
        np.testing.assert_array_equal(raster.read_masks([1]), masks)
        overview_count = len(raster.overviews(1))
    for level in range(overview_count):
        with rasterio.open(path, overview_level=level) as overview:
            values, masks = (downsample_with_gdal(array, overview.shape) for array in (values, masks))
            np.testing.assert_array_equal(overview.read(), values)
            np.testing.assert_array_equal(overview.read_masks([1]), masks)
    assert max(values.shape[1:]) <= 128


def test_sparse_cube_omits_empty_blocks(tmp_path):
    windows = [Window(10, 10, 4, 4), Window(10, 300, 4, 4)]

    def read_pixels(window):
        pixels = np.full((len(BANDS), *window.shape), np.nan, np.float32)
        for overlap in (window.intersect(other) for other in windows):
            pixels[:, *overlap.get_slices_in(window)] = 3
        return pixels

    write_cube(tmp_path / "cube.tif", make_grid(2000, 2000), windows, read_pixels)
    with tifffile.TiffFile(tmp_path / "cube.tif") as tiff, rasterio.open(tmp_path / "cube.tif") as raster:
        assert [np.count_nonzero(page.databytecounts) for page in tiff.pages] == [2]
        np.testing.assert_array_equal(raster.read(window=((0, 140), (0, 400))), read_pixels(Window(0, 0, 140, 400)))
