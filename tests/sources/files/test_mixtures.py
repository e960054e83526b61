"""Files that must be stacked or rejected, and not mosaicked."""

import numpy as np
import pytest
import rasterio

from quadrat.core.errors import SourceError
from testkit.rasters import make_grid, write_raster
from tests.sources.files.support import open_file_layer


def write_tile(file, value, east=0, resolution=10, dtype="uint16", **profile):
    grid = make_grid(400 // resolution, 400 // resolution, resolution, corner=(500_000 + east, 5_800_000))
    return write_raster(file, np.full(grid.shape, value, dtype), grid, **profile)


@pytest.mark.parametrize("names", [("B08", "B11"), ("dsm", "dtm")])
def test_products_offset_by_one_pixel_are_stacked(tmp_path, names):
    write_tile(tmp_path / f"{names[0]}.tif", 1, east=10)
    write_tile(tmp_path / f"{names[1]}.tif", 2, resolution=20)
    assert open_file_layer(tmp_path).read()[:, 9, 9].tolist() == [1, 2]


def test_offset_products_are_not_mosaicked_with_a_third_file(tmp_path):
    for name, east in {"dsm": 10, "dtm": 0, "other": 400}.items():
        write_tile(tmp_path / f"{name}.tif", 1, east)
    with pytest.raises(SourceError, match="different products of the same area"):
        open_file_layer(tmp_path)


def test_map_sheets_with_a_margin_are_mosaicked(tmp_path):
    write_tile(tmp_path / "B1.tif", 1)
    write_tile(tmp_path / "B2.tif", 2, east=360)
    assert open_file_layer(tmp_path).read()[:, 0, [0, -1]].tolist() == [[1, 2]]


def test_integer_tiles_of_which_only_some_have_a_scale_are_refused(tmp_path):
    with rasterio.open(write_tile(tmp_path / "a.tif", 3000), "r+") as file:
        file.scales = [0.0001]
    write_tile(tmp_path / "c.tif", 3000, east=400)
    with pytest.raises(SourceError, match=r"a\.tif has a scale and .*c\.tif has none"):
        open_file_layer(tmp_path)
    np.testing.assert_allclose(open_file_layer(tmp_path, scale=0.0001).read(), 0.3, rtol=1e-6)
    write_tile(tmp_path / "c.tif", 0.3, east=400, dtype="float32")
    np.testing.assert_allclose(open_file_layer(tmp_path).read(), 0.3, rtol=1e-6)


def test_tiles_in_feet_and_in_metres_are_refused(tmp_path):
    write_tile(tmp_path / "a.tif", 30, crs="EPSG:26910+6360")
    write_tile(tmp_path / "c.tif", 9, east=400, crs="EPSG:26910+5703")
    with pytest.raises(SourceError, match="heights in different units"):
        open_file_layer(tmp_path)


@pytest.mark.parametrize("name", ["red edge", "Red-Edge", "RedEdge", "red_edge"])
def test_red_edge_is_distinct_from_red(tmp_path, name):
    write_tile(tmp_path / f"field_{name}.tif", 25)
    write_tile(tmp_path / "field_red.tif", 5)
    layer = open_file_layer(tmp_path)
    assert dict(zip(layer.band_names, layer.read()[:, 0, 0], strict=True)) == {"rededge": 25, "red": 5}


@pytest.mark.parametrize(
    ("names", "resolution", "reason"),
    [
        (("before", "after"), 10, "different values"),
        (("ndvi_2020-05-01", "ndvi_2020-08-01"), 10, "different dates"),
        (("lidar", "srtm"), 40, "resolutions of 10 and 40 m"),
    ],
)
def test_different_images_of_one_area_are_refused(tmp_path, names, resolution, reason):
    files = [
        write_tile(tmp_path / f"{names[0]}.tif", 1),
        write_tile(tmp_path / f"{names[1]}.tif", 2, resolution=resolution),
    ]
    with pytest.raises(SourceError, match=f"not parts of one image.*{reason}"):
        open_file_layer(files)


def test_the_finest_of_several_resolutions_is_read(tmp_path):
    for resolution in (5, 10, 40):
        write_tile(tmp_path / f"dtm_{resolution}m.tif", resolution, resolution=resolution)
    assert np.array_equal(open_file_layer(tmp_path).read(), np.full((1, 80, 80), 5))


def test_duplicate_tile_is_accepted_and_another_date_raises(tmp_path):
    for index in range(4):
        write_tile(tmp_path / f"tile_2020_{index}.tif", index + 1, east=400 * index)
    expected = open_file_layer(tmp_path).read()
    for value in (2, 9):
        write_tile(tmp_path / "tile_2020_1_copy.tif", value, east=400)
        layer = open_file_layer(tmp_path)
        assert np.array_equal(layer.read(), expected)
        assert any("tile_2020_1_copy.tif" in note for note in layer.notes) == (value == 9)
    write_tile(tmp_path / "tile_2023_3.tif", 9, east=1200)
    with pytest.raises(SourceError, match="different dates"):
        open_file_layer(tmp_path)
