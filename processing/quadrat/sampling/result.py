"""What all sampling units share: the result, and the log of excluded plots."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox

from quadrat.core.errors import ReferenceDataError
from quadrat.core.formatting import format_list
from quadrat.execution.keys import compute_digest
from quadrat.raster.grid import compute_pixel_size_metres
from quadrat.raster.layer import Layer
from quadrat.sampling.chip_supports import add_chip_supports
from quadrat.sampling.pixel_spans import Integers
from quadrat.sampling.reference import ExcludedPlot, Reference
from quadrat.sampling.reference.plots import format_no_usable_plots_message
from quadrat.sampling.table import FeatureTable, SampleIndex

OUTSIDE_GRID_REASON = "lies outside the mapped area"


@dataclass(frozen=True, eq=False)
class SamplingResult:
    samples: FeatureTable
    excluded_plots: list[ExcludedPlot]
    """Those that the reference excludes, and those that have no row."""
    notes: tuple[str, ...]
    """The notes of the reference and of the sampling."""
    pixel_counts: Integers
    """The usable pixel count of each of `samples.rows.plots`. An estimate for a subsampled polygon."""


class ExclusionLog:
    """The first reason for which each plot of a reference is excluded."""

    def __init__(self, reference: Reference) -> None:
        self.reference = reference
        self.reasons = np.full(len(reference.features), "", dtype=object)

    @property
    def retained_mask(self) -> np.ndarray:
        return self.reasons == ""

    def record(self, plot_mask: np.ndarray, reason: str) -> None:
        self.reasons[plot_mask & self.retained_mask] = reason

    def record_emptied(self, remaining_plots: Integers, reason: str) -> None:
        """Record `reason` for each plot whose index is not in `remaining_plots`."""
        self.record(np.bincount(remaining_plots, minlength=len(self.reasons)) == 0, reason)

    def list_excluded_plots(self) -> list[ExcludedPlot]:
        excluded = self.reference.features[~self.retained_mask]
        return [
            *self.reference.excluded_plots,
            *map(ExcludedPlot, excluded["id"], excluded["label"], self.reasons[~self.retained_mask], strict=True),
        ]

    def build_notes(self) -> list[str]:
        retained_labels = set(self.reference.features["label"][self.retained_mask])
        empty_classes = [label for label in self.reference.classes if label not in retained_labels]
        return [
            *self.reference.notes,
            *([f"No usable plot is left of: {format_list(empty_classes)}."] if empty_classes else []),
        ]

    def validate_plots_remain(self, grid: GeoBox) -> None:
        """Raise if every training plot, or every plot of a validation file, is excluded."""
        held_out = self.reference.features["held_out"].to_numpy()
        for name, plot_mask in ((self.reference.name, ~held_out), ("the validation file", held_out)):
            if plot_mask.any() and not self.retained_mask[plot_mask].any():
                raise ReferenceDataError(
                    f"{format_no_usable_plots_message(name, self.reasons[plot_mask])} "
                    f"{self._format_hint(plot_mask, grid)}"
                )

    def _format_hint(self, plot_mask: np.ndarray, grid: GeoBox) -> str:
        if (self.reasons[plot_mask] != OUTSIDE_GRID_REASON).any():
            return "Check the plots, the mask, and the sources' dates and extent."
        swapped = (
            self.reference.features.geometry[plot_mask].transform(lambda points: points[:, ::-1]).to_crs(grid.crs.proj)
        )
        if swapped.intersects(grid.extent.geom).any():
            return "With x and y swapped they would lie inside: exchange the two coordinates (reference.x and .y)."
        return "Check `area`, and the file's CRS: set `crs` to override a wrong one."


def format_no_data_reason(layer: str) -> str:
    return f"has no data in '{layer}'"


def get_reference_geometries(reference: Reference, rows: SampleIndex) -> np.ndarray:
    """Return each row's plot in the CRS of `reference`, so that its coordinates do not depend on the grid."""
    return reference.features.set_index("id").geometry.loc[rows.plots["id"].iloc[rows.plot]].to_numpy()


def build_sample_index(
    reference: Reference,
    grid: GeoBox,
    plot: Integers,
    weight: np.ndarray,
    pixel: Integers | None = None,
    groups: Mapping[str, str] | None = None,
    *,
    layers: Sequence[Layer] = (),
    objects: Integers | None = None,
    shapes: gpd.GeoSeries | None = None,
) -> SampleIndex:
    """Index rows by `plot`, their ascending indices in `reference.features`. `groups` maps old group names to new.

    `shapes` has the geometry that each row measures, where that can differ from its plot's.
    """
    sampled_plots, plot_indices = np.unique(plot, return_inverse=True)
    plots = reference.features.iloc[sampled_plots].reset_index(drop=True).to_crs(grid.crs.proj)
    if groups:
        plots["group"] = [groups.get(group, group) for group in plots["group"]]
    target = reference.encode_target(plots["label"]).take_rows(plot_indices)
    if pixel is None:
        x, y = shapely.get_coordinates(shapely.point_on_surface(plots.geometry.values))[plot_indices].T
    else:
        x, y = grid.transform * (pixel[:, 1] + 0.5, pixel[:, 0] + 0.5)
    coarse_pixels = _index_coarse_pixels(x, y, grid, layers)
    key = compute_digest(reference.key, grid, plot, weight, pixel, dict(groups or {}), coarse_pixels, objects)
    rows = SampleIndex(target, plots, grid, plot_indices.astype(np.int32), weight, pixel, key, coarse_pixels, objects)
    return add_chip_supports(rows, layers, shapes)


def _index_coarse_pixels(
    x: np.ndarray, y: np.ndarray, grid: GeoBox, layers: Iterable[Layer]
) -> tuple[NDArray[np.intp], ...]:
    """Return `SampleIndex.coarse_pixels` for the points `x`, `y` in the CRS of `grid`."""
    indices = []
    for source in dict.fromkeys(source for layer in layers for source in (layer.grid, *layer.coarse_grids)):
        if max(compute_pixel_size_metres(source)) > min(compute_pixel_size_metres(grid)) and source != grid:
            column, row = np.floor(~source.transform * grid.crs.transformer_to_crs(source.crs)(x, y))
            indices.append(pd.factorize(column + 1j * row, use_na_sentinel=False)[0])
    # A pixel that contains every row gives a constant column, which cannot leak labels.
    return tuple(index for index in indices if index.any())
