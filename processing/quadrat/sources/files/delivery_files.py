"""Match paths against the delivery layouts, and select the images among a delivery's files."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from quadrat.sources.dates import parse_datetime_from_name
from quadrat.sources.files.layouts import FALLBACK_LAYOUTS, LAYOUTS, DeliveryLayout
from quadrat.sources.sensors import normalize_band_name
from quadrat.storage.urls import is_http_url

AUXILIARY_FILE_PATTERN = re.compile(
    "|".join(
        (
            # Sentinel-2
            r"/GRANULE/[^/]+/(QI|AUX)_DATA/|\.SAFE/(HTML/|DATASTRIP/|[^/]+$)|T\d{6}_(TCI|PVI|AOT|WVP|SCL)(_\d0m)?\.\w+$",
            r"_L2A/(TCI|L2A_PVI|PVI|AOT|WVP|SCL|CLD_20m|SNW_20m)\.tif$",
            # Landsat
            r"(?i:_QA_(PIXEL|RADSAT|AEROSOL)\.tif$)",
            r"/L[COTE]0\d_\w+_02_(\w\w_)?(ST_(?!B\d)\w+|SR_(?!B\d)\w+|[SV][AZ]A|B6_VCID_\d|QA_\w+|(TOA|BT)_B\d+)\.\w+$",
            r"_02_(\w\w_)?(MTL|ANG)\.txt$",
            # HLS
            r"/HLS\.[^/]+\.(Fmask|[SV][AZ]A)(\.\w+)?\.tif$",
            # PlanetScope
            r"(?i:_udm2?(_\w+)?\.tif$)",
            # Pix4D
            r"/(1_initial/(images|params|project_data|report)|2_densification/3d_mesh|4_index/indices)/",
            r"/(3_dsm_ortho|4_index)/(.+/)?(project_data/|google_tiles/|contours/|[^/]+_preview\.tif$)",
            r"/3_dsm_ortho/1_dsm/[^/]+\.la[sz]$|/2_mosaic/(.+/)?(?![^/]*_transparent_)[^/]+_mosaic_[^/]+$",
            # ODM
            r"/(opensfm|odm_(meshing|texturing|filterpoints|report)\w*|entwine_pointcloud|submodels/submodel_\d+)/",
            r"/odm_georeferencing/(?!odm_georeferenced_model\.la[sz]$)",
            r"/odm_(dem|orthophoto)/(?!(d[st]m|odm_orthophoto)\.tif$)(d[st]m\W|odm_orthophoto|tmp|tile)[^/]*$",
        )
    )
)
"""Masks, previews and intermediate results."""
REDUNDANT_FILES = (
    (re.compile(r"/tiles/([^/]+)_\d+_\d+\.tif$"), r"/\1.tif"),
    (re.compile(r"_noalpha_reflectance_"), "_transparent_reflectance_"),
)
"""Pix4D files that repeat another: a pattern, and the replacement that gives the other's path."""
VISUAL_FILE_PATTERN = re.compile(r"_(3[AB]|RGB)_Visual\w*\.tif$")
"""Planet's colour-balanced rendering, which is read only where no analytic product is."""
PHOTOGRAMMETRY_DIRECTORY_PATTERN = re.compile(r"/(\d_(initial|densification|dsm_ortho|index)|odm_[a-z]+)/")

_PATTERNS = {
    layout: re.compile(rf"/(?:{layout.pattern})$")
    for layouts in (LAYOUTS, *FALLBACK_LAYOUTS.values())
    for layout in layouts
}


class DeliveryFile(NamedTuple):
    """An image whose path matches a layout."""

    href: str
    layout: DeliveryLayout
    fields: Mapping[str, str]

    @property
    def band_label(self) -> str:
        """The supplier's name for the band of a single-band file, such as `B04`. Empty for a multi-band file."""
        return self.fields.get("band", "")

    @property
    def band_name(self) -> str:
        band = self.layout.product.sensor.find_band(self.band_label)
        return band.name if band else normalize_band_name(self.band_label)

    @property
    def acquisition_time(self) -> datetime | None:
        with suppress(ValueError):
            if self.fields.get("time"):
                return datetime.strptime(self.fields["time"], self.layout.time_format).replace(tzinfo=UTC)
        project_directory = PHOTOGRAMMETRY_DIRECTORY_PATTERN.split(self.href)[0]
        return parse_datetime_from_name(os.path.basename(self.href)) or parse_datetime_from_name(
            os.path.basename(project_directory)
        )

    @property
    def scene_key(self) -> tuple[str, ...]:
        """Equal for the files of one copy of a scene."""
        directory = re.sub(r"/R\d0m$", "", os.path.dirname(self.href))
        return directory, self.layout.name, self.fields.get("project", ""), self.fields["scene"]


def identify_file(href: str, sensor_name: str | None = None) -> DeliveryFile | None:
    """Match `href` against the layouts. No file is read."""
    path = href.partition("?")[0] if is_http_url(href) else href
    tail = "/" + "/".join(path.split("/")[-2:])
    for layout in (*LAYOUTS, *FALLBACK_LAYOUTS.get(sensor_name or "", ())):
        if match := _PATTERNS[layout].search(tail):
            return DeliveryFile(href, layout, match.groupdict(""))
    return None


def drop_superseded_files(hrefs: Sequence[str]) -> list[str]:
    """Return `hrefs` with only the best-ranked product, at the finest resolution, of each band of each scene."""
    files = [file for href in hrefs if (file := identify_file(href))]
    ranks = {file.href: (file.layout.rank, int(file.fields.get("resolution", 0))) for file in files}
    keys = {file.href: (file.scene_key, file.band_name) for file in files}
    best_ranks = {keys[href]: ranks[href] for href in sorted(ranks, key=ranks.__getitem__, reverse=True)}
    superseded = {href for href in ranks if ranks[href] > best_ranks[keys[href]]}
    existing = set(hrefs)
    superseded |= {
        href
        for pattern, replacement in REDUNDANT_FILES
        for href in hrefs
        if pattern.search(href) and pattern.sub(replacement, href) in existing
    }
    if any(file.layout.name == "planet" for file in files):
        superseded |= set(filter(VISUAL_FILE_PATTERN.search, hrefs))
    return [href for href in hrefs if href not in superseded]


def select_delivery_images(hrefs: Sequence[str]) -> list[str]:
    """Return the deliveries' images. Of a photogrammetry project, that is its reflectance or else its orthomosaic."""
    files = [file for href in hrefs if (file := identify_file(href))]
    best_rank = min((file.layout.rank for file in files if not file.layout.is_satellite), default=0)
    return [file.href for file in files if file.layout.is_satellite or file.layout.rank == best_rank]
