"""`ingest`: validate every file, then convert each and add it to the catalogue."""

import datetime as dt
import hashlib
import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pystac
import shapely

from quadrat.core.errors import RecipeError, SourceError
from quadrat.core.formatting import format_list
from quadrat.execution.keys import compute_digest
from quadrat.execution.process import use_process_settings
from quadrat.execution.runner import Runner, ThreadRunner, Workspace
from quadrat.raster.cog import use_gdal_threads
from quadrat.raster.grid_serialization import build_crs_fields
from quadrat.raster.longitudes import compute_geojson_outline
from quadrat.raster.stored_cog import compress_cube
from quadrat.recipe.rasters import FileSettings
from quadrat.recipe.validation_errors import validate_settings
from quadrat.runs.migrations import FORMAT_VERSION, ITEM_VERSION_KEY
from quadrat.sources.dates import parse_date_argument, parse_datetime_from_name
from quadrat.sources.files.containers import list_stored_files
from quadrat.sources.files.paths import exclude_auxiliary_files, find_files, is_point_cloud
from quadrat.sources.files.source_builder import validate_no_raster_settings
from quadrat.sources.fingerprint import open_stream
from quadrat.sources.ingest.point_clouds import PointCloudUpload, plan_point_cloud_uploads
from quadrat.sources.ingest.rasters import RasterUpload, plan_raster_uploads
from quadrat.storage.redaction import redact_url
from quadrat.storage.stac import CATALOG, add_item
from quadrat.storage.store import LocalStore, Store, open_parent_store, open_store

Upload = RasterUpload | PointCloudUpload
PathArgument = str | os.PathLike[str]

STAC_EXTENSION_SCHEMAS = {
    "eo:": "https://stac-extensions.github.io/eo/v2.0.0/schema.json",
    "pc:": "https://stac-extensions.github.io/pointcloud/v2.0.0/schema.json",
    "proj:": "https://stac-extensions.github.io/projection/v2.0.0/schema.json",
    "raster:": "https://stac-extensions.github.io/raster/v2.0.0/schema.json",
}


