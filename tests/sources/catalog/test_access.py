"""Remote assets: failures, tokens, credentials and caching."""

import json
import logging
import pickle
import shutil
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest
import rasterio
from rasterio.errors import RasterioIOError

from quadrat.core.errors import SourceError
from quadrat.execution.cache import CacheStore
from quadrat.raster.grid import Window
from quadrat.sources.catalog import providers
from quadrat.sources.fingerprint import PREFIX_BYTES
from quadrat.sources.gdal import build_read_error
from quadrat.storage.store import open_store
from testkit.rasters import make_grid
from testkit.scenes import (
    GRID,
    open_layer,
    rebase_asset_hrefs,
    write_asset,
    write_catalog,
    write_sentinel_scene,
)
from tests.sources.catalog.server import serve_files_in_subprocess

REPROJECTED_GRID = GRID.to_crs("EPSG:32634")
READ_SETTINGS = [
    pytest.param({}, id="direct"),
    pytest.param({"grid": REPROJECTED_GRID}, id="odc_stac"),
    pytest.param({"grid": REPROJECTED_GRID, "loader": "stackstac"}, id="stackstac", marks=pytest.mark.integration),
]
RED = np.random.default_rng(0).integers(1, 5000, (40, 48))


def publish_scenes(site, server, base, days=("2020-06-01",)):
    server.items = [rebase_asset_hrefs(write_sentinel_scene(site, day, red=RED), base) for day in days]


@pytest.fixture
def signed_server(site, server, monkeypatch):
    """A server whose files require the latest token."""
    monkeypatch.setattr(providers, "SIGNED_HOSTS", {server.host})
    monkeypatch.setenv("PC_SDK_SAS_URL", f"{server.url}/token")
    publish_scenes(site, server, f"{server.url}/container")

    def reject_stale_token(request):
        if request.path.endswith(".tif") and f"sig={request.parameters.get('sig')}" not in server.tokens[-1]:
            return 403, b"", {}
        return None

    server.intercept_request = reject_stale_token
    return server


def test_local_http_and_s3_assets_give_equal_pixels(site, s3, workspace):
    publish_scenes(site, s3, "s3://bucket", ["2020-06-01", "2020-06-06"])
    local = open_layer(write_catalog(site), workspace).read()
    for catalog in (s3.url, f"{s3.url}/files/catalog.json", "s3://bucket/catalog.json"):
        np.testing.assert_array_equal(open_layer(catalog, workspace).read(), local)
    assert all("outputkey" in request.headers["authorization"] for request in s3.find_requests("/bucket/.*tif"))


@pytest.mark.integration
def test_sidecar_georeference_is_read_over_http(site, workspace):
    item = write_sentinel_scene(site, "2020-06-01", red=RED, profile="BASELINE")
    with serve_files_in_subprocess(site) as url:
        layer = open_layer(f"{url}/files/{item['id']}/item.json", workspace)
        np.testing.assert_allclose(layer.read()[0], RED / 1e4, rtol=1e-6)


def test_cached_blocks_are_not_fetched_again(site, server, workspace):
    publish_scenes(site, server, f"{server.url}/files")
    first = open_layer(server.url, workspace, bands="red")
    pixels = first.read()
    server.requests.clear()
    both = open_layer(server.url, workspace)
    np.testing.assert_array_equal(both.read()[:1], pixels)
    assert [request.headers["range"] for request in server.find_requests("red.tif")] == [f"bytes=0-{PREFIX_BYTES - 1}"]
    server.requests.clear()
    pickle.loads(pickle.dumps(both)).read(Window(3, 3, 9, 9))
    assert not server.requests


def test_a_replaced_file_changes_the_key_and_the_pixels(site, server, workspace):
    publish_scenes(site, server, f"{server.url}/files")
    before = open_layer(server.url, workspace)
    before.read()
    assert open_layer(server.url, workspace).key == before.key
    write_asset(site, server.items[0]["id"], "red", 900)
    after = open_layer(server.url, workspace)
    assert after.key != before.key
    np.testing.assert_allclose(after.read()[0], 0.09, rtol=1e-6)


