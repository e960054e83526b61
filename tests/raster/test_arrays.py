"""The Python API on xarray objects from rioxarray, stackstac and Dask."""

import geopandas as gpd
import numpy as np
import pytest
import rasterio
import rioxarray
import shapely
import stackstac
import xarray as xr
from affine import Affine
from odc.geo.geobox import GeoBox

import quadrat
from quadrat.core.errors import FeatureError, ReferenceDataError, SourceError
from quadrat.raster.arrays import convert_xarray_to_layer, reading
from quadrat.raster.grid import Window
from testkit.rasters import make_array, make_grid, write_raster

STORED = np.random.default_rng(0).integers(8000, 20_000, (4, 20, 30)).astype(np.uint16)
STORED[:, 0] = 0
MASKED = np.where(STORED == 0, np.nan, STORED)
NAMES = ["blue", "green", "red", "nir"]
GRID = make_grid(20, 30)

pytestmark = pytest.mark.filterwarnings("ignore:.*differ across bands")


def write_test_raster(directory, names=NAMES, grid=GRID, values=STORED, **properties):
    file = write_raster(directory / "a.tif", values, grid, names, nodata=0)
    with rasterio.open(file, "r+") as raster:
        for name, value in properties.items():
            setattr(raster, name, value)
    return file


def compute_plot_mean(raster, grid=GRID):
    """Return the mean of the first band in rows 10 to 13 and columns 20 to 24 of `grid`."""
    plot = gpd.GeoSeries([grid[10:14, 20:25].extent.geom.buffer(-1)], crs=grid.crs.proj)
    return quadrat.zonal_stats(raster, plot, "mean").iloc[0, 0]


EXPECTED_MEAN = pytest.approx(STORED[0, 10:14, 20:25].mean())


@pytest.mark.parametrize("scales", [[2.75e-5] * 4, [1e-4, 2e-4, 3e-4, 4e-4]])
@pytest.mark.parametrize("open_options", [{}, {"masked": True}, {"mask_and_scale": True}, {"chunks": {"x": 8}}])
def test_a_files_scale_is_applied_once_however_it_was_opened(tmp_path, scales, open_options):
    cube = rioxarray.open_rasterio(write_test_raster(tmp_path, scales=scales, offsets=[-0.2] * 4), **open_options)
    expected = MASKED * np.reshape(scales, (4, 1, 1)) - 0.2
    for raster in (cube, cube.to_dataset("band")):
        np.testing.assert_allclose(convert_xarray_to_layer(raster).read(), expected, atol=1e-6)
    if not open_options.get("mask_and_scale"):
        np.testing.assert_allclose(convert_xarray_to_layer(cube.sel(band=[4, 2])).read(), expected[[3, 1]], atol=1e-6)
        np.testing.assert_array_equal(cube[:, 1:], STORED[:, 1:])


def test_an_array_that_may_be_scaled_already_is_refused(tmp_path):
    cube = rioxarray.open_rasterio(write_test_raster(tmp_path, scales=[1e-4] * 4), masked=True).load()
    with xr.set_options(keep_attrs=True):
        shifted = cube - 1000
    cube *= 1e-4
    for changed in (shifted, cube):
        with pytest.raises(SourceError, match="mask_and_scale"):
            quadrat.indices(changed, "NDVI")


def test_false_is_not_the_nodata_that_a_comparison_inherits():
    is_bright = make_array(STORED > 15_000).assign_attrs(_FillValue=0, scale_factor=1e-4)
    assert compute_plot_mean(is_bright) == pytest.approx((STORED[0, 10:14, 20:25] > 15_000).mean())


@pytest.mark.parametrize(
    "attrs", [{"missing_value": 0}, {"nodata": None, "_FillValue": 0}, {"_FillValue": np.nan, "nodata": "0"}]
)
def test_every_nodata_attribute_is_recognized(attrs):
    np.testing.assert_array_equal(convert_xarray_to_layer(make_array(STORED).assign_attrs(attrs)).read(), MASKED)


