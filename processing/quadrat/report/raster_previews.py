"""Everything that the report and preview.png take from the pixels of a run's rasters."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import rasterio

from quadrat.raster.stored_cog import StoredCog
from quadrat.report.embedding import MAX_EMBEDDED_BYTES, MAX_OVERVIEW_SIDE, embed_raster, read_decimated
from quadrat.report.sparse import list_sparse_areas
from quadrat.runs import layout

PREVIEWED_LAYERS = (
    layout.INTERVAL_MAP,
    layout.AGREEMENT_MAP,
    layout.APPLICABILITY_MAP,
    layout.CHANGE_MAP,
    layout.IMAGERY,
)
WIDTH_SAMPLE_SIDE = 500
MAX_DOWNLOADED_SIDE = 4 * MAX_OVERVIEW_SIDE
"""Includes the level that GDAL selects for a preview, and the next, which rounding can select in a narrow raster."""


class RasterPreview(NamedTuple):
    embedded: dict[str, Any]
    """The result of `embed_raster`."""
    sparse_areas: list[list[int]]
    """For the main map, the left, top, right and bottom in pixels of each of `list_sparse_areas`."""
    max_interval_width: float
    """For prediction intervals, the 98th percentile of their widths."""


type RasterPreviews = Mapping[str, RasterPreview]
"""By file name."""


def list_previewed_rasters(directory: Path, maps: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """Return the `size_fraction` of each raster that the report shows, by file name. `maps` is from maps.json."""
    if not maps:
        return {}
    names = [maps[0]["map"], *(name for name in PREVIEWED_LAYERS if (directory / name).exists())]
    return dict.fromkeys(names, 1.0) | {entry["map"]: 1 / len(maps[1:]) for entry in maps[1:]}


def create_raster_preview(path: Path, name: str, size_fraction: float) -> RasterPreview:
    """Return the preview of the run's raster `name`, which is read from `path`."""
    sparse_areas, max_interval_width = [], 0.0
    with rasterio.open(path) as raster:
        if name == layout.CLASS_MAP:
            windows = (window.flatten() for window in list_sparse_areas(raster))
            sparse_areas = [[left, top, left + width, top + height] for left, top, width, height in windows]
        elif name == layout.INTERVAL_MAP:
            lower, upper = read_decimated(raster, WIDTH_SAMPLE_SIDE)
            widths = (upper - lower)[np.isfinite(lower)]
            max_interval_width = float(np.percentile(widths, 98)) if widths.size else 0
    embedded = embed_raster(path, name, size_fraction=size_fraction, is_photo=name == layout.IMAGERY)
    return RasterPreview(embedded, sparse_areas, max_interval_width)


def create_stored_preview(cog: StoredCog, name: str, size_fraction: float) -> RasterPreview:
    with _download_overviews(cog) as path:
        return create_raster_preview(path, name, size_fraction)


def render_stored_thumbnail(cog: StoredCog, write_thumbnail: Callable[..., None]) -> bytes:
    """Return the PNG that `write_thumbnail(map_path, output_path=...)` draws of the map `cog`."""
    with _download_overviews(cog) as path:
        with rasterio.open(path) as raster:
            has_sparse_areas = bool(list_sparse_areas(raster))
        if has_sparse_areas:
            # They are drawn at up to full resolution.
            cog.download(path)
        write_thumbnail(path, output_path=(output_path := path.with_name(layout.PREVIEW)))
        return output_path.read_bytes()


@contextmanager
def _download_overviews(cog: StoredCog) -> Iterator[Path]:
    with TemporaryDirectory(prefix="quadrat-") as directory:
        path = Path(directory, "raster.tif")
        cog.download(path, MAX_DOWNLOADED_SIDE if cog.size > MAX_EMBEDDED_BYTES else None)
        yield path
