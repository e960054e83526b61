"""Raw values convert to the correct reflectance, whatever metadata an Item declares or omits."""

import json

import numpy as np
import pytest
import rasterio
import shapely
from odc.geo.geobox import GeoBox
from odc.geo.geom import Geometry, box

from quadrat.core.errors import RecipeError, SourceError
from quadrat.raster.layer import Band
from quadrat.recipe.dates import Period
from testkit.rasters import make_grid
from testkit.scenes import (
    GRID,
    open_layer,
    open_source,
    write_asset,
    write_item,
    write_landsat_scene,
    write_sentinel_scene,
)

SHIFTED, UNSHIFTED, LANDSAT = (1400, 0.04), (400, 0.04), (9000, 0.0475)
# Each real Item's raw red value and its reflectance, according to the provider's documentation.
REAL_ITEMS = {
    "S2A_28QCH_20200714_0_L2A": UNSHIFTED,
    "S2B_31QGB_20200831_0_L2A": UNSHIFTED,
    "S2A_13TDE_20231008_0_L2A": UNSHIFTED,
    "S2B_20EPT_20250731_0_L2A": UNSHIFTED,
    "S2A_T13TDE_20240422T174753_L2A": SHIFTED,
    "S2B_T20EPT_20250731T131905_L2A": SHIFTED,
    "S2A_MSIL2A_20190101T000001_R116_T60VUK_20201007T214652": UNSHIFTED,
    "S2B_MSIL2A_20220612T182919_R027_T24XWR_20220613T123251": SHIFTED,
    "S2B_MSIL2A_20250312T014549_R074_T53NKG_20250312T041213": SHIFTED,
    "S2B_MSIL2A_20200322T074609_N0500_R135_T36NYH_20230612T214223": SHIFTED,
    "S2C_MSIL2A_20260527T014651_N0512_R017_T55WFR_20260527T042005": SHIFTED,
    "LC08_L2SP_033032_20231008_02_T1": LANDSAT,
    "LC08_L2SP_202033_20220327_02_T1": LANDSAT,
    "LC09_L2SR_084082_20250722_02_T1": LANDSAT,
    "LC08_L2SP_028030_20200114_20200824_02_T1_SR": LANDSAT,
    "LC09_L2SP_092068_20230607_20230609_02_T1_SR": LANDSAT,
}


@pytest.mark.parametrize("name", REAL_ITEMS)
def test_real_items_give_documented_reflectance(name, data, site, server, workspace):
    item = json.loads(next((data / "stac_items").rglob(f"{name}.json")).read_text())
    raw_value, reflectance = REAL_ITEMS[name]
    centre = Geometry(shapely.geometry.shape(item["geometry"]).representative_point(), "EPSG:4326").to_crs("utm")
    grid = make_grid(8, 8, 30, centre.crs, centre.coords[0])
    # Bright, so that the offset is decided by the metadata and not by the pixels.
    red, nir = raw_value + 4000, raw_value + 5000
    values_by_key = {"red": red, "B04": red, "B04_10m": red, "scl": 4, "SCL": 4, "SCL_20m": 4, "qa_pixel": 21824}
    values_by_key |= {"nir08" if name.startswith("L") else "nir": nir, "B08": nir, "B08_10m": nir}
    for key, asset in item["assets"].items():
        asset["href"] = f"{server.url}/files/{name}/{key}.tif"
        if key in values_by_key:
            write_asset(site, name, key, values_by_key[key], grid)
    server.items = [item | {"links": []}]

    layer = open_layer(server.url, workspace, grid, bands=["B04", "nir"])

    scale = 2.75e-5 if name.startswith("L") else 1e-4
    assert layer.band_names == ["red", "nir"]
    np.testing.assert_allclose(layer.read()[:, 4, 4], reflectance + scale * np.array([4000, 5000]), rtol=1e-6)
    assert layer.details["scenes"][0]["offset"] == pytest.approx(reflectance - raw_value * scale)
    assert layer.notes == ()


def test_red_reflectance_of_real_vegetation_is_in_range(data, workspace):
    """The Items declare an offset that is already applied, and a grid twelve times finer than the files'."""
    source = open_source(data / "s2_l2a_tiles", workspace, box(530_000, 5_080_000, 560_000, 5_110_000, "EPSG:32633"))
    layer = source.build_layer(source.native_grid)
    _, _, red, nir = layer.read()
    assert layer.band_names == ["blue", "green", "red", "nir"]
    assert source.native_grid.resolution.x == 120
    assert 0.025 < np.median(red[(nir - red) / (nir + red) > 0.6]) < 0.04


def test_a_downloaded_landsat_scene_is_read_from_the_files_beside_its_item(data, workspace):
    directory = data / "landsat8_c2_l2"
    with (
        rasterio.open(next(directory.glob("*_B5.TIF"))) as nir,
        rasterio.open(next(directory.glob("*QA_PIXEL.TIF"))) as qa,
    ):
        expected = np.where(qa.read(1) & 0b11111, np.nan, nir.read(1) * 2.75e-5 - 0.2)
        grid = GeoBox(nir.shape, nir.transform, "EPSG:32618")
    layer = open_layer(next(directory.glob("*_stac.json")), workspace, grid, bands="nir")
    np.testing.assert_allclose(layer.read()[0], expected, atol=1e-6)
    assert layer.bands == (Band("nir", 865, time=Period.parse("2019-12-01/2019-12-01")),)
    assert layer.details["scenes"][0]["date"] == "2019-12-01"


