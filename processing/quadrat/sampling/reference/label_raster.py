"""A raster of class codes, as one polygon for each connected region of equal value."""

import math
from collections.abc import Collection
from itertools import pairwise

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio.features
import scipy
import shapely

from quadrat.core.errors import LimitError, ReferenceDataError
from quadrat.core.formatting import format_count
from quadrat.core.limits import MAX_CLASSES, MAX_LABEL_RASTER_PIXELS, MAX_LABEL_RASTER_RUNS
from quadrat.recipe.reference import RASTER_VALUE_COLUMN
from quadrat.sources.files.header import read_header
from quadrat.sources.files.paths import find_files
from quadrat.sources.gdal import read_raster
from quadrat.storage.redaction import redact_url

FILL_VALUES = (0, 255, 65535, -1, -9999, -32768)
"""Values that often mark unlabelled pixels without being declared as nodata."""
BLOCKS_PER_SIDE = 4
MIN_BLOCK_PIXELS = 10


def read_label_raster(location: str) -> gpd.GeoDataFrame:
    """Return the 8-connected regions, numbered from 1. `attrs["fill_values"]` lists the codes that may be nodata."""
    name, href = redact_url(location), find_files([location])[0]
    header = read_header(href)
    if len(header.bands) != 1:
        raise ReferenceDataError(f"{name} is a raster of {len(header.bands)} bands. A label raster has one, of codes.")
    if (pixel_count := header.pixels.shape[0] * header.pixels.shape[1]) > MAX_LABEL_RASTER_PIXELS:
        raise LimitError(
            f"{name} has {pixel_count:,} pixels; the limit for a label raster is {MAX_LABEL_RASTER_PIXELS:,}."
        )

    values, valid_mask = read_raster(href, lambda dataset: (dataset.read(1), dataset.read_masks(1) > 0))
    valid_mask &= np.isfinite(values)
    codes = np.sort(pd.unique(values[valid_mask]))
    if len(codes) > MAX_CLASSES + 1 or (codes % 1 != 0).any():
        raise ReferenceDataError(
            f"{name} is a raster of a quantity ({len(codes):,} values from {codes[0]:g} to {codes[-1]:g}). "
            f"A label raster has at most {MAX_CLASSES} integer class codes."
        )
    code_indices = np.zeros(values.shape, np.uint8)
    for row, row_values in enumerate(values):
        code_indices[row] = np.where(valid_mask[row], np.searchsorted(codes, row_values) + 1, 0)
    if (run_count := np.count_nonzero(code_indices[:, 1:] != code_indices[:, :-1])) > MAX_LABEL_RASTER_RUNS:
        raise LimitError(
            f"{name} changes value {run_count:,} times along its rows; the limit is {MAX_LABEL_RASTER_RUNS:,}. Clip it."
        )
    regions = list(rasterio.features.shapes(code_indices, valid_mask, connectivity=8, transform=header.transform))
    # The outline of diagonal neighbours touches itself, which is invalid as one ring.
    polygons = shapely.make_valid([shapely.geometry.shape(outline) for outline, _ in regions], method="structure")
    region_codes = codes[[int(index) - 1 for _, index in regions]].astype(np.int64)
    features = gpd.GeoDataFrame(
        {RASTER_VALUE_COLUMN: region_codes},
        index=pd.RangeIndex(1, len(regions) + 1),
        geometry=polygons,
        crs=header.crs and header.crs.proj,
    )
    features.attrs["pixel_size"] = math.sqrt(abs(header.transform.determinant))
    features.attrs["fill_values"] = [str(code) for code in FILL_VALUES if code in codes.tolist() and valid_mask.all()]
    return features


def validate_fill_values(features: gpd.GeoDataFrame, declared_labels: Collection[str], name: str) -> None:
    for value in features.attrs.get("fill_values", ()):
        if value not in declared_labels:
            raise ReferenceDataError(
                f"The label raster {name} has no nodata pixels, so its value {value} may be a class or unlabelled. "
                f"Set classes: {{{value}: drop}}, or give it a name such as classes: {{{value}: Water}}."
            )


def split_large_regions(features: gpd.GeoDataFrame, dropped_labels: Collection[str]) -> gpd.GeoDataFrame:
    """Cut each region that spans over half of the labelled extent into spatial blocks, indexed `<region>-<block>`.

    In a wall-to-wall map the dominant class is one region, which could only ever train or only ever test.
    """
    west, south, east, north = features.total_bounds
    pixel_size = features.attrs["pixel_size"]
    extent_pixels = round(max(east - west, north - south) / pixel_size)
    block_size = max(math.ceil(extent_pixels / BLOCKS_PER_SIDE), MIN_BLOCK_PIXELS) * pixel_size
    bounds = features.bounds.to_numpy()
    is_large = (bounds[:, 2:] - bounds[:, :2]).max(axis=1) > 2 * block_size
    is_large &= ~features[RASTER_VALUE_COLUMN].astype(str).isin(dropped_labels).to_numpy()
    if not is_large.any():
        return features
    edges = np.arange(BLOCKS_PER_SIDE + 1) * block_size
    blocks = [
        shapely.box(left, bottom, right, top)
        for top, bottom in pairwise(north - edges)
        for left, right in pairwise(west + edges)
    ]
    regions = features[is_large]
    pieces = regions.loc[regions.index.repeat(len(blocks))].copy()
    pieces.index = [f"{index}-{block_id}" for index in regions.index for block_id in range(1, len(blocks) + 1)]
    pieces.geometry = shapely.intersection(pieces.geometry.to_numpy(), np.tile(blocks, len(regions)))
    pieces = pieces[shapely.area(pieces.geometry.to_numpy()) > pixel_size**2 / 100].set_crs(features.crs)
    result = pd.concat([features[~is_large].rename(index=str), pieces])
    result.attrs = features.attrs | {
        "notes": [
            f"The label raster has {format_count(len(regions), 'large region')}, "
            f"validated as {len(pieces)} spatial blocks."
        ]
    }
    return result


def merge_regions(features: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Merge the regions of one value that tile borders separate, so that each stays on one side of a split."""
    values, shapes = features[RASTER_VALUE_COLUMN].to_numpy(), features.geometry.to_numpy()
    # Tiles' edges agree only to within rounding.
    tolerance = 1e-3 * np.sqrt(shapely.area(shapes).min())
    pairs = shapely.STRtree(shapes).query(shapes, "dwithin", tolerance)
    pairs = pairs[:, values[pairs[0]] == values[pairs[1]]]
    adjacency = scipy.sparse.coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(len(shapes),) * 2)
    _, regions = scipy.sparse.csgraph.connected_components(adjacency)
    merged = features[~pd.Series(regions).duplicated().to_numpy()].copy()
    merged.geometry = [shapely.union_all(part) for _, part in pd.Series(shapes).groupby(regions, sort=False)]
    return merged.set_crs(features.crs, allow_override=True)