@pytest.mark.integration
def test_blocks_align_with_file_tiles(site, server, workspace):
    grid = make_grid(1024, 1024)
    red = np.random.default_rng(0).integers(1, 5000, grid.shape)
    item = write_sentinel_scene(
        site, "2020-06-01", red, grid=grid, tiled=True, blockxsize=512, blockysize=512, compress="deflate"
    )
    server.items = [rebase_asset_hrefs(item, f"{server.url}/files")]
    layer = open_layer(server.url, workspace, grid[300:, 300:], bands="red")
    server.bytes_sent = 0
    for corner in (220, 400, 700):
        assert layer.read(Window(corner, corner, 1, 1)) == pytest.approx(red[corner + 300, corner + 300] / 1e4)
    assert server.bytes_sent < 0.35 * (site / item["id"] / "red.tif").stat().st_size


@pytest.mark.parametrize("settings", READ_SETTINGS)
@pytest.mark.parametrize("fault", ["missing", "refused", "error page", "truncated"])
def test_unreadable_asset_raises_with_its_name(fault, settings, site, server, workspace):
    publish_scenes(site, server, f"{server.url}/files")
    file = site / server.items[0]["id"] / "nir.tif"
    file.write_bytes({"error page": b"<html>Oops</html>", "truncated": file.read_bytes()[:2000]}.get(fault, b""))
    status = {"missing": 404, "refused": 403}.get(fault)
    server.intercept_request = lambda request: (status, b"", {}) if status and "nir" in request.path else None
    with pytest.raises(SourceError, match=r"L2A/nir\.tif"):
        open_layer(server.url, workspace, **settings).read()


def test_a_cyclic_exception_chain_is_translated():
    outer, inner = RasterioIOError("outer"), RasterioIOError("inner")
    outer.__cause__, inner.__cause__ = inner, outer
    assert "(inner)" in str(build_read_error("scene.tif", outer))


def test_transient_failure_is_retried(site, server, workspace):
    publish_scenes(site, server, f"{server.url}/files", ["2020-06-01", "2020-06-06"])
    layer, error_responses = open_layer(server.url, workspace), [(503, b"", {}), (429, b"", {}), (500, b"", {})]
    server.intercept_request = lambda request: error_responses.pop() if error_responses else None
    np.testing.assert_allclose(layer.read()[0], RED / 1e4, rtol=1e-6)
    assert not error_responses


def test_skip_unreadable_excludes_and_lists_the_item(site, workspace):
    write_sentinel_scene(site, "2020-06-01")
    broken = write_sentinel_scene(site, "2020-06-06", red=900)["id"]
    (site / broken / "nir.tif").write_text("<html>")
    layer = open_layer(site, workspace, skip_unreadable=True)
    np.testing.assert_allclose(layer.read()[0], 0.04, rtol=1e-6)
    assert broken in layer.notes[0]
    assert "nir.tif" in layer.details["left_out"][0]["reason"]


def test_multi_band_file_declared_as_one_band_is_rejected(site, workspace):
    write_asset(site, write_sentinel_scene(site, "2020-06-01")["id"], "nir", np.ones((3, 1, 1)))
    with pytest.raises(SourceError, match=r"nir\.tif has 3 bands"):
        open_layer(site, workspace)


def test_mask_band_is_applied(site, workspace):
    file = site / write_sentinel_scene(site, "2020-06-01")["id"] / "red.tif"
    with rasterio.open(file, "r+") as dataset:
        dataset.write_mask(RED > 2500)
    np.testing.assert_array_equal(np.isfinite(open_layer(site, workspace).read()[0]), RED > 2500)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_float64_nodata_beyond_the_float32_range_is_missing(site, workspace):
    nodata, item = np.finfo(np.float64).min, write_sentinel_scene(site, "2020-06-01")
    write_asset(site, item["id"], "nir", np.where(RED > 2500, RED, nodata), dtype="float64", nodata=nodata)
    np.testing.assert_allclose(open_layer(site, workspace).read()[1], np.where(RED > 2500, RED / 1e4, np.nan), 1e-6)


