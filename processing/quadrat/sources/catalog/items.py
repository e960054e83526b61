"""STAC Items of any version as immutable records, and the filter that is applied to every search result."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property
from typing import Any
from urllib.parse import urljoin, urlsplit
from urllib.request import url2pathname

import shapely
from dateutil.parser import isoparse
from odc.geo.geom import Geometry
from pystac.utils import make_absolute_href

from quadrat.core.errors import SourceError
from quadrat.raster.longitudes import compute_geojson_outline, normalize_longitudes
from quadrat.recipe.dates import Period
from quadrat.runs.migrations import ITEM_VERSION_KEY, validate_version
from quadrat.sources.catalog import providers
from quadrat.sources.catalog.documents import StacDocument
from quadrat.sources.files.paths import is_point_cloud
from quadrat.storage.redaction import redact_url
from quadrat.storage.s3_accounts import S3Location
from quadrat.storage.urls import is_http_url, is_remote, is_s3_url

RASTER_EXTENSIONS = (".tif", ".tiff", ".jp2", ".img", ".dat", ".bsq", ".bil", ".bip")
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
AUXILIARY_ROLES = {"thumbnail", "overview", "metadata", "graphic"}


@dataclass(frozen=True)
class StacAsset:
    key: str
    href: str
    fields: Mapping[str, Any]

    @property
    def roles(self) -> set[str]:
        return set(self.fields.get("roles") or ())

    @property
    def is_point_cloud(self) -> bool:
        return is_point_cloud(self.href)

    @property
    def is_raster(self) -> bool:
        media_type = self.fields.get("type") or ""
        readable = (
            "tiff" in media_type or "jp2" in media_type or redact_url(self.href).lower().endswith(RASTER_EXTENSIONS)
        )
        return readable and ("data" in self.roles or not self.roles & AUXILIARY_ROLES)

    @cached_property
    def bands(self) -> list[StacDocument]:
        """The STAC 1.0 and 1.1 metadata of each band, without extension prefixes. There is at least one entry."""
        band_lists = [self.fields.get(name) or [] for name in ("eo:bands", "raster:bands", "bands")]
        asset_fields = {
            key: self.fields[key] for key in self.fields if key == "nodata" or key.startswith(("raster:", "eo:"))
        }
        merged = [dict(asset_fields) for _ in range(max(1, *map(len, band_lists)))]
        for entries in band_lists:
            for band, entry in zip(merged, entries, strict=False):
                band.update(entry if isinstance(entry, dict) else {})
        return [{key.rpartition(":")[2]: value for key, value in band.items()} for band in merged]


@dataclass(frozen=True)
class StacItem:
    id: str
    collection: str | None
    start: datetime
    end: datetime
    footprint: shapely.Geometry | None
    """In longitude and latitude."""
    properties: Mapping[str, Any]
    document: StacDocument
    location: str

    @classmethod
    def from_document(cls, document: StacDocument, location: str) -> StacItem:
        """Parse an Item. `location` is the base of its relative hrefs."""
        try:
            properties = document["properties"]
            validate_version(properties.get(ITEM_VERSION_KEY, 1), redact_url(location))
            if not all(isinstance(asset["href"], str) for asset in document["assets"].values()):
                raise KeyError("href")
            return cls(
                str(document["id"]),
                document.get("collection"),
                _parse_timestamp(properties.get("datetime") or properties["start_datetime"]),
                _parse_timestamp(properties.get("datetime") or properties["end_datetime"]),
                _parse_footprint(document),
                properties,
                document,
                location,
            )
        except KeyError, TypeError, ValueError, AttributeError, shapely.errors.ShapelyError:
            raise SourceError(
                f"The Item '{document.get('id')}' in {redact_url(location)} is malformed. "
                "It needs an id, a datetime, a valid geometry and assets with hrefs."
            ) from None

    @cached_property
    def assets(self) -> dict[str, StacAsset]:
        return {
            key: StacAsset(key, self._resolve_asset_href(fields), fields)
            for key, fields in self.document["assets"].items()
        }

    def get_solar_day(self, longitude: float) -> date:
        """Return the local solar date, which is constant over a satellite pass that straddles midnight UTC."""
        # Exactly midnight denotes a date without a time.
        local_time = self.start if self.start.time() == time() else self.start + timedelta(hours=longitude / 15)
        return local_time.date()

    def get_declared_crs(self, asset: StacAsset) -> str | None:
        """Return the CRS in the metadata of `asset` or of the Item, for a file that has none."""
        for fields in (asset.fields, self.properties):
            if code := fields.get("proj:code") or fields.get("proj:wkt2"):
                return code
            if epsg_code := fields.get("proj:epsg"):
                return f"EPSG:{epsg_code}"
        return None

    def _resolve_asset_href(self, fields: StacDocument) -> str:
        href = resolve_href(fields["href"], self.location)
        if is_remote(href) and not is_remote(self.location) and (local_path := self._find_local_copy(href)):
            return local_path
        if urlsplit(href).netloc in providers.LOGIN_HOSTS:
            return resolve_href(fields.get("alternate", {}).get("s3", {}).get("href", href), self.location)
        return href

    def _find_local_copy(self, href: str) -> str | None:
        """Return a download of `href` beside the Item file, if its file or directory name matches the Item's id."""
        directory, name = os.path.dirname(self.location), redact_url(href).rpartition("/")[2]
        is_item_file = self.id.removesuffix("_SR") in name or os.path.basename(directory) == self.id
        path = os.path.join(directory, name)
        return path if is_item_file and os.path.isfile(path) else None


