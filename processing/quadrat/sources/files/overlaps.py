"""Decide whether files are parts of one image. A mosaic of different images would look plausible, and be wrong."""

import itertools
import math
import os
import re
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
import shapely
from odc.geo.geobox import GeoBox

from quadrat.core.errors import SourceError
from quadrat.core.formatting import format_count, format_list
from quadrat.raster.grid import Window, compute_pixel_size_metres
from quadrat.sources.dates import parse_datetime_from_name
from quadrat.sources.files.delivery_files import identify_file
from quadrat.sources.files.paths import get_file_name
from quadrat.sources.files.resample import transform_pixel_coordinates
from quadrat.sources.files.scene import FileScene
from quadrat.storage.redaction import redact_url

SAME_AREA_FRACTION = 0.8
"""Adjacent flight strips overlap by less."""
DUPLICATE_FRACTION = 0.95
"""The minimum overlap of a tile with one that it duplicates."""
MAX_DUPLICATES_PER_FILE = 0.25
MAX_OVERPASS_DURATION = timedelta(hours=12)
MAX_RESOLUTION_RATIO = 1.4
SAMPLE_GRID_SIZE = 6
SAMPLE_WINDOW_SIZE = 16
QUERY_BATCH_SIZE = 64
RESOLUTION_TOKEN_PATTERN = re.compile(r"(?i)\d+([.,p]\d+)?[ _]?c?m(?![a-z])")


class Overlap(NamedTuple):
    first_index: int
    second_index: int
    fraction_of_smaller: float
    fraction_of_larger: float


def find_overlaps(grids: Sequence[GeoBox], min_fraction: float) -> Iterator[Overlap]:
    """Yield the pairs whose intersection exceeds `min_fraction` of the smaller extent, by `second_index`."""
    if len(grids) < 2:
        return
    crs = grids[0].crs
    outlines = shapely.make_valid(
        [(grid.extent.to_crs(crs) if crs and grid.crs else grid.extent).geom for grid in grids]
    )
    tree, areas = shapely.STRtree(outlines), shapely.area(outlines)
    for start in range(0, len(grids), QUERY_BATCH_SIZE):
        second, first = tree.query(outlines[start : start + QUERY_BATCH_SIZE]) + np.array([[start], [0]])
        first, second = first[first < second], second[first < second]
        shared = shapely.area(shapely.intersection(outlines[first], outlines[second]))
        of_smaller, of_larger = shared / np.sort([areas[first], areas[second]], axis=0)
        for index in np.lexsort((first, second)):
            if of_smaller[index] > min_fraction:
                yield Overlap(int(first[index]), int(second[index]), of_smaller[index], of_larger[index])


def parse_date_label(href: str) -> str:
    """Return the date or the years in the name of a file, or else of its directory; empty if there are none."""
    for name in (get_file_name(href), get_file_name(os.path.dirname(href))):
        if timestamp := parse_datetime_from_name(name):
            return timestamp.date().isoformat()
        if years := re.findall(r"(?<!\d)(?:19|20)\d\d(?!\d)", name):
            return "_".join(years)
    return ""


def is_within_duplicate_limit(duplicate_count: int, file_count: int) -> bool:
    """Return whether files that repeat another's extent are few enough to be duplicate tiles of one image."""
    return duplicate_count <= MAX_DUPLICATES_PER_FILE * file_count


