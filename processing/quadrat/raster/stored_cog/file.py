"""A COG as a header and segments in the store."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from quadrat.core.errors import CacheMissError, StoreError
from quadrat.execution.runner import Runner
from quadrat.storage.base import MAX_PART_COUNT, MIN_PART_BYTES
from quadrat.storage.prefetch import map_ordered
from quadrat.storage.store import Store

PREFETCH_COUNT = 6


class StoredSegment(NamedTuple):
    path: str
    size: int
    """The number of bytes at the end of the entry that belong in the COG."""
    level_side: int
    """The longer side of its level, in pixels."""


@dataclass(frozen=True)
class StoredCog:
    store: Store
    header: bytes
    segments: Sequence[StoredSegment]
    """In file order."""

    @property
    def size(self) -> int:
        return len(self.header) + sum(segment.size for segment in self.segments)

    def upload(self, target: Store, path: str) -> None:
        """Stream the file to `path` in `target`, atomically."""
        target.write_chunks(path, self._iterate_chunks(self.segments), self.size)

    def needs_multipart_upload(self, target: Store) -> bool:
        """Return whether to use `upload_in_parts`: workers that share a remote store can reach a remote `target`."""
        return not (self.store.is_local or target.is_local) and self.size > 2 * MIN_PART_BYTES

    def upload_in_parts(self, target: Store, path: str, runner: Runner) -> None:
        """Have the workers of `runner` copy the file to `path` in `target`, atomically.

        If they cannot, the calling process streams it: workers need access only to the store.
        """
        min_part_size = max(MIN_PART_BYTES, self.size // MAX_PART_COUNT + 1)
        groups: list[list[StoredSegment]] = []
        part_size = min_part_size
        for segment in self.segments:
            if part_size >= min_part_size:
                groups.append([])
                part_size = 0
            groups[-1].append(segment)
            part_size += segment.size
        parts = (StoredCog(self.store, b"" if index else self.header, group) for index, group in enumerate(groups))
        try:
            target.write_parts(path, [part._read_bytes for part in parts], partial(runner.map, "Upload rasters"))
        except CacheMissError:
            raise
        except StoreError, FileNotFoundError:
            # S3 answers 404 for a multipart upload that was aborted.
            self.upload(target, path)

    def download(self, file: Path, max_side: int | None = None) -> None:
        """Write the file to a local path.

        With `max_side`, levels with a longer side are left as a hole, which is an error to read. The smallest level
        is always written.
        """
        segments = self.segments
        if max_side and segments:
            max_side = max(max_side, segments[0].level_side)
            segments = [segment for segment in segments if segment.level_side <= max_side]
        with file.open("wb") as output:
            output.writelines(self._iterate_chunks(segments))
        os.truncate(file, self.size)

    def _read_bytes(self) -> bytes:
        return b"".join(self._iterate_chunks(self.segments))

    def _iterate_chunks(self, segments: Sequence[StoredSegment]) -> Iterator[bytes]:
        yield self.header
        yield from map_ordered(lambda segment: self.store.read(segment.path)[-segment.size :], segments, PREFETCH_COUNT)
