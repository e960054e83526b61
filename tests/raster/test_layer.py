from dataclasses import dataclass, field

import numpy as np
import rasterio
import rioxarray
import shapely
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from quadrat.raster.arrays import convert_layer_to_dataset, convert_xarray_to_layer
from quadrat.raster.blocks import StoredLayer
from quadrat.raster.grid import Window, list_tiles
from quadrat.raster.layer import BandRequest, Layer, inherit_layer_fields, read_together
from testkit.rasters import make_array, make_grid, make_layer, write_raster

VALUES = np.arange(3 * 20 * 30, dtype=np.float32).reshape(3, 20, 30)
windows = st.builds(Window, st.integers(-8, 22), st.integers(-8, 32), st.integers(1, 25), st.integers(1, 25))


@dataclass(eq=False, kw_only=True)
class ShiftedLayer(Layer):
    source: Layer
    offset: int
    calls: list = field(default_factory=list)

    def get_input_requests(self, bands):
        return [BandRequest(self.source, bands, self.offset)]

    def compute(self, window, bands, inputs):
        self.calls.append(list(bands))
        return inputs[0][:, : window.height, : window.width]


def build_shifted_layer(source, offset):
    return ShiftedLayer(
        name="shifted",
        bands=source.bands,
        key=f"{offset}",
        source=source,
        offset=offset,
        **inherit_layer_fields([source], offset),
    )


def slice_window(values, window):
    padded = np.pad(values, ((0, 0), (60, 60), (60, 60)), constant_values=np.nan)
    return padded[:, *window.get_slices_in(Window(-60, -60, 0, 0))]


@given(windows)
def test_window_of_nested_features_equals_a_slice_of_the_full_raster(window):
    nested = build_shifted_layer(build_shifted_layer(make_layer(VALUES), 2), 3)
    expected = slice_window(VALUES, Window(-5, -5, 20, 30))
    np.testing.assert_array_equal(nested.read(window, [2, 0]), slice_window(expected, window)[[2, 0]])


def test_shared_input_is_computed_once_for_the_requested_bands():
    shared = build_shifted_layer(make_layer(VALUES), 1)
    near, far = build_shifted_layer(shared, 1), build_shifted_layer(shared, 4)
    window = Window(8, 8, 5, 5)
    first, second = read_together([BandRequest(near, [0]), BandRequest(far, [2])], window)
    assert shared.calls == [[0, 2]]
    np.testing.assert_array_equal(first, VALUES[[0], 6:11, 6:11])
    np.testing.assert_array_equal(second, VALUES[[2], 3:8, 3:8])


@given(windows)
def test_stored_blocks_read_back_on_any_window(workspace, window):
    source = make_layer(VALUES)
    stored = StoredLayer(name="s", bands=source.bands, grid=source.grid, key="k", store=workspace.store, block_size=8)
    for block in stored.list_unsaved_blocks():
        stored.save_block(block, source.read(block))
    assert stored.list_unsaved_blocks() == []
    np.testing.assert_array_equal(stored.read(window, [1]), slice_window(VALUES, window)[[1]])


def test_tiles_follow_the_footprint_not_its_bounding_box():
    plots = shapely.MultiPolygon([shapely.box(0, 0, 20, 20), shapely.box(299_000, 299_000, 299_010, 299_010)])
    assert list_tiles(make_grid(300_000, 300_000), 100, plots) == [
        Window(0, 0, 100, 100),
        Window(299_000, 299_000, 100, 100),
    ]


def test_xarray_round_trip_keeps_the_grid_and_masks_nodata():
    array = make_array(VALUES).assign_attrs(nodata=7)
    dataset = convert_layer_to_dataset(convert_xarray_to_layer(array), like=array)
    assert dataset.odc.geobox == array.odc.geobox
    assert list(dataset) == ["b1", "b2", "b3"]
    np.testing.assert_array_equal(dataset.to_dataarray(), np.where(VALUES == 7, np.nan, VALUES))
    np.testing.assert_array_equal(convert_xarray_to_layer(dataset).read(), dataset.to_dataarray())


def test_nodata_is_per_variable_and_the_input_is_not_modified():
    floats = make_array(VALUES[0].copy()).assign_attrs(nodata=5.0)
    integers = make_array(VALUES[0].astype(np.int16)).assign_attrs(_FillValue=6)
    pixels = convert_xarray_to_layer(xr.Dataset({"a": floats, "b": integers})).read()
    assert [np.flatnonzero(np.isnan(band)).tolist() for band in pixels] == [[5], [6]]
    assert np.isnan(convert_xarray_to_layer(floats).read()).sum() == 1
    assert not floats.isnull().any()


def test_scaled_value_equal_to_the_files_nodata_is_valid(tmp_path):
    file = write_raster(tmp_path / "a.tif", np.array([[[0, 1000], [1500, 2000]]], np.uint16), nodata=0)
    with rasterio.open(file, "r+") as raster:
        raster.scales, raster.offsets = [0.5], [-500]
    with rioxarray.open_rasterio(file, mask_and_scale=True) as scaled:
        np.testing.assert_array_equal(convert_xarray_to_layer(scaled).read(), [[[np.nan, 0], [250, 500]]])


@given(st.lists(st.tuples(*[st.integers(-20, 140)] * 2, *[st.integers(1, 60)] * 2), max_size=40))
def test_tiles_are_those_that_some_part_overlaps(boxes):
    grid = make_grid(50, 60)
    parts = [shapely.box(x / 2, y / 2, (x + width) / 2, (y + height) / 2) for x, y, width, height in boxes]
    overlapped = [tile for tile in list_tiles(grid, 16) if any((part & tile.box).area for part in parts)]
    assert list_tiles(grid, 16, shapely.MultiPolygon(parts)) == overlapped
