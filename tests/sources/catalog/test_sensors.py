"""Band identification, and validation of the cloud settings."""

import numpy as np
import pytest

from quadrat.core.errors import RecipeError, SourceError
from quadrat.recipe.catalogs import CatalogSettings
from testkit.scenes import GRID, open_layer, write_asset, write_item


def write_scene(directory, name, day, bands, collection="scenes", **properties):
    """`bands` has the value and the band metadata of each asset."""
    assets = {
        key: write_asset(directory, name, key, value, dtype="int16", fields={"eo:bands": [metadata]})
        for key, (value, metadata) in bands.items()
    }
    write_item(directory, name, day, assets, collection=collection, **properties)
    return directory / "*/item.json"


def read_means(layer):
    return dict(zip(layer.band_names, np.nanmean(layer.read(), axis=(1, 2)), strict=True))


@pytest.mark.parametrize(("product", "b05_name"), [("L30", "nir"), ("S30", "rededge1")])
def test_hls_is_scaled_and_masked(site, workspace, product, b05_name):
    has_fill = np.indices(GRID.shape)[1] < 5
    for index, flags in enumerate((0, 0b10, 0b100, 0b1000)):
        bands = {"B04": 7000 if flags else 0, "B05": 7000 if flags else 3000, "Fmask": np.where(has_fill, 255, flags)}
        name = f"HLS.{product}.T33UWT.202315{index + 2}T100000.v2.0"
        catalog = write_scene(site, name, f"2023-06-0{index + 1}", {key: (value, {}) for key, value in bands.items()})
    layer = open_layer(catalog, workspace)
    assert read_means(layer) == pytest.approx({"red": 0, b05_name: 0.3}, abs=1e-5)
    assert np.array_equal(np.isnan(layer.read()[0]), has_fill)


@pytest.mark.parametrize("settings", [{"mask": ["cloud"]}, {"mask": True}, {"max_cloud": 20}, {"cloud_buffer": 90}])
@pytest.mark.parametrize("keys", [("red", "nir"), ("data",)])
def test_cloud_settings_without_a_supported_mask_are_rejected(site, workspace, settings, keys):
    catalog = write_scene(site, "scene", "2023-06-01", dict.fromkeys(keys, (1, {})))
    with pytest.raises(RecipeError, match=f"`{next(iter(settings))}`"):
        open_layer(catalog, workspace, **settings)


def test_unsupported_mask_is_not_a_band_and_stored_defaults_are_accepted(site, workspace):
    catalog = write_scene(site, "scene", "2023-06-01", dict.fromkeys(("red", "nir", "CMASK", "QC_500m"), (1, {})))
    stored_settings = CatalogSettings(catalog="-").model_dump(exclude_none=True, exclude={"catalog"})
    for settings in ({}, {"mask": False}, stored_settings):
        assert open_layer(catalog, workspace, **settings).band_names == ["nir", "red"]


@pytest.mark.parametrize("name", ["scene", "S2A_33UWT_20230601_0_L2A"])
@pytest.mark.parametrize(
    "metadata",
    [
        ({"common_name": "nir"}, {"common_name": "red"}),
        ({"common_name": "nir", "center_wavelength": 0.833}, {"common_name": "red", "center_wavelength": 0.665}),
    ],
)
def test_band_metadata_overrides_asset_keys(site, workspace, name, metadata):
    catalog = write_scene(site, name, "2023-06-01", {"red": (3000, metadata[0]), "nir": (400, metadata[1])})
    layer = open_layer(catalog, workspace, bands=["red", "nir"], mask=False, scale=1, offset=0)
    assert read_means(layer) == {"red": 400, "nir": 3000}


def test_asset_key_is_ignored_if_the_wavelength_contradicts_it(site, workspace):
    bands = {"red": (400, {"center_wavelength": 0.665}), "nir": (900, {"center_wavelength": 1.24})}
    assert open_layer(write_scene(site / "a", "scene", "2023-06-01", bands), workspace).band_names == ["red", "1240 nm"]
    catalog = write_scene(site / "b", "S2A_33UWT_20230601_0_L2A", "2023-06-01", bands)
    with pytest.raises(SourceError, match="nir"):
        open_layer(catalog, workspace, bands=["nir"], mask=False)
