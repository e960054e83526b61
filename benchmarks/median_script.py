"""The peer of stac_median.py: a cloud-masked Sentinel-2 median with odc-stac, xarray and Dask, written as a COG.

Usage: python benchmarks/median_script.py ITEMS.json TARGET.tif CRS WEST,SOUTH,EAST,NORTH BAND...
"""

import sys

import numpy as np
import odc.stac
import pystac
from odc.geo.geobox import GeoBox

MASKED_CLASSES = [0, 1, 3, 8, 9, 10]


def main(items_path, target_path, crs, bounds, *bands):
    odc.stac.configure_rio(cloud_defaults=True)
    grid = GeoBox.from_bbox(tuple(map(float, bounds.split(","))), crs, resolution=10)
    items = pystac.ItemCollection.from_file(items_path)
    scenes = odc.stac.load(items, [*bands, "scl"], geobox=grid, groupby="solar_day", chunks={"x": 1024, "y": 1024})
    values = scenes[list(bands)].to_dataarray("band")
    clear = values.astype("float32").where((values > 0) & ~scenes.scl.isin(MASKED_CLASSES))
    # Dask computes this quantile faster than `median`, which calls numpy.nanmedian.
    median = (clear.chunk(time=-1).quantile(0.5, "time") * 0.0001 - 0.1).astype("float32").compute()
    median.odc.write_cog(target_path, nodata=np.nan, zlevel=1, num_threads="all_cpus")


if __name__ == "__main__":
    main(*sys.argv[1:])
