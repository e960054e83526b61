"""The source pixels that each row's values depend on through chips."""

from collections.abc import Iterable
from dataclasses import replace

import geopandas as gpd
import numpy as np
import shapely
from odc.geo.geobox import GeoBox

from quadrat.execution.keys import compute_digest
from quadrat.raster.chips import Boxes, ChipGrid, compute_bounding_boxes, create_boxes
from quadrat.raster.grid import to_pixels
from quadrat.raster.layer import Layer
from quadrat.sampling.table import SampleIndex


def add_chip_supports(rows: SampleIndex, layers: Iterable[Layer], shapes: gpd.GeoSeries | None = None) -> SampleIndex:
    """Return `rows` with the `chip_supports` of `layers`, or unchanged if no layer has chips.

    `shapes` has the geometry that each row of a zonal unit measures. Default: its plot's.
    """
    chip_grids = {(layer.grid, chip_grid) for layer in layers for chip_grid in layer.chip_grids}
    if not chip_grids:
        return rows
    boxes = np.array([_compute_supports(rows, shapes, grid, chip_grid) for grid, chip_grid in chip_grids])
    supports = np.hstack([boxes[..., :2].min(axis=0), boxes[..., 2:].max(axis=0)])
    return replace(rows, chip_supports=supports, key=compute_digest(rows.key, supports))


def _compute_supports(rows: SampleIndex, shapes: gpd.GeoSeries | None, grid: GeoBox, chip_grid: ChipGrid) -> Boxes:
    """Return the supports in pixels of `rows.grid`. Only a zonal unit reads layers on another `grid`."""
    if rows.pixel is not None and shapes is None:
        return chip_grid.compute_supports(create_boxes(rows.pixel[:, 0], rows.pixel[:, 1], 1, 1))
    shapes = rows.plots.geometry.iloc[rows.plot] if shapes is None else shapes
    supports = chip_grid.compute_supports(_locate_geometries(shapes, grid))
    if grid == rows.grid:
        return supports
    outlines = gpd.GeoSeries(shapely.box(*supports[:, [1, 0, 3, 2]].T), crs=grid.crs.proj)
    return _locate_geometries(outlines.affine_transform(grid.transform.to_shapely()), rows.grid)


def _locate_geometries(geometries: gpd.GeoSeries, grid: GeoBox) -> Boxes:
    return compute_bounding_boxes(shapely.bounds(to_pixels(geometries.to_crs(grid.crs.proj).to_numpy(), grid)))
