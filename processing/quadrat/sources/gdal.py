"""Open rasters: GDAL options, credentials, pooled handles, retries and error messages."""

import atexit
import math
import os
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import rasterio
import tenacity
from botocore.exceptions import BotoCoreError
from rasterio import _err
from rasterio.errors import RasterioError, RasterioIOError
from rasterio.io import DatasetReader
from rasterio.session import AWSSession, DummySession

from quadrat.core.errors import SourceError
from quadrat.execution.process import use_process_settings
from quadrat.sources.archives import build_gdal_member_path, split_member_path
from quadrat.sources.range_reader import (
    RangeRequestError,
    get_range_reader_path,
    has_failed_request,
    run_with_range_reader,
)
from quadrat.storage.redaction import redact_url
from quadrat.storage.remote import REQUEST_ERRORS, fetch_range, get_status_code
from quadrat.storage.s3_accounts import S3Account, S3Location, clear_accounts, get_account
from quadrat.storage.urls import is_remote, is_s3_url

HandleSetKey = tuple[str, int]
"""The href of a file, and the index of one of its handle sets."""

MAX_IDLE_HANDLES = 512
"""A composite cycles through every file of its dates, so a smaller pool would reopen each file for each block."""
MAX_IDLE_DESCRIPTORS = os.sysconf("SC_OPEN_MAX") // 2 if os.name == "posix" else 256
"""Half of the process's limit on open files. Sockets, the store and the handles in use need the other half."""
MAX_IDLE_BLOCK_BYTES = 384 * 2**20
"""A handle retains a buffer of about one block, so this limits the total block size of the idle handles."""
MAX_REMOTE_ATTEMPTS = 3
READ_ERRORS = (RasterioError, _err.CPLE_BaseError)
ACCESS_ERRORS = (
    PermissionError,
    _err.CPLE_AWSAccessDeniedError,
    _err.CPLE_AWSInvalidCredentialsError,
    _err.CPLE_AWSSignatureDoesNotMatchError,
)
NOT_FOUND_ERRORS = (FileNotFoundError, _err.CPLE_AWSBucketNotFoundError, _err.CPLE_AWSObjectNotFoundError)
READ_OPTIONS: dict[str, Any] = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",
    "GDAL_ERROR_ON_LIBJPEG_WARNING": True,
    # GDAL otherwise writes a .properties file beside a .tar.gz.
    "CPL_VSIL_GZIP_WRITE_PROPERTIES": False,
    # The whole-image decoder does not report a truncated file.
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": False,
    # GDAL's worker threads (JPEG 2000, VRT, GTI) lack the calling thread's credentials and error handler, so
    # their failed reads return uninitialised memory. Parallelism is the runner's.
    "GDAL_NUM_THREADS": 1,
    "VRT_NUM_THREADS": 1,
    "GTI_NUM_THREADS": 1,
}
REMOTE_OPTIONS = {
    "GDAL_HTTP_MAX_RETRY": 4,
    "GDAL_HTTP_RETRY_DELAY": 0.5,
    "GDAL_HTTP_CONNECTTIMEOUT": 15,
    "GDAL_HTTP_LOW_SPEED_TIME": 60,
    "GDAL_HTTP_LOW_SPEED_LIMIT": 1,
    "GDAL_HTTP_MERGE_CONSECUTIVE_RANGES": True,
    # GDAL's read-ahead must stay cached until the next block is requested, or it is downloaded again.
    "CPL_VSIL_CURL_CACHE_SIZE": 128 * 2**20,
}


def build_gdal_path(href: str, *, use_range_reader: bool = False) -> str:
    """Return the GDAL virtual file system path of `href`. Given a URL, rasterio would look up credentials itself."""
    if member_path := split_member_path(href):
        archive_href, member_name = member_path
        return build_gdal_member_path(build_gdal_path(archive_href, use_range_reader=use_range_reader), member_name)
    if not is_remote(href):
        return href
    location = S3Location.parse(href) if is_s3_url(href) else None
    if use_range_reader or (location and location.bucket_config.quota):
        return get_range_reader_path(href)
    return f"/vsis3/{location.bucket}/{location.key}" if location else f"/vsicurl/{href}"


