"""Source entries for raster files and point clouds."""

import glob
import os
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import suppress

from quadrat.core.errors import QuadratError
from quadrat.core.formatting import format_count, format_list, format_number
from quadrat.raster.grid import compute_pixel_size_metres
from quadrat.recipe.rasters import FileSettings
from quadrat.scaffold.entries import AbsolutePath, SourceEntry, SourceType, get_stem, split_words
from quadrat.scaffold.grouping import SceneFiles, group_by_key, group_into_mosaics
from quadrat.sources.archives import split_member_path
from quadrat.sources.files.deliveries import Delivery, find_delivery
from quadrat.sources.files.delivery_files import PHOTOGRAMMETRY_DIRECTORY_PATTERN, drop_superseded_files
from quadrat.sources.files.header import RasterHeader, read_header
from quadrat.sources.files.paths import find_files
from quadrat.sources.files.wavelengths import resolve_wavelengths_setting
from quadrat.sources.point_cloud import PointCloud, open_point_cloud
from quadrat.sources.sensors import OPTIONAL_BANDS, parse_band_code
from quadrat.sources.series import open_file_source

SOURCE_TYPE_TITLES = {
    "cube": "Hyperspectral cube",
    "image": "Imagery",
    "series": "Time series",
    "canopy": "Canopy height model",
    "surface": "Surface model",
    "terrain": "Terrain model",
    "cloud": "Point cloud",
    "mask": "Mask",
}
PHOTO_WORDS = {"rgb", "ortho", "orto", "orthophoto", "orthomosaic", "dop"}
MAX_WAVELENGTH_TABLE_BYTES = 2**20
MAX_NAME_LENGTH = 24


def build_raster_sources(paths: Sequence[str], tables: Sequence[str], skip_reasons: list[str]) -> list[SourceEntry]:
    """Return the sources in `paths`, and append the error of each unreadable file to `skip_reasons`."""
    headers: dict[str, RasterHeader] = {}
    for path in drop_superseded_files(paths):
        try:
            (href,) = find_files([path])
            headers[href] = read_header(href)
        except QuadratError as error:
            skip_reasons.append(str(error))
    deliveries = {href: delivery for href, header in headers.items() if (delivery := find_delivery(header))}
    other_headers = [header for href, header in headers.items() if href not in deliveries]
    sources = _build_delivery_sources(list(deliveries.values()))
    return [
        inspect_source(source)
        for source in sources + [_build_raster_source(scenes, tables) for scenes in group_into_mosaics(other_headers)]
    ]


def build_point_cloud_sources(paths: Sequence[str], skip_reasons: list[str]) -> list[SourceEntry]:
    crs_by_path = {}
    for path in paths:
        if PHOTOGRAMMETRY_DIRECTORY_PATTERN.search(path):
            skip_reasons.append(f"{path} is a photogrammetric point cloud, whose heights the surface model has.")
            continue
        try:
            crs_by_path[path] = str(open_point_cloud(get_stem(path), [path]).crs)
        except QuadratError as error:
            skip_reasons.append(str(error))
    return [inspect_source(_create_file_source(files, "cloud")) for files in group_by_key(crs_by_path, crs_by_path.get)]


def _build_delivery_sources(deliveries: Sequence[Delivery]) -> list[SourceEntry]:
    """Return one source for each satellite product and date, and for each product of a photogrammetry project."""

    def get_source_key(delivery: Delivery) -> Hashable:
        file = delivery.file
        scope = (
            delivery.acquisition_time and delivery.acquisition_time.date()
            if file.layout.is_satellite
            else file.scene_key[:-1]
        )
        return file.layout.product, scope, None if file.band_label else len(delivery.header.bands)

    # Beside reflectance, the orthomosaics of single bands repeat it without calibration.
    calibrated_projects = {
        delivery.file.fields.get("project") for delivery in deliveries if delivery.file.layout.rank == 0
    }
    deliveries = [
        delivery
        for delivery in deliveries
        if not (delivery.file.layout.rank and delivery.file.band_label)
        or delivery.file.fields.get("project") not in calibrated_projects
    ]
    groups = group_by_key(deliveries, get_source_key)
    name_counts = Counter(group[0].file.layout.name for group in groups)
    sources = []
    for group in groups:
        layout, acquired = group[0].file.layout, group[0].acquisition_time
        date_text = f" {acquired:%F}" if acquired else ""
        name = layout.name + date_text * (name_counts[layout.name] > 1)
        path = _get_delivery_path([delivery.file.href for delivery in group])
        source = SourceEntry({"path": path}, layout.product.title + date_text, name=name, source_type="image")
        band_names = {delivery.file.band_name for delivery in group}
        if band_names & OPTIONAL_BANDS and (default_names := band_names - OPTIONAL_BANDS) and layout.is_satellite:
            source.settings["bands"] = [band.name for band in layout.product.bands if band.name in default_names]
            source.key_comments["bands"] = f"it also has {format_list(sorted(band_names & OPTIONAL_BANDS))}"
        sources.append(source)
    return sources


def _get_delivery_path(hrefs: Sequence[str]) -> AbsolutePath | list[AbsolutePath]:
    """Return the archives or .SAFE directories of `hrefs`, if these expand to no other file."""
    roots = sorted({(split_member_path(href) or re.split(r"(?<=\.SAFE)/", href))[0] for href in hrefs})
    with suppress(QuadratError):
        if roots != sorted(hrefs) and set(find_files(roots)) == set(hrefs):
            return AbsolutePath(roots[0]) if len(roots) == 1 else [AbsolutePath(root) for root in roots]
    return build_path_setting(hrefs)


