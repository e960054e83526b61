"""Resampling and mosaicking of files."""

import numpy as np
import pytest
import rasterio
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from odc.geo.geobox import GeoBox
from rasterio.enums import Resampling
from rasterio.vrt import WarpedVRT
from scipy.ndimage import gaussian_filter

from quadrat.raster.grid import Window, compute_pixel_size_metres
from testkit.rasters import make_grid, read_tiled, write_raster
from tests.sources.files.support import make_noise, open_file_layer, open_file_source

METHODS = ("nearest", "bilinear", "cubic", "average", "mode")
TARGETS = {
    "finer": make_grid(300, 300, 3, corner=(499_951, 5_800_020)),
    "coarser": make_grid(40, 40, 25, corner=(499_975, 5_800_025)),
    "next zone": make_grid(90, 90).to_crs("EPSG:32634"),
    "degrees": make_grid(90, 90).to_crs("EPSG:4326"),
}


def rotate_grid(grid, degrees):
    return GeoBox(grid.shape, grid.transform * Affine.rotation(degrees), grid.crs)


def are_equal(first, second):
    return np.array_equal(first, second, equal_nan=True)


@pytest.fixture(scope="module")
def strips(tmp_path_factory):
    """Overlapping files of three alignments, with different nodata pixels in each band."""
    directory = tmp_path_factory.mktemp("strips")
    grids = [make_grid(60, 40), make_grid(60, 40, corner=(500_250, 5_799_900))]
    grids += [
        make_grid(60, 40, corner=(500_433, 5_800_000)),
        rotate_grid(make_grid(60, 40, corner=(500_300, 5_799_700)), 30),
    ]
    for seed, grid in enumerate(grids):
        values = make_noise(3, 60, 40, seed=seed)
        values[0][values[0] < 30] = values[:, :8, :8] = 0
        write_raster(directory / f"{seed}.tif", values, grid, nodata=0)
    return directory


