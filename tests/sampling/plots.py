"""Plots in pixel coordinates, and reference implementations of rasterization and zonal statistics."""

import geopandas as gpd
import numpy as np
import shapely
from hypothesis import strategies as st
from rasterio.features import rasterize

from quadrat.recipe.reference import ReferenceSettings
from quadrat.recipe.validation_errors import validate_settings
from quadrat.sampling.reference import read_reference
from testkit.rasters import make_grid

GRID = make_grid(40, 50)
seeds = st.integers(0, 10_000)


def convert_to_grid_crs(shapes, grid=GRID):
    """Return `shapes`, given in (column, row) coordinates, as a GeoSeries in the CRS of `grid`."""
    return gpd.GeoSeries(list(shapes), crs=str(grid.crs)).affine_transform(grid.transform.to_shapely())


def make_random_polygons(seed, count=12, grid=GRID):
    """Return overlapping star polygons, some with holes, multipart, subpixel or partly outside `grid`."""
    rng = np.random.default_rng(seed)

    def make_star():
        centre, size = rng.uniform(-5, [grid.width + 5, grid.height + 5]), rng.choice([0.4, 3, 20])
        angles = (np.arange(9) + rng.random(9)) * 2 * np.pi / 9 * rng.choice([-1, 1])
        outline = centre + size * rng.uniform(0.4, 1, (9, 1)) * np.column_stack([np.cos(angles), np.sin(angles)])
        return shapely.Polygon(outline, [centre + (outline - centre) * 0.3] if rng.random() < 0.4 else [])

    return convert_to_grid_crs(
        [make_star() | make_star() if rng.random() < 0.3 else make_star() for _ in range(count)], grid
    )


def rasterize_with_gdal(shape, grid=GRID):
    """Return the mask of pixels whose centers are inside `shape`, or else of those that it touches."""
    for touched in (False, True):
        inside = rasterize([shape], tuple(grid.shape), transform=grid.transform, all_touched=touched).astype(bool)
        if inside.any():
            break
    return inside


REFERENCE_STATISTICS = {
    "min": np.min,
    "mean": np.mean,
    "median": np.median,
    "max": np.max,
    "std": lambda values: values.std(ddof=1) if len(values) > 1 else np.nan,
    "sum": np.sum,
    "count": len,
    "p0": np.min,
    "p10": lambda values: np.percentile(values, 10),
    "p99.5": lambda values: np.percentile(values, 99.5),
    "p100": np.max,
}


def compute_reference_statistics(values, shapes, grid=GRID):
    """Return `REFERENCE_STATISTICS` of `values`, shaped (polygon, band and statistic)."""
    rows = []
    for shape in shapes:
        bands = [band[np.isfinite(band)].astype(float) for band in values[:, rasterize_with_gdal(shape, grid)]]
        rows.append(
            [f(band) if len(band) or f is len else np.nan for band in bands for f in REFERENCE_STATISTICS.values()]
        )
    return np.array(rows)


def make_reference_settings(path, **settings):
    return validate_settings(ReferenceSettings, {"path": path, "label": "class"} | settings)


def save_plots(file, shapes, labels, grid=GRID, **columns):
    gpd.GeoDataFrame({"class": list(labels), **columns}, geometry=convert_to_grid_crs(shapes, grid)).to_file(file)
    return file


def make_reference(directory, shapes, labels, grid=GRID, **settings):
    return read_reference(
        make_reference_settings(save_plots(directory / "plots.gpkg", shapes, labels, grid), **settings)
    )


def get_exclusion_reasons(result):
    return {plot.id: plot.reason for plot in result.excluded_plots}