def test_mixed_baselines_are_scaled_before_they_are_composed(site, workspace):
    old = {"s2:processing_baseline": "02.14", "earthsearch:boa_offset_applied": False}
    write_sentinel_scene(site, "2020-06-01", red=400, properties=old)
    write_sentinel_scene(site, "2020-06-06", red=1400, properties={"earthsearch:boa_offset_applied": None})
    write_sentinel_scene(site, "2020-06-11", red=400)
    layer = open_layer(site, workspace, bands="red", composite=["p0", "p100"])
    assert np.unique(layer.read()).tolist() == [pytest.approx(0.04)]
    assert [scene["offset"] for scene in layer.details["scenes"]] == [0, -0.1, 0]


@pytest.mark.parametrize(("dark", "offset", "has_note"), [(400, 0, False), (1400, -0.1, True)])
def test_dark_pixels_resolve_an_uncertain_offset(dark, offset, has_note, site, workspace):
    red = np.full(GRID.shape, 2500)
    red[:3] = dark
    write_sentinel_scene(site, "2022-10-23", red=red, properties={"earthsearch:boa_offset_applied": False})
    layer = open_layer(site, workspace, bands="nir")
    np.testing.assert_allclose(layer.read(), 0.3 + offset, rtol=1e-6)
    assert any("offset" in note for note in layer.notes) == has_note


@pytest.mark.parametrize(("dark_rows", "offset"), [(2, -0.1), (30, 0)])
def test_declared_offset_is_overridden_only_by_a_large_dark_fraction(dark_rows, offset, site, workspace):
    red = np.full(GRID.shape, 1500)
    red[:dark_rows] = 400
    write_sentinel_scene(site, "2023-06-01", red=red, properties={"earthsearch:boa_offset_applied": None})
    assert open_layer(site, workspace).details["scenes"][0]["offset"] == offset


def test_recipe_overrides_scale_and_offset(site, workspace):
    write_sentinel_scene(site, "2023-06-01")
    np.testing.assert_allclose(open_layer(site, workspace, scale=0.001, offset=[0, 1]).read()[:, 0, 0], [0.4, 4])
    with pytest.raises(RecipeError, match="one for each of red, nir"):
        open_layer(site, workspace, offset=[0, 1, 2])


def test_a_copy_that_already_holds_reflectance_is_not_scaled_twice(site, workspace):
    item = write_sentinel_scene(site, "2023-06-01")
    write_asset(site, item["id"], "red", 0.04, dtype="float32")
    with pytest.raises(SourceError, match="already holds reflectance"):
        open_layer(site, workspace).read()


def test_nodata_is_per_band(site, workspace):
    red, qa = np.full(GRID.shape, 8000), np.full(GRID.shape, 21824)
    red[0], qa[1] = 0, 1
    write_landsat_scene(site, "2020-06-01", red=red, qa=qa)
    assert np.isnan(open_layer(site, workspace).read()[:, :3, 0]).tolist() == [[1, 1, 0], [0, 1, 0]]


def write_unknown_sensor_item(site, day, fields, **profile):
    bands = {"Band_X": ("nir", 0.83), "Band_Y": ("red", 0.66)}
    assets = {
        key: write_asset(
            site,
            day,
            key,
            500,
            fields={"eo:bands": [{"common_name": name, "center_wavelength": centre}]} | fields,
            **profile,
        )
        for key, (name, centre) in bands.items()
    }
    return write_item(site, day, day, assets, collection="cbers")


@pytest.mark.parametrize(
    "fields",
    [
        {"raster:bands": [{"scale": 0.001, "offset": -0.1}]},
        {"bands": [{"raster:scale": 0.001, "raster:offset": -0.1}]},
        {"raster:scale": 0.001, "raster:offset": -0.1},
    ],
)
def test_scale_is_read_from_every_stac_layout(fields, site, workspace):
    write_unknown_sensor_item(site, "2020-06-01", fields)
    layer = open_layer(site, workspace)
    assert [(band.name, band.wavelength) for band in layer.bands] == [("red", 660), ("nir", 830)]
    np.testing.assert_allclose(layer.read(), 0.4, rtol=1e-6)
    assert open_layer(site, workspace, wavelength_range=[800, 900]).band_names == ["nir"]


def test_an_unknown_scale_is_an_error(site, workspace):
    write_unknown_sensor_item(site, "2020-06-01", {"roles": ["data", "reflectance"]})
    with pytest.raises(SourceError, match="no scale is stated"):
        open_layer(site, workspace)
    write_unknown_sensor_item(site, "2020-06-01", {})
    assert "as stored" in open_layer(site, workspace).notes[0]
    write_unknown_sensor_item(site, "2020-06-02", {"raster:scale": 0.001})
    with pytest.raises(SourceError, match="scale in some Items, but not in 2020-06-01"):
        open_layer(site, workspace)


@pytest.mark.parametrize("on_asset", [False, True])
@pytest.mark.parametrize("declared", [{"proj:epsg": 32633}, {"proj:code": "EPSG:32633"}])
def test_item_crs_is_the_fallback_for_a_file_without_one(declared, on_asset, site, workspace):
    assets = {key: write_asset(site, "a", key, 7, fields=declared if on_asset else {}, crs=None) for key in ("x", "y")}
    write_item(site, "a", "2020-06-01", assets, **{} if on_asset else declared)
    assert open_source(site, workspace).native_grid == GRID
    assert (open_layer(site, workspace).read() == 7).all()
