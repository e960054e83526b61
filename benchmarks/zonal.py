"""Polygon statistics beside exactextract, one thread each, on arrays in memory."""

import geopandas as gpd
import numpy as np
import shapely
import xarray as xr
from affine import Affine
from exactextract import exact_extract
from exactextract.raster import NumPyRasterSource
from odc.geo.geobox import GeoBox
from odc.geo.xr import xr_coords
from scipy.ndimage import uniform_filter

import quadrat
from benchmarks.harness import Comparison, time_calls

STATISTICS = ["min", "mean", "median", "max", "std"]
PEER_STATISTICS = ["min", "mean", "median", "max", "stdev"]
BANDS = 5
CASES = ((984, 2500, "float32"), (984, 2500, "uint16"), (100, 500, "uint16"), (20_000, 2500, "float32"))
"""Polygons, the scene's width in pixels, and its type. The peer's median is quicker where values repeat."""


def make_scene(size: int, dtype: str = "float32") -> xr.DataArray:
    noise = np.random.default_rng(0).random((BANDS, size, size), np.float32)
    grid = GeoBox((size, size), Affine(10, 0, 500_000, 0, -10, 5_800_000), "EPSG:32633")
    values = (uniform_filter(noise, (1, 3, 3)) * 1000).astype(dtype)
    return xr.DataArray(values, xr_coords(grid), dims=("band", "y", "x"))


def make_parcels(cube: xr.DataArray, count: int) -> gpd.GeoDataFrame:
    """Return `count` Voronoi polygons that cover the scene, as those of a land-cover map do."""
    extent = cube.odc.geobox.extent.geom
    seeds = np.random.default_rng(1).uniform(extent.bounds[:2], extent.bounds[2:], (count, 2))
    cells = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(seeds), extend_to=extent))
    return gpd.GeoDataFrame(geometry=shapely.intersection(cells, extent).tolist(), crs=str(cube.odc.crs))


def compare_case(count: int, size: int, dtype: str) -> Comparison:
    cube = make_scene(size, dtype)
    polygons = make_parcels(cube, count)
    bands = [
        NumPyRasterSource(band, *cube.odc.geobox.boundingbox, name=f"b{index}")
        for index, band in enumerate(cube.data, 1)
    ]
    ours = time_calls(lambda: quadrat.zonal_stats(cube, polygons, STATISTICS, workers=1))
    peer = time_calls(lambda: exact_extract(bands, polygons, PEER_STATISTICS, output="pandas"), repeats=2)
    # The peer weights by coverage, so that is the setting in which the answers must agree.
    weighted = quadrat.zonal_stats(cube, polygons, ["mean", "std"], weighting="coverage")
    theirs = peer.result[[name.replace(".std", ".stdev").replace(".", "_") for name in weighted]]
    difference = np.abs(weighted.to_numpy() / theirs.to_numpy() - 1).max()
    assert difference < 1e-5, difference
    return Comparison(
        work=f"5 statistics with median, {count:,} polygons, {BANDS} {dtype} bands, {size}² px",
        peer="exactextract",
        peer_seconds=peer.best,
        our_seconds=ours.best,
        target=8,
        agreement=f"weighted by coverage, mean and std within {difference:.0e} of each other, relatively",
        first_call_seconds=ours.first,
    )


def run() -> list[Comparison]:
    return [compare_case(*case) for case in CASES]
