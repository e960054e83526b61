"""The interface shared by a local directory and an S3 prefix. Every write is atomic."""

import io
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from quadrat.core.errors import StoreError
from quadrat.storage.urls import is_url

Arrays = Mapping[str, np.ndarray]
MAX_UPDATE_ATTEMPTS = 200
MIN_PART_BYTES, MAX_PART_COUNT = 8 * 2**20, 10_000
"""Within S3's limits for a multipart upload."""

type MapFunction = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]
"""Applies a function to items, possibly in other processes."""


class StoreEntry(NamedTuple):
    path: str
    size: int
    modified: float
    """Seconds since the epoch."""
    etag: str | None = None
    """On S3."""


@dataclass(frozen=True)
class Store(ABC):
    """The files under `uri`, by relative path. Reading a missing file raises `FileNotFoundError`."""

    uri: str

    @abstractmethod
    def read_versioned(self, path: str) -> tuple[bytes, str]:
        """Return the content of `path`, and its version for `write_if`."""

    @abstractmethod
    def read_range(self, path: str, start: int, length: int) -> bytes: ...

    @abstractmethod
    def get_size(self, path: str) -> int: ...

    @abstractmethod
    def write(self, path: str, content: bytes) -> None: ...

    @abstractmethod
    def write_if(self, path: str, content: bytes, version: str | None) -> bool:
        """Write `content` only if `path` is still at `version` (None: absent). Return whether it was written."""

    @abstractmethod
    def list_entries(self, directory: str = "") -> list[StoreEntry]:
        """List the files below `directory` recursively, with paths relative to it."""

    @abstractmethod
    def delete(self, path: str) -> None:
        """Delete `path` if it exists."""

    @property
    def is_local(self) -> bool:
        return not is_url(self.uri)

    def exists(self, path: str) -> bool:
        try:
            self.get_size(path)
        except FileNotFoundError:
            return False
        return True

    def delete_stale_temp_files(self, before: float) -> None:  # noqa: B027
        """Delete the temporary files of killed writers, modified before the Unix time `before`."""

    def get_href(self, path: str) -> str:
        """Return the absolute path or `s3://` URI of `path`, which rasterio can open."""
        return f"{self.uri}/{path}" if path else self.uri

    def get_child(self, directory: str) -> Store:
        return replace(self, uri=self.get_href(directory))

    def list_names(self, directory: str = "") -> list[str]:
        return [entry.path for entry in self.list_entries(directory)]

    def read(self, path: str) -> bytes:
        return self.read_versioned(path)[0]

    def write_chunks(self, path: str, chunks: Iterable[bytes], size: int) -> None:
        """Write the concatenation of `chunks`, which has `size` bytes. A backend overrides this to stream it."""
        self.write(path, b"".join(chunks))

    def write_parts(self, path: str, part_readers: Sequence[Callable[[], bytes]], map_parts: MapFunction) -> None:
        """Write the concatenated results of `part_readers`. A backend overrides this to write them with `map_parts`.

        Each part but the last must have MIN_PART_BYTES or more, and there may be MAX_PART_COUNT.
        """
        self.write(path, b"".join(read_part() for read_part in part_readers))

    def upload(self, path: str, file: Path) -> None:
        """Copy the local `file` to `path`. A backend overrides this to stream it."""
        self.write(path, file.read_bytes())

    def download(self, path: str, file: Path) -> None:
        """Copy `path` to the local `file`. A backend overrides this to stream it."""
        file.write_bytes(self.read(path))

    def read_json(self, path: str) -> Any:
        return json.loads(self.read(path))

    def write_json(self, path: str, document: Any) -> None:
        self.write(path, to_json(document))

    def update_json(self, path: str, update: Callable[[Any], Any]) -> Any:
        """Replace the document by `update(document)`, retrying on concurrent writes. An absent document is None."""
        for _ in range(MAX_UPDATE_ATTEMPTS):
            try:
                content, version = self.read_versioned(path)
            except FileNotFoundError:
                content, version = b"null", None
            document = update(json.loads(content))
            updated_content = to_json(document)
            if updated_content == content or self.write_if(path, updated_content, version):
                return document
        raise StoreError(
            f"{self.get_href(path)} was modified concurrently in each of {MAX_UPDATE_ATTEMPTS} attempts. Run again."
        )

    def read_arrays(self, path: str) -> dict[str, np.ndarray]:
        return dict(np.load(io.BytesIO(self.read(path)), allow_pickle=False))

    def write_arrays(self, path: str, arrays: Arrays) -> None:
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **arrays)
        self.write(path, buffer.getvalue())

    def get_or_compute_arrays(self, path: str, compute: Callable[[], Arrays]) -> Arrays:
        """Return the arrays at the content-keyed `path`. On a miss, store the result of `compute`."""
        with suppress(FileNotFoundError):
            return self.read_arrays(path)
        arrays = compute()
        self.write_arrays(path, arrays)
        return arrays

    def get_or_compute_json(self, path: str, compute: Callable[[], Any]) -> Any:
        """Return the document at the content-keyed `path`. On a miss, store the result of `compute`."""
        with suppress(FileNotFoundError):
            return self.read_json(path)
        content = to_json(compute())
        self.write(path, content)
        return json.loads(content)


def to_json(document: Any) -> bytes:
    """Serialize `document` as strict JSON: NaN and infinity become null, and numpy values built-in ones."""
    return json.dumps(_to_builtin(document), indent=1, ensure_ascii=False, allow_nan=False).encode() + b"\n"


def _to_builtin(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float):
        return value if np.isfinite(value) else None
    if isinstance(value, Mapping):
        return {key: _to_builtin(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_builtin(item) for item in value]
    return value
