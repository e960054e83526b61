"""Synthetic Sentinel-2 L2A scenes of farmland over a growing season, as a static STAC catalogue of COGs."""

import json
from dataclasses import astuple, dataclass
from datetime import date, timedelta
from functools import cached_property
from pathlib import Path

import geopandas as gpd
import numpy as np
import scipy.ndimage
import shapely
from rasterio.features import rasterize

from benchmarks.inputs import DEFLATE, get_or_create_input
from testkit.rasters import make_grid
from testkit.scenes import CLOUD, SHADOW, VEGETATION, write_asset, write_catalog, write_item

BANDS = {
    # Pixel size in metres, and the reflectance of soil and of a closed canopy.
    "blue": (10, 0.08, 0.025),
    "green": (10, 0.11, 0.06),
    "red": (10, 0.14, 0.025),
    "rededge1": (20, 0.17, 0.09),
    "rededge2": (20, 0.19, 0.30),
    "rededge3": (20, 0.21, 0.40),
    "nir": (10, 0.22, 0.43),
    "nir08": (20, 0.23, 0.44),
    "swir16": (20, 0.30, 0.17),
    "swir22": (20, 0.25, 0.08),
}
CLASSES = {
    # Minimum and maximum canopy cover, day of green-up, day of senescence, and canopy brightness.
    "wheat": (0.10, 0.90, 95, 195, 1.00),
    "barley": (0.10, 0.85, 90, 180, 1.03),
    "rapeseed": (0.15, 0.90, 80, 185, 1.15),
    "maize": (0.05, 0.88, 165, 265, 0.98),
    "sunflower": (0.05, 0.80, 155, 240, 1.05),
    "beet": (0.05, 0.90, 150, 290, 1.10),
    "meadow": (0.50, 0.85, 90, 290, 1.00),
    "fallow": (0.30, 0.65, 110, 250, 0.92),
    "broadleaf": (0.45, 0.97, 115, 295, 0.90),
    "conifer": (0.85, 0.95, 115, 295, 0.65),
}
FIELD_DEVIATIONS = (0.07, 0.07, 11, 11, 0.07)
"""The standard deviation of each parameter of CLASSES among fields, which makes the classes overlap."""
FIELD_PIXELS = 500
FIRST_DAY, SEASON_DAYS = date(2023, 4, 1), 180
STAC_EXTENSIONS = [
    f"https://stac-extensions.github.io/{name}/schema.json" for name in ("projection/v2.0.0", "raster/v1.1.0")
]
SCALE, OFFSET = 0.0001, -0.1