@use_process_settings()
def read_raster[Result](
    href: str,
    action: Callable[[DatasetReader], Result],
    *,
    version: Hashable = None,
    handle_set: int = 0,
    sidecars: bool = False,
    **options: Any,
) -> Result:
    """Call `action` with the open raster, to which the calling thread has exclusive access.

    Handles stay open for later calls with the same `handle_set` and `version`, such as a fingerprint. Without a
    `version` the file is reopened. Sidecars of a remote raster (.hdr, .aux.xml) are probed only with `sidecars`, since
    each probe is a request. `options` are GDAL options. A remote read is retried before it raises `SourceError`.
    """
    # GDAL otherwise caches a remote file's bytes, and its failures, after the handle has closed.
    settings = READ_OPTIONS | {"CPL_VSIL_CURL_NON_CACHED": "/vsi"}
    if is_remote(href):
        settings |= REMOTE_OPTIONS | ({} if sidecars else {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR"})

    def read_once() -> Result:
        account = get_account(href) if is_s3_url(href) else None
        session, s3_options = _get_s3_settings(href, account) if account else (DummySession(), {})
        # A handle signs with the keys that it was opened with, so renewed keys need a new handle.
        keys = session.get_credential_options()
        handle_version = None if version is None else (version, *keys.values())
        try:
            with (
                rasterio.Env(session=session, **settings | s3_options | options),
                _handles.borrow((href, handle_set), handle_version, sidecars) as dataset,
            ):
                return action(dataset)
        except READ_ERRORS:
            _handles.close_idle(href)
            if "AWS_SESSION_TOKEN" in keys:
                clear_accounts()
            raise

    retrying = tenacity.Retrying(
        stop=tenacity.stop_after_attempt(MAX_REMOTE_ATTEMPTS if is_remote(href) else 1),
        wait=tenacity.wait_exponential(0.1),
        retry=tenacity.retry_if_exception_type(READ_ERRORS),
        reraise=True,
    )
    try:
        return retrying(run_with_range_reader, href, version, read_once)
    except READ_ERRORS as error:
        raise build_read_error(href, error) from None
    except BotoCoreError as error:
        raise SourceError(f"Cannot renew the credentials for {redact_url(href)}: {error}.") from None


def build_read_error(href: str, error: BaseException) -> SourceError:
    """Convert a GDAL error to a `SourceError` that names the file and the fix, and contains no secret."""
    # rasterio.open keeps GDAL's typed error only as `__context__`. The chain can be cyclic.
    chain: list[BaseException] = []
    cause: BaseException | None = error
    while cause and cause not in chain:
        chain.append(cause)
        cause = cause.__cause__ or (cause.__context__ if type(cause) is RasterioIOError else None)
    error = chain[-1]
    is_open_failure = isinstance(error, _err.CPLE_OpenFailedError)
    # These types do not tell an inaccessible file from a damaged one.
    if isinstance(error, _err.CPLE_OpenFailedError | _err.CPLE_AppDefinedError | _err.CPLE_FileIOError):
        error = _probe_access(href) or error
    status = getattr(error, "status", None)
    reason = redact_url(str(error)).rstrip(". ")
    if isinstance(error, ACCESS_ERRORS) or status in (401, 403):
        hint = "access was refused. Check the credentials and permissions"
    elif isinstance(error, NOT_FOUND_ERRORS) or status == 404:
        hint = "it does not exist. Check the path"
    elif isinstance(error, _err.CPLE_AWSError):
        # The reason is the server's own text, which can quote the access key.
        hint = "S3 rejected the request. Check the bucket and credentials"
    elif isinstance(error, _err.CPLE_HttpResponseError | RangeRequestError):
        hint = f"the request failed ({reason}). Check your access, and run again"
    elif is_open_failure:
        hint = "it is not a raster, or it is damaged. Give a GeoTIFF, or an ENVI file with its .hdr beside it"
    elif is_remote(href):
        hint = f"the transfer failed, or it is damaged ({reason}). Run again, then copy or export it again"
    else:
        hint = f"it is damaged or incomplete ({reason}). Copy or export it again"
    return SourceError(f"Cannot read {redact_url(href)}: {hint}.")


def _probe_access(href: str) -> OSError | None:
    """Read the first byte of `href`, or of the archive that contains it, and return the error if that fails."""
    href = (split_member_path(href) or (href,))[0]
    try:
        if is_remote(href):
            fetch_range(href, 0, 1)
        elif os.path.isabs(href) and not os.path.isdir(href):
            open(href, "rb").close()
    except REQUEST_ERRORS as error:
        return RangeRequestError(type(error).__name__, get_status_code(error))
    except OSError as error:
        return error
    return None


def _get_s3_settings(href: str, account: S3Account) -> tuple[AWSSession, dict[str, Any]]:
    """Return settings under which GDAL reaches S3 as the account's client does, and never looks for keys itself.

    Every option is set, since GDAL would take a missing one from the environment or the main thread's account.
    """
    endpoint = urlsplit(account.client.meta.endpoint_url)
    is_unsigned = account.credentials is None
    return AWSSession(account.session, aws_unsigned=is_unsigned), {
        "AWS_S3_ENDPOINT": endpoint.netloc + endpoint.path.rstrip("/"),
        "AWS_HTTPS": endpoint.scheme == "https",
        "AWS_VIRTUAL_HOSTING": endpoint.netloc.endswith(".amazonaws.com") and "." not in S3Location.parse(href).bucket,
        "AWS_NO_SIGN_REQUEST": is_unsigned,
        "AWS_REQUEST_PAYER": "requester" if account.requester_pays else "",
        "AWS_SESSION_TOKEN": "",
    }


def _open_dataset(href: str, sidecars: bool) -> DatasetReader:
    """Open `href`, guarding the drivers that return zeros for bytes that they could not read."""
    name = redact_url(href).lower()
    may_be_raw = name.endswith(".img") or (sidecars and not name.endswith((".tif", ".tiff", ".vrt")))
    dataset = rasterio.open(build_gdal_path(href, use_range_reader=may_be_raw))
    if dataset.driver == "GPKG" and os.path.isfile(href) and _has_partial_sqlite_page(href):
        dataset.close()
        raise build_read_error(href, EOFError("its last page is truncated"))
    if dataset.driver == "PCIDSK" and not (os.path.isfile(href) and _has_all_pcidsk_blocks(href)):
        dataset.close()
        raise SourceError(
            f"Cannot read {redact_url(href)}: a PCIDSK file must be complete, untiled and on a disk, "
            "outside any archive. Copy it again, or export it as a GeoTIFF."
        )
    return dataset


def _has_all_pcidsk_blocks(path: str) -> bool:
    with open(path, "rb") as file:
        header = file.read(336)
    # The first block (from 1) and the block count of the untiled pixels, as text. A block has 512 bytes.
    first_block, block_count = (int(header[offset : offset + 16].strip() or 0) for offset in (304, 320))
    # A tiled file has no such blocks, and is shorter than its declared size even when complete.
    return block_count > 0 and os.path.getsize(path) >= 512 * (first_block - 1 + block_count)


def _has_partial_sqlite_page(path: str) -> bool:
    with open(path, "rb") as file:
        # The page size is at offset 16, where 1 stands for 65,536.
        page_size = int.from_bytes(file.read(18)[16:])
    return os.path.getsize(path) % (2**16 if page_size == 1 else page_size) != 0


class _Handle(NamedTuple):
    dataset: DatasetReader
    key: HandleSetKey
    version: Hashable
    block_bytes: int
    descriptor_count: int


class _HandlePool:
    """Open datasets that no thread is using, most recently used last. A failed handle is closed, never reused."""

    def __init__(self) -> None:
        self._idle: dict[DatasetReader, _Handle] = {}
        self._idle_bytes = self._idle_descriptor_count = 0
        self._lock = threading.Lock()

    @contextmanager
    def borrow(self, key: HandleSetKey, version: Hashable, sidecars: bool) -> Iterator[DatasetReader]:
        handle = self._take_idle(key, version)
        dataset = handle.dataset if handle else _open_dataset(key[0], sidecars)
        evicted = [dataset]
        try:
            yield dataset
            if version is not None and not has_failed_request():
                handle = handle or _Handle(
                    dataset, key, version, _estimate_block_bytes(dataset), _estimate_descriptor_count(key[0], dataset)
                )
                evicted = self._add_idle(handle)
        finally:
            for evicted_dataset in evicted:
                evicted_dataset.close()

    def close_idle(self, href: str | None = None) -> None:
        """Close the idle handles of `href`, or all of them."""
        with self._lock:
            for handle in [handle for handle in self._idle.values() if href in (None, handle.key[0])]:
                self._remove_idle(handle)
                handle.dataset.close()

    def _add_idle(self, handle: _Handle) -> list[DatasetReader]:
        """Add `handle`, and return the least recently used datasets that now exceed the limits."""
        evicted = []
        with self._lock:
            self._idle[handle.dataset] = handle
            self._idle_bytes += handle.block_bytes
            self._idle_descriptor_count += handle.descriptor_count
            while self._idle and (
                len(self._idle) > MAX_IDLE_HANDLES
                or self._idle_bytes > MAX_IDLE_BLOCK_BYTES
                or self._idle_descriptor_count > MAX_IDLE_DESCRIPTORS
            ):
                oldest = next(iter(self._idle.values()))
                self._remove_idle(oldest)
                evicted.append(oldest.dataset)
        return evicted

    def _remove_idle(self, handle: _Handle) -> None:
        del self._idle[handle.dataset]
        self._idle_bytes -= handle.block_bytes
        self._idle_descriptor_count -= handle.descriptor_count

    def _take_idle(self, key: HandleSetKey, version: Hashable) -> _Handle | None:
        """Pop the most recent handle of `key` at `version`, closing more recent ones of other versions."""
        with self._lock:
            for handle in [handle for handle in reversed(self._idle.values()) if handle.key == key]:
                self._remove_idle(handle)
                if handle.version == version:
                    return handle
                handle.dataset.close()
        return None


def _estimate_descriptor_count(href: str, dataset: DatasetReader) -> int:
    """Return how many file descriptors `dataset` can hold. A remote one has none: its sockets belong to the thread."""
    if is_remote(href):
        return 0
    # A GeoTIFF keeps its .msk and .ovr open, and ENVI its .hdr. A VRT's `files` are in GDAL's own bounded pool.
    return len(dataset.files) if dataset.driver in ("GTiff", "ENVI") else 2


def _estimate_block_bytes(dataset: DatasetReader) -> int:
    """Assume 16-bit values. The cap keeps a minimum of 128 handles in the pool, whatever their block size."""
    pixel_count = math.prod(dataset.block_shapes[0]) if dataset.count else 0
    return min(2 * pixel_count * dataset.count, MAX_IDLE_BLOCK_BYTES // 128)


_handles = _HandlePool()
# The range reader's handles call into Python when they close.
atexit.register(run_with_range_reader, "", None, _handles.close_idle)
