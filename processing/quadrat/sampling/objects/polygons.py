"""The polygons to classify, with their attribute columns."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from odc.geo.geom import Geometry

from quadrat.core.errors import ReferenceDataError
from quadrat.execution.keys import compute_digest
from quadrat.raster.longitudes import align_geometries
from quadrat.recipe.reference import ReferenceSettings
from quadrat.sampling.geopackage import MAX_GEOPACKAGE_COLUMNS
from quadrat.sampling.reference import Reference, read_features
from quadrat.sampling.reference.columns import convert_to_text
from quadrat.sampling.reference.geometries import buffer_geometries, compute_geometry_key, repair_geometries
from quadrat.sampling.reference.plots import build_plot_geometries, read_ids

MAX_PREDICTION_COLUMNS = 3


@dataclass(frozen=True, eq=False)
class PolygonObjects:
    name: str
    """The file, for messages."""
    attributes: pd.DataFrame
    """The columns to publish, indexed from 0."""
    outlines: gpd.GeoSeries
    """Valid geometries in the file's CRS. None where an object has none."""
    are_all_plots: bool
    buffer_metres: float = 0
    """The inward buffer to apply to `outlines` before they are measured."""
    weighting: str = "centre"

    @cached_property
    def key(self) -> str:
        row_hashes = pd.util.hash_pandas_object(self.attributes.astype(str)).to_numpy()
        return compute_digest(
            list(self.attributes.columns),
            row_hashes,
            compute_geometry_key(self.outlines),
            self.buffer_metres,
            self.weighting,
        )

    @cached_property
    def extent(self) -> Geometry:
        """The bounding box of the outlines."""
        crs = self.outlines.crs
        corners = shapely.multipoints(self.outlines.bounds.dropna().to_numpy().reshape(-1, 2))
        box = (align_geometries(corners, 0.0) if crs.is_geographic else corners).envelope
        return Geometry(box if box.area else box.buffer(1e-6), crs)


def read_polygon_objects(settings: ReferenceSettings) -> PolygonObjects:
    """Read `objects.path`."""
    name = settings.display_name
    features = read_features(settings, prefer_polygons=True)
    if "pixel_size" in features.attrs:
        raise ReferenceDataError(f"objects.path: {name} is a raster. Polygonize it, or use objects.segment.")
    outlines = repair_geometries(features.geometry).reset_index(drop=True)
    outlines = outlines.where(~outlines.is_empty, None)
    if not (shapely.get_dimensions(outlines.to_numpy()) == 2).any():
        raise ReferenceDataError(f"objects.path: {name} holds no polygon. Give a file of parcels, stands or crowns.")
    attributes = _extract_attributes(features, name).reset_index(drop=True)
    return PolygonObjects(name, attributes, outlines, False, settings.buffer, settings.weighting)


def read_reference_objects(settings: ReferenceSettings, reference: Reference) -> PolygonObjects:
    """Return the plots of `reference`, which was read with `settings`, and the file's features that have no label."""
    features = read_features(settings)
    ids = read_ids(features, settings).to_numpy()
    attributes = _extract_attributes(features, reference.name).set_axis(ids)
    is_unlabeled = pd.Index(ids).isin([plot.id for plot in reference.excluded_plots if plot.is_unlabeled])
    objects = reference.features[["id", "label", "geometry"]]
    if is_unlabeled.any():
        shapes = build_plot_geometries(features, settings)[0][is_unlabeled].values
        objects = pd.concat([objects, gpd.GeoDataFrame({"id": ids[is_unlabeled]}, geometry=shapes)])
        # The file's order, and then the plots of a validation file.
        file_indices = pd.Index(ids).get_indexer(objects["id"])
        objects = objects.iloc[np.argsort(np.where(file_indices < 0, len(ids), file_indices), kind="stable")]
    objects = objects.reset_index(drop=True)
    attributes = attributes.reindex(objects["id"]).reset_index(drop=True)
    duplicates = [
        column
        for column in attributes.columns
        if column in ("id", "label") and convert_to_text(attributes[column]).equals(convert_to_text(objects[column]))
    ]
    attributes = rename_colliding_columns(attributes.drop(columns=duplicates), ("id", "label"))
    attributes = pd.concat([objects[["id", "label"]], attributes], axis=1)
    return PolygonObjects(reference.name, attributes, objects.geometry, not is_unlabeled.any(), 0, settings.weighting)


def shrink_outlines(outlines: gpd.GeoSeries, buffer_metres: float) -> gpd.GeoSeries:
    """Buffer `outlines` inward. An outline that would vanish is returned unchanged."""
    shrunk = buffer_geometries(outlines, np.full(len(outlines), -buffer_metres))
    return shrunk.where(~shrunk.is_empty, outlines)


def rename_colliding_columns(attributes: pd.DataFrame, reserved_names: Collection[str]) -> pd.DataFrame:
    """Prefix `input_` to each column whose name is reserved or repeated, ignoring case as a GeoPackage does."""
    used_names, names = {name.lower() for name in reserved_names}, []
    for name in map(str, attributes.columns):
        while name.lower() in used_names:
            name = f"input_{name}"
        used_names.add(name.lower())
        names.append(name)
    return attributes.set_axis(names, axis=1)


def _extract_attributes(features: gpd.GeoDataFrame, name: str) -> pd.DataFrame:
    attributes = pd.DataFrame(features.drop(columns="geometry"))
    if attributes.shape[1] > (max_count := MAX_GEOPACKAGE_COLUMNS - MAX_PREDICTION_COLUMNS - 2):
        raise ReferenceDataError(
            f"{name} has {attributes.shape[1]:,} columns, and polygons.gpkg can copy {max_count:,}. Remove some."
        )
    attributes.attrs = {}
    return attributes
