"""Reject raster files that GDAL cannot georeference, or would read incorrectly without an error."""

import os
from functools import partial

import numpy as np
from rasterio.io import DatasetReader

from quadrat.core.errors import LimitError, SourceError
from quadrat.core.limits import MAX_BANDS
from quadrat.sources.files.chunks import RawLayout, get_block_end_offset
from quadrat.sources.files.containers import ArrayContainer, split_container_href
from quadrat.sources.files.envi import EnviHeader, read_envi_header
from quadrat.sources.files.variables import validate_classic_netcdf
from quadrat.sources.fingerprint import FileState, get_file_state
from quadrat.sources.gdal import read_raster
from quadrat.storage.redaction import redact_url
from quadrat.storage.urls import is_remote


def validate_rectified(href: str, dataset: DatasetReader) -> None:
    """Raise if only ground control points or RPCs locate the pixels, whatever transform a STAC Item declares."""
    if not dataset.transform.is_identity:
        return
    if dataset.gcps[0]:
        raise SourceError(
            f"{redact_url(href)} has ground control points and no geotransform. Orthorectify it first: "
            "for flat terrain, with `gdalwarp -dstnodata 0 IN.tif OUT.tif`; "
            "for Sentinel-1, use a terrain-corrected (RTC) product."
        )
    if dataset.rpcs:
        raise SourceError(
            f"{redact_url(href)} has RPCs and no geotransform. Orthorectify it first, with "
            "`gdalwarp -rpc -to RPC_DEM=dem.tif -dstnodata 0 IN.tif OUT.tif`."
        )


def validate_dataset(href: str, dataset: DatasetReader) -> None:
    validate_rectified(href, dataset)
    file = redact_url(href)
    if dataset.count > MAX_BANDS:
        raise LimitError(f"{file} has {dataset.count:,} bands; the limit is {MAX_BANDS:,}. Export fewer.")
    if dataset.count == 0:
        raise SourceError(f"{file} has subdatasets and no bands. Export one as a GeoTIFF.")
    if len(set(dataset.dtypes)) > 1 or dataset.dtypes[0].startswith("complex"):
        raise SourceError(f"{file} holds {' and '.join(sorted(set(dataset.dtypes)))} values. Export it as float32.")
    if dataset.transform.is_identity or dataset.transform.is_degenerate:
        raise SourceError(f"{file} has no geotransform. Export it with its georeference.")


def validate_size(href: str, state: FileState, dataset: DatasetReader, envi: EnviHeader | None = None) -> None:
    min_size = _compute_min_size(dataset, (envi or read_envi_header(href, dataset)).get_raw_layout(dataset))
    if state.size is not None and state.size < min_size:
        raise SourceError(
            f"{redact_url(href)} is truncated: {state.size:,} bytes, expected {min_size:,} from its header. "
            "Copy it again."
        )


def _compute_min_size(dataset: DatasetReader, raw_layout: RawLayout | None) -> int:
    """Return the minimum size in bytes. GDAL reads a truncated ENVI file as zeros, and fails late for a GeoTIFF."""
    if raw_layout:
        return raw_layout.offset + dataset.width * dataset.height * dataset.count * np.dtype(raw_layout.dtype).itemsize
    if dataset.driver != "GTiff":
        return 0
    row, col = ((size - 1) // block for size, block in zip(dataset.shape, dataset.block_shapes[0], strict=True))
    return get_block_end_offset(dataset, row, col)


def fingerprint_vrt_source(href: str) -> str:
    """Fingerprint a source file of a VRT, and check the formats whose truncation GDAL would not report."""
    if os.path.isfile(href) and split_container_href(href):
        validate_classic_netcdf(ArrayContainer.from_href(href))
    state = get_file_state(href)
    has_header_file = any(redact_url(sidecar).lower().endswith(".hdr") for sidecar in state.sidecars)
    if is_remote(href) and (has_header_file or redact_url(href).lower().endswith(".img")):
        raise SourceError(
            f"A VRT refers to the remote raw file {redact_url(href)}, whose failed requests GDAL would read as zeros. "
            "Give that file itself as `path`."
        )
    if has_header_file or redact_url(href).lower().endswith(".pix"):
        read_raster(href, partial(validate_size, href, state), sidecars=True)
    return state.fingerprint