@dataclass(frozen=True)
class Farmland:
    """Fields with double-logistic phenology, under clouds, shadows and haze that the SCL partly misses."""

    side: int
    date_count: int
    block_size: int = 1024
    """The tile size of the 10 m files. That of the 20 m files is at most 512, as on Earth Search."""
    bands: tuple[str, ...] = tuple(BANDS)

    @cached_property
    def grid(self):
        return make_grid(self.side, self.side)

    def get_catalog(self) -> Path:
        """Return the directory of `catalog.json`."""
        name = "-".join(map(str, ("farmland", *astuple(self)[:3], len(self.bands))))
        return get_or_create_input(name, self._write_catalog)

    def get_plots(self, count: int) -> Path:
        """Return a file of `count` circles of 30 m radius, each inside a separate field and labelled by `cover`."""

        def write_plots(file: Path) -> None:
            fields = self._fields[self._fields.contains(self._fields.centroid.buffer(35))].sample(count, random_state=0)
            fields.set_geometry(fields.centroid.buffer(30)).to_file(file, index=False)

        return get_or_create_input(f"farmland-{self.side}-{count}-plots.gpkg", write_plots)

    def rasterize_classes(self) -> np.ndarray:
        """Return each pixel's true class code, which numbers the sorted labels from 1."""
        return np.searchsorted(sorted(CLASSES), self._fields["cover"])[self._rasterize_fields()] + 1

    def _rasterize_fields(self) -> np.ndarray:
        shapes = zip(self._fields.geometry, self._fields.index, strict=True)
        return rasterize(shapes, self.grid.shape, transform=self.grid.transform)

    @cached_property
    def _fields(self) -> gpd.GeoDataFrame:
        rng, extent = np.random.default_rng(0), self.grid.extent.geom
        seeds = self.grid.transform * tuple(rng.uniform(0, self.side, (2, self.side**2 // FIELD_PIXELS)))
        cells = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(np.transpose(seeds)), extend_to=extent))
        labels = rng.choice(list(CLASSES), len(cells))
        return gpd.GeoDataFrame({"cover": labels}, geometry=shapely.intersection(cells, extent), crs=str(self.grid.crs))

    def _write_catalog(self, directory: Path) -> None:
        rng, fields = np.random.default_rng(1), self._fields
        field_ids = self._rasterize_fields()
        parameters = rng.normal([CLASSES[label] for label in fields["cover"]], FIELD_DEVIATIONS).astype(np.float32)
        minimum, maximum, green_up, senescence, brightness = parameters.T
        canopy_gain = brightness[field_ids]
        soil_gain = rng.normal(1, 0.15, len(fields)).astype(np.float32)[field_ids]
        vigour = 1 + 0.06 * _generate_smooth_noise(rng, self.side, 4)
        noise = 0.004 * rng.standard_normal(2 * self.side**2, np.float32)
        for index in range(self.date_count):
            day = FIRST_DAY + timedelta(days=index * max(SEASON_DAYS, self.date_count) // self.date_count)
            day_of_year = day.timetuple().tm_yday
            growth = (np.tanh((day_of_year - green_up) / 18) - np.tanh((day_of_year - senescence) / 18)) / 2
            field_cover = minimum + (maximum - minimum) * growth + rng.normal(0, 0.04, len(fields)).astype(np.float32)
            # The filter mixes the pixels along field borders.
            cover = scipy.ndimage.uniform_filter(np.clip(field_cover[field_ids] * vigour, 0, 1), 3)
            scl, opacity, illumination = _simulate_clouds(rng, self.side // 2)
            transmittance = ((1 - opacity) * illumination).repeat(2, 0).repeat(2, 1)
            soil, canopy = (1 - cover) * soil_gain * transmittance, cover * canopy_gain * transmittance
            cloud = 0.6 * opacity.repeat(2, 0).repeat(2, 1)
            name = f"S2A_T33UWT_{day:%Y%m%d}T100000_L2A"
            assets = {"scl": self._write_band(directory, name, "scl", scl, "uint8")}
            for band in self.bands:
                metres, soil_reflectance, canopy_reflectance = BANDS[band]
                values = soil * soil_reflectance + canopy * canopy_reflectance + cloud
                if metres == 20:
                    values = (values[::2, ::2] + values[1::2, ::2] + values[::2, 1::2] + values[1::2, 1::2]) / 4
                values += noise[rng.integers(self.side**2) :][: values.size].reshape(values.shape)
                assets[band] = self._write_band(directory, name, band, (values - OFFSET) / SCALE, "uint16")
            properties = {"platform": "sentinel-2a", "s2:processing_baseline": "05.09", "proj:code": str(self.grid.crs)}
            item = write_item(directory, name, str(day), assets, self.grid, **properties)
            (directory / name / "item.json").write_text(json.dumps(item | {"stac_extensions": STAC_EXTENSIONS}))
        write_catalog(directory)

    def _write_band(self, directory: Path, name: str, key: str, values: np.ndarray, dtype: str) -> dict:
        grid = self.grid.zoom_out(self.side // len(values))
        scaling = {} if key == "scl" else {"scale": SCALE, "offset": OFFSET}
        fields = {
            "raster:bands": [{"nodata": 0, "data_type": dtype, **scaling}],
            "proj:shape": list(grid.shape),
            "proj:transform": grid.transform[:6],
        }
        options = {
            "blocksize": self.block_size if grid == self.grid else min(self.block_size, 512),
            "compress": DEFLATE["compress"],
            "level": DEFLATE["zlevel"],
            "predictor": "yes",
            "overview_resampling": "nearest",
        }
        return write_asset(directory, name, key, values, grid, dtype, fields, driver="COG", nodata=0, **options)


def _generate_smooth_noise(rng: np.random.Generator, side: int, wavelength: int) -> np.ndarray:
    """Return (`side`, `side`) values of unit variance that are correlated over `wavelength` pixels."""
    coarse = rng.standard_normal((side // wavelength + 2,) * 2, np.float32)
    positions = np.arange(side, dtype=np.float32) / wavelength
    indices, weights = positions.astype(int), (positions % 1)[:, None]
    for _ in range(2):
        coarse = (coarse[indices] * (1 - weights) + coarse[indices + 1] * weights).T
    return np.ascontiguousarray(coarse / coarse.std())


def _simulate_clouds(rng: np.random.Generator, side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the SCL classes, the cloud opacity and the illumination. The SCL misses opacities below 0.1."""
    density = _generate_smooth_noise(rng, side, 80) + 0.3 * _generate_smooth_noise(rng, side, 12)
    threshold = np.quantile(density[::8, ::8], 1 - rng.beta(0.9, 2.7))
    opacity = np.clip(density - np.float32(threshold), 0, 0.9)
    shadow = np.roll(opacity, (-15, -10), (0, 1))
    scl = np.select([opacity > 0.1, shadow > 0.1], [CLOUD, SHADOW], VEGETATION)
    return scl, opacity + np.float32(rng.uniform(0, 0.02)), 1 - 0.7 * shadow
