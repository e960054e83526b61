"""A cloud-masked Sentinel-2 median from STAC Items to a COG: `quadrat features` beside median_script.py."""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import rasterio
from odc.geo.geobox import GeoBox

from benchmarks import median_script
from benchmarks.commands import Usage, create_temp_directory, measure_command, run_quadrat
from benchmarks.farmland import Farmland
from benchmarks.harness import Comparison, scale_side
from benchmarks.slow_s3 import upload_input
from testkit.scenes import rebase_asset_hrefs

SIDE, DATE_COUNT = scale_side(2048) // 2 * 2, 30
BANDS_10M = ("blue", "green", "red", "nir")
SMALL_BLOCKS = Farmland(SIDE, DATE_COUNT, 512, BANDS_10M)
LARGE_BLOCKS = Farmland(SIDE, DATE_COUNT, 1024)
TARGET_RATIO = 3


def run() -> Iterator[Comparison]:
    # The first commands compile the kernels and both sides' bytecode.
    compare_medians("warm-up", Farmland(256, 3), LARGE_BLOCKS.bands)
    yield compare_medians("4 bands, 512 px blocks", SMALL_BLOCKS, BANDS_10M)
    yield compare_medians("4 bands, 1,024 px blocks", LARGE_BLOCKS, BANDS_10M)
    yield compare_medians("10 bands of 10 and 20 m, 1,024 px blocks", LARGE_BLOCKS, LARGE_BLOCKS.bands)
    if "QUADRAT_TEST_S3" in os.environ:
        yield compare_medians("4 bands, 512 px blocks, from S3", SMALL_BLOCKS, BANDS_10M, is_on_s3=True)


def compare_medians(case: str, farmland: Farmland, bands: tuple[str, ...], *, is_on_s3: bool = False) -> Comparison:
    catalog, grid = farmland.get_catalog(), farmland.grid
    with create_temp_directory() as directory:
        items = write_item_collection(catalog, upload_input(catalog) if is_on_s3 else str(catalog), directory)
        ours = export_median(items, grid, bands, directory)
        peer = run_median_script(items, grid, bands, directory)
        with rasterio.open(directory / "ours.tif") as actual, rasterio.open(directory / "peer.tif") as expected:
            assert (actual.transform, actual.crs) == (expected.transform, expected.crs)
            np.testing.assert_allclose(actual.read(), expected.read(), rtol=0, atol=1e-6)
    return Comparison(
        f"median of {farmland.date_count} dates from STAC, {farmland.side:,}² px, {case}",
        "odc-stac, xarray and Dask",
        peer.seconds,
        ours.seconds,
        TARGET_RATIO,
        f"equal within 1e-6; processor time {peer.cpu_seconds:.1f} s against {ours.cpu_seconds:.1f} s; "
        f"peak memory {peer.peak_gigabytes:.1f} GB against {ours.peak_gigabytes:.1f} GB",
    )


def write_item_collection(catalog: Path, base_href: str, directory: Path) -> Path:
    """Write the Items of `catalog` as a search result, with their assets under `base_href`."""
    items = [
        rebase_asset_hrefs(json.loads(file.read_text()), base_href) for file in sorted(catalog.glob("*/item.json"))
    ]
    (directory / "items.json").write_text(json.dumps({"type": "FeatureCollection", "features": items}))
    return directory / "items.json"


def format_area(grid: GeoBox) -> dict:
    return dict(zip(("west", "south", "east", "north"), grid.boundingbox, strict=True)) | {"crs": str(grid.crs)}


def export_median(items: Path, grid: GeoBox, bands: tuple[str, ...], directory: Path) -> Usage:
    """Write `ours.tif`. There is no cloud buffer, since the script has none."""
    recipe = {"sources": {"s2": {"catalog": items, "bands": bands, "cloud_buffer": 0}}, "area": format_area(grid)}
    return run_quadrat(directory, "features", recipe, "s2", "--to", directory / "ours.tif")


def run_median_script(items: Path, grid: GeoBox, bands: tuple[str, ...], directory: Path) -> Usage:
    """Write `peer.tif`."""
    arguments = items, directory / "peer.tif", grid.crs, ",".join(map(str, grid.boundingbox)), *bands
    # GDAL ignores AWS_ENDPOINT_URL, and would default to Amazon's endpoint.
    endpoint = urlsplit(os.environ.get("QUADRAT_TEST_S3", "")).netloc
    environment = {"AWS_S3_ENDPOINT": endpoint, "AWS_HTTPS": "NO", "AWS_VIRTUAL_HOSTING": "FALSE"}
    return measure_command(sys.executable, median_script.__file__, *arguments, env=environment)
