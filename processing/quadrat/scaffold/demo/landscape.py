"""The demo's true land cover, surface reflectance and reference plots."""

from itertools import islice

import geopandas as gpd
import numpy as np
from affine import Affine
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox
from scipy import ndimage

GRID = GeoBox((600, 840), Affine(2, 0, 600_000, 0, -2, 5_830_020), "EPSG:32633")
BANDS = ("blue", "green", "red", "nir", "swir16")
WATER, SAND, REEDS, SEDGES, MEADOW, ARABLE, OLD_FOREST, YOUNG_FOREST = range(8)
COVER_CLASSES = {
    # Label: reflectance in BANDS, the grain of its canopy in pixels, and the strength of that grain.
    "Water": ((0.060, 0.058, 0.032, 0.022, 0.010), 6.0, 0.04),
    "Sand": ((0.130, 0.180, 0.215, 0.290, 0.360), 2.0, 0.06),
    "Reeds": ((0.040, 0.078, 0.056, 0.330, 0.160), 3.0, 0.13),
    "Sedges": ((0.040, 0.078, 0.056, 0.330, 0.160), 0.4, 0.13),
    "Meadow": ((0.046, 0.098, 0.066, 0.400, 0.210), 5.0, 0.05),
    "Arable": ((0.080, 0.120, 0.130, 0.300, 0.290), 8.0, 0.04),
    "Old forest": ((0.022, 0.048, 0.028, 0.290, 0.120), 2.4, 0.22),
    "Young forest": ((0.022, 0.048, 0.028, 0.290, 0.120), 0.6, 0.22),
}
PLOTS_PER_CLASS = 24
PLOT_RADIUS = 7
CoverMap = NDArray[np.uint8]


def generate_cover_map() -> CoverMap:
    """Generate a meandering river in a marsh, with meadows, fields to the south and forest to the north."""
    rng = np.random.default_rng(7)
    row, col = np.indices(GRID.shape)
    course = 300 + 62 * np.sin(col / 66) + 30 * np.sin(col / 151 + 1) - 0.1 * (col - 420)
    river_distance = ndimage.distance_transform_edt(np.abs(row - course) > 2)
    height = river_distance + 17 * _generate_smooth_noise(rng, 22) + 4 * _generate_smooth_noise(rng, 5)
    north = row < course

    cover = np.full(GRID.shape, MEADOW, np.uint8)
    parcel = ((col + 0.22 * row) // 58 * 7 + (row - 0.22 * col + 400) // 84).astype(int)
    cover[~north & (height > 118) & (rng.random(400)[parcel] < 0.62)] = ARABLE
    wooded = (north & (height > 112)) | ((height > 150) & (_generate_smooth_noise(rng, 30) > 1.25))
    cover[wooded] = np.where(_generate_smooth_noise(rng, 42) > 0.35, YOUNG_FOREST, OLD_FOREST)[wooded]
    cover[height < 72] = np.where(height + 26 * _generate_smooth_noise(rng, 24) < 42, REEDS, SEDGES)[height < 72]
    cover[(river_distance < 27) & (_generate_smooth_noise(rng, 20) > 0.55)] = SAND
    cover[
        (river_distance < 10 + _generate_smooth_noise(rng, 12))
        | ((river_distance > 34) & (height < 66) & (_generate_smooth_noise(rng, 16) > 1.75))
    ] = WATER
    return cover


def compute_clearing_mask(cover: CoverMap) -> NDArray[np.bool_]:
    """Return the mask of the forest that is felled before the second year."""
    row, col = np.indices(GRID.shape)
    return (np.abs(row - 70 - 0.15 * (col - 330)) < 36) & (np.abs(col - 330) < 62) & (cover >= OLD_FOREST)


def simulate_reflectance(cover: CoverMap, year: int) -> NDArray[np.float32]:
    """Return the reflectance in BANDS. Canopy texture is the same every `year`, while vigour varies."""
    canopy_rng, season_rng = np.random.default_rng(11), np.random.default_rng(year)
    reflectance = np.zeros((len(BANDS), *GRID.shape), np.float32)
    for index, (spectrum, grain, strength) in enumerate(COVER_CLASSES.values()):
        brightness = np.exp(strength * _generate_smooth_noise(canopy_rng, grain))[cover == index]
        reflectance[:, cover == index] = np.outer(spectrum, brightness)
    vigour = 0.05 * _generate_smooth_noise(canopy_rng, 14) + 0.015 * _generate_smooth_noise(season_rng, 20)
    return reflectance * np.exp(np.multiply.outer([-0.6, -0.3, -1.0, 0.7, -0.4], vigour)).astype(np.float32)


def generate_plots(cover: CoverMap) -> gpd.GeoDataFrame:
    """Generate well-separated circular plots in the interior of each class."""
    rng = np.random.default_rng(3)
    is_available = np.zeros(GRID.shape, bool)
    is_available[10:-10, 10:-10] = True
    plots = []
    for index, label in enumerate(COVER_CLASSES):
        inside = np.argwhere(ndimage.distance_transform_edt(cover == index) > PLOT_RADIUS / 2 + 1)
        available_centres = (centre for centre in rng.permutation(inside) if is_available[*centre])
        for row, col in islice(available_centres, PLOTS_PER_CLASS):
            is_available[max(row - 18, 0) : row + 19, max(col - 18, 0) : col + 19] = False
            plots.append((label, *(GRID.transform * (col + 0.5, row + 0.5))))
    labels, x, y = zip(*plots, strict=True)
    circles = gpd.points_from_xy(x, y, crs=str(GRID.crs)).buffer(PLOT_RADIUS)
    return gpd.GeoDataFrame(
        {"plot": [f"P{plot_index + 1:03}" for plot_index in range(len(plots))], "cover": labels}, geometry=circles
    )


def _generate_smooth_noise(rng: np.random.Generator, grain: float) -> NDArray[np.float64]:
    """Generate Gaussian-filtered noise with mean 0 and standard deviation 1."""
    spectrum = ndimage.fourier_gaussian(np.fft.rfft2(rng.standard_normal(GRID.shape)), grain, n=GRID.width)
    noise = np.fft.irfft2(spectrum, GRID.shape)
    return (noise - noise.mean()) / noise.std()
