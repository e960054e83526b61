"""The store for step results. Every entry has checksums, and a corrupt entry is a cache miss."""

import struct
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import NoReturn

from xxhash import xxh3_64_digest

from quadrat.core.errors import CacheMissError, StoreError
from quadrat.storage.prefetch import map_ordered
from quadrat.storage.store import LocalStore, Store, StoreEntry

CHUNK_BYTES = 2**16
"""Each chunk has its own checksum, so that a range can be verified without reading the whole entry."""
CHECKSUM_BYTES = 8
MAX_ATTEMPTS = 5

# An entry is its payload, TRAILER_HEADER, the checksums and PAYLOAD_SIZE. The trailer is a skippable Zstandard frame
# (RFC 8878), so zstd, like unzip and numpy, can still open the entries of its format.
TRAILER_MAGIC = 0x184D2A50
TRAILER_HEADER = struct.Struct("<II")
PAYLOAD_SIZE = struct.Struct("<Q")

_is_retry = ContextVar("is_retry", default=False)


@dataclass(frozen=True)
class CacheStore(Store):
    """Adds checksums to what is written to `backend`, and verifies and strips them on every read."""

    backend: Store
    verifies_existence: bool = field(compare=False)
    """Whether `exists` and `list_names` read each entry, and so omit the corrupt ones."""

    @classmethod
    def wrap(cls, backend: Store) -> CacheStore:
        if isinstance(backend, LocalStore):
            # The checksums detect a truncated entry, so fsync would only cost time.
            backend = replace(backend, is_durable=False)
        return cls(backend.uri, backend, verifies_existence=_is_retry.get())

    def get_child(self, directory: str) -> CacheStore:
        return replace(self, uri=self.get_href(directory), backend=self.backend.get_child(directory))

    def write(self, path: str, content: bytes) -> None:
        self.backend.write(path, content + _build_trailer(content))

    def write_if(self, path: str, content: bytes, version: str | None) -> bool:
        return self.backend.write_if(path, content + _build_trailer(content), version)

    def read(self, path: str) -> bytes:
        try:
            return self._verify_entry(path, self.backend.read(path))
        except FileNotFoundError:
            raise CacheMissError(self.get_href(path)) from None

    def read_versioned(self, path: str) -> tuple[bytes, str]:
        content, version = self.backend.read_versioned(path)
        return self._verify_entry(path, content), version

    def read_range(self, path: str, start: int, length: int) -> bytes:
        """Read and verify a range. This takes four backend calls, so use it only on a local directory."""
        try:
            payload_size = self.get_size(path)
            first_chunk, stop_chunk = start // CHUNK_BYTES, _count_chunks(min(start + length, payload_size))
            offset, chunk_count = first_chunk * CHUNK_BYTES, max(stop_chunk - first_chunk, 0)
            chunks = self.backend.read_range(path, offset, max(min(stop_chunk * CHUNK_BYTES, payload_size) - offset, 0))
            checksum_offset = payload_size + TRAILER_HEADER.size + first_chunk * CHECKSUM_BYTES
            checksums = self.backend.read_range(path, checksum_offset, chunk_count * CHECKSUM_BYTES)
        except FileNotFoundError:
            raise CacheMissError(self.get_href(path)) from None
        if checksums != _compute_checksums(chunks):
            self._evict_entry(path)
        return chunks[start - offset : start - offset + length]

    def get_size(self, path: str) -> int:
        """Return the size of the payload."""
        entry_size = self.backend.get_size(path)
        tail = self.backend.read_range(path, max(entry_size - PAYLOAD_SIZE.size, 0), PAYLOAD_SIZE.size)
        payload_size = int.from_bytes(tail, "little")
        checksums_size = _count_chunks(payload_size) * CHECKSUM_BYTES
        if entry_size != payload_size + TRAILER_HEADER.size + checksums_size + PAYLOAD_SIZE.size:
            self._evict_entry(path)
        return payload_size

    def exists(self, path: str) -> bool:
        if not self.verifies_existence:
            return self.backend.exists(path)
        with suppress(CacheMissError):
            self.read(path)
            return True
        return False

    def list_names(self, directory: str = "") -> list[str]:
        names = self.backend.list_names(directory)
        if not self.verifies_existence:
            return names
        intact_flags = map_ordered(self.get_child(directory).exists, names)
        return [name for name, is_intact in zip(names, intact_flags, strict=True) if is_intact]

    def list_entries(self, directory: str = "") -> list[StoreEntry]:
        """List the backend's entries, whose sizes include the trailers."""
        return self.backend.list_entries(directory)

    def delete(self, path: str) -> None:
        self.backend.delete(path)

    def delete_stale_temp_files(self, before: float) -> None:
        self.backend.delete_stale_temp_files(before)

    def _verify_entry(self, path: str, content: bytes) -> bytes:
        payload = content[: int.from_bytes(content[-PAYLOAD_SIZE.size :], "little")]
        if content[len(payload) :] != _build_trailer(payload):
            self._evict_entry(path)
        return payload

    def _evict_entry(self, path: str) -> NoReturn:
        self.backend.delete(path)
        raise CacheMissError(self.get_href(path))


def retry_on_cache_miss[**Parameters, Result](command: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Restart `command` when an entry that it depends on is corrupt, or is deleted while it runs.

    Intact entries are reused, so a retry computes only what was lost. Stores that `command` opens during a retry have
    `verifies_existence`, so one retry replaces any number of corrupt entries.
    """

    @wraps(command)
    def run_with_retries(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        for attempt in range(MAX_ATTEMPTS):
            try:
                with _is_retry.set(attempt > 0):
                    return command(*args, **kwargs)
            except CacheMissError as error:
                missing_entry = str(error)
        raise StoreError(
            f"Cache entries were corrupt or deleted in each of {MAX_ATTEMPTS} attempts, most recently {missing_entry}. "
            "Check the cache's storage, and that no other process keeps deleting from it."
        )

    return run_with_retries


def _count_chunks(size: int) -> int:
    return -(-size // CHUNK_BYTES)


def _compute_checksums(payload: bytes) -> bytes:
    view = memoryview(payload)
    return b"".join(xxh3_64_digest(view[start : start + CHUNK_BYTES]) for start in range(0, len(view), CHUNK_BYTES))


def _build_trailer(payload: bytes) -> bytes:
    body = _compute_checksums(payload) + PAYLOAD_SIZE.pack(len(payload))
    return TRAILER_HEADER.pack(TRAILER_MAGIC, len(body)) + body
