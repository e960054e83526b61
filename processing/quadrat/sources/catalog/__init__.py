"""Scenes in a STAC catalogue, as a source.

`item_search` finds the Items. `band_asset_items` opens those with one asset per band, and `layer` composites them block
by block. `single_file_items` passes those with one multi-band file or point cloud to the file readers.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import shapely
from odc.geo.geom import Geometry

from quadrat.execution.runner import Workspace
from quadrat.raster.source import RasterSource
from quadrat.recipe.catalogs import CatalogSettings
from quadrat.sources.catalog.band_asset_items import open_scenes
from quadrat.sources.catalog.item_search import ItemListing, build_missing_area_error, search_catalog
from quadrat.sources.catalog.single_file_items import find_single_data_asset, open_single_file_items
from quadrat.sources.catalog.source import fit_grid_to_area

if TYPE_CHECKING:
    from quadrat.sources.point_cloud import PointCloud


def open_catalog(
    name: str, settings: CatalogSettings, area: Geometry | None, workspace: Workspace
) -> RasterSource | PointCloud:
    """Open the scenes of `area` in `settings.dates`, which must be absolute. Raise `NoClearScenes` if too cloudy.

    If `area` is None, use the full extent of a static catalogue's Items.
    """
    listing = search_catalog(name, settings, area)
    extent = _compute_extent(name, listing) if area is None else area
    if any(find_single_data_asset(item, settings) for item in listing.items):
        return open_single_file_items(name, settings, listing.items, extent)
    source = open_scenes(name, settings, listing, extent, workspace)
    if area is not None:
        return source
    # Item geometries in degrees are approximate, so use the files' exact bounds.
    return replace(source, native_grid=fit_grid_to_area(source.finest_header.grid, source.extent))


def _compute_extent(name: str, listing: ItemListing) -> Geometry:
    if ids_without_geometry := [item.id for item in listing.items if item.footprint is None or not item.footprint.area]:
        raise build_missing_area_error(name, f"its Item '{ids_without_geometry[0]}' has no geometry")
    return Geometry(shapely.union_all([item.footprint for item in listing.items]), "EPSG:4326")
