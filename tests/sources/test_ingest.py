import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import laspy
import numpy as np
import pystac
import pystac.validation
import pytest
import rasterio
from rio_cogeo import cog_validate

from quadrat.core.errors import RecipeError, SourceError
from quadrat.sources.ingest import ingest
from testkit.rasters import make_grid, write_raster
from tests.sources.files.support import make_noise, open_file_layer, open_file_source, write_envi

DAY = "2024-06-15"


def list_items(catalog):
    return list(pystac.Catalog.from_file(catalog / "catalog.json").get_items(recursive=True))


def get_asset_href(item_href):
    return pystac.Item.from_file(item_href).assets["data"].get_absolute_href()


def read_directory(directory):
    return {file: file.read_bytes() for file in directory.rglob("[!.]*") if file.is_file()}


def assert_asset_equals_original(original, item_href, **settings):
    before, after = open_file_layer(original, **settings), open_file_layer(get_asset_href(item_href))
    assert (after.bands, after.grid) == (before.bands, before.grid)
    assert np.array_equal(after.read(), before.read(), equal_nan=True)
    assert cog_validate(get_asset_href(item_href), strict=True, quiet=True)[0]


def test_envi_cube_preserves_dtype_scale_and_nodata(tmp_path):
    values = make_noise(40, 150, 140, dtype="int16")
    values[:, :30, :30] = values[5, 70, 70] = -1
    header = {"wavelength": list(np.linspace(0.4, 0.79, 40).round(2)), "bbl": [1] * 38 + [0, 1]}
    header |= {"reflectance_scale_factor": 1000, "data_ignore_value": -1, "acquisition_time": "2023-07-02T09:30:00Z"}
    file = write_envi(tmp_path / "strip 1.bil", values, **header)
    (href,) = ingest([file, file.with_suffix(".hdr")], tmp_path / "catalog", "hyspex")
    assert_asset_equals_original(file, href)
    with rasterio.open(get_asset_href(href)) as cog:
        assert (cog.dtypes[0], cog.nodata, cog.scales[0], cog.block_shapes[0]) == ("int16", -1, 0.001, (128, 128))
        assert np.array_equal(cog.read(), values)
    (item,) = list_items(tmp_path / "catalog")
    assert item.datetime.isoformat() == "2023-07-02T09:30:00+00:00"
    assert item.assets["data"].extra_fields["bands"][1]["eo:center_wavelength"] == 0.41
    assert item.bbox == pytest.approx(list(make_grid(150, 140).geographic_extent.boundingbox), abs=1e-5)
    document = json.loads(Path(href).read_text()) | {"stac_extensions": []}
    assert pystac.validation.validate_dict(document)


@pytest.mark.parametrize(
    "case", ["alpha", "black border", "nodata false", "near infrared", "settings", "terrain", "classes"]
)
def test_nodata_is_preserved(tmp_path, case):
    values, settings = make_noise(4, 40, 40, dtype="uint8"), {}
    values[:, :5] = values[:3, 20, 20] = 0
    if case == "alpha":
        values[3] = 255 * (np.arange(40) > 9)
    elif case == "black border":
        values = values[:3]
    elif case == "nodata false":
        values, settings = values[:3], {"nodata": False}
    elif case == "settings":
        settings = {"nodata": 7, "scale": 0.5, "offset": 1, "band_names": list("wxyz"), "shift": [3, 4]}
    elif case != "near infrared":
        values = np.where(values[:1], values[:1], -9999.0) if case == "terrain" else values[:1]
    file = write_raster(tmp_path / "a.tif", values)
    if case == "classes":
        with rasterio.open(file, "r+") as target:
            target.write_colormap(1, {1: (9, 8, 7, 255)})
    assert_asset_equals_original(file, *ingest(file, tmp_path / "catalog", "scenes", DAY, **settings), **settings)


@pytest.mark.parametrize("directory", ["planetscope_harvey", "landsat8_c2_l2"])
def test_real_deliveries_become_one_masked_and_scaled_scene(tmp_path, data, directory):
    (href,) = ingest(sorted((data / directory).iterdir()), tmp_path, "scenes")
    assert_asset_equals_original(data / directory, href)


def test_ingest_is_idempotent_for_equal_content(tmp_path):
    file = write_raster(tmp_path / "a.tif", make_noise(5, 5))
    first = ingest(file, tmp_path / "catalog", "dtm", DAY)
    before, written = read_directory(tmp_path / "catalog"), os.stat(get_asset_href(*first)).st_mtime_ns
    (tmp_path / "copy").mkdir()
    assert ingest(shutil.copy(file, tmp_path / "copy"), tmp_path / "catalog/catalog.json", "dtm", DAY) == first
    assert read_directory(tmp_path / "catalog") == before and os.stat(get_asset_href(*first)).st_mtime_ns == written


def test_corrected_settings_replace_the_item(tmp_path):
    file = write_raster(tmp_path / "a.tif", make_noise(5, 5))
    ingest(file, tmp_path / "catalog", "dtm", "2021-01-01")
    (href,) = ingest(file, tmp_path / "catalog", "dtm", DAY, scale=0.1)
    assert [str(item.datetime.date()) for item in list_items(tmp_path / "catalog")] == [DAY]
    assert_asset_equals_original(file, href, scale=0.1)


