"""Dated files in each layout, against NumPy on the arrays that were written."""

import pickle
from datetime import date

import numpy as np
import pyproj
import pytest
import rasterio
import xarray as xr

from quadrat.core.errors import NoClearScenes, RecipeError, SourceError
from quadrat.recipe.loading import load_recipe
from quadrat.recipe.rasters import FileSettings
from quadrat.sources.files import cloud_masks
from quadrat.sources.files.chunks import StoredRaster
from quadrat.sources.series import open_file_source
from testkit.rasters import make_grid, read_tiled, write_raster
from tests.sources.files import deliveries

pytestmark = pytest.mark.filterwarnings("ignore:All-NaN slice")

GRID = make_grid(12, 10)
DAYS = ["2020-05-30", "2020-06-03", "2020-06-13", "2020-06-23", "2020-07-13"]
VALUES = np.random.default_rng(0).integers(1, 5000, (len(DAYS), 2, *GRID.shape)).astype("int16")
CLOUDS = np.random.default_rng(1).random((len(DAYS), *GRID.shape)) < np.c_[[0.2, 0.5, 0.1, 0.3, 0.2]][..., None]
MASKED = np.where(CLOUDS[:, None], np.nan, VALUES)
VARIABLES = ["red", "nir"]


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def open_layer(**settings):
    source = open_file_source("s2", FileSettings(**settings))
    return source.build_layer(source.native_grid)


def write_mask_files():
    for day, clouds in zip(DAYS, CLOUDS, strict=True):
        write_raster(f"cloud_{day.replace('-', '')}.tif", clouds.astype("uint8"), GRID)
    return "cloud_*.tif"


def write_mask_stack(names=DAYS):
    return write_raster("clouds.tif", CLOUDS.astype("uint8"), GRID, names)


def write_date_files():
    for day, values in zip(DAYS, VALUES, strict=True):
        write_raster(f"s2_{day}.tif", values, GRID, VARIABLES)
    return {"path": "*.tif", "cloud_mask": write_mask_files()}


def write_tagged_files():
    for index, (day, values) in enumerate(zip(DAYS, VALUES, strict=True)):
        with rasterio.open(write_raster(f"scene{9 - index}.tif", values, GRID), "r+") as file:
            file.update_tags(ACQUISITION_DATE=day)
    return {"path": "scene*.tif", "band_names": VARIABLES, "cloud_mask": write_mask_stack()}


def write_band_files():
    for day, values in zip(DAYS, VALUES, strict=True):
        for code, band in zip(("B04", "B08"), values, strict=True):
            write_raster(f"{day}_{code}.tif", band, GRID)
    return {"path": "*_B0?.tif", "sensor": "sentinel_2", "cloud_mask": write_mask_stack()}


def write_band_files_by_key():
    settings = write_band_files()
    return {"path": {"red": "*_B04.tif", "nir": "*_B08.tif"}, "cloud_mask": settings["cloud_mask"]}


def write_tiled_stack():
    names = [f"{day.replace('-', '')}_{code}" for day in DAYS[::-1] for code in ("B8", "B4")]
    for name, cols in {"west": slice(0, 4), "east": slice(4, 10)}.items():
        write_raster(f"s2_{name}.tif", VALUES[::-1, ::-1, :, cols], GRID[:, cols], names)
    return {"path": "s2_*.tif", "sensor": "sentinel_2", "bands": VARIABLES, "cloud_mask": write_mask_files()}


def write_stack_for_each_band():
    paths = {name: write_raster(f"{index}.tif", VALUES[:, index], GRID, DAYS) for index, name in enumerate(VARIABLES)}
    return {"path": paths, "cloud_mask": write_mask_stack(names=())}


def write_netcdf():
    arrays = {"red": VALUES[:, 0], "nir": VALUES[:, 1], "scl": np.where(CLOUDS, 9, 0).astype("int16")}
    variables = {name: (("time", "y", "x"), values, {"grid_mapping": "crs"}) for name, values in arrays.items()}
    coords = {"time": np.array(DAYS, "datetime64[ns]"), **{axis: GRID.coordinates[axis].values for axis in "yx"}}
    dataset = xr.Dataset(variables | {"crs": ((), np.int32(0), pyproj.CRS(32633).to_cf())}, coords)
    dataset.to_netcdf("cube.nc", engine="scipy")
    return {"path": "cube.nc", "bands": VARIABLES, "cloud_mask": "cube.nc/scl", "cloud_mask_type": "binary"}


