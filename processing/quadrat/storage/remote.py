"""Reading a file by its href, on a disk, S3 or HTTP, and the translation of failed requests into Quadrat's errors."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from io import BufferedReader
from pathlib import Path
from typing import Any

import requests
from boto3.exceptions import Boto3Error
from botocore.exceptions import BotoCoreError, ClientError
from urllib3.exceptions import HTTPError

from quadrat.core.errors import QuadratError, SourceError
from quadrat.storage.http_session import TIMEOUT_SECONDS, get_http_session
from quadrat.storage.redaction import redact_url
from quadrat.storage.s3_accounts import S3Location, get_account
from quadrat.storage.urls import is_http_url, is_remote, is_s3_url

REQUEST_ERRORS = (ClientError, BotoCoreError, Boto3Error, requests.RequestException, HTTPError)
"""What boto3 and requests raise when a request or the transfer of its body fails."""


def get_status_code(error: BaseException) -> int | None:
    """Return the HTTP status of one of `REQUEST_ERRORS`, or None if there was no response."""
    if isinstance(error, ClientError):
        return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return getattr(getattr(error, "response", None), "status_code", None)


@contextmanager
def translate_request_errors(href: str, error_type: type[QuadratError] = SourceError) -> Iterator[None]:
    """Raise `FileNotFoundError` if `href` does not exist, and `error_type` for any other failed request.

    The server's and the library's own text is dropped, because it can quote an access key or a signed URL.
    """
    url = redact_url(href)
    try:
        yield
    except REQUEST_ERRORS as error:
        status = get_status_code(error)
        s3_code = error.response["Error"]["Code"] if isinstance(error, ClientError) else None
        if status == 404 and s3_code != "NoSuchBucket":
            raise FileNotFoundError(url) from None
        if s3_code:
            raise error_type(f"S3 answered {s3_code} for {url}. Check the bucket and credentials.") from None
        if status:
            raise error_type(f"The server answered {status} for {url}. Check the URL and your access.") from None
        raise error_type(
            f"Cannot reach {url} ({type(error).__name__}). Check the URL, network and credentials, and run again."
        ) from None


@contextmanager
def open_http_response(url: str, headers: dict[str, str] | None = None) -> Iterator[requests.Response]:
    """Send a GET request and yield its streamed response. Raises `requests.HTTPError` for an error status."""
    with get_http_session().get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        try:
            response.raise_for_status()
        except requests.HTTPError:
            # A connection returns to the pool only once its body has been read.
            response.raw.drain_conn()
            raise
        yield response


@contextmanager
def open_file(href: str) -> Iterator[BufferedReader]:
    """Open `href` for reading and seeking. Raises `SourceError` if opening it or any later read fails."""
    try:
        with translate_request_errors(href):
            try:
                with _open_remote_file(href) if is_remote(href) else open(href, "rb") as file:
                    yield file
            except OSError as error:
                # smart_open wraps botocore's errors.
                raise getattr(error, "backend_error", error) from None
    except FileNotFoundError:
        raise SourceError(f"There is no file {redact_url(href)}. Check the path.") from None
    except OSError as error:
        reason = error.strerror or type(error).__name__
        raise SourceError(f"Cannot read {redact_url(href)} ({reason}). Check your access, and run again.") from None


def _open_remote_file(href: str) -> Any:
    import smart_open

    if is_s3_url(href):
        href, transport = redact_url(href), {"client": get_account(href).client}
    else:
        transport = {"session": get_http_session(), "timeout": TIMEOUT_SECONDS}
    return smart_open.open(href, "rb", compression="disable", transport_params=transport)


def download_file(url: str, path: Path, error_type: type[QuadratError] = SourceError) -> None:
    """Stream `url` to `path`. Raises as `translate_request_errors` does."""
    if not is_remote(url):
        raise error_type(f"Cannot read {redact_url(url)}: expected a local path, or an s3, http or https URL.")
    with translate_request_errors(url, error_type):
        if is_s3_url(url):
            bucket, key, *_ = S3Location.parse(url)
            get_account(url).client.download_file(bucket, key, str(path))
        else:
            with open_http_response(url) as response, path.open("wb") as file:
                file.writelines(response.iter_content(2**20))


def fetch_range(url: str, start: int, stop: int) -> tuple[bytes, int]:
    """Return the bytes from `start` up to `stop` or the end of the file, and the file size. Raises `REQUEST_ERRORS`."""
    byte_range = f"bytes={start}-{stop - 1}"
    if is_http_url(url):
        with open_http_response(url, {"Range": byte_range, "Accept-Encoding": "identity"}) as response:
            content, content_range = response.content, response.headers.get("Content-Range")
    else:
        location = S3Location.parse(url)
        quota = location.bucket_config.quota
        with quota.connection_slots if quota else nullcontext():
            result = get_account(url).client.get_object(Bucket=location.bucket, Key=location.key, Range=byte_range)
            content, content_range = result["Body"].read(), result.get("ContentRange")
    return content, int(content_range.rpartition("/")[2]) if content_range else len(content)
