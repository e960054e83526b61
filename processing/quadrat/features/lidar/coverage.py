"""The footprint of a point cloud on a grid, and its block size."""

import math
from dataclasses import dataclass

import shapely
from odc.geo.geobox import GeoBox

from quadrat.core.errors import LimitError
from quadrat.core.limits import MAX_LIDAR_CELL_METRES
from quadrat.features.lidar.frame import TickFrame
from quadrat.features.lidar.summary import ReturnOutline
from quadrat.raster.grid import Window, compute_nominal_pixel_size_metres, list_tiles, project_footprint
from quadrat.sources.point_cloud import PointCloud, PointCloudFile

BLOCK_POINTS = 1_500_000
MIN_BLOCK_SIZE, MAX_BLOCK_SIZE, MAX_BRIDGED_GAP = 32, 1024, 20
"""Metres. Files up to the gap apart count as one survey."""


@dataclass(frozen=True)
class PointCloudCoverage:
    """The coverage according to the file headers. Geometries are in the grid's pixel coordinates."""

    frame: TickFrame
    cell: float
    """The shorter side, in metres."""
    files: dict[PointCloudFile, shapely.Geometry]
    """The bounding box of each file within the support radius of the grid."""
    footprint: shapely.Geometry

    @classmethod
    def from_point_cloud(cls, cloud: PointCloud, grid: GeoBox, support_radius: float) -> PointCloudCoverage:
        cell, longer_side = sorted(compute_nominal_pixel_size_metres(grid))
        if longer_side > MAX_LIDAR_CELL_METRES:
            raise LimitError(
                f"The cells for '{cloud.name}' would be {longer_side:,.0f} m wide, and the limit for LiDAR is "
                f"{MAX_LIDAR_CELL_METRES:,} m. Choose a finer resolution."
            )
        boxes = {file: project_footprint(file.extent, grid) for file in cloud.files}
        padded_bounds = Window.from_grid(grid).pad(math.ceil(support_radius / cell)).box
        nearby = {file: box for file, box in boxes.items() if box.intersects(padded_bounds)}
        gap = MAX_BRIDGED_GAP / 2 / cell
        buffered = shapely.union_all(shapely.buffer(list(nearby.values()), gap, join_style="mitre"))
        # Retain a 2 cm buffer for the points on the edges of the boxes.
        footprint = shapely.buffer(buffered, 0.02 / cell - gap, join_style="mitre")
        return cls(TickFrame.from_grid(grid, shapely.GeometryCollection(list(boxes.values()))), cell, nearby, footprint)

    @property
    def block_size(self) -> int:
        """The side in cells, limited by the memory for points and for bands. No pixel value depends on it."""
        mean_density = sum(file.point_count for file in self.files) / self.footprint.area
        large_file_densities = [
            file.point_count / box.area for file, box in self.files.items() if file.point_count > BLOCK_POINTS
        ]
        point_limited_size = max(
            math.sqrt(BLOCK_POINTS / max([mean_density, *large_file_densities])), MIN_BLOCK_SIZE / self.cell
        )
        # Small cells need more cells per block, or the buffer would dominate the block's area.
        band_limited_size = 256 if self.cell >= 0.5 else 512
        return 2 ** max(
            math.floor(math.log2(min(point_limited_size, band_limited_size, MAX_BLOCK_SIZE / self.cell))), 0
        )

    def clip_footprint(self, outline: ReturnOutline) -> shapely.Geometry:
        """Clip the footprint to `outline`, because one file's bounding box can contain plots kilometres apart."""
        blocks = list_tiles(self.frame.grid, self.block_size, self.footprint)
        boxes = [window.box for block in blocks if (window := outline.crop(block).compute_bounds())]
        return shapely.buffer(self.footprint & shapely.union_all(boxes), 0)