def test_concurrent_uploads_with_one_file_name_are_all_listed(tmp_path):
    files = []
    for seed in range(6):
        (tmp_path / str(seed)).mkdir()
        files.append(write_raster(tmp_path / f"{seed}/strip.tif", make_noise(5, 5, seed=seed)))
    with ThreadPoolExecutor(6) as pool:
        hrefs = list(
            pool.map(lambda index: ingest(files[index], tmp_path / "catalog", f"day{index % 2}", DAY)[0], range(6))
        )
    assert len(list_items(tmp_path / "catalog")) == 6
    for file, href in zip(files, hrefs, strict=True):
        assert_asset_equals_original(file, href)


@pytest.mark.parametrize(
    ("name", "date", "expected"),
    [
        ("ortho_2023-07-02.tif", None, "2023-07-02"),
        ("ang20230702t101500_rfl.tif", None, "2023-07-02"),
        ("23JUL02101112-M2AS-0123_01_P001.tif", None, "2023-07-02"),
        ("ortho_2023-07-02.tif", "15 June 2024", DAY),
    ],
)
def test_date_comes_from_the_argument_or_the_name(tmp_path, name, date, expected):
    ingest(write_raster(tmp_path / name, make_noise(5, 5)), tmp_path / "catalog", "scenes", date)
    assert str(list_items(tmp_path / "catalog")[0].datetime.date()) == expected


@pytest.mark.parametrize(
    ("name", "arguments", "error", "message"),
    [
        ("tile_520190701_03-04-2020.tif", ["scenes"], SourceError, r"tile_520190701.* has an acquisition date"),
        ("cut_2023-07-02.tif", ["scenes"], SourceError, "is truncated"),
        ("b.tif", ["scenes", "2024-06"], RecipeError, "more than one day"),
        ("b.tif", ["scenes", "03/04/2024"], RecipeError, "date: "),
        ("b.tif", ["../scenes", DAY], RecipeError, "cannot name a collection"),
    ],
)
def test_one_bad_input_publishes_nothing(tmp_path, name, arguments, error, message):
    files = [write_raster(tmp_path / file, make_noise(99, 99)) for file in ("a_2023-07-02.tif", name)]
    if name.startswith("cut"):
        os.truncate(files[1], 9000)
    with pytest.raises(error, match=message):
        ingest(files, tmp_path / "catalog", *arguments)
    assert not (tmp_path / "catalog").exists()


def test_las_to_laz_preserves_points_crs_and_acquisition_date(tmp_path):
    cloud = laspy.create(point_format=6, file_version="1.4")
    cloud.header.global_encoding.gps_time_type = laspy.header.GpsTimeType.STANDARD
    cloud.add_extra_dim(laspy.ExtraBytesParams("Deviation", "u2"))
    cloud.x, cloud.y, cloud.z = make_noise(3, 500) + np.array([[500_000], [5_800_000], [0]])
    # Noon of GPS week 2318, day 6.
    cloud.gps_time, cloud.Deviation = np.full(500, (2318 * 7 + 6.5) * 86400 - 1e9), make_noise(500)
    cloud.write(tmp_path / "a.las")
    (href,) = ingest(tmp_path / "a.las", tmp_path / "catalog", "als", crs="EPSG:32633")
    copy = laspy.read(get_asset_href(href))
    assert copy.header.are_points_compressed and np.array_equal(copy.points.array, cloud.points.array)
    assert open_file_source(get_asset_href(href)).crs.epsg == 32633
    assert str(list_items(tmp_path / "catalog")[0].datetime.date()) == DAY
    os.truncate(tmp_path / "a.las", 9000)
    with pytest.raises(SourceError, match=r"a\.las is truncated"):
        ingest(tmp_path / "a.las", tmp_path / "other", "als", crs="EPSG:32633")


@pytest.mark.parametrize("corrected", [{"crs": "EPSG:32633", "shift": [20, 0]}, {"crs": "EPSG:32634"}])
def test_corrected_georeference_replaces_the_item(tmp_path, corrected):
    file = write_raster(tmp_path / "a.tif", make_noise(5, 5), crs=None)
    first = ingest(file, tmp_path / "catalog", "dtm", DAY, crs="EPSG:32633")
    assert ingest(file, tmp_path / "catalog", "dtm", DAY, **corrected) == first
    assert len(list_items(tmp_path / "catalog")) == 1
    assert_asset_equals_original(file, *first, **corrected)


def test_bands_with_different_nodata_require_the_nodata_setting(tmp_path):
    for name, fill in (("B02", 0), ("B03", 65535)):
        values = make_noise(1, 20, 20)
        values[0, int(name[1:])] = fill
        write_raster(tmp_path / f"{name}.tif", values, nodata=fill)
    files = str(tmp_path / "*.tif")
    with pytest.raises(SourceError, match="differ in their nodata"):
        ingest(files, tmp_path / "catalog", "s2", DAY)
    assert not (tmp_path / "catalog" / "catalog.json").exists()
    assert_asset_equals_original(files, *ingest(files, tmp_path / "catalog", "s2", DAY, nodata=0))
