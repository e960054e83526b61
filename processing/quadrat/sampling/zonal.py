"""Tables of statistics per polygon."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
from odc.geo.geobox import GeoBox

from quadrat.core.errors import RecipeError, ReferenceDataError
from quadrat.core.limits import MAX_CLASSES
from quadrat.execution.keys import compute_digest
from quadrat.execution.process import use_process_settings
from quadrat.execution.runner import Runner, ThreadRunner, Workspace
from quadrat.raster.layer import Layer
from quadrat.recipe.reference import DEFAULT_STATISTICS, ZonalSettings
from quadrat.recipe.validation_errors import validate_settings
from quadrat.sampling.batch_statistics import PlotBatch, compute_batch_statistics, find_classes, make_batches
from quadrat.sampling.pixel_spans import Integers, PixelSpans, split_into_batches
from quadrat.sampling.rasterize import rasterize
from quadrat.sampling.reading import MAX_JOBS, count_bands, split_by_layer
from quadrat.sampling.reference import read_features
from quadrat.sampling.reference.geometries import compute_geometry_key, repair_geometries
from quadrat.sampling.summary import StatisticSpec
from quadrat.sampling.table import FeatureColumn

if TYPE_CHECKING:
    from quadrat.raster.arrays import Raster


class Zones(NamedTuple):
    """The regions to measure."""

    key: str
    zone_count: int
    get_spans: Callable[[GeoBox], PixelSpans]
    """Returns their pixels on a layer's grid, ordered by zone."""


class LayerStatistics(NamedTuple):
    """One layer's statistics, as arrays that can be stored."""

    band: np.ndarray
    statistic: np.ndarray
    values: np.ndarray
    """Shaped (column, polygon), with each column's `band` and `statistic` above."""
    pixels: np.ndarray
    """Each polygon's pixel count on the grid."""
    usable: np.ndarray
    """Each polygon's count of finite pixels, in the band that has the most."""

    def take_zones(self, indices: Integers) -> LayerStatistics:
        return self._replace(values=self.values[:, indices], pixels=self.pixels[indices], usable=self.usable[indices])

    def build_columns(self, layer: Layer) -> list[FeatureColumn]:
        bands = [layer.bands[band] for band in self.band]
        return [
            FeatureColumn(layer.name, band.name, str(name), band.family)
            for band, name in zip(bands, self.statistic, strict=True)
        ]


@use_process_settings()
def zonal_stats(
    cube: Raster,
    polygons: gpd.GeoDataFrame | gpd.GeoSeries | str | os.PathLike[str],
    statistics: str | Sequence[str] = DEFAULT_STATISTICS,
    *,
    weighting: str = "centre",
    workers: int | None = None,
) -> pd.DataFrame:
    """Compute statistics of every band of `cube` in every polygon.

    Args:
        cube: A georeferenced xarray raster.
        polygons: Geometries in any CRS, or the path of a vector file. They may overlap.
        statistics: Any of min, mean, median, max, std (divided by n - 1), sum, count, clear_share, a percentile such as
            p90, `share_3` for the fraction of pixels with the value 3, and `shares` for that of every value.
        weighting: With "centre", a polygon gets the pixels whose centres it contains, or else those that it touches.
            With "coverage", each pixel is weighted by the fraction of it inside the polygon.
        workers: The number of threads. Default: one for each core.

    Returns:
        Columns `<band>.<statistic>` in the bands' units, with the index and order of `polygons`. For a polygon without
        pixels, count is 0 and the other statistics are NaN.

    Example:
        >>> band = cube.isel(band=0).to_dataset(name="red")
        >>> list(quadrat.zonal_stats(band, "plots.gpkg", ["mean", "p90"]))
        ['red.mean', 'red.p90']
    """
    from quadrat.raster.arrays import convert_xarray_to_layer

    settings = validate_settings(ZonalSettings, {"statistics": statistics, "weighting": weighting})
    layer, shapes = convert_xarray_to_layer(cube), _load_geometries(polygons)
    spans = rasterize(repair_geometries(shapes), layer.grid, settings.weighting).spans
    [result] = compute_span_statistics(spans, len(shapes), [layer], None, settings, ThreadRunner(workers))
    _validate_has_class_band([result], settings)
    names = [f"{column.band}.{column.statistic}" for column in result.build_columns(layer)]
    return pd.DataFrame(result.values.T, shapes.index, names)


def build_polygon_table(
    geometries: gpd.GeoSeries,
    layers: Sequence[Layer],
    masks: Mapping[str, Layer],
    statistics: Sequence[str],
    workspace: Workspace,
    weighting: str = "centre",
) -> pd.DataFrame:
    """Return columns `<layer>.<band>.<statistic>`, indexed like `geometries`. Each layer is read on its native grid."""
    results = compute_layer_statistics(repair_geometries(geometries), layers, masks, statistics, workspace, weighting)
    names = [
        column.name for layer, result in zip(layers, results, strict=True) for column in result.build_columns(layer)
    ]
    return pd.DataFrame(np.concatenate([result.values for result in results]).T, geometries.index, names)


