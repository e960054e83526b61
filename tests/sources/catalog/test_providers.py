"""Provider behaviour: separate credentials, quotas, key expiry, public buckets and signing."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial

import numpy as np
import pytest
import rasterio.shutil

from quadrat.core.errors import SourceError
from quadrat.sources.catalog import providers
from quadrat.sources.catalog.items import resolve_href
from quadrat.sources.files.paths import find_files
from quadrat.sources.fingerprint import compute_file_fingerprint, read_small_file
from quadrat.sources.gdal import read_raster
from quadrat.storage import s3_accounts
from quadrat.storage.store import open_store
from testkit.rasters import make_grid, write_raster
from testkit.scenes import (
    VEGETATION,
    open_layer,
    rebase_asset_hrefs,
    write_asset,
    write_catalog,
    write_item,
    write_sentinel_scene,
)
from tests.sources.catalog.server import MockStacServer

ITEM_ID = "S2A_MSIL2A_20240601T100031_N0510_R122_T33UWT_20240601T160000"
VALUES = np.random.default_rng(0).integers(1, 5000, (2, 40, 48)).astype("uint16")
FORBIDDEN = 403, b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>", {}


def get_access_key(request):
    match = re.search(r"Credential=(\w+)/", request.headers.get("authorization", ""))
    return match and match[1]


def read_pixels(href, **options):
    return read_raster(href, lambda dataset: dataset.read(), **options)


@pytest.fixture
def provider(site, s3, monkeypatch):
    """A second S3 server, which requires the keys of the COPERNICUS account. `s3` serves the default account."""
    mock_server = MockStacServer(site)
    mock_server.intercept_request = lambda request: None if get_access_key(request) == "sourcekey" else FORBIDDEN
    monkeypatch.setenv("QUADRAT_COPERNICUS_ACCESS_KEY_ID", "sourcekey")
    monkeypatch.setenv("QUADRAT_COPERNICUS_SECRET_ACCESS_KEY", "sourcesecret")
    monkeypatch.setenv("QUADRAT_COPERNICUS_ENDPOINT_URL", mock_server.url)
    yield mock_server
    mock_server.shutdown()
    mock_server.server_close()


def write_copernicus_item(site, grid, tile_size, bands, bucket="eodata", **options):
    """Write lossless tiled JPEG 2000 assets, and an Item outside `site` in the form of the Copernicus Data Space."""
    assets = {}
    for key, values in (bands | {"SCL_20m": VEGETATION}).items():
        is_mask = key == "SCL_20m"
        write_asset(site, ITEM_ID, key, values, grid.zoom_out(2) if is_mask else grid, "uint8" if is_mask else "uint16")
        path = site / ITEM_ID / f"{key}.jp2"
        layout = {"blockxsize": tile_size, "blockysize": tile_size, "resolutions": 4, **options}
        rasterio.shutil.copy(path.with_suffix(".tif"), path, "JP2OpenJPEG", reversible=True, quality=100, **layout)
        scaling = {} if is_mask else {"raster:scale": 0.0001, "raster:offset": -0.1, "nodata": 0}
        assets[key] = {"href": f"s3://{bucket}/{ITEM_ID}/{key}.jp2", "type": "image/jp2", "roles": ["data"], **scaling}
    properties = {"platform": "sentinel-2a", "processing:version": "05.10"}
    write_item(site.parent, ITEM_ID, "2024-06-01", assets, grid, **properties)
    return site.parent / ITEM_ID / "item.json"


def count_bytes_requested(server, path):
    ranges = [request.headers["range"] for request in server.find_requests(path.name) if request.method == "GET"]
    bounds = [[int(bound) for bound in re.findall(r"\d+", byte_range)] for byte_range in ranges]
    return sum(min(last + 1, path.stat().st_size) - first for first, last in bounds)


@pytest.mark.integration
@pytest.mark.parametrize("has_tile_index", [False, True])
def test_copernicus_item_downloads_only_the_tiles_of_its_area(has_tile_index, site, s3, provider, workspace):
    """The bands have 11 x 11 tiles, as real ones do. The area is 1% of the scene, and touches four late tiles."""
    grid = make_grid(2816, 2816)
    raw_values = np.random.default_rng(0).integers(1000, 6000, (2, *grid.shape))
    item_path = write_copernicus_item(
        site, grid, 256, {"B04_10m": raw_values[0], "B08_10m": raw_values[1]}, tlm=has_tile_index
    )
    area = np.s_[2200:2482, 2200:2482]
    pixels = open_layer(item_path, workspace, grid[area]).read()
    np.testing.assert_allclose(pixels, (raw_values[:, *area] - 1000) / 1e4, rtol=1e-6)
    assert not s3.requests
    assert {get_access_key(request) for request in provider.requests} == {"sourcekey"}
    for path in site.glob("*/B*.jp2"):
        fraction = count_bytes_requested(provider, path) / path.stat().st_size
        print(f"{path.name}: {fraction:.1%} in {len(provider.find_requests(path.name))} requests")
        assert fraction < 0.2


@pytest.mark.parametrize(("bucket", "settings"), [("eodata", {}), ("mirror", {"credentials": "copernicus"})])
@pytest.mark.parametrize(("min_value", "offset"), [(1000, -0.1), (1, 0)])
def test_jpeg_2000_is_read_with_the_source_keys(bucket, settings, min_value, offset, site, s3, provider, workspace):
    grid = make_grid(256, 256)
    raw_values = np.random.default_rng(0).integers(min_value, min_value + 900, grid.shape)
    raw_values[:64] = 0
    item_path = write_copernicus_item(site, grid, 64, {"B04_10m": raw_values}, bucket)
    pixels = open_layer(item_path, workspace, grid, **settings).read()[0]
    np.testing.assert_allclose(pixels, np.where(raw_values, raw_values / 1e4 + offset, np.nan), atol=1e-7)
    assert not s3.requests


def test_rejected_jpeg_2000_tile_raises(site, provider, workspace):
    grid = make_grid(512, 512)
    raw_values = np.random.default_rng(0).integers(1000, 6000, grid.shape)
    layer = open_layer(write_copernicus_item(site, grid, 128, {"B04_10m": raw_values}), workspace, grid)
    provider.intercept_request = lambda request: FORBIDDEN
    with pytest.raises(SourceError, match=r"B04_10m\.jp2: access was refused"):
        layer.read()


def test_requests_stay_within_the_quota(site, provider, monkeypatch):
    quota = s3_accounts.RequestQuota(max_requests=5, period_seconds=0.3, max_connections=4)
    monkeypatch.setitem(s3_accounts.BUCKETS, "eodata", s3_accounts.BUCKETS["eodata"]._replace(quota=quota))
    write_raster(site / "scene.tif", VALUES, make_grid(40, 48))
    arrival_times = []
    provider.intercept_request = lambda request: arrival_times.append(time.monotonic())
    start_time = time.monotonic()
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_array_equal(list(pool.map(read_pixels, ["s3://eodata/scene.tif"] * 16)), [VALUES] * 16)
    assert len(arrival_times) >= 16
    assert all(arrival - start_time >= index // 5 * 0.3 for index, arrival in enumerate(sorted(arrival_times)))


def test_throttled_request_waits_and_succeeds(site, provider):
    write_raster(site / "scene.tif", VALUES, make_grid(40, 48))
    responses = [(429, b"", {"Retry-After": "1"})]
    provider.intercept_request = lambda request: responses.pop() if responses else None
    start_time = time.monotonic()
    np.testing.assert_array_equal(read_pixels("s3://eodata/scene.tif"), VALUES)
    assert time.monotonic() - start_time >= 1


@pytest.mark.parametrize("renewal", ["credential_process", "credentials_file"])
def test_idle_handles_do_not_keep_expired_keys(renewal, site, s3, tmp_path, monkeypatch):
    values = np.random.default_rng(0).integers(1, 5000, (1, 512, 512)).astype("uint16")
    write_raster(site / "scene.tif", values, make_grid(512, 512))
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN"):
        monkeypatch.delenv(f"AWS_{name}")
    profile_path = tmp_path / "profile"
    keys_path = tmp_path / "keys.json"
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(profile_path))

    def issue_key(key):
        expiration = (datetime.now(UTC) + timedelta(minutes=5)).isoformat()
        keys = {"AccessKeyId": key, "SecretAccessKey": "secret", "SessionToken": key, "Expiration": expiration}
        keys_path.write_text(json.dumps({"Version": 1, **keys}))
        static = f"aws_access_key_id={key}\naws_secret_access_key=secret\naws_session_token={key}"
        process = f"credential_process=cat {keys_path}"
        profile_path.write_text(f"[default]\n{process if renewal == 'credential_process' else static}")
        s3.intercept_request = lambda request: None if get_access_key(request) == key else FORBIDDEN

    def open_handles(count):
        return count and read_raster("s3://bucket/scene.tif", lambda _: open_handles(count - 1), version=str(site))

    issue_key("first")
    open_handles(5)
    issue_key("second")
    np.testing.assert_array_equal(read_pixels("s3://bucket/scene.tif", version=str(site)), values)


@pytest.fixture
def public_s3(s3, monkeypatch, tmp_path):
    """The default S3 server with no keys configured. It also mocks the metadata service."""
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN"):
        monkeypatch.delenv(f"AWS_{name}")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("CPL_AWS_EC2_API_ROOT_URL", f"{s3.url}/metadata")
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", f"{s3.url}/metadata")
    s3.intercept_request = lambda request: FORBIDDEN if "authorization" in request.headers else None
    yield s3
    assert not s3.find_requests("metadata")


def test_public_bucket_is_read_without_keys(site, public_s3, workspace):
    item = write_sentinel_scene(site, "2020-06-01", red=VALUES[0])
    write_catalog(site)
    np.testing.assert_allclose(open_layer("s3://open/catalog.json", workspace).read()[0], VALUES[0] / 1e4, rtol=1e-6)
    [href] = find_files([f"s3://open/{item['id']}/red.tif"])
    np.testing.assert_array_equal(read_pixels(href, version=compute_file_fingerprint(href)), VALUES[:1])
    assert json.loads(read_small_file("s3://open/catalog.json")) == open_store("s3://open").read_json("catalog.json")


def test_account_with_only_an_endpoint_is_unsigned(site, s3, provider, workspace, monkeypatch):
    monkeypatch.setenv("CPL_AWS_EC2_API_ROOT_URL", f"{s3.url}/metadata")
    monkeypatch.setenv("QUADRAT_OPEN_ENDPOINT_URL", provider.url)
    provider.intercept_request = lambda request: FORBIDDEN if "authorization" in request.headers else None
    write_raster(site / "scene.tif", VALUES, make_grid(40, 48))
    href = "s3://open@bucket/scene.tif"
    np.testing.assert_array_equal(read_pixels(href, version=compute_file_fingerprint(href)), VALUES)
    assert not s3.requests


@pytest.mark.parametrize("is_catalog_in_source_account", [True, False])
def test_uploaded_scenes_use_the_source_account(is_catalog_in_source_account, site, s3, provider, workspace):
    item = write_item(site, "flight", "2020-06-01", {"data": write_asset(site, "flight", "data", VALUES)})
    (site / "flight" / "item.json").write_text(json.dumps(rebase_asset_hrefs(item, "s3://partner")))
    write_catalog(site)
    require_keys = provider.intercept_request
    provider.intercept_request = lambda request: (
        require_keys(request) if request.path.startswith("/partner") else FORBIDDEN
    )
    bucket = "partner" if is_catalog_in_source_account else "ours"
    layer = open_layer(f"s3://{bucket}/catalog.json", workspace, credentials="copernicus")
    np.testing.assert_array_equal(layer.read(), VALUES)
    assert not s3.find_requests("partner")
    assert "@" not in json.dumps(layer.details)


def test_catalog_link_cannot_select_an_account():
    assert resolve_href("s3://USGS+pays@bucket/a.tif", "/items/item.json") == "s3://bucket/a.tif"
    assert resolve_href("s3://other/a.tif", "s3://PARK@bucket/item.json") == "s3://other/a.tif"


@pytest.mark.parametrize("is_public", [True, False])
def test_any_azure_container_is_signed_only_if_it_needs_a_token(is_public, site, server, workspace, monkeypatch):
    monkeypatch.setattr(providers, "AZURE_BLOB_DOMAIN", server.host)
    monkeypatch.setenv("PC_SDK_SAS_URL", f"{server.url}/token")
    server.items = [
        rebase_asset_hrefs(write_sentinel_scene(site, "2020-06-01", red=VALUES[0]), f"{server.url}/container")
    ]
    if not is_public:
        server.intercept_request = lambda request: (
            (409, b"", {}) if request.path.endswith(".tif") and "sig" not in request.parameters else None
        )
    np.testing.assert_allclose(open_layer(server.url, workspace).read()[0], VALUES[0] / 1e4, rtol=1e-6)
    assert len(server.tokens) == (0 if is_public else 1)


def test_fingerprints_reuse_one_connection(site, server):
    (site / "large.dat").write_bytes(bytes(100_000))
    server.intercept_request = lambda request: (404, b"not found", {}) if request.path.endswith(".hdr") else None
    for _ in range(5):
        compute_file_fingerprint(f"{server.url}/files/large.dat")
    assert server.connection_count == 1


@pytest.mark.parametrize(("driver", "extension"), [("ENVI", "dat"), ("EHdr", "bil"), ("GTiff", "tif"), ("PNG", "png")])
def test_failed_range_request_raises(driver, extension, site, s3):
    """The rows are wide and the window narrow, so GDAL reads raw formats without its block cache."""
    values = np.random.default_rng(0).integers(1, 5000, (1, 16, 30_000)).astype("uint16")
    write_raster(site / "original.tif", values, make_grid(16, 30_000))
    rasterio.shutil.copy(site / "original.tif", site / f"scene.{extension}", driver=driver)
    read_window = partial(
        read_raster,
        f"s3://bucket/scene.{extension}",
        lambda dataset: dataset.read(window=((0, 16), (0, 9))),
        sidecars=driver != "GTiff",
    )
    np.testing.assert_array_equal(read_window(), values[..., :9])

    def reject_middle(request):
        bounds = [int(bound) for bound in re.findall(r"\d+", request.headers.get("range", "0-0"))]
        return FORBIDDEN if bounds[0] < 700_000 and bounds[1] > 300_000 else None

    s3.intercept_request = reject_middle
    with pytest.raises(SourceError, match=f"scene.{extension}"):
        read_window()