@dataclass(frozen=True)
class ItemQuery:
    """Search filters. They are sent to the server and applied again locally, since servers may ignore them."""

    collection: str | None
    period: Period | None
    area: shapely.Geometry | None
    """In longitude and latitude, split at the antimeridian."""
    where: Mapping[str, tuple[Any, ...]]

    def matches_collection(self, item: StacItem) -> bool:
        return self.collection is None or item.collection in (self.collection, None)

    def matches_area(self, item: StacItem) -> bool:
        return self.area is None or item.footprint is None or self.area.intersects(item.footprint)

    def matches_period(self, item: StacItem) -> bool:
        return self.period is None or (item.start.date() <= self.period.end and item.end.date() >= self.period.start)

    def matches_item(self, item: StacItem) -> bool:
        return (
            self.matches_collection(item)
            and self.matches_period(item)
            and self.matches_area(item)
            and all(
                _normalize_property(item.properties.get(name)) in map(_normalize_property, values)
                for name, values in self.where.items()
            )
        )


def convert_to_wgs84(area: Geometry) -> shapely.Geometry:
    return shapely.make_valid(compute_geojson_outline(area))


def resolve_href(href: str, base_href: str) -> str:
    """Resolve a link in the document at `base_href`. An S3 link in the same bucket inherits its account."""
    resolved = _resolve_link(href, base_href)
    if not is_s3_url(resolved):
        return resolved
    # A catalogue must not choose the credentials that are used, or agree to charges.
    bucket, key, *_ = S3Location.parse(resolved)
    origin = S3Location.parse(base_href) if is_s3_url(base_href) else None
    return (origin._replace(key=key) if origin and origin.bucket == bucket else S3Location(bucket, key)).href


def _resolve_link(href: str, base_href: str) -> str:
    """Make `href` absolute. Only a local or loopback catalogue may link to local files."""
    path = url2pathname(urlsplit(href).path) if href.startswith("file://") else href
    if is_remote(href):
        return href
    if not is_remote(base_href):
        return make_absolute_href(path, base_href)
    if urlsplit(base_href).hostname in LOOPBACK_HOSTS and os.path.isabs(path) and os.path.isfile(path):
        return path
    # urljoin does not support the s3 scheme.
    return (
        urljoin(base_href, path)
        if is_http_url(base_href)
        else urljoin(f"http{base_href[2:]}", path).replace("http", "s3", 1)
    )


def _normalize_property(value: Any) -> Any:
    """Normalise for comparison: providers write LANDSAT_8 or landsat-8, and YAML parses baseline 05.10 as a float."""
    try:
        return float(value)
    except TypeError, ValueError:
        return str(value).lower().replace("_", "-")


def _parse_timestamp(text: str) -> datetime:
    timestamp = isoparse(text)
    return timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)


def _parse_footprint(document: StacDocument) -> shapely.Geometry | None:
    if not (geometry := document.get("geometry")):
        return None
    footprint = shapely.make_valid(shapely.geometry.shape(geometry))
    west, south, east, north = footprint.bounds
    # A polygon that was not split at the antimeridian spans the complementary longitudes.
    if east - west > 180 and footprint.geom_type == "Polygon":
        return shapely.box(-180, south, 180, north)
    return normalize_longitudes(footprint)
