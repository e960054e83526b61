import os

import pytest

from quadrat.raster.blocks import get_or_load_block
from quadrat.sources import gdal
from quadrat.storage import http_session
from tests.sources.catalog.server import MockStacServer


@pytest.fixture
def site(tmp_path):
    """The directory of a test's scenes."""
    (tmp_path / "site").mkdir()
    return tmp_path / "site"


@pytest.fixture
def server(site, monkeypatch):
    monkeypatch.setattr(http_session.RETRY_POLICY, "backoff_factor", 0.001)
    monkeypatch.setitem(gdal.REMOTE_OPTIONS, "GDAL_HTTP_RETRY_DELAY", 0.01)
    mock_server = MockStacServer(site)
    yield mock_server
    mock_server.shutdown()
    mock_server.server_close()
    get_or_load_block.cache_clear()


@pytest.fixture
def s3(server, monkeypatch):
    """The mock server, configured as the S3 endpoint of the default AWS environment variables."""
    for name in [name for name in os.environ if name.startswith("AWS_") and name != "AWS_EC2_METADATA_DISABLED"]:
        monkeypatch.delenv(name)
    variables = {"ENDPOINT_URL": server.url, "ACCESS_KEY_ID": "outputkey", "SECRET_ACCESS_KEY": "outputsecret"}
    for name, value in (variables | {"SESSION_TOKEN": "outputtoken", "DEFAULT_REGION": "us-east-1"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    return server
