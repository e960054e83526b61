"""Read one LAS or LAZ file, locally or over S3 or HTTP."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

import laspy
import lazrs
import numpy as np
from laspy import DecompressionSelection as Fields

from quadrat.core.errors import SourceError
from quadrat.storage.redaction import redact_url
from quadrat.storage.remote import open_file

DECOMPRESSED_FIELDS = (
    Fields.base() | Fields.Z | Fields.CLASSIFICATION | Fields.FLAGS | Fields.INTENSITY | Fields.ALL_EXTRA_BYTES
)
"""LAS 1.4 and later can skip decompressing the other fields."""


class LasFile(NamedTuple):
    """An open file. Each instance supports one method call."""

    stream: IO[bytes]
    reader: laspy.LasReader

    def validate_chunk_table(self) -> None:
        """Initialise the decompressor, which reads the chunk table at the end and so fails on a truncated file."""
        _ = self.reader.point_source

    def read_points(self, start: int, count: int) -> laspy.ScaleAwarePointRecord:
        if start and self.reader.header.are_points_compressed:
            layout = lazrs.LazVlr(self.reader.header.vlrs[self.reader.header.vlrs.index("LasZipVlr")].record_data)
            if layout.uses_variable_size_chunks():
                return self._read_variable_size_chunks(layout, start, count)
        if start:
            self.reader.seek(start)
        return self.reader.read_points(count)

    def _read_variable_size_chunks(self, layout: lazrs.LazVlr, start: int, count: int) -> laspy.ScaleAwarePointRecord:
        """Decompress the chunks directly: lazrs silently seeks to the wrong point if chunk sizes vary, as in COPC."""
        header = self.reader.header
        self.stream.seek(header.offset_to_point_data)
        chunks = lazrs.read_chunk_table(self.stream, layout)
        points_before, bytes_before = np.cumsum([(0, 0), *chunks], axis=0).T.tolist()
        first, end = bisect_right(points_before, start) - 1, bisect_left(points_before, start + count, hi=len(chunks))
        # The chunks follow the eight-byte offset of the chunk table.
        self.stream.seek(header.offset_to_point_data + 8 + bytes_before[first])
        compressed = self.stream.read(bytes_before[end] - bytes_before[first])
        decompressed = bytearray((points_before[end] - points_before[first]) * header.point_format.size)
        lazrs.decompress_points_with_chunk_table(
            compressed, layout.record_data(), decompressed, chunks[first:end], DECOMPRESSED_FIELDS.to_lazrs()
        )
        records = np.frombuffer(decompressed, header.point_format.dtype())[start - points_before[first] :][:count]
        return laspy.ScaleAwarePointRecord(records, header.point_format, header.scales, header.offsets)


@contextmanager
def open_las(href: str) -> Iterator[LasFile]:
    """Open `href`, converting any failure inside the `with` block to a `SourceError`."""
    try:
        with open_file(href) as stream:
            yield LasFile(stream, laspy.open(stream, closefd=False, decompression_selection=DECOMPRESSED_FIELDS))
    except (laspy.LaspyException, lazrs.LazrsError, ValueError, EOFError) as error:
        raise SourceError(
            f"Cannot read {redact_url(href)}: it is truncated, damaged or not a LAS or LAZ file "
            f"({redact_url(str(error))}). Copy or export it again."
        ) from None