@pytest.mark.parametrize(
    "write_layout",
    [
        write_date_files,
        write_tagged_files,
        write_band_files,
        write_band_files_by_key,
        write_tiled_stack,
        write_stack_for_each_band,
        write_netcdf,
    ],
)
def test_every_layout_gives_the_same_series_and_composites(write_layout):
    settings = write_layout()
    series = pickle.loads(pickle.dumps(open_layer(**settings, per="date")))
    assert [(band.name, band.variable, band.time.start.isoformat()) for band in series.bands] == [
        (f"{variable}_{day.replace('-', '_')}", variable, day) for day in DAYS for variable in VARIABLES
    ]
    np.testing.assert_array_equal(read_tiled(series, 7), MASKED.reshape(-1, *GRID.shape))

    monthly = open_layer(**settings, per="month", dates="2020-06/2020-07", scale=[1, 2])
    assert monthly.band_names == ["red_2020_06", "nir_2020_06", "red_2020_07", "nir_2020_07"]
    scales = np.c_[[2, 1] if write_layout is write_tiled_stack else [1, 2]][..., None]
    np.testing.assert_array_equal(monthly.read(), [*scales * np.nanmedian(MASKED[1:4], axis=0), *scales * MASKED[4]])


def test_least_cloudy_fills_the_clearest_date_from_the_next():
    expected = np.full_like(MASKED[0], np.nan)
    for day in np.argsort(CLOUDS.sum(axis=(1, 2)), kind="stable"):
        expected = np.where(np.isnan(expected), MASKED[day], expected)
    np.testing.assert_array_equal(open_layer(**write_date_files(), composite="least_cloudy").read(), expected)


def test_two_acquisitions_of_one_day_take_their_own_masks_and_overcast_days_are_excluded():
    times = ["2020-06-03T10:00:00", "2020-06-03T10:07:00", "2020-06-13T10:00:00", "2020-06-23T10:00:00"]
    clouds = CLOUDS[:4] | (np.arange(4) == 2)[:, None, None]
    write_raster("ndvi.tif", VALUES[:4, 0], GRID, times)
    write_raster("clouds.tif", clouds[::-1].astype("uint8"), GRID, times[::-1])
    layer = open_layer(path="ndvi.tif", cloud_mask="clouds.tif")
    assert layer.band_names == ["ndvi_2020_06_03", "ndvi_2020_06_23"]
    assert "1 date with no clear pixel (2020-06-13)" in layer.notes[0]
    np.testing.assert_array_equal(layer.read(), [np.where(CLOUDS[0], MASKED[1, 0], MASKED[0, 0]), MASKED[3, 0]])
    with pytest.raises(NoClearScenes, match="no clear pixel"):
        open_layer(path="ndvi.tif", cloud_mask="clouds.tif", dates="2020-06-13")


def test_a_stack_without_series_settings_keeps_its_band_names_and_has_dates():
    layer = open_layer(path=write_raster("evi.tif", VALUES[:, 0], GRID, DAYS))
    assert [(band.name, band.time.end.isoformat()) for band in layer.bands] == list(zip(DAYS, DAYS, strict=True))
    assert {band.variable for band in layer.bands} == {"s2"}


def test_a_stack_is_read_once_for_all_its_dates(monkeypatch):
    layer = open_layer(**write_stack_for_each_band(), per="date")
    hrefs, read = [], StoredRaster.read
    monkeypatch.setattr(StoredRaster, "read", lambda self, *args: hrefs.append(self.href) or read(self, *args))
    cloud_masks._compute_valid_masks.cache_clear()
    layer.read()
    # Both bands share one read of the mask.
    assert len(hrefs) == len(set(hrefs)) == 3


def test_a_coarser_scl_mask_of_an_undated_image_is_decoded_and_changes_the_key():
    grid, codes = make_grid(12, 10, 100), np.full((6, 5), 4, "uint8")
    image = write_raster("image.tif", VALUES[0], grid)
    clear = open_layer(path=image, cloud_mask=write_raster("clear_SCL.tif", codes, grid.zoom_out(2)))
    codes[0, 0] = 9
    cloudy = open_layer(path=image, cloud_mask=write_raster("cloudy_SCL.tif", codes, grid.zoom_out(2)))
    assert clear.key != cloudy.key and not np.isnan(clear.read()).any()
    assert np.argwhere(np.isnan(cloudy.read()[1])).tolist() == [[0, 0], [0, 1], [1, 0], [1, 1]]


