"""Build a source from files, validating their headers and reading only samples of their pixels."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import shapely
from odc.geo.geom import Geometry

from quadrat.core.errors import RecipeError, SourceError
from quadrat.core.formatting import format_count, format_list
from quadrat.execution.keys import compute_digest
from quadrat.raster.grid import Window
from quadrat.recipe.rasters import FileSettings, RasterSettings
from quadrat.sources.files.aligned_scenes import compute_native_grid, group_aligned_scenes
from quadrat.sources.files.band_dates import assign_band_dates, get_default_variable
from quadrat.sources.files.band_files import (
    group_band_files,
    validate_consistent_units,
    validate_same_acquisitions,
    validate_single_product,
)
from quadrat.sources.files.bands import find_empty_bands, match_bands, select_band_indices
from quadrat.sources.files.cloud_masks import BandMask
from quadrat.sources.files.header import FileBand, read_header, read_headers
from quadrat.sources.files.header_interpreter import HeaderInterpreter
from quadrat.sources.files.mosaic import PositionedScene
from quadrat.sources.files.overlaps import resolve_overlaps
from quadrat.sources.files.paths import find_files, is_point_cloud
from quadrat.sources.files.scene import FileScene
from quadrat.sources.files.source import FileSource
from quadrat.sources.files.wavelengths import resolve_wavelengths_setting
from quadrat.storage.redaction import redact_url
from quadrat.storage.urls import is_remote

if TYPE_CHECKING:
    from quadrat.sources.point_cloud import PointCloud

MAX_LISTED_FILES = 200
MAX_PROBED_FILES = 8
POINT_CLOUD_SETTINGS = {
    "path",
    "crs",
    "catalog",
    "collection",
    "dates",
    "where",
    "asset",
    "credentials",
    "requester_pays",
}


type MasksByHref = Mapping[str, Mapping[int, BandMask]]
"""Each file's `FileScene.band_masks`. A series passes one even if it is empty, and its empty bands are then kept."""


class _BandStack(NamedTuple):
    """Files with the same bands, and the bands selected from them."""

    bands: list[FileBand]
    scenes: list[PositionedScene]
    notes: list[str]


def open_files(name: str, settings: FileSettings) -> FileSource | PointCloud:
    """Open the rasters or the point cloud at `settings.path`."""
    if isinstance(settings.path, dict):
        return open_band_files(name, {band: find_files([path]) for band, path in settings.path.items()}, settings)
    hrefs = find_files(settings.path)
    if any(map(is_point_cloud, hrefs)):
        return _open_point_cloud(name, hrefs, settings)
    return open_image(name, hrefs, settings)


def open_image(name: str, hrefs: Sequence[str], settings: FileSettings, masks: MasksByHref | None = None) -> FileSource:
    """Open the tiles or band files of one image."""
    if hrefs_by_band := group_band_files(hrefs, settings):
        source = open_band_files(name, hrefs_by_band, settings, masks)
        validate_same_acquisitions(
            [
                [positioned.scene for group in stack for positioned in group.scenes]
                for stack in source.scene_groups_by_stack
            ]
        )
        return source
    return open_rasters(name, hrefs, settings, masks)


def open_rasters(
    name: str, hrefs: Sequence[str], settings: RasterSettings, masks: MasksByHref | None = None
) -> FileSource:
    """Open `hrefs`, which must have the same bands, as a mosaic."""
    return _build_source(name, [_build_stack(name, hrefs, settings, masks)], settings)


def _open_point_cloud(name: str, hrefs: Sequence[str], settings: FileSettings) -> PointCloud:
    from quadrat.sources.point_cloud import open_point_cloud

    if rasters := [href for href in hrefs if not is_point_cloud(href)]:
        raise SourceError(f"'{name}' mixes point clouds with {redact_url(rasters[0])}. Give each a separate source.")
    validate_no_raster_settings(name, settings)
    return open_point_cloud(name, hrefs, settings.crs)


