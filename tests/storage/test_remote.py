"""Every way of reading a remote file reports the cause of a failed request, and leaks no secret."""

import pytest

from quadrat.core.errors import QuadratError
from quadrat.sources.fingerprint import compute_file_fingerprint, read_small_file
from quadrat.sources.gdal import read_raster
from quadrat.storage.remote import download_file
from tests.sources.catalog.server import MockStacServer

READERS = {
    "stream": lambda href, path: read_small_file(href),
    "fingerprint": lambda href, path: compute_file_fingerprint(href),
    "download": download_file,
    "gdal": lambda href, path: read_raster(href, lambda dataset: dataset.read()),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    mock_server = MockStacServer(tmp_path_factory.mktemp("server"))
    yield mock_server
    mock_server.shutdown()
    mock_server.server_close()


@pytest.fixture(params=["s3", "http"])
def href(request, server, monkeypatch):
    monkeypatch.setenv("QUADRAT_MOCK_ACCESS_KEY_ID", "secretid")
    monkeypatch.setenv("QUADRAT_MOCK_SECRET_ACCESS_KEY", "secretkey")
    monkeypatch.setenv("QUADRAT_MOCK_ENDPOINT_URL", server.url)
    return "s3://MOCK@bucket/a.tif" if request.param == "s3" else f"{server.url}/a.tif?sig=secret"


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    ("status", "code", "cause"),
    [
        (403, "InvalidAccessKeyId", "403|InvalidAccessKeyId|refused|rejected"),
        (404, "NoSuchKey", "404|no file|not exist"),
    ],
)
def test_failed_request_is_reported_without_secrets(server, href, tmp_path, reader, status, code, cause):
    body = f"<?xml version='1.0'?><Error><Code>{code}</Code><Message>Key secretid</Message></Error>".encode()
    server.intercept_request = lambda request: (status, body, {})
    is_absent_download = (reader, status) == ("download", 404)
    with pytest.raises(FileNotFoundError if is_absent_download else QuadratError, match=r"a\.tif") as error_info:
        READERS[reader](href, tmp_path / "copy")
    assert "secret" not in str(error_info.value)
    assert is_absent_download or error_info.match(cause)