def _create_file_source(files: Sequence[str], source_type: SourceType) -> SourceEntry:
    return SourceEntry({"path": build_path_setting(files)}, name=_derive_source_name(files), source_type=source_type)


def _build_raster_source(scenes: Sequence[SceneFiles], tables: Sequence[str]) -> SourceEntry:
    first = scenes[0]
    source = _create_file_source([header.href for scene in scenes for header in scene.headers], first.source_type)
    bands = first.headers[0].bands
    if first.source_type in ("cube", "image") and len(bands) > 1 and not any(band.wavelength for band in bands):
        directory = os.path.basename(os.path.dirname(first.path))
        is_unnamed = not any(band.name or band.color == "red" for band in bands)
        if table := next((table for table in tables if _has_wavelengths(table, len(bands))), None):
            source.settings["wavelengths"] = AbsolutePath(table)
        elif is_unnamed and len(bands) == 3 and PHOTO_WORDS & set(split_words(f"{directory} {get_stem(first.path)}")):
            source.settings["band_names"] = ["red", "green", "blue"]
    return source


def _has_wavelengths(table: str, band_count: int) -> bool:
    with suppress(QuadratError):
        return (
            os.path.getsize(table) <= MAX_WAVELENGTH_TABLE_BYTES
            and len(resolve_wavelengths_setting(table)) == band_count
        )
    return False


def inspect_source(source: SourceEntry) -> SourceEntry:
    """Open `source` as a run would and record its metadata. Disable it if a run would reject it."""
    try:
        opened = open_file_source(source.name, FileSettings(**source.settings))
    except QuadratError as error:
        source.disable(str(error))
        return source
    source.extent, source.pixel_size = opened.extent, min(compute_pixel_size_metres(opened.native_grid))
    if isinstance(opened, PointCloud):
        summary = f"{format_count(len(opened.files), 'file')}, {format_count(opened.point_count, 'point')}"
    else:
        source.layer = opened.build_layer(opened.native_grid)
        summary = (
            f"{format_count(source.layer.details['file_count'], 'file')}, "
            f"{format_count(len(source.layer.bands), 'band')}, "
            f"{format_number(source.pixel_size, 3)} m"
        )
        _suggest_band_metadata(source)
    source.comment = f"{source.comment or SOURCE_TYPE_TITLES[source.source_type]}: {summary}."
    if source.source_type == "mask":
        source.disable("Looks like a mask or a class map, so it is not used as a feature. See `mask` below.")
    return source


def _suggest_band_metadata(source: SourceEntry) -> None:
    bands = source.layer.bands if source.layer else ()
    if len(bands) < 3 or any(band.wavelength or band.name.lower() == "red" for band in bands):
        return
    if source.source_type == "cube":
        source.suggest_setting("wavelengths", "wavelengths.csv", "a table of the bands' centres, which indices need")
    elif source.source_type == "image":
        is_numbered = [band.name for band in bands] == [f"b{index + 1}" for index in range(len(bands))]
        if not is_numbered and any(codes := {parse_band_code(band.name) for band in bands}):
            sensor = "sentinel_2" if codes & {"8", "12"} else "landsat"
            source.suggest_setting(
                "sensor", sensor, "a guess; the right sensor gives the bands their names and wavelengths"
            )
        else:
            source.suggest_setting(
                "band_names", [band.name for band in bands], "indices need names such as red and nir"
            )


def _get_common_prefix(texts: Sequence[str]) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071 (a character-wise prefix is intended)


def _derive_source_name(files: Sequence[str]) -> str:
    if len(files) == 1 and len(get_stem(files[0])) <= MAX_NAME_LENGTH:
        return get_stem(files[0])
    directory = os.path.commonpath([os.path.dirname(file) for file in files])
    common_prefix = _get_common_prefix([get_stem(file) for file in files])
    # A dedicated directory tends to be named after the content, and its files after their location.
    names = os.listdir(directory) if os.path.isdir(directory) else []
    has_dedicated_directory = len(names) == len(files) and all(
        os.path.splitext(name)[1] == os.path.splitext(files[0])[1] for name in names
    )
    return (
        os.path.basename(directory)
        if has_dedicated_directory or len(common_prefix) < 3
        else common_prefix[:MAX_NAME_LENGTH].rstrip("0123456789")
    )


def build_path_setting(files: Sequence[str]) -> AbsolutePath | list[AbsolutePath]:
    """Return a glob if one matches exactly `files`, else their paths."""
    if len(files) == 1:
        return AbsolutePath(files[0])
    directory = os.path.commonpath(files)
    names = [os.path.relpath(file, directory) for file in files]
    prefix, suffix = _get_common_prefix(names), _get_common_prefix([name[::-1] for name in names])[::-1]
    levels = "*/" * names[0].count(os.sep)
    for pattern in (
        f"{levels}*{os.path.splitext(suffix)[1] or suffix}",
        f"{glob.escape(prefix)}{levels}*{glob.escape(suffix)}",
    ):
        with suppress(QuadratError):
            if set(find_files([os.path.join(directory, pattern)])) == set(files):
                return AbsolutePath(os.path.join(directory, pattern))
    return [AbsolutePath(file) for file in files]