@use_process_settings()
def ingest(
    files: PathArgument | Sequence[PathArgument],
    catalog: PathArgument,
    collection: str,
    date: str | dt.date | None = None,
    *,
    runner: Runner | None = None,
    **settings: Any,
) -> list[str]:
    """Convert rasters to COG and point clouds to LAZ, and add them to a static STAC catalogue.

    Nothing is written unless every file can be opened. An Item's id derives from its file's content, so repeating a
    call adds nothing, and repeating it with other settings replaces the Item.

    Args:
        files: Paths, globs, directories or archives, on disk or S3.
        catalog: The catalogue's directory, `s3://` prefix or root `.json` file. It is created if absent.
        collection: The id of the Collection to add to.
        date: The acquisition day or ISO 8601 time, in UTC unless it has a zone. Default: from each file's
            metadata, or else its name.
        runner: Executes the conversions. Default: threads in this process.
        **settings: A file source's settings, which are stored in the converted files: for example `crs`, `nodata`,
            `scale`, `offset`, `wavelengths` (nanometres or micrometres) and `shift` (metres east and north).

    Returns:
        The hrefs of the Items, one for each scene.

    Raises:
        RecipeError: An argument or setting is invalid.
        SourceError: A file is unreadable or has no acquisition date.

    Example:
        >>> len(quadrat.ingest("image.tif", "uploads", "drone", date="2024-06-15"))
        1
    """
    if not re.fullmatch(r"\w([\w. -]{0,98}\w)?", collection) or collection.endswith(".json"):
        raise RecipeError(f"'{collection}' cannot name a collection. Use letters, digits, - and _.")
    store, root = (
        open_parent_store(os.fspath(catalog)) if str(catalog).endswith(".json") else (open_store(str(catalog)), CATALOG)
    )
    explicit_settings = {
        key: str(value) if key == "crs" else value for key, value in settings.items() if value is not None
    }
    uploads = _assign_acquisition_times(
        _plan_uploads(validate_settings(FileSettings, {"path": files, **explicit_settings})), date
    )
    runner = runner or ThreadRunner()
    publish_upload = partial(_publish_upload, store, root, collection, -(-runner.workers // len(uploads)))
    return list(dict.fromkeys(runner.map("Upload files", publish_upload, uploads)))


def _plan_uploads(settings: FileSettings) -> list[Upload]:
    if isinstance(settings.path, dict):
        raise RecipeError("Give the files to ingest as a list.")
    # A glob expanded by the shell includes a delivery's sidecar files.
    hrefs = find_files(settings.path)
    hrefs = exclude_auxiliary_files(hrefs) or hrefs
    rasters = plan_raster_uploads([href for href in hrefs if not is_point_cloud(href)], settings)
    cloud_hrefs = list(filter(is_point_cloud, hrefs))
    # In a mixed upload, value settings apply to the rasters, but `shift` would misalign them with the point clouds.
    if cloud_hrefs and (settings.shift or not rasters):
        validate_no_raster_settings(redact_url(cloud_hrefs[0]), settings)
    return [*rasters, *plan_point_cloud_uploads(cloud_hrefs, settings.crs)]


def _assign_acquisition_times(uploads: list[Upload], date: str | dt.date | None) -> list[Upload]:
    explicit_time = parse_date_argument(date) if date else None
    uploads = [
        replace(
            upload, acquisition_time=explicit_time or upload.acquisition_time or parse_datetime_from_name(upload.name)
        )
        for upload in uploads
    ]
    if undated_hrefs := [redact_url(upload.hrefs[0]) for upload in uploads if upload.acquisition_time is None]:
        raise SourceError(
            f"Neither the metadata nor the name of {format_list(undated_hrefs, 3)} has an acquisition date. "
            "Give the date, as in --date 2024-06-15."
        )
    return uploads


def _publish_upload(store: Store, root: str, collection: str, thread_count: int, upload: Upload) -> str:
    content_digest = compute_digest(
        [_compute_content_hash(file) for href in upload.hrefs for file in list_stored_files(href)],
        upload.declared_georeference,
    )
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", Path(upload.name).stem).strip("_")[:100] or "scene"
    item_id = f"{stem}-{content_digest[:12]}"
    item_directory = f"{collection}/{item_id}"
    # Each conversion has a separate asset, so that a concurrent run can still read the previous one.
    asset = f"data-{compute_digest(upload.conversion_key)[:8]}{upload.extension}"
    if not store.exists(f"{item_directory}/{asset}"):
        _convert_upload(upload, store, f"{item_directory}/{asset}", thread_count)
    item_path = f"{item_directory}/item.json"
    add_item(store, collection, _build_item(item_id, upload, asset), item_path, f"Uploaded scenes: {collection}.", root)
    return store.get_href(item_path)


def _convert_upload(upload: Upload, store: Store, path: str, thread_count: int) -> None:
    with tempfile.TemporaryDirectory(prefix="quadrat-") as temp_directory, use_gdal_threads(thread_count):
        if isinstance(upload, RasterUpload) and upload.is_cube:
            workspace = Workspace(LocalStore(temp_directory, is_durable=False), ThreadRunner(thread_count))
            compress_cube(upload.build_cube_spec(), workspace).upload(store, path)
        else:
            upload.write(temp_path := Path(temp_directory, Path(path).name))
            store.upload(path, temp_path)


def _compute_content_hash(href: str) -> bytes:
    with open_stream(href) as file:
        return hashlib.file_digest(file, "sha256").digest()


def _build_item(item_id: str, upload: Upload, asset: str) -> pystac.Item:
    outline = compute_geojson_outline(upload.extent, upload.extent.geom.length / 16)
    properties = {
        "title": upload.name,
        **build_crs_fields(upload.extent.crs),
        **upload.build_item_properties(),
        ITEM_VERSION_KEY: FORMAT_VERSION,
    }
    fields = upload.build_asset_fields()
    keys = {*properties, *(key for band in fields.get("bands", []) for key in band)}
    extensions = [
        schema for prefix, schema in STAC_EXTENSION_SCHEMAS.items() if any(key.startswith(prefix) for key in keys)
    ]
    return pystac.Item(
        id=item_id,
        geometry=shapely.geometry.mapping(shapely.orient_polygons(outline)),
        bbox=list(outline.bounds),
        datetime=upload.acquisition_time,
        properties=properties,
        stac_extensions=extensions,
        assets={"data": pystac.Asset(f"./{asset}", media_type=upload.media_type, roles=["data"], extra_fields=fields)},
    )