def compute_layer_statistics(
    shapes: gpd.GeoSeries,
    layers: Sequence[Layer],
    masks: Mapping[str, Layer],
    statistics: Sequence[str],
    workspace: Workspace,
    weighting: str,
) -> list[LayerStatistics]:
    """Return each layer's statistics in the valid geometries `shapes`, cached in the workspace's store."""

    settings = validate_settings(ZonalSettings, {"statistics": statistics, "weighting": weighting})
    zones = Zones(
        compute_geometry_key(shapes), len(shapes), lambda grid: rasterize(shapes, grid, settings.weighting).spans
    )
    return compute_zone_statistics(zones, layers, masks, settings, workspace)


def compute_zone_statistics(
    zones: Zones, layers: Sequence[Layer], masks: Mapping[str, Layer], settings: ZonalSettings, workspace: Workspace
) -> list[LayerStatistics]:
    """Return each layer's statistics in `zones`, cached in the workspace's store."""
    mask_keys = {name: mask.key for name, mask in masks.items()}
    paths = {
        layer: f"samples/{compute_digest(layer.key, mask_keys.get(layer.name), zones.key, settings)}.npz"
        for layer in layers
    }
    results: dict[Layer, LayerStatistics] = {}
    uncached_groups: dict[str, list[Layer]] = {}
    for layer in layers:
        try:
            results[layer] = LayerStatistics(**workspace.store.read_arrays(paths[layer]))
        except FileNotFoundError:
            uncached_groups.setdefault(compute_digest(layer.grid, mask_keys.get(layer.name)), []).append(layer)
    for group in uncached_groups.values():
        spans, mask = zones.get_spans(group[0].grid), masks.get(group[0].name)
        computed = compute_span_statistics(spans, zones.zone_count, group, mask, settings, workspace.runner)
        for layer, result in zip(group, computed, strict=True):
            workspace.store.write_arrays(paths[layer], result._asdict())
            results[layer] = result
    _validate_has_class_band(list(results.values()), settings)
    return [results[layer] for layer in layers]


def _load_geometries(polygons: object) -> gpd.GeoSeries:
    if isinstance(polygons, str | os.PathLike):
        return read_features(os.fspath(polygons), prefer_polygons=True).geometry
    if not isinstance(polygons, gpd.GeoDataFrame | gpd.GeoSeries):
        raise ReferenceDataError(f"Expected a GeoDataFrame, a GeoSeries or a path, but got {type(polygons).__name__}.")
    if isinstance(polygons, gpd.GeoDataFrame) and polygons.active_geometry_name not in polygons:
        raise ReferenceDataError("The GeoDataFrame has no geometry column. Name one with .set_geometry().")
    if polygons.crs is None:
        raise ReferenceDataError("The polygons have no CRS. Set it with .set_crs().")
    return polygons.geometry


def compute_span_statistics(
    spans: PixelSpans,
    zone_count: int,
    layers: Sequence[Layer],
    mask: Layer | None,
    settings: ZonalSettings,
    runner: Runner,
) -> list[LayerStatistics]:
    """Compute the statistics of `layers`, which share `mask` and the grid of `spans`."""
    pixels = spans.count_pixels_per_plot(zone_count)
    batches = make_batches(spans, zone_count, count_bands(layers))
    band_statistics = _expand_statistic_names(
        layers, mask, settings.statistics, split_into_batches(batches, MAX_JOBS), runner
    )
    names = tuple(dict.fromkeys(["count", *(name for layer_table in band_statistics for name in layer_table)]))
    spec = StatisticSpec(names, settings.weighting == "coverage")

    table = np.full((len(band_statistics), len(names), zone_count), np.nan)
    table[:, 0] = 0
    for batch, statistics in compute_batch_statistics(layers, mask, spec, batches, runner):
        table[:, :, batch.plots] = statistics

    results = []
    for layer_table, bands in zip(
        split_by_layer(table, layers), split_by_layer(np.arange(len(band_statistics)), layers), strict=True
    ):
        band = np.repeat(np.arange(len(bands)), [len(band_statistics[band]) for band in bands])
        statistic = np.array([name for band in bands for name in band_statistics[band]], str)
        values = layer_table[band, pd.Index(names).get_indexer(statistic)]
        results.append(LayerStatistics(band, statistic, values, pixels, layer_table[:, 0].max(axis=0)))
    return results


def _expand_statistic_names(
    layers: Sequence[Layer], mask: Layer | None, names: Sequence[str], jobs: list[list[PlotBatch]], runner: Runner
) -> list[list[str]]:
    """Return `names` for each band, with `shares` expanded to `share_<value>` for bands of class codes."""
    values_by_job = runner.map("Find classes", partial(find_classes, layers, mask), jobs if "shares" in names else [])
    band_statistics = []
    for band in range(count_bands(layers)):
        values = np.unique(np.concatenate([[], *(job[band] for job in values_by_job)]))
        are_classes = len(values) <= MAX_CLASSES and (values == np.rint(values)).all()
        shares = [f"share_{value:.0f}" for value in values + 0] if are_classes else []
        band_statistics.append(
            list(dict.fromkeys(part for name in names for part in (shares if name == "shares" else [name])))
        )
    return band_statistics


def _validate_has_class_band(results: list[LayerStatistics], settings: ZonalSettings) -> None:
    has_shares = any(np.strings.startswith(result.statistic, "share_").any() for result in results)
    if "shares" in settings.statistics and not has_shares and any(result.usable.any() for result in results):
        raise RecipeError(
            f"`shares` needs a band of classes (at most {MAX_CLASSES} integers), but there is none. Remove it."
        )