def test_band_names_survive_selection(tmp_path):
    cube = rioxarray.open_rasterio(write_test_raster(tmp_path))
    assert convert_xarray_to_layer(cube.sel(band=[4, 3])).band_names == ["nir", "red"]
    assert convert_xarray_to_layer(cube.sel(band=3)).band_names == ["red"]
    assert convert_xarray_to_layer(cube.sel(band=[3, 4]).drop_attrs(deep=False)).band_names == ["b3", "b4"]
    assert convert_xarray_to_layer(cube.sel(band=[4, 3, 2, 1])).band_names == ["b4", "b3", "b2", "b1"]
    assert convert_xarray_to_layer(cube.sel(band=[4, 3]).assign_attrs(long_name=("n", "r"))).band_names == ["n", "r"]
    assert (
        convert_xarray_to_layer(rioxarray.open_rasterio(write_test_raster(tmp_path), band_as_variable=True)).band_names
        == NAMES
    )
    with pytest.raises(SourceError, match="2 bands are named 'a'"):
        quadrat.savgol(cube.assign_coords(band=["a", "a", "b", "c"]), 3)


@pytest.mark.parametrize(
    "reorder",
    [
        lambda cube: cube.sortby("y"),
        lambda cube: cube.isel(x=slice(None, None, -1)),
        lambda cube: cube.transpose("x", "y", "band"),
        lambda cube: cube.rename(x="easting", y="northing").transpose("band", "easting", "northing"),
    ],
)
def test_results_are_invariant_to_axis_order_and_direction(reorder):
    cube = make_array(STORED.astype(np.float32))
    assert compute_plot_mean(reorder(cube)) == EXPECTED_MEAN
    for function in (quadrat.texture, quadrat.mnf):
        expected, actual = reorder(function(cube).to_dataarray("band")), function(reorder(cube)).to_dataarray("band")
        xr.testing.assert_allclose(actual.transpose(*expected.dims), expected, atol=1e-5)


def test_gaps_in_the_coordinates_are_refused():
    with pytest.raises(SourceError, match="columns are not evenly spaced"):
        compute_plot_mean(make_array(STORED).isel(x=[0, 1, 2, *range(10, 30)]))
    with pytest.raises(SourceError, match="empty along 'y'"):
        compute_plot_mean(make_array(STORED).sel(y=slice(0, 1e7)))


def test_float32_coordinates_do_not_stretch_the_grid():
    grid = make_grid(2, 2000, 1e-4, "EPSG:4326", (115, 45))
    band = make_array(np.zeros((2, 2000)), grid)
    rounded = band.assign_coords(longitude=band.longitude.astype(np.float32))
    assert convert_xarray_to_layer(rounded).grid.boundingbox.right == pytest.approx(115.2, abs=1e-5)


@pytest.mark.filterwarnings("ignore:Transform that is non-rectilinear")
def test_slice_of_a_rotated_file_keeps_its_georeference(tmp_path):
    grid = GeoBox(GRID.shape, GRID.transform * Affine.rotation(20), GRID.crs)
    subset = rioxarray.open_rasterio(write_test_raster(tmp_path, grid=grid))[:, 5:, 7:]
    smoothed = quadrat.savgol(subset, window=3)
    smoothed.rio.to_raster(tmp_path / "saved.tif")
    for raster in (subset, smoothed, smoothed.isel(x=slice(3, None)), rioxarray.open_rasterio(tmp_path / "saved.tif")):
        assert compute_plot_mean(raster, grid) == EXPECTED_MEAN


def test_in_place_coordinate_and_crs_changes_are_used():
    cube = make_array(STORED, make_grid(20, 30, crs="EPSG:32632", corner=(400_000, 5_800_000)))
    assert np.isnan(compute_plot_mean(cube))
    cube["x"] = cube.x + 100_000
    cube.rio.write_crs(GRID.crs.proj, inplace=True)
    assert compute_plot_mean(cube) == EXPECTED_MEAN


