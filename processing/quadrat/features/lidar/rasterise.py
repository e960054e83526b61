"""The second pass: compute the bands of one block from its points and those of its buffer."""

from dataclasses import dataclass

import numpy as np

from quadrat.features.lidar.cells import CellPoints
from quadrat.features.lidar.cleaning import OUTLIER_RADIUS, find_isolated_points, subsample_points
from quadrat.features.lidar.frame import Points, TickFrame, filter_points, select_ground_points
from quadrat.features.lidar.ground import TerrainInterpolator, select_lowest_returns
from quadrat.features.lidar.metrics import METRICS
from quadrat.raster.grid import Window
from quadrat.raster.layer import Pixels, create_missing_pixels
from quadrat.recipe.lidar import LidarSettings


def compute_buffer_metres(settings: LidarSettings) -> float:
    """Return the buffer around a block that contains its points' neighbours and their subsampling bins."""
    return settings.echo_radius + 1


@dataclass(frozen=True)
class Rasteriser:
    frame: TickFrame
    settings: LidarSettings
    names: tuple[str, ...]
    is_classified: bool
    height_step: float | None
    """The precision to round heights to when the terrain is subtracted. None where z is height already."""

    def compute_bands(self, points: Points, window: Window, coverage_mask: np.ndarray) -> Pixels:
        """Compute all bands of `window`. Cells in `coverage_mask` have a density and a `dtm` even without points."""
        points, terrain = self._clean_points(points, window)
        cell_count = window.height * window.width
        cell = self.frame.compute_cell_indices(points, window)
        pixels = create_missing_pixels(len(self.names), window)
        values_by_band = dict(zip(self.names, pixels.reshape(-1, cell_count), strict=True))

        return_counts = np.bincount(cell, minlength=cell_count + 1)[:cell_count]
        covered_cells = np.flatnonzero(coverage_mask.ravel() | (return_counts > 0))
        if "density" in values_by_band:
            values_by_band["density"][covered_cells] = return_counts[covered_cells] / self.frame.cell_area
        if terrain is not None and self.height_step is not None:
            values_by_band["dtm"][covered_cells] = terrain.interpolate_elevation(
                *self.frame.compute_centres(covered_cells, window)
            )
            max_z = np.full(cell_count + 1, -np.inf)
            np.maximum.at(max_z, cell, points["z"])
            values_by_band["dsm"][:] = np.where(return_counts > 0, max_z[:cell_count], np.nan)
            steps = (points["z"] - terrain.interpolate_elevation(points["x"], points["y"])) / self.height_step
            # Round halves up despite floating-point error, independently of the files' offsets and units.
            heights = np.floor(steps + 0.500001) * self.height_step
            points, cell = filter_points(points | {"z": heights}, has_height := ~np.isnan(heights)), cell[has_height]
        self._compute_metrics(CellPoints(points, cell, cell_count, self.settings), values_by_band)
        return pixels

    def _clean_points(self, points: Points, window: Window) -> tuple[Points, TerrainInterpolator | None]:
        """Return the points for the metrics, and the terrain, which subsampling does not affect."""
        buffer_metres, terrain = compute_buffer_metres(self.settings), None
        if self.height_step is None or self.is_classified:
            terrain = (
                None
                if self.height_step is None
                else TerrainInterpolator(filter_points(points, select_ground_points(points)))
            )
            points = filter_points(points, self.frame.is_near_window(points, window, buffer_metres + OUTLIER_RADIUS))
        inlier_mask = (
            ~find_isolated_points(points) if self.settings.remove_outliers else np.ones(len(points["z"]), bool)
        )
        if self.height_step is not None and not self.is_classified:
            inliers = filter_points(points, inlier_mask)
            terrain = TerrainInterpolator(filter_points(inliers, select_lowest_returns(inliers)))
        points = filter_points(points, inlier_mask & self.frame.is_near_window(points, window, buffer_metres))
        if self.settings.max_density:
            points = filter_points(points, subsample_points(points, self.settings.max_density))
        return points, terrain

    def _compute_metrics(self, cells: CellPoints, values_by_band: dict[str, np.ndarray]) -> None:
        if not len(cells.cell_indices):
            return
        with np.errstate(divide="ignore", invalid="ignore"):
            for name, band_values in values_by_band.items():
                if compute := METRICS[name].compute:
                    values = compute(cells).astype(np.float32)
                    values[np.isinf(values)] = np.nan
                    band_values[cells.cell_indices] = values
