"""A cached synthetic Sentinel-2 tile with one cloudy scene a month, whose classes differ in their seasons."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import geopandas as gpd
import numpy as np
import shapely

from benchmarks.inputs import DEFLATE, PATCH_SIZE, get_or_create_input
from quadrat.execution.runner import ThreadRunner
from testkit.rasters import make_grid
from testkit.scenes import CLOUD, VEGETATION, write_catalog, write_sentinel_scene

MONTHS = np.arange("2021-12", "2022-12", dtype="datetime64[M]")
CLASS_COUNT = 8
PLOT_COUNT, PLOT_RADIUS_METRES = 400, 21
NOISE_PERIOD = 1201
"""The noise repeats at this distance, which exceeds a block, so it is quick to generate and still incompressible."""


@dataclass(frozen=True)
class MonthlyScenes:
    side: int

    @cached_property
    def grid(self):
        return make_grid(self.side, self.side)

    @cached_property
    def patch_classes(self) -> np.ndarray:
        return np.random.default_rng(0).integers(CLASS_COUNT, size=(self.side // PATCH_SIZE + 1,) * 2)

    def expand_patches(self, patch_values: np.ndarray) -> np.ndarray:
        return patch_values.repeat(PATCH_SIZE, 0).repeat(PATCH_SIZE, 1)[: self.side, : self.side]

    def get_catalog(self) -> Path:
        """Return the directory of a static catalogue of red, NIR and SCL files. Each scene is about 20% cloudy."""

        def write_scenes(directory: Path) -> None:
            ThreadRunner().map("", partial(self._write_scene, directory), range(len(MONTHS)))
            write_catalog(directory)

        return get_or_create_input(f"{self.side}-monthly-scenes", write_scenes)

    def get_area(self) -> Path:
        outline = gpd.GeoSeries([self.grid.extent.geom], crs=str(self.grid.crs))
        return get_or_create_input(f"{self.side}-monthly-area.gpkg", outline.to_file)

    def get_plots(self) -> Path:
        """Return a file of circles at the centres of random patches, whose `cover` is the class index plus 1."""
        patches_per_side = self.side // PATCH_SIZE
        rows, cols = np.divmod(np.random.default_rng(1).permutation(patches_per_side**2)[:PLOT_COUNT], patches_per_side)
        centres = shapely.points(*self.grid.transform * ((cols + 0.5) * PATCH_SIZE, (rows + 0.5) * PATCH_SIZE))
        circles = gpd.GeoSeries(shapely.buffer(centres, PLOT_RADIUS_METRES), crs=str(self.grid.crs))
        plots = gpd.GeoDataFrame({"cover": self.patch_classes[rows, cols] + 1}, geometry=circles)
        return get_or_create_input(f"{self.side}-monthly-plots.gpkg", plots.to_file)

    def _write_scene(self, directory: Path, month: int) -> None:
        rng, bands = np.random.default_rng(month), []
        ndvi = 0.45 + 0.3 * np.cos(2 * np.pi * (month / len(MONTHS) - self.patch_classes / CLASS_COUNT))
        ndvi += rng.normal(0, 0.08, ndvi.shape)
        for reflectance in (1500 * (1 - ndvi), 1500 * (1 + ndvi)):
            noise = rng.integers(0, 700, (NOISE_PERIOD, NOISE_PERIOD), np.uint16)
            noise = np.tile(noise, (self.side // NOISE_PERIOD + 1,) * 2)[: self.side, : self.side]
            bands.append(self.expand_patches(reflectance.clip(1).astype(np.uint16)) + noise)
        rows, cols = np.ogrid[: (self.side + 1) // 2, : (self.side + 1) // 2]
        is_cloud = np.sin(rows / 90 + month, dtype="f4") * np.cos(cols / 130 + 2 * month, dtype="f4") > 0.5
        scl = np.where(is_cloud, np.uint8(CLOUD), np.uint8(VEGETATION))
        layout = {"tiled": True, "blockxsize": 1024, "blockysize": 1024, **DEFLATE}
        write_sentinel_scene(directory, f"{MONTHS[month]}-15", *bands, scl, self.grid, **layout)
