"""Groups of scenes that share a CRS, pixel size and alignment, and their warping to a target grid."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox

from quadrat.raster.grid import Window, compute_pixel_size_metres
from quadrat.raster.longitudes import PERIOD, align_grid, get_centre_longitude, shift_longitude
from quadrat.sources.files.mosaic import Mosaic, MosaicInput, PositionedScene, compute_enclosing_window
from quadrat.sources.files.resample import ResampledMosaic, transform_pixel_coordinates

ALIGNMENT_TOLERANCE_PIXELS = 1e-3
# Reprojection alone changes a pixel's size by a few percent, and that is not upsampling.
MIN_UPSAMPLING_RATIO = 1.05
OUTLINE_POINT_COUNT = 32


class WarpedSceneGroup(NamedTuple):
    """An `AlignedSceneGroup` on a target grid."""

    inputs: list[tuple[Window, MosaicInput]]
    outlines: list[shapely.Geometry]
    is_upsampled: bool = False


@dataclass(frozen=True)
class AlignedSceneGroup:
    grid: GeoBox
    scenes: tuple[PositionedScene, ...]

    def warp_to_grid(self, grid: GeoBox, method: str, key: str) -> WarpedSceneGroup:
        copies = [copy._warp_copy(grid, method, f"{key}/{index}") for index, copy in enumerate(self._list_copies(grid))]
        return WarpedSceneGroup(
            [mosaic_input for copy in copies for mosaic_input in copy.inputs],
            [outline for copy in copies for outline in copy.outlines],
            any(copy.is_upsampled for copy in copies),
        )

    def _list_copies(self, grid: GeoBox) -> list[AlignedSceneGroup]:
        """Return the group shifted by each multiple of 360 degrees at which it overlaps `grid`.

        Each copy is cropped to the longitudes of `grid`, so that `transform_pixel_coordinates` wraps onto that copy.
        """
        if not (self.grid.crs.geographic and self.grid.axis_aligned):
            return [self]
        fractions = np.linspace(0, 1, OUTLINE_POINT_COUNT)
        cols, _ = transform_pixel_coordinates(fractions * grid.width, fractions[:, None] * grid.height, grid, self.grid)
        period = PERIOD / self.grid.transform.a
        if not np.isfinite(cols).all():
            return [self]
        cols = np.unwrap(np.unwrap(np.atleast_2d(cols), period=abs(period)), period=abs(period), axis=0)
        margin = 2 + np.ptp(cols) / OUTLINE_POINT_COUNT
        first, last = cols.min() - margin, cols.max() + margin
        period_counts = [
            period_count
            for period_count in range(-2, 3)
            if first < period_count * period + self.grid.width and period_count * period < last
        ]
        # A projected grid that spans all longitudes contains a pole.
        if period_counts in ([], [0]) or (grid.crs != self.grid.crs and np.ptp(cols) > 0.9 * abs(period)):
            return [self]
        # Copies with aligned pixels form one group, so that interpolation continues across their seam.
        groups = (
            [period_counts]
            if abs(period - round(period)) <= ALIGNMENT_TOLERANCE_PIXELS
            else [[period_count] for period_count in period_counts]
        )
        copies = []
        for group in groups:
            window = Window.from_bounds((first - group[0] * period, 0, last - group[0] * period, self.grid.height))
            offsets = [round((period_count - group[0]) * period) - window.col for period_count in group]
            scenes = tuple(_translate_scene(positioned, 0, offset) for offset in offsets for positioned in self.scenes)
            copies.append(AlignedSceneGroup(window.to_geobox(shift_longitude(self.grid, group[0] * PERIOD)), scenes))
        return copies

    def _warp_copy(self, grid: GeoBox, method: str, key: str) -> WarpedSceneGroup:
        if (corner := _find_aligned_offset(self.grid, grid)) is not None:
            translated = [_translate_scene(positioned, *corner) for positioned in self.scenes]
            return WarpedSceneGroup(
                [(positioned.window, positioned) for positioned in translated],
                [positioned.window.box for positioned in translated],
            )
        clipped_boxes = shapely.intersection(
            [positioned.window.box for positioned in self.scenes], self._compute_padded_bounds(grid)
        )
        outlines = [
            outline
            for outline in self._transform_boxes(clipped_boxes[shapely.area(clipped_boxes) > 0], grid)
            if outline.area > 0
        ]
        if not outlines:
            return WarpedSceneGroup([], [])
        scale_factors = self._compute_scale_factors(outlines[0].centroid, grid)
        mosaic_input = ResampledMosaic(
            Mosaic([(positioned.window, positioned) for positioned in self.scenes]),
            self.grid,
            grid,
            method,
            scale_factors,
            len(self.scenes[0].band_indices),
            key,
        )
        if self.grid.crs != grid.crs or method in ("average", "mode"):
            # Edges curve between an outline's vertices, and GDAL averages over a box around each pixel.
            outlines = list(shapely.buffer(outlines, 1, join_style="mitre"))
        return WarpedSceneGroup(
            [(Window.from_bounds(outline.bounds), mosaic_input) for outline in outlines],
            outlines,
            min(scale_factors) * MIN_UPSAMPLING_RATIO < 1,
        )

    def compute_outlines(self, grid: GeoBox) -> np.ndarray:
        """Return each scene's outline in the pixel coordinates of `grid`."""
        return self._transform_boxes(np.array([positioned.window.box for positioned in self.scenes]), grid)

    def _transform_boxes(self, boxes: np.ndarray, grid: GeoBox) -> np.ndarray:
        if self.grid.crs != grid.crs:
            boxes = shapely.segmentize(boxes, shapely.length(boxes) / OUTLINE_POINT_COUNT)

        def transform_points(points: np.ndarray) -> np.ndarray:
            return np.nan_to_num(
                np.column_stack(transform_pixel_coordinates(points[:, 0], points[:, 1], self.grid, grid)),
                posinf=0,
                neginf=0,
            )

        return shapely.make_valid(shapely.transform(boxes, transform_points))

    def _compute_padded_bounds(self, grid: GeoBox) -> shapely.Polygon:
        """Return the padded bounds of `grid` in the group's pixels. A global extent is undefined in a local CRS."""
        fractions = np.linspace(-0.01, 1.01, OUTLINE_POINT_COUNT)
        cols, rows = transform_pixel_coordinates(
            fractions * grid.width, fractions[:, None] * grid.height, grid, self.grid
        )
        if not (np.isfinite(cols).all() and np.isfinite(rows).all()):
            return Window.from_grid(self.grid).box
        return shapely.box(cols.min() - 1, rows.min() - 1, cols.max() + 1, rows.max() + 1)

    def _compute_scale_factors(self, point: shapely.Point, grid: GeoBox) -> tuple[float, float]:
        """Return the source pixels per pixel of `grid` at `point`, along x and y."""
        corner = np.array([point.x, point.x + 1, point.x]), np.array([point.y, point.y, point.y + 1])
        cols, rows = transform_pixel_coordinates(*corner, grid, self.grid)
        x_factor, y_factor = np.hypot(cols[1:] - cols[0], rows[1:] - rows[0]).round(6)
        return max(float(x_factor), 1e-6), max(float(y_factor), 1e-6)


