"""Splits in which no chip of a training row overlaps a chip of a test row.

A chip is far wider than a window, so a buffer around scattered test plots would remove nearly all training rows.
Plots are first grouped into compact regions instead, and only the training rows along the regions' borders are removed.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from quadrat.core.errors import ExperimentError
from quadrat.evaluation.splits.distance import (
    MIN_RETAINED_FRACTION,
    PixelCoordinates,
    get_row_coordinates,
    merge_groupings,
)
from quadrat.evaluation.splits.plan import RowIndices, Split, SplitPlan
from quadrat.raster.chips import Boxes, ChipGrid, create_boxes
from quadrat.sampling.table import SampleIndex

PREFERRED_TRAINING_FRACTION = 0.6
MIN_TRAINING_FRACTION = 0.5
"""Fractions of the training rows that remain after those in test chips are removed."""
MIN_TEST_FRACTION = 0.25
"""The fraction of each class's test rows that any removal of test rows retains."""
MIN_REGION_COUNT = 4
PREFERRED_CLUSTER_FRACTION = 0.1
MAX_REGION_FRACTION = 0.5
"""Fractions of all units, in the largest cluster of overlapping chips and in the largest region."""
REGION_COUNTS = (256, 180, 128, 90, 64, 45, 32, 22, 16, 12, 9, 7, 5, 4, 3, 2)
"""The candidates, finest first, since more regions give narrower intervals."""

_HINT = "Use a smaller `chip` in op: embedding, add plots farther apart, or remove that feature."

type Grouping = NDArray[np.intp]
"""An index for each row, which is equal for the rows that stay on one side of a split."""


class _Trial(NamedTuple):
    """The quality of a grouping into regions."""

    region: Grouping
    scored_class_count: int
    retained_fraction: float