def test_deliveries_of_several_sensors_form_one_masked_series(tmp_path):
    deliveries.write_landsat(tmp_path, day="20230617")
    deliveries.write_hls(tmp_path)
    layer = open_layer(path=".", bands=VARIABLES, per="date")
    assert layer.band_names == ["red_2023_06_01", "nir_2023_06_01", "red_2023_06_17", "nir_2023_06_17"]
    expected = np.where(deliveries.get_cloud_mask(30, 60), np.nan, deliveries.get_reflectance("nir", 30))
    np.testing.assert_allclose(layer.read()[1::2], [expected, expected], atol=2e-4)
    deliveries.write_landsat(tmp_path, "L1TP", "20230703")
    with pytest.raises(SourceError, match="different products"):
        open_layer(path=".", bands=VARIABLES, per="date")


@pytest.mark.parametrize(
    ("name", "descriptions", "tags", "message"),
    [
        ("s2_03-04-2020.tif", (), {}, r"s2_03-04-2020.tif could be 2020-03-04 or 2020-04-03.*date_format"),
        ("s2.tif", (), {}, r"s2.tif has no date"),
        ("s2_2020-01-01.tif", (), {"ACQUISITION_DATE": "2020-03-01"}, r"01.tif is dated 2020-03-01 in its metadata"),
        ("s2.tif", ("2020-06-01", "dem"), {}, r"Band 2 \('dem'\) of .*s2.tif has no date"),
        ("s2.tif", ("13/06/2020", "01/07/2020"), {}, r"Band 2 .*s2.tif could be 2020-01-07 or 2020-07-01"),
    ],
)
def test_an_ambiguous_date_is_an_error_that_names_the_file(name, descriptions, tags, message):
    with rasterio.open(write_raster(name, VALUES[0], GRID, descriptions), "r+") as file:
        file.update_tags(**tags)
    with pytest.raises(SourceError, match=message):
        open_layer(path=name, per="date")


def test_date_format_resolves_an_ambiguous_name():
    write_raster("ndvi_03-04-2020.tif", VALUES[0, 0], GRID)
    assert open_layer(path="*.tif", per="date", date_format="%d-%m-%Y").band_names == ["ndvi_2020_04_03"]


def test_missing_or_unusable_masks_and_bands_are_errors(tmp_path):
    settings = write_band_files() | {"per": "date"}
    with pytest.raises(SourceError, match=r"no mask for .*2020-07-13_B04.tif"):
        open_layer(**settings | {"cloud_mask": write_raster("few.tif", CLOUDS[:4].astype("uint8"), GRID, DAYS[:4])})
    with pytest.raises(SourceError, match=r"small.tif does not cover"):
        small = write_raster("small.tif", CLOUDS[:, :6].astype("uint8"), GRID[:6], DAYS)
        open_layer(**settings | {"cloud_mask": small})
    with pytest.raises(SourceError, match=r"percent.tif has \d+ values.*cloud_mask_type"):
        open_layer(**settings | {"cloud_mask": write_raster("percent.tif", VALUES[:, 0] % 100, GRID, DAYS)})
    with pytest.raises(NoClearScenes, match="from 2020-05-30 to 2020-07-13"):
        open_layer(**settings, dates="2021")
    (tmp_path / "2020-05-30_B08.tif").unlink()
    with pytest.raises(SourceError, match="no band 'nir' on 2020-05-30"):
        open_layer(**settings)


def test_start_and_end_apply_to_dated_files_only():
    sources = {"s2": {"path": "*.tif", "per": "month"}, "dem": "dem.tif"}
    recipe = load_recipe({"name": "site", "sources": sources}, start=date(2021, 1, 1), end="2021-06-30")
    assert [source.dates for source in recipe.sources.values()] == ["2021-01-01/2021-06-30", None]
    with pytest.raises(RecipeError, match="files with `dates`, `per` or `composite`"):
        load_recipe({"name": "site", "sources": {"dem": "dem.tif"}}, start="2021-01-01")
