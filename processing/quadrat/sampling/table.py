"""The table that experiments learn from: one row per sampled pixel, or per polygon."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox

from quadrat.execution.keys import compute_digest
from quadrat.raster.chips import Boxes
from quadrat.targets.protocol import Target


class FeatureColumn(NamedTuple):
    layer: str
    band: str
    statistic: str | None = None
    """Set for the polygon unit."""
    family: str | None = None

    @property
    def name(self) -> str:
        return ".".join(part for part in (self.layer, self.band, self.statistic) if part)


@dataclass(frozen=True, eq=False)
class SampleIndex:
    """Where the rows come from. Splits are made from this alone."""

    target: Target
    """The value to predict for each row, by which splits are stratified."""
    plots: gpd.GeoDataFrame
    """The features that have rows, in the grid's CRS, indexed from 0: `id`, `label`, `group` (text), `geometry`."""
    grid: GeoBox
    plot: NDArray[np.int32]
    """Each row's index in `plots`, ascending."""
    weight: NDArray[np.float64]
    """How many pixels each row stands for: above 1 in thinned polygons, and 1 for the polygon unit."""
    pixel: NDArray[np.int64] | None
    """Each row's (row, column) on the grid, shaped (n, 2). None for the polygon unit."""
    key: str
    coarse_pixels: tuple[NDArray[np.intp], ...] = ()
    """For each source grid coarser than `grid`, an index that is equal for the rows in one of its pixels."""
    objects: NDArray[np.int64] | None = None
    """With the recipe's `objects`, the id of the one that each row measures. Splits never divide an object."""
    chip_supports: Boxes | None = None
    """The box on `grid` around all chips that each row's values depend on. None if no layer has chips."""
    trains_on_pixels: bool = False
    """Whether rows with `objects` train on their own pixel's values, and so need not be their object's majority."""

    @property
    def is_zonal(self) -> bool:
        """Whether each row is a polygon, and so has no `pixel`."""
        return self.pixel is None

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the target's strata."""
        return self.target.classes

    @cached_property
    def trainable_mask(self) -> NDArray[np.bool_]:
        """The rows that models may be fitted on: in each object, those of the largest weight. Any row can be tested."""
        if self.objects is None or self.trains_on_pixels:
            return np.ones(len(self.plot), bool)
        return self.weight >= pd.Series(self.weight).groupby(self.objects).transform("max").to_numpy()

    @cached_property
    def groups(self) -> NDArray[np.intp]:
        """Each row's group index. The rows of a group stay on one side of a split."""
        return pd.factorize(self.plots["group"])[0][self.plot]


@dataclass(frozen=True, eq=False)
class FeatureTable:
    """scikit-learn's `X`, `y` and `groups` are `values.T`, `target.y` and `rows.groups`. Rows may have no label."""

    rows: SampleIndex
    columns: tuple[FeatureColumn, ...]
    values: NDArray[np.float32]
    """Shaped (column, row): band-major, like pixels. NaN is missing."""
    column_keys: tuple[str, ...]
    """One content key per column, so that a model's key follows only the columns it uses."""
    object_values: NDArray[np.float32] | None = None
    """Where `values` are pixels but the map is predicted by object, each row's object means, shaped like `values`."""

    @property
    def test_values(self) -> NDArray[np.float32]:
        """The values on which a row is scored, which are those that the map is predicted from."""
        return self.values if self.object_values is None else self.object_values

    @property
    def target(self) -> Target:
        return self.rows.target

    def drop_unlabeled_rows(self) -> FeatureTable:
        """Return the rows that models can be fitted and scored on, with their plots indexed from 0."""
        rows, labeled = self.rows, np.flatnonzero(self.target.labeled_mask)
        if len(labeled) == len(rows.plot):
            return self
        labeled_plots, plot_indices = np.unique(rows.plot[labeled], return_inverse=True)
        labeled_rows = replace(
            rows,
            target=rows.target.take_rows(labeled),
            plots=rows.plots.iloc[labeled_plots].reset_index(drop=True),
            plot=plot_indices.astype(np.int32),
            weight=rows.weight[labeled],
            pixel=None if rows.pixel is None else rows.pixel[labeled],
            key=compute_digest(rows.key, labeled),
            coarse_pixels=tuple(index[labeled] for index in rows.coarse_pixels),
            objects=None if rows.objects is None else rows.objects[labeled],
            chip_supports=None if rows.chip_supports is None else rows.chip_supports[labeled],
        )
        return replace(self._take_values(labeled, axis=1), rows=labeled_rows)

    def take_columns(self, indices: list[int]) -> FeatureTable:
        return replace(
            self._take_values(indices, axis=0),
            columns=tuple(self.columns[index] for index in indices),
            column_keys=tuple(self.column_keys[index] for index in indices),
        )

    def _take_values(self, indices: NDArray[np.intp] | list[int], axis: int) -> FeatureTable:
        object_values = None if self.object_values is None else self.object_values.take(indices, axis)
        return replace(self, values=self.values.take(indices, axis), object_values=object_values)
