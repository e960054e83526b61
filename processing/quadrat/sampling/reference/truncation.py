"""Truncation checks for the vector formats in which GDAL reports none."""

import json
import struct
from collections import deque
from pathlib import Path

from quadrat.core.errors import ReferenceDataError


def validate_complete(file: Path, name: str) -> None:
    if file.suffix.lower() == ".shp":
        _validate_shapefile(file, name)
    elif file.suffix.lower() in (".geojsonl", ".geojsons"):
        _validate_last_record(file, name)


def validate_mif_count(file: Path, feature_count: int, name: str) -> None:
    """The .mid file has one line of attributes for each geometry of the .mif file."""
    row_count = len(path.read_bytes().rstrip().splitlines()) if (path := _find_sidecar(file, ".mid")) else 0
    if feature_count < row_count:
        raise ReferenceDataError(f"{name} is truncated: {feature_count:,} geometries for {row_count:,} rows.")


def _find_sidecar(file: Path, suffix: str) -> Path | None:
    return next(filter(Path.exists, map(file.with_suffix, (suffix, suffix.upper()))), None)


def _validate_last_record(file: Path, name: str) -> None:
    with file.open("rb") as stream:
        last_lines = deque(filter(bytes.strip, stream), maxlen=1)
    # Records that start with a record separator may span lines, so only their last character can be checked.
    for line in last_lines:
        try:
            json.loads(line.lstrip(b"\x1e") if line.lstrip(b"\x1e").startswith(b"{") else b"{" + line.rstrip()[-1:])
        except ValueError:
            raise ReferenceDataError(f"{name} is truncated: its last record is incomplete. Copy it again.") from None


def _validate_shapefile(file: Path, name: str) -> None:
    """GDAL returns the records past the end of a truncated part as null geometries, or omits them."""
    for suffix in (".shp", ".shx", ".dbf"):
        if (part := file if suffix == ".shp" else _find_sidecar(file, suffix)) is None:
            raise ReferenceDataError(f"{name} lacks its {suffix} file. Copy all the shapefile's parts together.")
        with part.open("rb") as stream:
            header = stream.read(32).ljust(32, b"\0")
        if suffix == ".dbf":
            record_count, header_size, record_size = struct.unpack_from("<IHH", header, 4)
            expected_size = max(header_size + record_count * record_size, 32)
        else:
            # The file length is in 16-bit words, and includes the 100-byte header.
            expected_size = max(2 * struct.unpack_from(">I", header, 24)[0], 100)
        if (size := part.stat().st_size) < expected_size:
            raise ReferenceDataError(
                f"{name} is truncated: {part.name} has {size:,} bytes, expected {expected_size:,} from its header. "
                "Copy it again."
            )