@pytest.mark.parametrize("xy_coords", ["topleft", "center"])
def test_stackstac_array_has_the_georeference_of_its_file(tmp_path, xy_coords):
    projection_fields = {"proj:epsg": 32633, "proj:shape": [20, 30], "proj:transform": list(GRID.transform)[:6]}
    item = {
        "id": "a",
        "bbox": list(GRID.geographic_extent.boundingbox),
        "properties": {"datetime": "2020-06-01T00:00:00Z", **projection_fields},
        "assets": {"red": {"href": str(write_test_raster(tmp_path, ["red"], values=STORED[:1])), "type": "image/tiff"}},
    }
    stack = stackstac.stack([item], xy_coords=xy_coords)
    assert compute_plot_mean(stack) == EXPECTED_MEAN
    assert quadrat.texture(stack).rio.transform() == GRID.transform


def test_strided_result_declares_its_transform_and_nodata():
    actual = quadrat.texture(make_array(STORED[0])[::2, ::2])["mean"]
    assert actual.rio.transform() == Affine(20, 0, 499_995, 0, -20, 5_800_005)
    assert np.isnan(actual.rio.nodata)


def test_heights_follow_the_bands_unit(tmp_path):
    ramp = np.tile(np.arange(1, 31, dtype=np.float32), (1, 20, 1)) * 10 / 0.3048
    dem = rioxarray.open_rasterio(write_test_raster(tmp_path, ["dem"], values=ramp, units=["ft"]))
    np.testing.assert_allclose(quadrat.terrain(dem, "slope").slope, 45, atol=1e-3)
    with xr.set_options(keep_attrs=True), pytest.raises(FeatureError, match="height_unit"):
        quadrat.terrain(dem * 0.3048, "slope")


@pytest.mark.parametrize("budget, max_compute_count", [(2**20, 12), (1500, 400), (0, 400)])
def test_dask_chunks_are_computed_once_while_they_fit(monkeypatch, budget, max_compute_count):
    monkeypatch.setattr(reading, "MAX_CHUNK_CACHE_BYTES", budget)
    cube, computed = make_array(STORED).chunk(y=7, x=9), []
    cube.data = cube.data.map_blocks(lambda block: computed.append(1) or block, meta=STORED[:0])
    layer = convert_xarray_to_layer(cube.isel(y=slice(None, None, -1)))
    for window in layer.list_tiles(5):
        np.testing.assert_array_equal(
            layer.read(window, [0, 3]), STORED[[0, 3]][:, *window.get_slices_in(Window.from_grid(GRID))]
        )
    assert 12 <= len(computed) <= max_compute_count
    assert layer.values.get_chunk.cache.currsize <= budget


@pytest.mark.parametrize("open_options", [{}, {"masked": True}, {"band_as_variable": True}])
def test_a_large_file_is_read_by_window(tmp_path, monkeypatch, open_options):
    monkeypatch.setattr(reading, "MAX_LOADED_BYTES", 0)
    file = write_test_raster(tmp_path)
    raster = rioxarray.open_rasterio(file, **open_options)
    layer = convert_xarray_to_layer(raster.isel(y=slice(None, None, -1)))
    # Only what is read from here on can show the change.
    with rasterio.open(file, "r+") as target:
        target.write(STORED[::-1])
    raster.close()
    np.testing.assert_array_equal(layer.read(Window(0, 3, 5, 6), [0, 1, 3]), MASKED[::-1][[0, 1, 3], :5, 3:9])


def test_a_table_without_geometry_is_refused():
    with pytest.raises(ReferenceDataError, match="no geometry column"):
        quadrat.zonal_stats(make_array(STORED), gpd.GeoDataFrame({"shape": [shapely.Point(0, 0)]}))
