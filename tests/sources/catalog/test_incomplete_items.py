"""An Item that lacks an asset is excluded and listed, and the layer keeps its bands."""

import numpy as np
import pytest

from quadrat.core.errors import SourceError
from testkit.scenes import open_layer, rebase_asset_hrefs, write_sentinel_scene


def publish_items(site, server, asset_key, incomplete_count):
    """Publish three Items, of which the last `incomplete_count` are brighter and lack `asset_key`."""
    for index in range(3):
        is_incomplete = index >= 3 - incomplete_count
        item = write_sentinel_scene(site, f"2020-06-0{index + 1}", red=900 if is_incomplete else 400)
        if is_incomplete:
            del item["assets"][asset_key]
        server.items.append(rebase_asset_hrefs(item, f"{server.url}/files"))


@pytest.mark.parametrize(
    ("asset_key", "settings"),
    [("nir", {}), ("nir", {"skip_unreadable": True}), ("nir", {"bands": ["red", "nir"]}), ("scl", {})],
)
def test_incomplete_items_are_excluded_and_listed(asset_key, settings, site, server, workspace):
    publish_items(site, server, asset_key, 2)
    layer = open_layer(server.url, workspace, **settings)
    assert layer.band_names == ["red", "nir"]
    np.testing.assert_allclose(layer.read()[0], 0.04, rtol=1e-6)
    expected = [{"id": item["id"], "reason": f"no asset for {asset_key}"} for item in server.items[1:]]
    assert layer.details["left_out"] == expected
    assert server.items[1]["id"] in layer.notes[0]


def test_item_is_used_when_it_has_the_requested_bands(site, server, workspace):
    publish_items(site, server, "nir", 2)
    np.testing.assert_allclose(open_layer(server.url, workspace, bands="red").read(), 0.09, rtol=1e-6)


def test_asset_missing_from_every_item_raises(site, server, workspace):
    publish_items(site, server, "scl", 3)
    with pytest.raises(SourceError, match="no asset for 'scl'"):
        open_layer(server.url, workspace)