@pytest.mark.parametrize("method", METHODS)
def test_pixel_values_are_independent_of_window_and_band_selection(strips, method):
    layers = [open_file_layer(strips, grid, resampling=method) for grid in (make_grid(100, 100), *TARGETS.values())]
    full_arrays = [layer.read() for layer in layers]

    @given(st.integers(0, len(layers) - 1), st.tuples(*[st.floats(0, 1)] * 4), st.sets(st.integers(0, 2), min_size=1))
    def assert_window_matches(layer_index, fractions, bands):
        layer, (height, width) = layers[layer_index], layers[layer_index].grid.shape
        row, col = int(fractions[0] * (height - 1)), int(fractions[1] * (width - 1))
        window = Window(row, col, 1 + int(fractions[2] * (height - row - 1)), 1 + int(fractions[3] * (width - col - 1)))
        assert are_equal(layer.read(window, sorted(bands)), full_arrays[layer_index][sorted(bands)][:, *window.slices])

    assert_window_matches()
    for layer, full_image in zip(layers, full_arrays, strict=True):
        assert are_equal(read_tiled(layer, layer.grid.width // 7), full_image)
        assert 0.2 < np.isfinite(full_image).mean() < 0.9


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("method", METHODS[:4])
def test_resampling_agrees_with_gdals_exact_warp(tmp_path, method, target):
    values = gaussian_filter(make_noise(80, 80, dtype="float32"), 2)
    file, grid = write_raster(tmp_path / "a.tif", values, nodata=np.nan), TARGETS[target]
    grid_options = {"crs": str(grid.crs), "transform": grid.transform, "width": grid.width, "height": grid.height}
    scale = {
        axis: 10 / metres for axis, metres in zip(("YSCALE", "XSCALE"), compute_pixel_size_metres(grid), strict=True)
    }
    with rasterio.open(file) as raster:
        expected = WarpedVRT(raster, resampling=Resampling[method], tolerance=1e-9, **grid_options, **scale).read(1)
    pixels = open_file_layer(file, grid, resampling=method).read()[0]
    if method == "nearest":
        assert are_equal(pixels, expected)
    inner = np.isfinite(gaussian_filter(expected, 1, radius=2, mode="constant", cval=np.nan))
    assert np.abs(pixels - expected)[inner].max() < 0.01 * values.std()


@pytest.mark.parametrize(
    "grid",
    [
        make_grid(30, 40),
        rotate_grid(make_grid(30, 40), 25),
        GeoBox((30, 40), Affine(10, 0, 500_000, 0, 10, 5_800_000), "EPSG:32633"),
        make_grid(30, 40, corner=(500_015, -2_000_015)),
    ],
    ids=["north up", "rotated", "south up", "southern scene in a northern zone"],
)
def test_marker_coordinates_are_preserved(tmp_path, grid):
    values = np.ones((30, 40), "uint8")
    values[6:9, 29:32] = 9
    source = open_file_source(write_raster(tmp_path / "a.tif", values, grid))
    assert source.native_grid.transform.b == 0 and source.native_grid.transform.e == pytest.approx(-10)
    assert source.extent.area == pytest.approx(30 * 40 * 100)
    for target in (source.native_grid, grid.to_crs("EPSG:32733", resolution=2.5)):
        rows, cols = np.nonzero(source.build_layer(target).read()[0] == 9)
        actual = target.transform * (cols.mean() + 0.5, rows.mean() + 0.5)
        expected = grid.crs.transformer_to_crs(target.crs)(*grid.transform * (30.5, 7.5))
        assert actual == pytest.approx(expected, abs=0.3 * target.transform.a)


def test_average_excludes_nodata_and_ignores_overviews(tmp_path):
    values = make_noise(1, 64, 64)
    values[:, ::4] = 60000
    file = write_raster(tmp_path / "a.tif", values)
    with rasterio.open(file, "r+") as target:
        target.build_overviews([2, 4], Resampling.average)
    expected = values.reshape(16, 4, 16, 4)[:, 1:].mean(axis=(1, 3))
    layer = open_file_layer(file, make_grid(16, 16, 40), resampling="average", nodata=60000)
    np.testing.assert_allclose(layer.read()[0], expected, rtol=1e-6)
    assert not layer.upsampled


@pytest.mark.parametrize("method", METHODS)
def test_resampled_tiles_equal_the_single_file(tmp_path, method):
    values = make_noise(40, 40)
    full_image = write_raster(tmp_path / "whole.tif", values)
    halves = [
        write_raster(tmp_path / "west.tif", values[:, :20]),
        write_raster(tmp_path / "east.tif", values[:, 20:], make_grid(40, 20, corner=(500_200, 5_800_000))),
    ]
    mosaic, single_file = (open_file_layer(path, TARGETS["finer"], resampling=method) for path in (halves, full_image))
    assert are_equal(mosaic.read(), single_file.read())
    assert mosaic.upsampled


def test_native_grid_uses_the_zone_with_more_pixels(tmp_path):
    west = make_grid(10, 10, corner=(705_000, 5_800_000))
    east = make_grid(50, 50, crs="EPSG:32634", corner=(297_000, 5_800_000))
    write_raster(tmp_path / "a.tif", np.full((10, 10), 1, "uint8"), west)
    write_raster(tmp_path / "b.tif", np.full((50, 50), 2, "uint8"), east)
    layer = open_file_layer(tmp_path)
    assert layer.grid.crs == east.crs
    assert (layer.read() == 2).sum() == 2500
    assert (layer.read() == 1).sum() == pytest.approx(100, abs=4)


def test_global_file_is_read_on_a_local_grid(tmp_path):
    values = np.arange(180 * 360, dtype="float32").reshape(180, 360)
    file = write_raster(tmp_path / "a.tif", values, make_grid(180, 360, 1, "EPSG:4326", (-180, 90)))
    grid = make_grid(5, 5, corner=(510_000, 5_800_000))
    for method in ("nearest", "average"):
        assert (open_file_layer(file, grid, resampling=method).read() == values[90 - 53, 180 + 15]).all()


def test_disjoint_grid_has_no_tiles(tmp_path):
    file = write_raster(tmp_path / "a.tif", make_noise(5, 5))
    for grid in (make_grid(9, 9, corner=(500_050, 5_800_000)), make_grid(9, 9, 1e-4, "EPSG:4326", (-70, -30))):
        layer = open_file_layer(file, grid)
        assert layer.list_tiles(4) == [] and np.isnan(layer.read()).all()


@pytest.mark.parametrize("order", [1, -1])
def test_seamline_bisects_the_overlap(tmp_path, order):
    narrow = write_raster(tmp_path / "a.tif", np.full((700, 100), 1, "uint8"))
    wide = write_raster(
        tmp_path / "b.tif", np.full((700, 340), 2, "uint8"), make_grid(700, 340, corner=(500_600, 5.8e6))
    )
    pixels = open_file_layer([narrow, wide][::order]).read()[0]
    assert (pixels[:, :80] == 1).all() and (pixels[:, 80:] == 2).all()


@pytest.mark.parametrize("nodata", [0, None])
def test_seamline_follows_valid_data_and_nodata_is_filled_from_the_overlap(tmp_path, nodata):
    rows, cols = np.indices((600, 900))
    diagonal = cols - rows // 2
    first, second = (np.stack([(abs(diagonal - middle) < 150) * middle] * 3).astype("uint16") for middle in (150, 351))
    if nodata is not None:
        first[1, 300, 380] = 0
    for name, values in (("a.tif", first), ("b.tif", second)):
        write_raster(tmp_path / name, values, nodata=nodata, tiled=True, compress="deflate")
    pixels = read_tiled(open_file_layer(tmp_path), 200)
    expected = np.where((diagonal <= 0) | (diagonal > 500), np.nan, np.where(diagonal <= 250, 150, 351))
    assert are_equal(pixels[0][abs(diagonal - 250.5) > 1], expected[abs(diagonal - 250.5) > 1])
    assert pixels[1, 300, 380] == (150 if nodata is None else 351)


def test_shift_translates_the_source_by_metres(tmp_path):
    values = make_noise(1, 20, 20)
    shifted = open_file_layer(write_raster(tmp_path / "a.tif", values), make_grid(20, 20), shift=[30, 10]).read()
    assert np.array_equal(shifted[:, :19, 3:], values[:, 1:, :17])
    file = write_raster(tmp_path / "b.tif", values, make_grid(20, 20, 1e-4, "EPSG:4326", (15, 52)))
    before, after = (
        open_file_source(file, shift=shift).extent.to_crs("EPSG:32633").centroid.coords[0]
        for shift in (None, [30, -10])
    )
    assert np.subtract(after, before) == pytest.approx([30, -10], abs=0.05)
