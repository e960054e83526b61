"""A scene gives the same bands, reflectance and cloud mask as a delivery and as a catalogue Item."""

import numpy as np
import pytest
import rasterio

from testkit.rasters import read_tiled
from testkit.scenes import open_layer, write_item
from tests.sources.files import deliveries
from tests.sources.files.support import open_file_layer

SCENES = {
    "sentinel-2-l2a": (deliveries.write_safe, {"B04": "B04_10m", "B08": "B08_10m", "SCL": "SCL_20m"}, "sentinel-2b", 3),
    "landsat-c2-l2": (deliveries.write_landsat, {"red": "B4", "nir08": "B5", "qa_pixel": "QA_PIXEL"}, "landsat-9", 16),
    "HLSL30_2.0": (deliveries.write_hls, {"B04": "B04", "B05": "B05", "Fmask": "Fmask"}, "landsat-9", 8),
}
"""By collection: the writer, the file suffix of each asset, the platform, and the mask's value for shadow."""


@pytest.mark.parametrize("collection", SCENES)
def test_a_delivery_equals_its_item(tmp_path, site, workspace, collection):
    write_scene, suffixes, platform, shadow_value = SCENES[collection]
    directory = write_scene(tmp_path)
    assets = {key: {"href": str(next(directory.rglob(f"*{suffix}.*")))} for key, suffix in suffixes.items()}
    mask_path = list(assets.values())[-1]["href"]
    with rasterio.open(mask_path) as dataset:
        mask, resolution = dataset.read(1), int(dataset.res[0])
    mask[18, 18] = shadow_value
    profile = deliveries.LOSSLESS_JP2_PROFILE if mask_path.endswith(".jp2") else {}
    deliveries.write_file(mask_path, mask, resolution, mask.dtype.name, **profile)
    if collection == "sentinel-2-l2a":
        for key, offset in {"B04": -0.103, "B08": -0.107}.items():
            assets[key]["raster:bands"] = [{"scale": 1e-4, "offset": offset}]
    delivery = open_file_layer(directory, bands=["red", "nir"])
    write_item(site, directory.name, "2023-06-01", assets, delivery.grid, collection, platform=platform)
    item = open_layer(site, workspace, delivery.grid)
    assert item.band_names == delivery.band_names
    pixels = read_tiled(delivery, 19)
    np.testing.assert_allclose(pixels, item.read(), atol=1e-6)
    # A 60 m disk has 29 pixels of 20 m (116 of 10 m), or 13 of 30 m.
    assert np.isnan(pixels[0, len(pixels[0]) // 4 :]).sum() == {20: 116, 30: 13}[resolution]
