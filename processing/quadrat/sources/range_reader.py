"""A GDAL virtual file system whose range requests are made in Python, so that they can be throttled and checked.

It serves buckets that have a request quota, and raw formats such as ENVI, which turn a failed request into zeros.
"""

import atexit
import io
import threading
from collections.abc import Callable, Hashable
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from typing import Any

import cachetools
from rasterio import _vsiopener
from rasterio.abc import FileContainer
from rasterio.errors import RasterioIOError

from quadrat.storage.remote import REQUEST_ERRORS, fetch_range, get_status_code
from quadrat.storage.urls import is_s3_url

PAGE_BYTES = 4096
"""Small, because finding a JPEG 2000 tile reads a few bytes at the start of every earlier tile."""
MAX_READ_AHEAD_PAGES = 512
MAX_CACHED_PAGES = 128 * 2**20 // PAGE_BYTES


@dataclass
class _ReadContext:
    """One call of `run_with_range_reader`. GDAL's callbacks cannot raise, so their errors are collected."""

    href: str
    version: Hashable
    errors: list[BaseException] = field(default_factory=list)


class RangeRequestError(RasterioIOError):
    """A failed request. `status` is its HTTP status, or None if no complete response arrived."""

    def __init__(self, reason: str, status: int | None = None) -> None:
        super().__init__(f"HTTP {status}" if status else reason)
        self.status = status


_current_read: ContextVar[_ReadContext] = ContextVar("current_read")
_pages: cachetools.LRUCache[Hashable, tuple[bytes, int]] = cachetools.LRUCache(MAX_CACHED_PAGES)
"""Each page with the size of its file."""
_pages_lock = threading.Lock()


def get_range_reader_path(href: str) -> str:
    """Return the GDAL path of `href`. It has no query string, so that GDAL can derive the paths of sidecar files."""
    return _GDAL_PREFIX + _split_query(href)[0].replace("://", "/", 1)


def run_with_range_reader[Result](href: str, version: Hashable, function: Callable[[], Result]) -> Result:
    """Call `function` with range reader paths enabled. Raise the first failed request, even if GDAL ignored it."""
    read = _ReadContext(href, object() if version is None else version)
    context = copy_context()
    for variable, value in [(_current_read, read), *_RASTERIO_STATE]:
        context.run(variable.set, value)
    try:
        return context.run(function)
    finally:
        if read.errors:
            raise read.errors[0]


def has_failed_request() -> bool:
    return bool(_current_read.get().errors)


class _RemoteFile(io.RawIOBase):
    def __init__(self, href: str) -> None:
        self._href = href
        self._cache_key = href, _current_read.get().version
        self._position = 0
        self._next_page_index = 0
        self._read_ahead_pages = 1
        self.size = self._get_pages(0, 1)[0][1]

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        end = self.size if size < 0 else min(self._position + size, self.size)
        if end <= self._position or has_failed_request():
            return b""
        first_index, offset = divmod(self._position, PAGE_BYTES)
        try:
            pages = self._get_pages(first_index, (end - 1) // PAGE_BYTES + 1)
        except BaseException as error:
            _current_read.get().errors.append(error)
            return b""
        content = b"".join(page for page, _ in pages)[offset : offset + end - self._position]
        self._position = end
        return content

    def _get_pages(self, start_index: int, stop_index: int) -> list[tuple[bytes, int]]:
        """Return the pages, fetching uncached ones in one request. The read-ahead doubles with each sequential read."""
        indices = range(start_index, stop_index)
        with _pages_lock:
            pages = {index: page for index in indices if (page := _pages.get((self._cache_key, index)))}
        if missing := [index for index in indices if index not in pages]:
            is_sequential = missing[0] == self._next_page_index
            self._read_ahead_pages = min(2 * self._read_ahead_pages, MAX_READ_AHEAD_PAGES) if is_sequential else 1
            self._next_page_index = max(missing[-1] + 1, missing[0] + self._read_ahead_pages)
            content, size = _fetch_range(self._href, missing[0] * PAGE_BYTES, self._next_page_index * PAGE_BYTES)
            with _pages_lock:
                for index, offset in enumerate(range(0, len(content), PAGE_BYTES), missing[0]):
                    pages[index] = _pages[self._cache_key, index] = content[offset : offset + PAGE_BYTES], size
        return [pages[index] for index in indices]


class _RemoteFiles(FileContainer):
    def open(self, path: str, mode: str = "r", **options: Any) -> _RemoteFile:
        read = _current_read.get()
        main_href, query = _split_query(read.href)
        href = path.replace("/", "://", 1)
        if read.errors:
            raise FileNotFoundError
        try:
            return _RemoteFile(href + query)
        except BaseException as error:
            # S3 answers 403 for a missing key unless the bucket may be listed.
            is_absent_sidecar = (
                href != main_href and isinstance(error, RangeRequestError) and error.status in range(400, 429)
            )
            if not is_absent_sidecar:
                read.errors.append(error)
            raise FileNotFoundError from None

    def size(self, path: str) -> int:
        return self.open(path).size

    def isfile(self, path: str) -> bool:
        return self.size(path) > 0

    def isdir(self, path: str) -> bool:
        return False

    def ls(self, path: str) -> list[str]:
        raise FileNotFoundError

    def mtime(self, path: str) -> int:
        return 0

    def rm(self, path: str) -> None:
        raise PermissionError


def _split_query(href: str) -> tuple[str, str]:
    base_url, separator, query = (href, "", "") if is_s3_url(href) else href.partition("?")
    return base_url, separator + query


def _fetch_range(href: str, start: int, stop: int) -> tuple[bytes, int]:
    """Return the bytes from `start` up to `stop` or the end of the file, and the size of the file."""
    try:
        content, size = fetch_range(href, start, stop)
    except REQUEST_ERRORS as error:
        raise RangeRequestError(type(error).__name__, get_status_code(error)) from None
    if not size:
        # Servers answer a range request for an empty file with either 200 or 416.
        raise RangeRequestError("empty file", 416)
    if len(content) != min(stop, size) - start:
        raise RangeRequestError(f"{len(content)} bytes for the range {start}-{stop - 1}")
    return content, size


# Registered once, on import. `rasterio.open(opener=...)` would change GDAL's table of file systems for every dataset,
# while other threads read it, and its state would be visible only to the thread that opened the dataset.
_registration = _vsiopener._opener_registration("", _RemoteFiles())
_GDAL_PREFIX: str = _registration.__enter__()
_RASTERIO_STATE = [
    (variable, variable.get({})) for variable in (_vsiopener._OPENER_REGISTRY, _vsiopener._OPEN_FILE_EXIT_STACKS)
]
# Its clean-up reads those variables, so it cannot be left to garbage collection in another context.
atexit.register(copy_context().run, _registration.__exit__, None, None, None)
