"""Estimate each scene's coverage and cloud cover over the area, from a fixed sample of points."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np
import shapely
from odc.geo.geobox import GeoBox
from odc.geo.geom import Geometry

from quadrat.execution.keys import compute_digest
from quadrat.raster.grid_serialization import deserialize_grid, serialize_grid
from quadrat.sources.catalog.resampling import NearestSampler, compute_indices_at, make_identity_grid
from quadrat.sources.catalog.scene_reader import CatalogScene, SceneReader
from quadrat.sources.masks import CLEAR, FILL, PixelStates
from quadrat.storage.store import Arrays, Store

SAMPLE_POINT_COUNT = 10_000
SCAN_BLOCK_SIZE = 2048


class ScannedScene(NamedTuple):
    scene: CatalogScene
    grid: GeoBox
    """The grid of `scene.quality_file`, which takes precedence over the Item's geometry."""
    states: PixelStates
    """At the sample points."""


@dataclass(frozen=True)
class AcquisitionDay:
    """The scenes of one day. Each pixel is observed by the first scene that covers it."""

    date: date
    scenes: tuple[ScannedScene, ...]

    @cached_property
    def states(self) -> PixelStates:
        states = np.zeros_like(self.scenes[0].states)
        for scanned in self.scenes:
            np.copyto(states, scanned.states, where=states == FILL)
        return states


def compute_cover_percentages(states: PixelStates) -> dict[str, float]:
    """Return the covered and clear percentages of the area, and the masked percentage of the covered part."""
    covered, clear = int(np.count_nonzero(states)), int(np.count_nonzero(states == CLEAR))
    return {
        "covered_percent": round(100 * covered / states.size, 2),
        "clear_percent": round(100 * clear / states.size, 2),
        "cloud_percent": round(100 * (covered - clear) / max(covered, 1), 2),
    }


def group_by_day(scenes: Sequence[ScannedScene]) -> list[AcquisitionDay]:
    """Group `scenes` by day, oldest first, preserving their priority order within a day."""
    ordered = sorted(scenes, key=lambda scanned: scanned.scene.day)
    return [AcquisitionDay(day, tuple(group)) for day, group in groupby(ordered, key=lambda scanned: scanned.scene.day)]


def count_clear_days(days: Sequence[AcquisitionDay]) -> np.ndarray:
    return sum((day.states == CLEAR for day in days), np.zeros(SAMPLE_POINT_COUNT, int))


def draw_sample_points(area: Geometry) -> np.ndarray:
    """Draw reproducible random (x, y) points in `area`. Sampling a triangulation keeps scattered plots cheap."""
    parts = shapely.get_parts(shapely.make_valid(area.geom))
    areas = shapely.area(parts)
    if not areas.any():
        return np.resize(shapely.get_coordinates(parts), (SAMPLE_POINT_COUNT, 2))
    rng = np.random.default_rng(0)
    triangles = shapely.get_parts(shapely.constrained_delaunay_triangles(parts[areas > 0]))
    triangle_indices = rng.choice(
        len(triangles), SAMPLE_POINT_COUNT, p=shapely.area(triangles) / shapely.area(triangles).sum()
    )
    corners = shapely.get_coordinates(triangles).reshape(-1, 4, 2)[triangle_indices, :3]
    return (rng.dirichlet([1, 1, 1], SAMPLE_POINT_COUNT)[..., None] * corners).sum(axis=1)


class CloudCoverScanner:
    """Reads masks at their full resolution, since overviews may have averaged their classes."""

    def __init__(self, area: Geometry, reader: SceneReader, store: Store) -> None:
        self._identity_grid, self._points = make_identity_grid(area.crs), draw_sample_points(area).T
        self._reader, self._store = reader, store

    def scan_scene(self, scene: CatalogScene) -> ScannedScene:
        key = compute_digest(scene.quality_file.identity, self._reader.mask_identity, self._points, self._identity_grid)
        arrays = self._store.get_or_compute_arrays(f"scenes/{key}.npz", lambda: self._sample_states(scene))
        return ScannedScene(scene, deserialize_grid(arrays), arrays["states"])

    def _sample_states(self, scene: CatalogScene) -> Arrays:
        grid = self._reader.read_header(scene.quality_file).grid
        with np.errstate(invalid="ignore"):
            rows, cols = compute_indices_at(self._points[0], self._points[1], self._identity_grid, grid)
        inside = (rows >= 0) & (rows < grid.height) & (cols >= 0) & (cols < grid.width)
        blocks = np.where(inside, rows // SCAN_BLOCK_SIZE * grid.width + cols // SCAN_BLOCK_SIZE, -1)
        states = np.zeros(SAMPLE_POINT_COUNT, np.uint8)
        for block in np.unique(blocks[inside]):
            sampler = NearestSampler.from_indices((rows[blocks == block], cols[blocks == block]))
            states[blocks == block] = sampler.sample_patch(
                self._reader.read_states(scene, sampler.window.to_geobox(grid))
            )
        return {"states": states} | {
            name: np.array(value) for name, value in serialize_grid(grid, exact_crs=True).items()
        }