def test_expired_token_is_renewed_and_never_logged(signed_server, workspace, caplog):
    caplog.set_level(logging.INFO)
    signed_server.items[0]["assets"]["red"]["href"] += "?se=yesterday&sig=SECRETOLD"
    layer = open_layer(signed_server.url, workspace)
    assert len(signed_server.tokens) == 1
    signed_server.tokens.append("revoked")
    signed_server.items[0]["assets"]["red"]["href"] += "ER"
    assert open_layer(signed_server.url, workspace).key == layer.key
    signed_server.tokens.append("revoked")
    np.testing.assert_allclose(layer.read()[0], RED / 1e4, rtol=1e-6)
    assert "SECRET" not in json.dumps(layer.details) + caplog.text


def test_token_near_expiry_is_renewed(signed_server, workspace):
    signed_server.token_lifetime, signed_server.intercept_request = timedelta(seconds=30), lambda request: None
    open_layer(signed_server.url, workspace, bands="red", mask=False)
    assert len(signed_server.tokens) > 1


@pytest.mark.integration
def test_read_error_redacts_the_token(signed_server, site, workspace, caplog):
    caplog.set_level(logging.INFO)
    file = site / signed_server.items[0]["id"] / "nir.tif"
    file.write_bytes(file.read_bytes()[:2000])
    with pytest.raises(SourceError) as failure:
        open_layer(signed_server.url, workspace).read()
    assert "SECRET" not in str(failure.value) + caplog.text


@pytest.mark.parametrize(
    ("bucket", "message"), [("usgs-landsat", "AWS bills"), ("eodata", "QUADRAT_COPERNICUS_ACCESS")]
)
def test_restricted_bucket_raises_before_any_request(bucket, message, site, s3, workspace):
    publish_scenes(site, s3, f"s3://{bucket}")
    with pytest.raises(SourceError, match=message):
        open_layer(s3.url, workspace)
    assert not s3.find_requests(bucket)


def test_requester_pays_sets_the_request_header(site, s3, workspace):
    publish_scenes(site, s3, "s3://usgs-landsat")
    layer = open_layer(s3.url, workspace, requester_pays=True)
    np.testing.assert_allclose(layer.read()[0], RED / 1e4, rtol=1e-6)
    assert {request.headers.get("x-amz-request-payer") for request in s3.find_requests("usgs-landsat")} == {"requester"}
    assert "requester-pays" in layer.notes[0]


@pytest.mark.parametrize("settings", READ_SETTINGS)
def test_source_and_output_credentials_are_isolated(settings, site, s3, workspace, monkeypatch):
    for name, value in {
        "ACCESS_KEY_ID": "sourcekey",
        "SECRET_ACCESS_KEY": "sourcesecret",
        "ENDPOINT_URL": s3.url,
    }.items():
        monkeypatch.setenv(f"QUADRAT_COPERNICUS_{name}", value)
    publish_scenes(site, s3, "s3://eodata")
    layer = open_layer(s3.url, workspace, **settings)
    np.testing.assert_array_equal(layer.read(), open_layer(site, workspace, **settings).read())
    assert all("sourcekey" in str(request) and "output" not in str(request) for request in s3.find_requests("eodata"))
    assert b"sourcekey" not in pickle.dumps(layer)
    write_catalog(site)
    open_layer("s3://bucket/catalog.json", workspace, **settings).read()
    assert all("outputkey" in str(request) and "source" not in str(request) for request in s3.find_requests("bucket"))


def test_blocks_cached_on_s3_round_trip(site, s3, workspace):
    write_sentinel_scene(site, "2020-06-01", red=RED)
    layer = open_layer(site, workspace)
    composed = layer.read()
    shutil.copytree(workspace.store.uri, site / "store")
    on_s3 = replace(layer, store=CacheStore.wrap(open_store("s3://bucket/store")))
    np.testing.assert_array_equal(on_s3.read(Window(5, 7, 9, 11)), composed[:, 5:14, 7:18])
    assert len(s3.find_requests("store/blocks")) == 2
