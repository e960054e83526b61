"""Convert a point cloud to LAZ, preserving every point and dimension."""

import copy
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import IO, Any, ClassVar

import laspy
import lazrs
import pyproj
from odc.geo.geom import Geometry

from quadrat.core.errors import SourceError
from quadrat.sources.files.paths import get_file_name
from quadrat.sources.fingerprint import open_stream
from quadrat.sources.point_cloud import PointCloudFile, open_point_cloud
from quadrat.storage.redaction import redact_url

POINT_BATCH_SIZE = 1_000_000
# LAS adjusted standard GPS time is seconds since the GPS epoch, minus 1e9.
LAS_EPOCH = datetime(1980, 1, 6, tzinfo=UTC) + timedelta(seconds=10**9)
WEEK_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True)
class PointCloudUpload:
    extension: ClassVar[str] = ".laz"
    media_type: ClassVar[str] = "application/vnd.laszip"
    declared_georeference: ClassVar[tuple[object, ...]] = ()
    """Empty, because the content hash includes the georeference: there are no sidecar files."""

    name: str
    file: PointCloudFile
    crs: str | None
    """Written into the file."""
    acquisition_time: datetime | None

    @property
    def hrefs(self) -> list[str]:
        return [self.file.href]

    @property
    def extent(self) -> Geometry:
        return self.file.extent

    @property
    def conversion_key(self) -> str:
        return repr(self.crs)

    def build_item_properties(self) -> dict[str, Any]:
        return {"pc:count": self.file.point_count, "pc:type": "lidar", "proj:bbox": list(self.file.bounds)}

    def build_asset_fields(self) -> dict[str, Any]:
        return {}

    def write(self, file: Path) -> None:
        with _open_las(self.file.href) as (source, reader):
            if reader.header.are_points_compressed and not self.crs:
                source.seek(0)
                with file.open("wb") as target:
                    shutil.copyfileobj(source, target)
                return
            header = copy.deepcopy(reader.header)
            # The index of a COPC file does not survive rewriting.
            for records in (header.vlrs, header.evlrs or []):
                records[:] = [record for record in records if record.user_id != "copc"]
            if self.crs:
                crs = pyproj.CRS.from_user_input(self.crs)
                header.add_crs(crs, keep_compatibility=not crs.is_compound and crs.to_epsg() is not None)
            with laspy.open(file, "w", header=header, do_compress=True) as writer:
                for points in reader.chunk_iterator(POINT_BATCH_SIZE):
                    writer.write_points(points)
                if header.evlrs:
                    writer.write_evlrs(header.evlrs)


def plan_point_cloud_uploads(hrefs: Sequence[str], crs: str | None) -> list[PointCloudUpload]:
    files = open_point_cloud("the upload", hrefs, crs).files if hrefs else ()
    return [PointCloudUpload(get_file_name(file.href), file, crs, _read_acquisition_time(file.href)) for file in files]


@contextmanager
def _open_las(href: str) -> Iterator[tuple[IO[bytes], laspy.LasReader]]:
    try:
        with open_stream(href) as source:
            yield source, laspy.open(source, closefd=False)
    except (laspy.LaspyException, lazrs.LazrsError) as error:
        raise SourceError(f"Cannot convert {redact_url(href)}: {error}. Export it again as LAS 1.4 or LAZ.") from None


def _read_acquisition_time(href: str) -> datetime | None:
    """Return the first point's time, if the file uses standard GPS time and not GPS week time."""
    with _open_las(href) as (_, reader):
        is_standard_time = reader.header.global_encoding.gps_time_type == laspy.header.GpsTimeType.STANDARD
        if not is_standard_time or "gps_time" not in reader.header.point_format.dimension_names:
            return None
        seconds = float(reader.read_points(1).gps_time[0])
    is_plausible = WEEK_SECONDS < abs(seconds) < (datetime.now(UTC) - LAS_EPOCH).total_seconds()
    return LAS_EPOCH + timedelta(seconds=round(seconds)) if is_plausible else None