class ChipSeparator:
    def __init__(self, rows: SampleIndex) -> None:
        assert rows.chip_supports is not None
        self._rows = rows
        # A regression needs training rows in total, not in each stratum.
        self._labels = rows.target.strata * rows.target.task.is_categorical
        boxes, self._box_index = _deduplicate_boxes(rows.chip_supports)
        self._centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        pairs = _find_overlapping_pairs(boxes, boxes)
        self._overlaps = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(len(boxes),) * 2).tocsr()

    def select_regions(
        self,
        row_indices: RowIndices,
        unit: Grouping,
        assign_splits: Callable[[Grouping], SplitPlan],
        *,
        is_nested: bool,
    ) -> Grouping:
        """Return the finest grouping of whole units that retains enough training rows, or raise ExperimentError.

        `assign_splits` returns trial splits of `row_indices` for a grouping. With `is_nested`, any grouping that can be
        split is better than none, because its splits give no published score and train no published model.
        """
        class_count, trials = int(assign_splits(unit).scored.sum()), []
        first_rows = row_indices[np.unique(unit[row_indices], return_index=True)[1]]
        for region in self._iter_groupings(row_indices, unit):
            sizes = np.bincount(region[first_rows])
            is_balanced = (
                np.count_nonzero(sizes) >= MIN_REGION_COUNT and sizes.max() <= MAX_REGION_FRACTION * sizes.sum()
            )
            if not (is_balanced or is_nested) or not (plan := self.separate(assign_splits(region))).splits:
                continue
            trial = _Trial(region, int(plan.scored.sum()), 1 - plan.dropped_fraction)
            is_preferred = (
                trial.scored_class_count == class_count and trial.retained_fraction >= PREFERRED_TRAINING_FRACTION
            )
            if is_balanced and is_preferred:
                return region
            trials.append(trial)
        min_class_count = max(min(2, class_count), class_count / 2)
        acceptable = [
            trial
            for trial in trials
            if trial.retained_fraction >= MIN_TRAINING_FRACTION and trial.scored_class_count >= min_class_count
        ]
        if not (candidates := acceptable or (trials if is_nested else [])):
            raise self.create_small_site_error(row_indices, is_nested)
        return max(candidates, key=lambda trial: (trial.scored_class_count, trial.retained_fraction)).region

    def separate(self, plan: SplitPlan) -> SplitPlan:
        """Remove the rows of each split that overlap the other side, and the splits that then cannot train a model."""
        nearest_unit = self._find_nearest_units(plan.unit, plan.splits)
        splits = [self._remove_outlying_test_rows(split, plan.unit, nearest_unit) for split in plan.splits]
        splits = [self._separate_split(split) for split in splits]
        retained_fraction = _count_training_rows(splits) / max(_count_training_rows(plan.splits), 1)
        splits = [split for split in splits if len(np.unique(self._rows.target.y[split.train])) > 1]
        return replace(plan, splits=splits, dropped_fraction=1 - retained_fraction)

    def separate_validation_file(self, plan: SplitPlan) -> SplitPlan:
        """Remove the training rows that overlap the one split's test rows, all of which are retained."""
        [split] = plan.splits
        train = split.train[~self._find_overlapping(split.train, split.test)]
        retained_fraction = len(train) / len(split.train)
        loses_a_class = len(np.unique(self._labels[train])) < len(np.unique(self._labels[split.train]))
        if retained_fraction < MIN_TRAINING_FRACTION or loses_a_class:
            raise ExperimentError(
                f"The chips of validation.reference overlap those of {1 - retained_fraction:.0%} of the training data"
                f"{', including all of one class' * loses_a_class}, which could not be used. Use validation plots "
                "from a separate part of the site, or merge both files into `reference`."
            )
        return replace(plan, splits=[split._replace(train=train)], dropped_fraction=1 - retained_fraction)

    def _find_nearest_units(self, unit: Grouping, splits: list[Split]) -> Grouping:
        """Return for each row the unit of `splits` whose centroid is nearest. A zonal row gets its own unit."""
        if self._rows.pixel is None or not splits:
            return unit
        row_indices = np.concatenate([splits[0].train, splits[0].test])
        centroids = pd.DataFrame(self._rows.pixel[row_indices]).groupby(unit[row_indices]).mean()
        return centroids.index.to_numpy()[KDTree(centroids.to_numpy()).query(self._rows.pixel)[1]]

    def _remove_outlying_test_rows(self, split: Split, unit: Grouping, nearest_unit: Grouping) -> Split:
        """Remove the test rows that lie among the chips of a training region, unless a class would lose too many.

        A polygon such as a road network reaches across the site, and would remove training rows all along it.
        """
        train, test, _ = split
        is_outlying = ~np.isin(nearest_unit[test], unit[test]) & self._find_overlapping(test, train)
        labels = self._labels[test]
        has_enough = np.bincount(labels, ~is_outlying) >= MIN_TEST_FRACTION * np.bincount(labels)
        return split._replace(test=test[~(is_outlying & has_enough[labels])])

    def _separate_split(self, split: Split) -> Split:
        """Remove training rows. A class that would lose all retains a few instead, at the cost of some test rows."""
        labels, test = self._labels[split.train], split.test
        retained_mask = ~self._find_overlapping(split.train, test)
        min_test_counts = MIN_TEST_FRACTION * np.bincount(self._labels[test])
        for label in np.setdiff1d(labels, labels[retained_mask]):
            members = np.flatnonzero(labels == label)
            overlap_counts = self._overlaps @ np.bincount(self._box_index[test], minlength=len(self._centres))
            order = np.argsort(overlap_counts[self._box_index[split.train[members]]], kind="stable")
            restored = members[order[: math.ceil(MIN_RETAINED_FRACTION * len(members))]]
            remaining = test[~self._find_overlapping(test, split.train[restored])]
            if (np.bincount(self._labels[remaining], minlength=len(min_test_counts)) >= min_test_counts).all():
                retained_mask[restored], test = True, remaining
        return Split(split.train[retained_mask], test, split.repeat)

    def _find_overlapping(self, row_indices: RowIndices, other_rows: RowIndices) -> NDArray[np.bool_]:
        """Return a mask of the `row_indices` whose support overlaps that of any of `other_rows`."""
        other_mask = np.bincount(self._box_index[other_rows], minlength=len(self._centres)) > 0
        return (self._overlaps @ other_mask)[self._box_index[row_indices]]

    def _iter_groupings(self, row_indices: RowIndices, unit: Grouping) -> Iterator[Grouping]:
        """Yield the clusters of overlapping units, which lose no row, then the units, then ever larger regions."""

        def expand_to_all_rows(indices: Grouping) -> Grouping:
            region = np.zeros_like(unit)
            region[row_indices] = indices
            return region

        unit_index = np.unique(unit[row_indices], return_inverse=True)[1]
        used_boxes, box_index = np.unique(self._box_index[row_indices], return_inverse=True)
        component = connected_components(self._overlaps[used_boxes][:, used_boxes], directed=False)[1]
        clusters = merge_groupings(unit_index, component[box_index].astype(np.intp))
        cluster_sizes = np.bincount(clusters[np.unique(unit_index, return_index=True)[1]])
        has_small_clusters = cluster_sizes.max() <= max(1, PREFERRED_CLUSTER_FRACTION * cluster_sizes.sum())
        if has_small_clusters:
            yield expand_to_all_rows(clusters)
        yield expand_to_all_rows(unit_index)
        sums = [np.bincount(unit_index, axis) for axis in self._centres[used_boxes][box_index].T]
        unit_centres = np.column_stack(sums) / np.bincount(unit_index)[:, None]
        distinct_count = len(np.unique(unit_centres, axis=0))
        for region_count in (count for count in REGION_COUNTS if count < distinct_count):
            yield expand_to_all_rows(_cluster_points(unit_centres, region_count)[unit_index])
        if not has_small_clusters:
            yield expand_to_all_rows(clusters)

    def create_small_site_error(self, row_indices: RowIndices, is_nested: bool) -> ExperimentError:
        height, width = np.ptp(get_row_coordinates(self._rows)[row_indices], axis=0) + 1
        if is_nested:
            cause = "Nested cross-validation cannot divide a training split, whose plots"
        else:
            cause = (
                f"No division into at least {MIN_REGION_COUNT} regions retains {MIN_TRAINING_FRACTION:.0%} of the "
                "training data and tests half of the classes. The plots"
            )
        return ExperimentError(
            f"The site is too small for embeddings, whose training and test chips must not overlap. {cause} span "
            f"{width:,} x {height:,} pixels. {_HINT}"
        )