def validate_no_raster_settings(name: str, settings: RasterSettings) -> None:
    """Raise `RecipeError` for settings that a point cloud would ignore."""
    if unused := settings.model_dump(exclude_defaults=True).keys() - POINT_CLOUD_SETTINGS:
        raise RecipeError(f"'{name}' is a point cloud, and {format_list(sorted(unused))} is for rasters. Remove it.")


def open_band_files(
    name: str, hrefs_by_band: Mapping[str, Sequence[str]], settings: FileSettings, masks: MasksByHref | None = None
) -> FileSource:
    """Open single-band files as the bands of one image."""
    per_band_settings: dict[str, Any] = {
        "band_names": settings.band_names or list(hrefs_by_band),
        "wavelengths": resolve_wavelengths_setting(settings.wavelengths) if settings.wavelengths else None,
        **{key: values for key in ("scale", "offset") if len(values := getattr(settings, key) or ()) > 1},
    }
    for key, values in per_band_settings.items():
        if values and len(values) != len(hrefs_by_band):
            raise RecipeError(
                f"`{key}` of '{name}' must have one entry for each of its {len(hrefs_by_band)} band files."
            )
    stacks = []
    for index, hrefs in enumerate(hrefs_by_band.values()):
        if (count := sum(band.color != "alpha" for band in read_header(hrefs[0]).bands)) > 1:
            raise SourceError(
                f"{redact_url(hrefs[0])} has {count} bands, not one. Give it as the `path`, with `bands`."
            )
        band_settings = {key: (values[index],) for key, values in per_band_settings.items() if values}
        stack = _build_stack(
            name, hrefs, settings.model_copy(update=band_settings | {"bands": None, "wavelength_range": None}), masks
        )
        stacks.append(stack._replace(bands=[stack.bands[0]._replace(number=index + 1)]))
    selected_indices = select_band_indices(name, [stack.bands[0] for stack in stacks], settings)
    return _build_source(name, [stacks[index] for index in selected_indices], settings)


def _build_stack(name: str, hrefs: Sequence[str], settings: RasterSettings, masks: MasksByHref | None) -> _BandStack:
    interpreter = HeaderInterpreter(settings)
    scenes = [interpreter.build_scene(header) for header in read_headers(hrefs)]
    if masks:
        scenes = [replace(scene, band_masks=masks[scene.pixels.href]) for scene in scenes]
    validate_single_product(scenes)
    validate_consistent_units(scenes)
    bands, orders = match_bands(scenes)
    retained_scenes, overlap_notes = resolve_overlaps(scenes, is_catalog=not isinstance(settings, FileSettings))
    if len(retained_scenes) < len(scenes):
        scenes, (bands, orders) = retained_scenes, match_bands(retained_scenes)
    if (count := max(Counter(scene.grid for scene in scenes).values())) > 1:
        overlap_notes.append(f"{count} files have the same grid, and each pixel comes from one of them")
    selected_indices = select_band_indices(name, bands, settings)
    empty_indices = [] if settings.bands or masks is not None else find_empty_bands(scenes, orders, selected_indices)
    retained_indices = [index for index in selected_indices if index not in empty_indices]
    if settings.resampling not in ("nearest", "mode") and bands[retained_indices[0]].color == "palette":
        raise RecipeError(
            f"{redact_url(hrefs[0])} holds class codes, which {settings.resampling} resampling would interpolate to "
            "invalid codes. Use nearest or mode."
        )
    notes = [*interpreter.notes, *overlap_notes]
    if len({scene.pixels.dtype for scene in scenes if scene.bands[0].scale == 1}) > 1:
        notes.append("the files have different data types. Check that their values are in the same unit")
    if any(map(_has_black_corner, scenes[:: math.ceil(len(scenes) / MAX_PROBED_FILES)])):
        notes.append("no nodata is stated, so the black border counts as missing (`nodata: false` keeps it)")
    excluded_names = {
        "marked as bad": [] if settings.bands else [band.name for band in bands if band.bad],
        "without data": [bands[index].name for index in empty_indices],
    }
    notes += [
        f"left out {format_count(len(names), 'band')} {reason} ({format_list(names, 6)})"
        for reason, names in excluded_names.items()
        if names
    ]
    indices_by_order_id = {id(order): tuple(order[index] for index in retained_indices) for order in orders}
    positioned = [
        PositionedScene(scene, scene.pixels.full_window, indices_by_order_id[id(order)])
        for scene, order in zip(scenes, orders, strict=True)
    ]
    return _BandStack([bands[index] for index in retained_indices], positioned, notes)


