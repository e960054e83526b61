"""Content hashes of local files, memoized in the cache so that an unchanged file is read only once."""

import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from xml.etree import ElementTree

from xxhash import xxh3_128

from quadrat.core.errors import SourceError
from quadrat.execution.keys import compute_digest
from quadrat.raster.blocks import clear_block_cache
from quadrat.storage.store import Store

MIN_MEMOIZED_BYTES = 2**17
MIN_MEMOIZED_BYTES_ON_S3 = 2**23
"""Hashing a smaller file costs about as much as reading its hash from a local cache, or from one on S3."""
FINE_TIMESTAMP_SECONDS = 0.02
COARSE_TIMESTAMP_SECONDS = 2.0
"""The resolution of file timestamps that have a fraction of a second, and of those that do not."""
CLOCK_SKEW_SECONDS = 60


@dataclass(eq=False)
class _Session:
    cache: Store
    start_time: float = field(default_factory=time.time)
    inputs: dict[str, tuple[str, str]] = field(default_factory=dict)
    """Each file's stat key and version when it was first opened."""


# Sources are also opened in thread pools, which do not inherit a ContextVar. Any session's cache gives the same hashes.
_sessions: list[_Session] = []
_current_session: ContextVar[_Session] = ContextVar("current_session")


@contextmanager
def use_content_hashes(cache: Store) -> Iterator[None]:
    """Identify large local files by content within this context, and memoize their hashes in `cache`."""
    _sessions.append(session := _Session(cache))
    try:
        with _current_session.set(session):
            try:
                yield
            finally:
                validate_inputs_unchanged()
    finally:
        _sessions.remove(session)


def validate_inputs_unchanged() -> None:
    """Raise `SourceError` if a local input's content changed during the enclosing `use_content_hashes`."""
    session = _current_session.get()
    for path, (stat_key, version) in list(session.inputs.items()):
        if os.path.isfile(path) and _get_stat_key(path) != stat_key and get_local_version(path) != version:
            session.inputs.clear()
            # Entries written in this session may hold the new content under the old content's key.
            clear_block_cache()
            for entry in session.cache.list_entries():
                if entry.modified > session.start_time - CLOCK_SKEW_SECONDS:
                    session.cache.delete(entry.path)
            raise SourceError(f"{path} changed while it was being read. Run again once it is complete.")


def get_local_version(path: str) -> str:
    """Return a string that changes whenever the file's content does.

    Within `use_content_hashes` it depends on nothing else. Outside it, where no run is identified, a large file is not
    read, and its version also changes with its path and timestamps.
    """
    sessions = _sessions.copy()
    session = _current_session.get(sessions[0] if sessions else None)
    stat_key = _get_stat_key(path)
    version = _compute_version(path, stat_key, session.cache if session else None)
    # Among concurrent sessions, a pool's thread cannot tell which one it works for.
    if session and (len(sessions) == 1 or _current_session.get(None)):
        session.inputs.setdefault(path, (stat_key, version))
    return version


def _get_stat_key(path: str) -> str:
    status = os.stat(path)
    # Unlike mtime, ctime cannot be preserved by a copy or set by an archive.
    return compute_digest(path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _compute_version(path: str, stat_key: str, cache: Store | None) -> str:
    if path.endswith(".aux.xml"):
        with suppress(ElementTree.ParseError, OSError):
            return _hash_pam_metadata(path)
    if os.path.getsize(path) < (MIN_MEMOIZED_BYTES_ON_S3 if cache and not cache.is_local else MIN_MEMOIZED_BYTES):
        return _hash_file(path)
    return _get_memoized_hash(cache, stat_key, path) if cache else stat_key


@lru_cache(2**16)
def _get_memoized_hash(cache: Store, stat_key: str, path: str) -> str:
    def compute_hash() -> str:
        change_time = os.path.getctime(path)
        # Until the timestamp's resolution has elapsed, the file can change again without changing stat_key.
        resolution = FINE_TIMESTAMP_SECONDS if change_time % 1 else COARSE_TIMESTAMP_SECONDS
        if abs(time.time() - change_time) < resolution:
            time.sleep(resolution)
        return _hash_file(path)

    return cache.get_or_compute_json(f"hashes/{stat_key}.json", compute_hash)


def _hash_file(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, xxh3_128).hexdigest()
    except OSError as error:
        raise SourceError(f"Cannot read {path}: {error.strerror}. Check the file and its permissions.") from None


def _hash_pam_metadata(path: str) -> str:
    """Hash a GDAL .aux.xml without the statistics that a GIS saves on viewing. Empty if it holds nothing else."""
    root = ElementTree.fromstring(Path(path).read_bytes())
    for parent in reversed(list(root.iter())):
        for element in list(parent):
            is_statistic = element.tag == "Histograms" or element.get("key", "").startswith("STATISTICS_")
            if is_statistic or (element.tag in ("Metadata", "PAMRasterBand") and not len(element)):
                parent.remove(element)
    return compute_digest(ElementTree.canonicalize(ElementTree.tostring(root), strip_text=True)) if len(root) else ""
