"""The geometry of a grid on the ellipsoid: pixel size, latitude and orientation."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox

from quadrat.core.errors import FeatureError
from quadrat.raster.grid import SCALE_TOLERANCE, Window, compute_nominal_pixel_size_metres, create_wgs84_transformer

Floats = NDArray[np.float64]

MEASURED_ROWS = 129
# Within this angle of true north, as in any survey projection, grid north is used, as in a GIS.
NORTH_TOLERANCE = np.radians(5)


@dataclass(frozen=True)
class GroundSampleDistance:
    """Pixel sizes in metres and latitudes, measured at `rows` of the grid's middle column."""

    rows: Floats
    heights: Floats
    widths: Floats
    latitudes: Floats
    """In degrees."""
    down: tuple[float, float]
    """The (east, north) unit vector of increasing row index."""
    across: tuple[float, float]
    """The (east, north) unit vector of increasing column index."""

    @property
    def pixel_size(self) -> tuple[float, float]:
        """The (height, width) of the middle pixel, in metres."""
        return float(self.heights[MEASURED_ROWS // 2]), float(self.widths[MEASURED_ROWS // 2])

    @property
    def latitude(self) -> float:
        return float(self.latitudes[MEASURED_ROWS // 2])

    def get_pixel_sizes(self, window: Window) -> tuple[Floats, Floats]:
        """Return each row's pixel height and width in metres, as column vectors."""
        return self._interpolate_rows(self.heights, window), self._interpolate_rows(self.widths, window)

    def get_latitudes(self, window: Window) -> Floats:
        return self._interpolate_rows(self.latitudes, window)

    def coarsen(self, scale: int, first_row: int) -> GroundSampleDistance:
        """Return the geometry of cells `scale` times as large, whose row 0 is centred on `first_row`."""
        return replace(
            self, rows=(self.rows - first_row) / scale, heights=self.heights * scale, widths=self.widths * scale
        )

    def _interpolate_rows(self, values: Floats, window: Window) -> Floats:
        return np.interp(np.arange(window.row, window.row + window.height), self.rows, values)[:, None]


def compute_ground_sample_distance(grid: GeoBox) -> GroundSampleDistance:
    transform = grid.transform
    rows = np.linspace(0, grid.height - 1, MEASURED_ROWS)
    sizes = np.repeat(np.array(compute_nominal_pixel_size_metres(grid))[:, None], MEASURED_ROWS, axis=1)
    bearings = np.arctan2([transform.b, transform.a], [transform.e, transform.d])
    latitudes, true_sizes, true_bearings = _measure_on_ellipsoid(grid, rows)
    if grid.crs.geographic or np.abs(true_sizes / sizes - 1).max() > SCALE_TOLERANCE:
        sizes = true_sizes
    if np.cos(true_bearings - bearings).min() < np.cos(NORTH_TOLERANCE):
        bearings = true_bearings
    down, across = ((float(np.sin(bearing)), float(np.cos(bearing))) for bearing in bearings)
    return GroundSampleDistance(rows, sizes[0], sizes[1], latitudes, down, across)


def _measure_on_ellipsoid(grid: GeoBox, rows: Floats) -> tuple[Floats, Floats, Floats]:
    """Return latitudes, geodesic (heights, widths), and the middle pixel's (down, across) bearings."""
    to_degrees = create_wgs84_transformer(grid.crs)
    matrix = np.reshape(grid.transform, (3, 3))[:2]

    def compute_coordinates(down: float, across: float) -> tuple[Floats, Floats]:
        pixels = np.broadcast_arrays(grid.width / 2 + across, rows + 0.5 + down, 1.0)
        return to_degrees.transform(*(matrix @ np.array(pixels)))

    centres, solve_inverse_geodesic = compute_coordinates(0, 0), grid.crs.proj.get_geod().inv
    bearings, _, half_sizes = np.stack(
        [
            solve_inverse_geodesic(*centres, *compute_coordinates(0.5, 0)),
            solve_inverse_geodesic(*centres, *compute_coordinates(0, 0.5)),
        ],
        axis=1,
    )
    if not (np.isfinite(half_sizes) & (half_sizes > 0)).all():
        raise FeatureError(
            f"The terrain model's coordinates lie outside its CRS, {grid.crs.proj.name}. Check the CRS of its file."
        )
    return centres[1], 2 * half_sizes, np.radians(bearings[:, MEASURED_ROWS // 2])
