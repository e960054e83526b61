"""List the source files of a VRT, which its fingerprint must include."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from quadrat.core.errors import SourceError
from quadrat.sources.files.paths import get_file_name
from quadrat.sources.gdal import read_raster
from quadrat.storage.redaction import redact_url
from quadrat.storage.urls import is_remote


def list_vrt_sources(href: str, listed_by_gdal: Sequence[str]) -> tuple[str, ...]:
    """Return the unique source files, recursing into nested VRTs. GDAL lists only the first level."""
    visited, pending = {href: None}, list(listed_by_gdal)
    while pending:
        if (source_href := _convert_to_href(pending.pop(), href)) not in visited:
            visited[source_href] = None
            if get_file_name(source_href).lower().endswith(".vrt"):
                pending += read_raster(source_href, lambda dataset: dataset.files)
    return tuple(visited)[1:]


def _convert_to_href(gdal_name: str, vrt_href: str) -> str:
    """Convert a GDAL dataset name to an href. For a member of an archive or container, return the enclosing file."""
    name = re.sub(r"^/vsis3/", "s3://", gdal_name.removeprefix("/vsicurl/"))
    if is_remote(name):
        return name
    if match := re.match(r'\w+:"(.+?)"', name):
        return _convert_to_href(match[1], vrt_href)
    path = Path(re.sub(r"^/vsi(zip|tar|gzip)/", "", name))
    if file := next(filter(os.path.isfile, (path, *path.parents)), None):
        return os.path.abspath(file)
    raise SourceError(
        f"{redact_url(vrt_href)} references {redact_url(gdal_name)}, which is not a file on disk, S3 or HTTP. "
        "Correct it, or export the virtual raster as a GeoTIFF."
    )
