"""Reading back the map of a published run."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox
from rasterio.io import DatasetReader
from rasterio.vrt import WarpedVRT

from quadrat.core.errors import StoreError
from quadrat.execution.keys import compute_digest
from quadrat.execution.runner import Workspace
from quadrat.raster.grid import Window, list_tiles, project_footprint
from quadrat.raster.tiles import MAP_NODATA, ClassMap, MapTiles, OutputLayers
from quadrat.runs import layout
from quadrat.runs.documents import MonitoringMetadata
from quadrat.runs.map_documents import (
    ClassEntry,
)
from quadrat.runs.reader import RunReader, is_run_directory, open_run
from quadrat.sources.gdal import read_raster
from quadrat.storage.store import Store

TILE_SIZE = 512


@dataclass(frozen=True, eq=False)
class PublishedMap:
    run: RunReader

    @property
    def id(self) -> str:
        return self.run.id

    @property
    def period(self) -> str | None:
        return self.run.period

    @property
    def grid(self) -> GeoBox:
        return self.run.grid

    @cached_property
    def classes(self) -> list[ClassEntry]:
        return self.run.read_document(layout.MAPS)["maps"][0]["classes"]

    @property
    def missing_data_hectares(self) -> float:
        """The area that is nodata for lack of input data, excluding what the recipe's `area` and `mask` remove."""
        hectares_by_cause = self.run.read_document(layout.MAPS)["maps"][0].get("unmapped_hectares", {})
        return float(sum(hectares_by_cause.get(cause, 0) for cause in ("no_data", "gap")))

    @property
    def labels(self) -> list[str]:
        return [entry["label"] for entry in self.classes]

    @property
    def hectares(self) -> dict[str, float]:
        return {entry["label"]: entry["hectares"] for entry in self.classes}

    @property
    def metadata(self) -> MonitoringMetadata:
        """Empty if only the run's public files were found."""
        if self.run.is_complete:
            return self.run.monitoring_metadata
        return MonitoringMetadata(plot_hashes=[], band_quartiles={}, training_band_quartiles={})

    def read(self, file_name: str, window: Window, grid: GeoBox | None = None) -> NDArray[np.uint8]:
        """Read a raster on a window of the run's grid, or of `grid` with nearest-neighbour resampling."""
        warp_grid = None if grid is None or grid == self.grid else grid
        return read_raster(
            self.run.get_href(file_name), partial(_read_window, window, warp_grid), version=(self.id, self.run.created)
        )

    def read_class_indices(self, window: Window, grid: GeoBox | None = None) -> NDArray[np.uint8]:
        """Return each pixel's index in `classes`, or MAP_NODATA."""
        indices = np.full(MAP_NODATA + 1, MAP_NODATA, np.uint8)
        indices[[entry["code"] for entry in self.classes]] = range(len(self.classes))
        return indices[self.read(layout.CLASS_MAP, window, grid)]

    def load(self, grid: GeoBox, workspace: Workspace, within: MapTiles | None = None) -> ClassMap:
        """Load the classes, agreement and any imagery snapshot as tiles of `grid`, limited to the tiles of `within`."""
        output_layers = {"classes": 1, "agreement": 1} | (
            {"appearance": len(self.metadata.band_quartiles)} if self.metadata.band_quartiles else {}
        )
        windows = (
            within.windows if within else tuple(list_tiles(grid, TILE_SIZE, project_footprint(self.grid.extent, grid)))
        )
        key = compute_digest(self.id, self.run.created, grid, windows)
        tiles = MapTiles(workspace.store, key, grid, within.tile_size if within else TILE_SIZE, windows, output_layers)
        return ClassMap(tiles.compute_tiles("Read a published map", self._read_tile, workspace.runner), self.labels)

    def _read_tile(self, target: MapTiles, window: Window) -> OutputLayers:
        file_names = {"agreement": layout.AGREEMENT_MAP, "appearance": layout.IMAGERY_SNAPSHOT}
        return {
            name: self.read(file_name, window, target.grid)
            for name, file_name in file_names.items()
            if name in target.output_layers
        } | {"classes": self.read_class_indices(window, target.grid)}


def open_map(location: str, private_output: str | None = None) -> PublishedMap:
    """Open the class map of a run."""
    run = open_run(location, private_output)
    if not run.has_map:
        raise StoreError(f"The run {run.uri} has no map. Give a run that was made without `map: false`.")
    if run.target:
        raise StoreError(
            f"The run {run.uri} maps the quantity '{run.target}', but samples, area estimates, change detection and "
            "monitoring need classes. Give a run that was made with reference.label."
        )
    return PublishedMap(run)


def validate_outside_run(directory: Store) -> None:
    if is_run_directory(directory):
        raise StoreError(f"{directory.uri} is a published run, which never changes. Write to another directory.")


def _read_window(window: Window, grid: GeoBox | None, raster: DatasetReader) -> NDArray[np.uint8]:
    if grid is None:
        return raster.read(window=window.slices)
    georeference = {"crs": grid.crs.to_wkt(), "transform": grid.transform, "width": grid.width, "height": grid.height}
    # GDAL's default approximation of the projection would depend on the window.
    with WarpedVRT(raster, **georeference, tolerance=1e-9) as warped:
        return warped.read(window=window.slices)