def find_chip_overlaps(
    rows: SampleIndex, row_mask: NDArray[np.bool_], chip_grid: ChipGrid, pixels: PixelCoordinates
) -> NDArray[np.bool_]:
    """Return a mask of the `pixels` whose chips overlap those of the rows in `row_mask`."""
    assert rows.chip_supports is not None
    boxes, box_index = _deduplicate_boxes(chip_grid.compute_supports(create_boxes(pixels[:, 0], pixels[:, 1], 1, 1)))
    overlapping, _ = _find_overlapping_pairs(boxes, _deduplicate_boxes(rows.chip_supports[row_mask])[0])
    return np.isin(box_index, overlapping)


def _deduplicate_boxes(boxes: Boxes) -> tuple[Boxes, NDArray[np.intp]]:
    """Return the distinct boxes, and each box's index in them. Hashing is several times faster than `np.unique`."""
    box_index = pd.DataFrame(boxes).groupby([0, 1, 2, 3]).ngroup().to_numpy()
    distinct_boxes = np.empty((box_index.max() + 1, 4), np.int64)
    distinct_boxes[box_index] = boxes
    return distinct_boxes, box_index


def _find_overlapping_pairs(first: Boxes, second: Boxes) -> NDArray[np.intp]:
    """Return the indices in `first` and in `second` of the boxes that share a pixel, shaped (2, pair)."""
    # Shrunk, so that boxes which only touch do not intersect.
    outlines = [shapely.box(*(boxes + np.array([0.25, 0.25, -0.25, -0.25])).T) for boxes in (first, second)]
    return shapely.STRtree(outlines[1]).query(outlines[0])


def _cluster_points(points: NDArray[np.float64], cluster_count: int) -> Grouping:
    """Return k-means cluster indices. The seed is fixed, so that `quadrat check` and every run agree."""
    from scipy.cluster.vq import kmeans, vq

    return vq(points, kmeans(points, cluster_count, iter=1, rng=0)[0])[0].astype(np.intp)


def _count_training_rows(splits: list[Split]) -> int:
    return sum(len(split.train) for split in splits)