def resolve_overlaps(scenes: Sequence[FileScene], *, is_catalog: bool = False) -> tuple[list[FileScene], list[str]]:
    """Return the parts of one image, without coarser copies and duplicate tiles, and notes on the exclusions.

    Raises `SourceError` if `scenes` are different images of one area. With `is_catalog`, adjacent satellite scenes
    may have different dates, since the `dates` setting selected them.
    """
    overpass_times = [_get_overpass_time(scene) for scene in scenes]
    coarser: set[int] = set()
    copies: set[int] = set()
    duplicates: set[int] = set()
    for overlap in find_overlaps([scene.grid for scene in scenes], 0):
        indices = overlap.first_index, overlap.second_index
        first, second = (scenes[index] for index in indices)
        first_time, second_time = (overpass_times[index] for index in indices)
        if first_time and second_time:
            if not is_catalog and abs(first_time - second_time) > MAX_OVERPASS_DURATION:
                raise _build_error(
                    first, second, f"they are from different dates, {first_time:%F} and {second_time:%F}"
                )
            continue
        is_resolved = any(index in excluded for index in indices for excluded in (coarser, copies, duplicates))
        if is_resolved or overlap.fraction_of_smaller <= SAME_AREA_FRACTION:
            continue
        has_same_extent = overlap.fraction_of_larger > SAME_AREA_FRACTION
        first_size, second_size = (
            math.sqrt(math.prod(compute_pixel_size_metres(scene.grid))) for scene in (first, second)
        )
        if max(first_size, second_size) > MAX_RESOLUTION_RATIO * min(first_size, second_size):
            if (
                not has_same_extent
                or len({RESOLUTION_TOKEN_PATTERN.sub("", scene.pixels.href) for scene in (first, second)}) > 1
            ):
                raise _build_error(first, second, f"they have resolutions of {first_size:.3g} and {second_size:.3g} m")
            coarser.add(indices[second_size > first_size])
            continue
        shared_fraction, is_equal = _compare_pixels(first, second)
        if is_equal and shared_fraction:
            copies |= {overlap.second_index} if has_same_extent else set()
            continue
        has_same_grid = first.grid == second.grid
        if _get_date_label(first) != _get_date_label(second) and (
            has_same_grid or shared_fraction > SAME_AREA_FRACTION
        ):
            raise _build_error(first, second, "their names or metadata have different dates")
        # On one grid, less overlap is that of images with masked clouds, more often than that of flight strips.
        if shared_fraction > (0.5 if has_same_grid else SAME_AREA_FRACTION):
            duplicates.add(overlap.second_index)
            if overlap.fraction_of_larger < DUPLICATE_FRACTION or not is_within_duplicate_limit(
                len(duplicates), len(scenes)
            ):
                raise _build_error(first, second, "they have different values there")
    notes = [
        f"left out {format_count(len(indices), 'file')} {reason} "
        f"({format_list((get_file_name(scenes[index].pixels.href) for index in sorted(indices)), 3)})"
        for indices, reason in ((coarser, "with a finer copy"), (duplicates, "with the extent of an earlier tile"))
        if indices
    ]
    return [scene for index, scene in enumerate(scenes) if index not in coarser and index not in duplicates], notes


def _get_overpass_time(scene: FileScene) -> datetime | None:
    file = identify_file(scene.pixels.href) if scene.product else None
    return scene.acquisition_time if file and file.layout.is_satellite else None


def _get_date_label(scene: FileScene) -> str:
    return scene.acquisition_time.date().isoformat() if scene.acquisition_time else parse_date_label(scene.pixels.href)


def _compare_pixels(first: FileScene, second: FileScene) -> tuple[float, bool]:
    """Return the fraction of the sparser scene's valid pixels that both have, and whether those are equal.

    One band is sampled, in windows spread over the smaller scene.
    """
    smaller, larger = sorted((first, second), key=lambda scene: math.prod(scene.pixels.shape))
    good_indices = [index for index, band in enumerate(smaller.bands) if not band.bad] or [0]
    band_index = good_indices[len(good_indices) // 2]
    other_band_index = next(
        (index for index, band in enumerate(larger.bands) if band.name == smaller.bands[band_index].name), band_index
    )
    height, width = smaller.pixels.shape
    steps = (np.arange(SAMPLE_GRID_SIZE) + 0.5) / SAMPLE_GRID_SIZE
    samples = []
    for row, col in itertools.product(*(set((steps * size).astype(int).tolist()) for size in (height, width))):
        window = Window(row, col, 1, 1).pad(SAMPLE_WINDOW_SIZE // 2).intersect(smaller.pixels.full_window)
        rows, cols = np.indices(window.shape) + np.array([window.row, window.col])[:, None, None] + 0.5
        cols, rows = (np.floor(axis) for axis in transform_pixel_coordinates(cols, rows, smaller.grid, larger.grid))
        inside = (rows >= 0) & (rows < larger.grid.height) & (cols >= 0) & (cols < larger.grid.width)
        other_values = np.full(window.shape, np.nan, np.float32)
        if inside.any():
            rows, cols = rows[inside].astype(int), cols[inside].astype(int)
            other_window = Window.from_bounds((cols.min(), rows.min(), cols.max() + 1, rows.max() + 1))
            other_pixels = larger.read(other_window, [other_band_index])[0]
            other_values[inside] = other_pixels[rows - other_window.row, cols - other_window.col]
        samples.append([smaller.read(window, [band_index]).ravel(), other_values.ravel()])
    values = np.hstack(samples)
    valid_masks = ~np.isnan(values)
    shared = values[:, valid_masks.all(axis=0)]
    return shared.shape[1] / max(valid_masks.sum(axis=1).min(), 1), np.array_equal(*shared)


def _build_error(first: FileScene, second: FileScene, reason: str) -> SourceError:
    return SourceError(
        f"{redact_url(first.pixels.href)} and {redact_url(second.pixels.href)} overlap, "
        f"but are not parts of one image: {reason}. Give each a separate source (by `path`, or `where` for a "
        "catalogue) or a band name under `path`. For different dates, set `per` or `composite`."
    )