def _has_black_corner(scene: FileScene) -> bool:
    """Test only the corners of local files: the full border, or a remote file's corners, cost too much to read."""
    pixels = scene.pixels
    if not scene.has_black_border or is_remote(pixels.href):
        return False
    corners = (Window(row, col, 1, 1) for row in (0, pixels.shape[0] - 1) for col in (0, pixels.shape[1] - 1))
    return any(
        not pixels.read(corner, [1]).any() and not pixels.read(corner, range(1, pixels.band_count + 1)).any()
        for corner in corners
    )


def _build_source(name: str, stacks: Sequence[_BandStack], settings: RasterSettings) -> FileSource:
    groups_by_stack = tuple(group_aligned_scenes(stack.scenes) for stack in stacks)
    all_groups = [group for stack in groups_by_stack for group in stack]
    grid = compute_native_grid(all_groups)
    outlines = np.concatenate([group.compute_outlines(grid) for group in all_groups])
    extents = shapely.transform(outlines, lambda points: np.column_stack(grid.transform * tuple(points.T)))
    file_bands = [band for stack in stacks for band in stack.bands]
    scenes = [positioned for stack in stacks for positioned in stack.scenes]
    bands = assign_band_dates(file_bands, get_default_variable(name, scenes[0].scene.pixels.href))
    return FileSource(
        name=name,
        native_grid=grid,
        extent=Geometry(shapely.union_all(extents), grid.crs),
        bands=bands,
        scene_groups_by_stack=groups_by_stack,
        aliases={band.alias: index for index, band in enumerate(file_bands) if band.alias},
        scenes=[positioned.scene for positioned in scenes],
        resampling=settings.resampling,
        key=compute_digest(bands, settings.resampling, [_build_cache_key(positioned) for positioned in scenes]),
        notes=tuple(dict.fromkeys(f"{name}: {note}." for stack in stacks for note in stack.notes)),
        details={
            "file_count": len(scenes),
            "files": [_build_provenance(positioned) for positioned in scenes[:MAX_LISTED_FILES]],
        },
    )


def _build_cache_key(positioned: PositionedScene) -> tuple[object, ...]:
    """Return all that determines a file's values, without its href: a file may be moved, or its URL signed again."""
    scene = positioned.scene
    masks = scene.coverage_mask and scene.coverage_mask.band_number, scene.quality_mask and scene.quality_mask.identity
    bands = repr([scene.bands[index] for index in positioned.band_indices])
    variables = [(variable.name, variable.template) for variable in scene.pixels.variables]
    band_masks = [(number, mask.identity, mask_number) for number, (mask, mask_number) in scene.band_masks.items()]
    return scene.pixels.version, variables, scene.grid, bands, masks, scene.has_black_border, *band_masks


def _build_provenance(positioned: PositionedScene) -> dict[str, Any]:
    scene = positioned.scene
    bands = [scene.bands[index] for index in positioned.band_indices]
    mask = scene.band_masks[bands[0].number].mask if scene.band_masks else scene.quality_mask

    def collapse_constant(values: list[float]) -> float | list[float]:
        return values[0] if len(set(values)) == 1 else values

    return {
        "href": redact_url(scene.pixels.href),
        "fingerprint": scene.pixels.version,
        "crs": str(scene.grid.crs),
        "scale": collapse_constant([band.scale for band in bands]),
        "offset": collapse_constant([band.offset for band in bands]),
        "nodata": sorted({fill for band in bands for fill in band.nodata}),
        "black_border_is_fill": scene.has_black_border,
        "mask": mask and redact_url(mask.href),
        "acquired": scene.acquisition_time and scene.acquisition_time.isoformat(),
    }