def group_aligned_scenes(scenes: Sequence[PositionedScene]) -> list[AlignedSceneGroup]:
    """Group `scenes`, whose windows are their full extents, by CRS, pixel size and alignment."""
    reference_grids: dict[Hashable, GeoBox] = {}
    groups: dict[Hashable, list[PositionedScene]] = {}
    for positioned in _align_longitudes(scenes):
        grid, (a, b, x, d, e, y) = positioned.scene.grid, positioned.scene.grid.transform[:6]
        grid_key = (str(grid.crs), *(f"{step:.8e}" for step in (a + 0, b + 0, d + 0, e + 0)))
        corner = ~reference_grids.setdefault(grid_key, grid).transform * (x, y)
        phase = tuple(
            round(coordinate / ALIGNMENT_TOLERANCE_PIXELS) % round(1 / ALIGNMENT_TOLERANCE_PIXELS)
            for coordinate in corner
        )
        groups.setdefault((grid_key, phase), []).append(positioned)
    return [_build_group(group) for group in groups.values()]


def _align_longitudes(scenes: Sequence[PositionedScene]) -> Sequence[PositionedScene]:
    """Shift geographic scenes into one longitude range, so that they are adjacent across the antimeridian."""
    if len(scenes) < 2 or not all(positioned.scene.grid.crs.geographic for positioned in scenes):
        return scenes
    centre = get_centre_longitude(scenes[0].scene.grid)
    grids = [align_grid(positioned.scene.grid, centre) for positioned in scenes]
    if np.ptp([get_centre_longitude(grid) for grid in grids]) >= PERIOD / 2:
        return scenes
    return [
        positioned if grid is positioned.scene.grid else replace(positioned, scene=replace(positioned.scene, grid=grid))
        for positioned, grid in zip(scenes, grids, strict=True)
    ]


def compute_native_grid(groups: Sequence[AlignedSceneGroup]) -> GeoBox:
    """Return a north-up grid over `groups`, with the CRS and alignment of the largest of the finest groups."""

    def get_priority(group: AlignedSceneGroup) -> tuple[float, int]:
        area = float(f"{math.prod(compute_pixel_size_metres(group.grid)):.2g}")
        return area, -sum(math.prod(positioned.window.shape) for positioned in group.scenes)

    finest = min(groups, key=get_priority).grid
    a, b, x, d, e, y = finest.transform[:6]
    north_up_grid = GeoBox((1, 1), Affine(math.hypot(a, d), 0, x, 0, -math.hypot(b, e), y), finest.crs)
    bounds = shapely.total_bounds(np.concatenate([group.compute_outlines(north_up_grid) for group in groups]))
    return Window.from_bounds(tuple(bounds.round(3))).to_geobox(north_up_grid)


def _build_group(group: list[PositionedScene]) -> AlignedSceneGroup:
    reference_grid = group[0].scene.grid
    corners = [~reference_grid.transform * positioned.scene.grid.transform * (0, 0) for positioned in group]
    translated = [
        _translate_scene(positioned, round(row), round(col))
        for positioned, (col, row) in zip(group, corners, strict=True)
    ]
    enclosing_window = compute_enclosing_window([positioned.window for positioned in translated])
    return AlignedSceneGroup(
        enclosing_window.to_geobox(reference_grid),
        tuple(_translate_scene(positioned, -enclosing_window.row, -enclosing_window.col) for positioned in translated),
    )


def _translate_scene(positioned: PositionedScene, rows: int, cols: int) -> PositionedScene:
    return replace(
        positioned, window=Window(positioned.window.row + rows, positioned.window.col + cols, *positioned.window.shape)
    )


def _find_aligned_offset(source_grid: GeoBox, grid: GeoBox) -> tuple[int, int] | None:
    """Return the (row, column) of the origin of `source_grid` in `grid`, or None if their pixels are not aligned."""
    if source_grid.crs != grid.crs:
        return None
    cols, rows = np.array([0, source_grid.width, 0]), np.array([0, 0, source_grid.height])
    offsets = np.array(transform_pixel_coordinates(cols, rows, source_grid, grid)) - (cols, rows)
    col, row = corner = offsets[:, 0].round()
    return (int(row), int(col)) if np.abs(offsets - corner[:, None]).max() <= ALIGNMENT_TOLERANCE_PIXELS else None
