"""Detect single-band files to stack, and files whose products or units differ and must not be mosaicked."""

import os
import re
from collections.abc import Sequence

from odc.geo.geobox import GeoBox

from quadrat.core.errors import SourceError
from quadrat.raster.height_units import find_common_height_unit
from quadrat.recipe.rasters import RasterSettings
from quadrat.sources.files.delivery_files import identify_file
from quadrat.sources.files.header import read_header
from quadrat.sources.files.overlaps import find_overlaps
from quadrat.sources.files.paths import get_file_name
from quadrat.sources.files.scene import FileScene
from quadrat.sources.sensors import COMMON_NAMES, SENSORS, parse_band_code, parse_band_label
from quadrat.storage.redaction import redact_url

LABEL_WORDS = COMMON_NAMES | {"ndvi", "dsm", "dtm", "dem", "ndsm", "chm"}
RED_EDGE_PATTERN = r"red[\W_]*edge"
MIN_BAND_OVERLAP = 0.5
"""Products of one area often differ by a pixel or a margin."""


def group_band_files(hrefs: Sequence[str], settings: RasterSettings) -> dict[str, list[str]] | None:
    """Return the files by band name, if they are a delivery's band files, or such as `B02.tif` and `nir.tif`."""
    hrefs_by_label: dict[str, list[str]] = {}
    files = [file for href in hrefs if (file := identify_file(href)) and file.band_label]
    if len(files) == len(hrefs):
        for file in sorted(files, key=lambda file: _parse_band_number(file.band_label)):
            hrefs_by_label.setdefault(file.band_name, []).append(file.href)
        return hrefs_by_label if len(hrefs_by_label) > 1 else None
    for href in hrefs:
        hrefs_by_label.setdefault(parse_product_label(get_file_name(href)), []).append(href)
    if "" in hrefs_by_label or len(hrefs_by_label) < 2:
        return None
    # Map sheets are named B1 and B2 too, but do not overlap.
    headers = [read_header(band_hrefs[0]) for band_hrefs in list(hrefs_by_label.values())[:2]]
    grids = [GeoBox(header.pixels.shape, header.transform, header.crs) for header in headers]
    if sum(band.color != "alpha" for band in headers[0].bands) > 1 or not any(find_overlaps(grids, MIN_BAND_OVERLAP)):
        return None
    name_by_code = {band.code: band.name for band in SENSORS[settings.sensor].bands} if settings.sensor else {}
    return {
        name_by_code.get(parse_band_code(label), label): hrefs_by_label[label]
        for label in sorted(hrefs_by_label, key=_parse_band_number)
    }


def _parse_band_number(label: str) -> int:
    return int(parse_band_code(label).rstrip("a") or 0)


def parse_product_label(name: str) -> str:
    """Return the band number, band name or product type in a file's name, such as `B04`, `rededge` or `dsm`."""
    normalized_name = re.sub(r"near[\W_]*infra[\W_]*red", "nir", name.lower())
    normalized_name = re.sub(rf"{RED_EDGE_PATTERN}(?:[ _-]?([123])(?![\d_]))?", r"rededge\1", normalized_name)
    words = reversed(re.split(r"[\W_]+", normalized_name))
    return parse_band_label(name) or next((word for word in words if word in LABEL_WORDS), "")


def validate_single_product(scenes: Sequence[FileScene]) -> None:
    href_by_product = {scene.product: redact_url(scene.pixels.href) for scene in scenes if scene.product}
    if len(href_by_product) > 1:
        first, second, *_ = (f"{href} ({product})" for product, href in href_by_product.items())
        raise SourceError(f"{first} and {second} are different products. Give each a separate source.")
    hrefs = {scene: redact_url(scene.pixels.href) for scene in scenes if len(scene.bands) == 1}
    # An ingested file's original name is in the name of its directory.
    labelled_files = [
        (f"{href} ({label})", label, scene.grid)
        for scene, href in hrefs.items()
        if (
            label := parse_product_label(get_file_name(href))
            or parse_product_label(get_file_name(os.path.dirname(href)))
        )
    ]
    if len({label for _, label, _ in labelled_files}) < 2:
        return
    files, labels, grids = zip(*labelled_files, strict=True)
    for first_index, second_index, *_ in find_overlaps(grids, MIN_BAND_OVERLAP):
        if labels[first_index] != labels[second_index]:
            raise SourceError(
                f"{files[first_index]} and {files[second_index]} are different products of the same area, so they "
                "cannot be mosaicked. Give each a separate source or collection, or a band name under `path`."
            )


def validate_same_acquisitions(scenes_by_band: Sequence[Sequence[FileScene]]) -> None:
    """Raise `SourceError` if the products or dates of a delivery's files differ between bands."""
    href_by_acquisitions = {
        frozenset(
            (scene.product, scene.acquisition_time and scene.acquisition_time.date()) for scene in scenes
        ): scenes[0].pixels.href
        for scenes in scenes_by_band
    }
    if len(href_by_acquisitions) > 1:
        first, second, *_ = map(redact_url, href_by_acquisitions.values())
        raise SourceError(
            f"The bands of {first} and {second} differ in their dates or products. "
            "Give each scene a separate source, or each file a band name under `path`."
        )


def validate_consistent_units(scenes: Sequence[FileScene]) -> None:
    href_by_is_scaled = {
        any(band.scale != 1 for band in scene.bands): redact_url(scene.pixels.href)
        for scene in scenes
        if "int" in scene.pixels.dtype
    }
    if len(href_by_is_scaled) > 1:
        raise SourceError(
            f"{href_by_is_scaled[True]} has a scale and {href_by_is_scaled[False]} has none, "
            "so their values cannot be combined. "
            "If they use the same encoding, give `scale` for all. Otherwise write the scale into each file."
        )
    href_by_height_unit = {scene.height_unit: redact_url(scene.pixels.href) for scene in scenes if scene.height_unit}
    if href_by_height_unit and find_common_height_unit(href_by_height_unit) is None:
        raise SourceError(
            f"{href_by_height_unit[min(href_by_height_unit)]} and {href_by_height_unit[max(href_by_height_unit)]} "
            "have their heights in different units, so they cannot be combined. "
            "Convert one, or give each a separate source."
        )
