"""The selected scenes as a raster source, and the block layout of its layer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import shapely
from odc.geo.geobox import GeoBox
from odc.geo.geom import Geometry

from quadrat.execution.keys import compute_digest
from quadrat.raster.grid import Window, project_footprint
from quadrat.raster.layer import Layer
from quadrat.sources.catalog.cloud_cover import AcquisitionDay
from quadrat.sources.catalog.composite_bands import CompositeBand
from quadrat.sources.catalog.layer import MAX_CONCURRENT_INTERVALS, BlockLayout, CompositeLayer
from quadrat.sources.catalog.resampling import compute_pixel_ratio
from quadrat.sources.catalog.scene_reader import AssetHeader, SceneReader
from quadrat.sources.files.aligned_scenes import MIN_UPSAMPLING_RATIO
from quadrat.sources.sensors import SensorProduct
from quadrat.storage.store import Store

MAX_STACK_BYTES = 256 * 2**20
BLOCK_SIZES = tuple(2**power for power in range(10, -1, -1))
MIN_READ_WIDTH = 512


def fit_grid_to_area(grid: GeoBox, area: Geometry) -> GeoBox:
    """Crop or extend `grid` to `area`, keeping its pixel alignment."""
    window = Window.from_bounds(project_footprint(area, grid).bounds)
    return window._replace(height=max(window.height, 1), width=max(window.width, 1)).to_geobox(grid)


@dataclass(eq=False, kw_only=True)
class CatalogSource:
    name: str
    native_grid: GeoBox
    extent: Geometry
    sensor: SensorProduct | None
    finest_header: AssetHeader
    """The header of the finest band in the scene with the largest coverage."""
    headers_by_band: Mapping[str, AssetHeader]
    """The headers of that scene."""
    grids_by_band: Mapping[str, Sequence[GeoBox]]
    """The grids of each band's files, one for each CRS."""
    days_by_interval: Mapping[str, Sequence[AcquisitionDay]]
    """Sorted clearest first."""
    outputs: tuple[CompositeBand, ...]
    count_outputs: tuple[CompositeBand, ...]
    reader: SceneReader
    connection_count: int
    is_remote: bool
    store: Store
    notes: tuple[str, ...]
    details: Mapping[str, Any]

    def build_layer(self, grid: GeoBox) -> Layer:
        grids = {scanned.grid for days in self.days_by_interval.values() for day in days for scanned in day.scenes}
        footprints = {
            scene_grid: project_footprint(scene_grid.pad(2).extent, grid).buffer(1, quad_segs=1) for scene_grid in grids
        }
        ratio = compute_pixel_ratio(grid, self.finest_header.grid)
        outputs = tuple(dict.fromkeys(self.outputs + self.count_outputs))
        layouts = self._choose_block_layouts(grid, outputs)
        base_keys = {
            layout: compute_digest(grid, layout.size, layout.anchor, self.reader.resampling, self.reader.mask_identity)
            for layout in set(layouts.values())
        }
        keys = {
            output: compute_digest(base_keys[layouts[output]], output.method, self._get_input_identities(output))
            for output in outputs
        }
        coarse_grids = {
            band: tuple(
                band_grid for band_grid in band_grids if compute_pixel_ratio(grid, band_grid) * MIN_UPSAMPLING_RATIO < 1
            )
            for band, band_grids in self.grids_by_band.items()
        }
        return CompositeLayer(
            name=self.name,
            bands=tuple(output.band for output in self.outputs),
            grid=grid,
            key=compute_digest([(output.band, keys[output]) for output in self.outputs]),
            footprint=shapely.union_all(list(footprints.values())),
            upsampled=ratio * MIN_UPSAMPLING_RATIO < 1,
            coarse_grids=tuple(dict.fromkeys(chain(*(coarse_grids[output.source_band] for output in self.outputs)))),
            coarse_grids_by_band=coarse_grids,
            notes=self.notes,
            details=self.details,
            sensor=self.sensor,
            days_by_interval={
                interval: [[(scanned.scene, footprints[scanned.grid]) for scanned in day.scenes] for day in days]
                for interval, days in self.days_by_interval.items()
            },
            outputs=outputs,
            keys_by_output=keys,
            layouts_by_output=layouts,
            reader=self.reader,
            connection_count=self.connection_count,
            store=self.store,
        )

    def _get_input_identities(self, output: CompositeBand) -> list[Any]:
        """Identify only the files that `output` depends on, so that adding a band leaves the other bands cached."""
        return [
            [scanned.scene.get_identity(output.input_bands) for scanned in day.scenes]
            for day in self.days_by_interval[output.interval]
        ]

    def _choose_block_layouts(self, grid: GeoBox, outputs: Sequence[CompositeBand]) -> dict[CompositeBand, BlockLayout]:
        """Give each band the layout of its own files, so that the tile of a coarse band is decoded only once.

        Interpolated values depend on the block, and `greenest` shares its selection among bands, so these use the
        layout of the finest band.
        """
        finest = self._choose_block_layout(grid, self.finest_header)
        by_band = {band: self._choose_block_layout(grid, header) for band, header in self.headers_by_band.items()}
        is_nearest = self.reader.resampling == "nearest"
        return {
            output: by_band[output.source_band] if is_nearest and output.method != "greenest" else finest
            for output in outputs
        }

    def _choose_block_layout(self, grid: GeoBox, header: AssetHeader) -> BlockLayout:
        """Align blocks with the tiles of `header`, which are the unit of download, and shrink them for many days."""
        concurrent_day_count = sum(sorted(map(len, self.days_by_interval.values()))[-MAX_CONCURRENT_INTERVALS:])
        max_pixel_count = MAX_STACK_BYTES // (4 * concurrent_day_count)
        max_size = min(
            max(header.tile_size, MIN_READ_WIDTH) / compute_pixel_ratio(grid, header.grid) * MIN_UPSAMPLING_RATIO,
            max_pixel_count**0.5,
        )
        size = next((size for size in BLOCK_SIZES if size <= max_size), 1)
        if grid.crs != header.grid.crs:
            return BlockLayout(size, (0, 0), 1)
        # Strips save requests, but overflow the CPU cache. Interpolated values would depend on the strip.
        is_mergeable = self.is_remote and self.reader.resampling == "nearest" and size >= MIN_READ_WIDTH
        strip_length = min(max_pixel_count, BLOCK_SIZES[0] ** 2) // size**2 if is_mergeable else 1
        col, row = ~grid.transform * (header.grid.transform * (0, 0))
        return BlockLayout(size, (round(row) % size, round(col) % size), strip_length)
