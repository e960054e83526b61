"""Cached synthetic inputs of any size: scenes of class patches, plots, parcels, time series and point clouds."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from pathlib import Path

import geopandas as gpd
import laspy
import numpy as np
import pyproj
import rasterio
import shapely

from benchmarks.commands import create_temp_directory
from benchmarks.harness import WORK_DIRECTORY
from testkit.rasters import make_grid, write_raster
from testkit.scenes import CLOUD, VEGETATION, write_catalog, write_sentinel_scene

PATCH_SIZE = 51
"""The side in pixels of a patch of one class. 2,048 px hold 40 of them."""
PLOT_RADIUS = 2.1
TRAIT_COUNT = 8
"""The number of independent latent variables behind the bands."""
STRIP_VALUES = 2**25
DEFLATE = {"compress": "deflate", "zlevel": 1, "predictor": 2}
LAYOUTS = {
    "tiled": {"tiled": True, "blockxsize": 256, "blockysize": 256},
    "tiled, compressed": {"tiled": True, "blockxsize": 256, "blockysize": 256, **DEFLATE},
    "striped": {},
    "striped, compressed": DEFLATE,
}


def get_or_create_input(name: str, write: Callable[[Path], object]) -> Path:
    path = WORK_DIRECTORY / "inputs" / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with create_temp_directory() as directory:
            write(directory / name)
            (directory / name).rename(path)
    return path


@dataclass(frozen=True)
class Landscape:
    """Classes differ in their spectra and their roughness, and so do the patches of one class."""

    side: int
    bands: int
    classes: int = 18
    resolution: int = 1
    """The pixel size in metres."""

    @cached_property
    def grid(self):
        return make_grid(self.side, self.side, resolution=self.resolution)

    def get_scene(self, layout: str = "tiled, compressed") -> Path:
        return self._get_or_create(
            f"{layout.replace(', ', '-')}.tif", lambda file: self._write_scene(file, LAYOUTS[layout])
        )

    def get_plots(self, count: int) -> Path:
        """Return a file of `count` circles, each near the centre of a patch."""
        patches_per_side = self.side // PATCH_SIZE
        rows, cols = np.divmod(np.random.default_rng(1).permutation(patches_per_side**2)[:count], patches_per_side)
        jitter = np.random.default_rng(2).uniform(-5, 5, (2, len(rows)))
        centres = self.grid.transform * tuple((np.array([cols, rows]) + 0.5) * PATCH_SIZE + jitter)
        circles = shapely.buffer(shapely.points(*centres), PLOT_RADIUS * self.resolution)
        return self._get_or_create(f"{count}-plots.gpkg", self._label_geometries(circles, rows, cols).to_file)

    def get_parcels(self, count: int) -> Path:
        """Return a file of `count` Voronoi polygons that cover the scene, each labelled by the patch at its seed."""

        def write(file: Path) -> None:
            extent, seeds = self.grid.extent.geom, np.random.default_rng(3).uniform(0, self.side, (2, count))
            points = shapely.multipoints(np.transpose(self.grid.transform * tuple(seeds)))
            cells = shapely.get_parts(shapely.voronoi_polygons(points, extend_to=extent, ordered=True))
            cols, rows = seeds.astype(int) // PATCH_SIZE
            self._label_geometries(shapely.intersection(cells, extent), rows, cols).to_file(file)

        return self._get_or_create(f"{count}-parcels.gpkg", write)

    def get_inscribed_circle(self) -> Path:
        """Return a file of the scene's inscribed circle."""
        circle = self.grid.extent.geom.centroid.buffer(self.side / 2, quad_segs=256)
        return self._get_or_create("circle.gpkg", self._label_geometries([circle], [0], [0]).to_file)

    def build_recipe(self, plots: int = 1600, layout: str = "tiled, compressed", **settings: object) -> dict:
        reference = {"path": self.get_plots(plots), "label": "cover"}
        return {"sources": {"image": {"path": self.get_scene(layout)}}, "reference": reference} | settings

    @cached_property
    def _patch_classes(self) -> np.ndarray:
        patches_per_side = self.side // PATCH_SIZE + 2
        return (
            np.random.default_rng(4).permutation(patches_per_side**2).reshape(patches_per_side, patches_per_side)
            % self.classes
        )

    def _get_or_create(self, name: str, write: Callable[[Path], object]) -> Path:
        suffix = f"-{self.resolution}m" * (self.resolution != 1)
        return get_or_create_input(f"{self.side}-{self.bands}-{self.classes}{suffix}-{name}", write)

    def _label_geometries(self, shapes, rows, cols) -> gpd.GeoDataFrame:
        return gpd.GeoDataFrame({"cover": self._patch_classes[rows, cols] + 1}, geometry=shapes, crs=str(self.grid.crs))

    def _write_scene(self, file: Path, layout: dict) -> None:
        rng, classes = np.random.default_rng(5), self._patch_classes.ravel()
        traits = rng.normal(size=(TRAIT_COUNT, self.classes))[:, classes] + rng.normal(
            0, 0.6, (TRAIT_COUNT, len(classes))
        )
        waves = np.cos(np.outer(np.linspace(0, np.pi, self.bands), np.arange(TRAIT_COUNT)))
        spectra = (4000 + 120 * waves @ traits).astype(np.float32)
        roughness = rng.uniform(300, 900, self.classes)[classes] * rng.lognormal(0, 0.15, len(classes))
        profile = {"width": self.side, "height": self.side, "count": self.bands, "dtype": "uint16", "nodata": 0}
        georeference = {"crs": str(self.grid.crs), "transform": self.grid.transform}
        height = max(STRIP_VALUES // (self.side * self.bands * 256), 1) * 256
        with rasterio.open(
            file, "w", driver="GTiff", num_threads="all_cpus", **profile, **georeference, **layout
        ) as scene:
            for top in range(0, self.side, height):
                rows, cols = np.ogrid[top : min(top + height, self.side), : self.side]
                down, along = (
                    (a + (6 * np.sin(b / 17)).astype(int)) // PATCH_SIZE for a, b in ((rows, cols), (cols, rows))
                )
                patch = np.maximum(down, 0) * len(self._patch_classes) + np.maximum(along, 0)
                values = rng.random((self.bands, *patch.shape), np.float32)
                values *= roughness.astype(np.float32)[patch]
                values += spectra.take(patch, axis=1)
                scene.write(values.astype(np.uint16), window=((top, top + len(patch)), (0, self.side)))


def compute_hill_heights(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return 300 + 20 * np.sin(x / 170) * np.cos(y / 230) + 3 * np.sin((x + 2 * y) / 41) + x / 90


def get_terrain_model(side: int) -> Path:
    def write(file: Path) -> None:
        heights = compute_hill_heights(*np.ogrid[:side, :side]) + np.random.default_rng(6).normal(0, 0.05, (side, side))
        write_raster(file, heights.astype(np.float32), make_grid(side, side, resolution=1), tiled=True)

    return get_or_create_input(f"{side}-terrain.tif", write)


def get_dated_scenes(side: int, dates: int) -> Path:
    """Return the directory of a static catalogue of Sentinel-2 scenes from 2022, each 20% cloudy."""

    def write(directory: Path) -> None:
        rng, grid = np.random.default_rng(7), make_grid(side, side)
        rows, cols = np.ogrid[: side // 2, : side // 2]
        for index in range(dates):
            red, nir = rng.integers([[[300]], [[2500]]], [[[700]], [[3500]]], (2, side, side), np.uint16)
            scl = np.where(np.sin(rows / 40 + index) * np.cos(cols / 55 + 2 * index) > 0.5, CLOUD, VEGETATION)
            day = str(date(2022, 1, 1) + timedelta(days=5 * index))
            write_sentinel_scene(
                directory, day, red, nir, scl, grid, tiled=True, blockxsize=512, blockysize=512, **DEFLATE
            )
        write_catalog(directory)

    return get_or_create_input(f"{side}-{dates}-dates", write)


def get_point_cloud(points: int) -> Path:
    """Return a LAZ file of woodland on hills, with 10 points per square metre, in scan order."""

    def write(file: Path) -> None:
        header, rng, side = laspy.LasHeader(point_format=6), np.random.default_rng(8), (points / 10) ** 0.5
        header.scales, header.offsets = np.full(3, 0.01), np.array([500_000.0, 5_800_000, 0])
        header.add_crs(pyproj.CRS("EPSG:32633"))
        with laspy.open(file, "w", header=header) as writer:
            for first in range(0, points, 10**6):
                order = np.arange(first, min(first + 10**6, points))
                x, y = (order / 10) % side, order / 10 / side + rng.random(len(order))
                is_ground = rng.random(len(order)) < 0.3
                canopy = (12 + 10 * np.sin(x / 9) * np.sin(y / 7)) * rng.beta(3, 1.5, len(order))
                chunk = laspy.ScaleAwarePointRecord.zeros(len(order), header=header)
                chunk.x, chunk.y, chunk.z = (
                    x + 500_000,
                    y + 5_800_000,
                    compute_hill_heights(x, y) + np.where(is_ground, 0, canopy),
                )
                chunk.classification, chunk.return_number = np.where(is_ground, 2, 5), 1 + is_ground
                chunk.number_of_returns, chunk.intensity = np.full(len(order), 2), rng.integers(900, size=len(order))
                writer.write_points(chunk)

    return get_or_create_input(f"{points}-points.laz", write)
