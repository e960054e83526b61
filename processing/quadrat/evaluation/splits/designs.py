"""The validation designs: repeated splits, folds, blocks, a validation file, and nested splits."""

from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import compress, cycle, islice

import numpy as np
from numpy.typing import NDArray

from quadrat.core.errors import ExperimentError
from quadrat.core.formatting import format_count, format_list
from quadrat.evaluation.splits.chips import ChipSeparator
from quadrat.evaluation.splits.distance import (
    apply_spatial_buffer,
    cluster_by_distance,
    compute_buffer_pixels,
    compute_plot_centres,
    get_row_coordinates,
    merge_groupings,
)
from quadrat.evaluation.splits.fold_assignment import assign_stratified_folds, group_units_by_class
from quadrat.evaluation.splits.plan import RowIndices, Split, SplitPlan
from quadrat.raster.grid import compute_pixel_size_metres
from quadrat.recipe.validation import ValidationSettings
from quadrat.sampling.table import SampleIndex

_PREFERRED_CLUSTER_FRACTION = 0.1
_MAX_CLUSTER_FRACTION = 0.7
"""Fractions of all units. Clusters up to the first are preferred; those up to the second are a fallback."""
_MIN_REGRESSION_UNITS = 4
_TRIAL_REPEATS = 8
_MAX_SHARED_OBJECT_FRACTION = 0.3
"""The fraction of the training pixels that may be dropped for lying in test objects, before plots are grouped."""


@dataclass(frozen=True, eq=False)
class _SplitDesign:
    rows: SampleIndex
    row_indices: RowIndices
    """The rows to split."""
    buffer_pixels: int
    repeats: int
    train_fraction: float
    folds: int | None
    seed: int
    trains_every_class: bool = False
    """True for splits whose models vote on the map: each of them must be able to predict every class."""

    def group_units(self, unit: NDArray[np.intp]) -> list[NDArray[np.intp]]:
        return group_units_by_class(
            unit[self.row_indices], self.rows.target.strata[self.row_indices], len(self.rows.classes)
        )

    @property
    def is_categorical(self) -> bool:
        """False if the strata only balance the splits, so that a split may lack some of them."""
        return self.rows.target.task.is_categorical

    def group_required_units(self, unit: NDArray[np.intp]) -> list[NDArray[np.intp]]:
        """Return the sets of units that must each be on both sides of a split: one for each class, or one of all."""
        return self.group_units(unit) if self.is_categorical else [np.unique(unit[self.row_indices])]

    def get_pinned_mask(self, unit: NDArray[np.intp]) -> NDArray[np.bool_]:
        """Return a mask of the units that train in every split, because each is the only unit of some class."""
        pinned = np.zeros(int(unit.max()) + 1, bool)
        if self.trains_every_class:
            pinned[[units[0] for units in self.group_required_units(unit) if len(units) == 1]] = True
        return pinned

    def get_scored_mask(self, unit: NDArray[np.intp]) -> NDArray[np.bool_]:
        pinned = self.get_pinned_mask(unit)
        scored = [len(units) >= 2 and not pinned[units].all() for units in self.group_required_units(unit)]
        return np.resize(scored, len(self.rows.classes))


def make_splits(rows: SampleIndex, settings: ValidationSettings, support_radius: int) -> SplitPlan:
    """Return the splits of every scenario and classifier. `support_radius` is the largest of any, in pixels."""
    buffer_pixels = compute_buffer_pixels(rows, support_radius, settings.buffer)
    all_rows = np.arange(len(rows.plot), dtype=np.int32)
    if settings.reference:
        return _split_by_validation_file(rows, all_rows, buffer_pixels)
    design = _SplitDesign(
        rows, all_rows, buffer_pixels, settings.repeats, settings.train, settings.folds, settings.seed, True
    )
    if settings.split == "pixel" and rows.is_zonal:
        raise ExperimentError("validation.split: pixel needs unit: pixel. Remove one of the two.")
    if settings.split == "pixel" and rows.chip_supports is not None:
        raise ExperimentError(
            "validation.split: pixel would put every chip of op: embedding on both sides. Remove one of the two."
        )
    unit = all_rows.astype(np.intp) if settings.split == "pixel" else rows.groups
    if settings.blocks:
        unit = merge_groupings(unit, _assign_blocks(rows, settings.blocks))
    _validate_unit_counts(design, unit, settings)
    return (
        _assign_splits(replace(design, buffer_pixels=0), unit)
        if settings.split == "pixel"
        else _make_buffered_splits(design, unit)
    )


def make_inner_splits(
    rows: SampleIndex, train: NDArray[np.integer], support_radius: int, *, count: int, train_fraction: float, seed: int
) -> list[Split]:
    """Return `count` splits of the rows `train`, as indices into `rows`."""
    return _make_nested_splits(
        _SplitDesign(
            rows,
            np.asarray(train, np.int32),
            compute_buffer_pixels(rows, support_radius),
            count,
            train_fraction,
            None,
            seed,
        )
    )


def make_inner_folds(
    rows: SampleIndex, row_indices: NDArray[np.integer], support_radius: int, *, folds: int, repeats: int, seed: int
) -> list[Split]:
    """Return repeated cross-validation folds of `row_indices`, as indices into `rows`."""
    buffer_pixels = compute_buffer_pixels(rows, support_radius)
    return _make_nested_splits(
        _SplitDesign(rows, np.asarray(row_indices, np.int32), buffer_pixels, repeats, 1 - 1 / folds, folds, seed)
    )


def _make_nested_splits(design: _SplitDesign) -> list[Split]:
    if not design.get_scored_mask(design.rows.groups).any():
        raise ExperimentError(
            f"Nested cross-validation needs 2 polygons{' of some class' * design.is_categorical} in each training "
            "split, but found 1. Add polygons, or raise validation.train."
        )
    return _make_buffered_splits(design, design.rows.groups).splits


def _assign_blocks(rows: SampleIndex, metres: float) -> NDArray[np.intp]:
    centres = compute_plot_centres(rows)
    cells = np.floor((centres - centres.min(axis=0)) * compute_pixel_size_metres(rows.grid) / metres)
    return np.unique(cells, axis=0, return_inverse=True)[1][rows.plot]


def _validate_unit_counts(design: _SplitDesign, unit: NDArray[np.intp], settings: ValidationSettings) -> None:
    counts = np.array([len(units) for units in design.group_units(unit)])
    unit_name, hint = ("block", "Use smaller validation.blocks") if settings.blocks else ("polygon", "Add polygons")
    if not settings.blocks and settings.split == "polygon" and not design.rows.plots["group"].is_unique:
        unit_name, hint = "group", "Check reference.group"
    if not design.is_categorical:
        if (unit_count := len(np.unique(unit))) < _MIN_REGRESSION_UNITS:
            raise ExperimentError(
                f"A regression needs at least {_MIN_REGRESSION_UNITS} {unit_name}s to train on, test on and calibrate "
                f"its intervals, but there are {unit_count}. {hint}."
            )
    elif np.count_nonzero(counts >= 2) < 2:
        class_counts = format_list(f"{name}: {count}" for name, count in zip(design.rows.classes, counts, strict=True))
        raise ExperimentError(
            f"Measuring accuracy needs two classes with at least two {unit_name}s each, one to train and one to test. "
            f"The {unit_name}s per class are {class_counts}. {hint}, or merge classes with reference.classes."
        )
    scored, pinned = design.get_scored_mask(unit), design.get_pinned_mask(unit)
    if design.is_categorical and np.count_nonzero(scored) < 2:
        pinned_classes = format_list(np.array(design.rows.classes)[counts == 1])
        raise ExperimentError(
            f"Fewer than two classes can be tested: {pinned_classes} each lie in "
            f"one {unit_name}, and those {unit_name}s must train every model. "
            f"{hint}, or merge classes with reference.classes."
        )
    units = len(np.unique(unit[scored[design.rows.target.strata] & ~pinned[unit]]))
    if (design.folds or 0) > units:
        raise ExperimentError(
            f"validation.folds is {design.folds}, but only {format_count(units, unit_name)} can be tested. "
            "Use fewer folds."
        )


def _make_buffered_splits(design: _SplitDesign, unit: NDArray[np.intp]) -> SplitPlan:
    """Split so that training and test rows share no source pixel, by grouping plots or by dropping training rows."""
    if design.rows.chip_supports is not None:
        return _make_chip_splits(design, unit)
    if design.rows.trains_on_pixels and (plan := _split_without_object_groups(design, unit)):
        return plan
    row_indices = design.row_indices
    grouped = np.zeros_like(unit)
    shared_indices = list(design.rows.coarse_pixels)
    if design.rows.objects is not None:
        shared_indices.append(np.unique(design.rows.objects, return_inverse=True)[1])
    grouped[row_indices] = reduce(merge_groupings, (index[row_indices] for index in shared_indices), unit[row_indices])
    clustered = np.zeros_like(unit)
    clustered[row_indices] = merge_groupings(
        grouped[row_indices], cluster_by_distance(get_row_coordinates(design.rows)[row_indices], design.buffer_pixels)
    )
    first_rows = row_indices[np.unique(unit[row_indices], return_index=True)[1]]
    class_count = int(design.get_scored_mask(unit).sum())

    def is_acceptable(merged: NDArray[np.intp], min_class_count: float, max_fraction: float) -> bool:
        sizes = np.bincount(merged[first_rows], minlength=int(merged.max()) + 1)
        return bool(
            np.count_nonzero(sizes[~design.get_pinned_mask(merged)]) >= (design.folds or 2)
            and design.get_scored_mask(merged).sum() >= min_class_count
            and sizes.max() <= max(1, max_fraction * len(first_rows))
        )

    preferred, fallback = (
        (class_count, _PREFERRED_CLUSTER_FRACTION),
        (max(min(2, len(design.rows.classes)), class_count / 2), _MAX_CLUSTER_FRACTION),
    )
    if is_acceptable(clustered, *preferred):
        return _assign_splits(design, clustered)
    plan = _buffer_splits(
        design.rows,
        _assign_splits(design, grouped if shared_indices and is_acceptable(grouped, *preferred) else unit),
    )
    if plan.violates_buffer.any():
        if is_acceptable(clustered, *fallback):
            return _assign_splits(design, clustered)
        if shared_indices and is_acceptable(grouped, *fallback):
            return _buffer_splits(design.rows, _assign_splits(design, grouped))
    return plan


def _split_without_object_groups(design: _SplitDesign, unit: NDArray[np.intp]) -> SplitPlan | None:
    """Return the splits of a pixel map, without the training rows in test objects. None if too few rows remain.

    Grouping would chain neighbouring plots through a few edge pixels, and unbalance the classes of each split.
    """
    objects, strata = design.rows.objects, design.rows.target.strata
    assert objects is not None
    plan = _make_buffered_splits(replace(design, rows=replace(design.rows, objects=None, trains_on_pixels=False)), unit)
    trains = [split.train[~np.isin(objects[split.train], objects[split.test])] for split in plan.splits]
    if not all(map(len, trains)):
        return None
    retained_plan = plan.restrict_training_rows(trains)
    is_acceptable = retained_plan.dropped_fraction - plan.dropped_fraction <= _MAX_SHARED_OBJECT_FRACTION and all(
        # Each class must still train in most of the splits, to win the vote.
        sum(stratum in strata[train] for train in trains) > len(trains) / 2
        for stratum in np.unique(strata[np.concatenate([split.train for split in plan.splits])])
    )
    return retained_plan if is_acceptable else None


def _make_chip_splits(design: _SplitDesign, unit: NDArray[np.intp]) -> SplitPlan:
    separator = ChipSeparator(design.rows)
    # Fixed trial splits give the same regions for any seed and repeat count.
    trial = replace(design, repeats=1 if design.folds else _TRIAL_REPEATS, seed=0)
    is_nested = not design.trains_every_class
    region = separator.select_regions(design.row_indices, unit, partial(_assign_splits, trial), is_nested=is_nested)
    if not (plan := separator.separate(_assign_splits(design, region))).splits:
        raise separator.create_small_site_error(design.row_indices, is_nested)
    if is_nested and not design.folds:
        # Callers expect as many inner splits as they asked for.
        plan = replace(plan, splits=list(islice(cycle(plan.splits), design.repeats)))
    return _buffer_splits(design.rows, plan)


def _assign_splits(design: _SplitDesign, unit: NDArray[np.intp]) -> SplitPlan:
    scored, pinned = design.get_scored_mask(unit), design.get_pinned_mask(unit)
    units_by_class = [units for units in compress(design.group_units(unit), scored) if len(units)]
    required_units = list(compress(design.group_required_units(unit), scored))
    folds, row_indices = design.folds, design.row_indices
    # The 1e-9 breaks the tie for a class's odd polygon in favour of training, where it also serves the map.
    fold_fractions = (
        np.full(folds, 1 / folds) if folds else np.array([1 - design.train_fraction, design.train_fraction + 1e-9])
    )
    # Fold 0 tests and fold 1 trains. With `folds`, every fold tests in turn, so pinned units belong to none.
    initial_folds = np.where(pinned & (not folds), 1, -1)
    assignable = [units[~pinned[units]] for units in units_by_class] if folds else units_by_class
    testable = scored[design.rows.target.strata] & ~pinned[unit]
    splits = []
    for repeat in range(design.repeats):
        rng = np.random.default_rng([design.seed, repeat])
        fold_by_unit = assign_stratified_folds(assignable, initial_folds, fold_fractions, rng)
        for fold in range(folds or 1):
            is_test_unit = fold_by_unit == fold
            # Units that hold several classes can all be assigned to the test fold by their rarer classes.
            for units in required_units:
                if is_test_unit[units].all():
                    is_test_unit[rng.choice(units)] = False
            is_test = is_test_unit[unit[row_indices]]
            train = row_indices[~is_test & design.rows.trainable_mask[row_indices]]
            splits.append(Split(train, row_indices[is_test & testable[row_indices]], repeat))
    splits = [split for split in splits if len(split.test)]
    return SplitPlan(
        "k_fold" if folds else "repeated_splits",
        splits,
        unit,
        scored,
        testable,
        design.buffer_pixels,
        scored & False,
        0.0,
    )


def _buffer_splits(rows: SampleIndex, plan: SplitPlan) -> SplitPlan:
    coordinates, violates_buffer, trains = get_row_coordinates(rows), np.zeros_like(plan.violates_buffer), []
    for split in plan.splits:
        train, classes = apply_spatial_buffer(coordinates, rows, split.train, split.test, plan.buffer_pixels)
        if not len(train):
            raise ExperimentError(
                "Every training plot shares its objects with test plots, so no model can be fitted. "
                "Use smaller objects (for segments, a lower objects.size), or add plots farther apart."
            )
        violates_buffer[classes] = True
        trains.append(train)
    return replace(plan.restrict_training_rows(trains), violates_buffer=violates_buffer)


def _split_by_validation_file(rows: SampleIndex, all_rows: RowIndices, buffer_pixels: int) -> SplitPlan:
    held_out = rows.plots["held_out"].to_numpy(bool)[rows.plot]
    train, test = all_rows[~held_out & rows.trainable_mask], all_rows[held_out]
    for name, side_rows in (("reference", train), ("validation.reference", test)):
        if len(np.unique(rows.target.y[side_rows])) < 2:
            values = "classes" if rows.target.task.is_categorical else "distinct target values"
            raise ExperimentError(
                f"{name} has usable pixels in fewer than two {values}. Check that its features lie on the imagery."
            )
    scored = np.bincount(rows.target.strata[test], minlength=len(rows.classes)) > 0
    plan = SplitPlan(
        "validation_file", [Split(train, test, 0)], rows.groups, scored, held_out, buffer_pixels, scored & False, 0.0
    )
    if rows.chip_supports is not None:
        plan = ChipSeparator(rows).separate_validation_file(plan)
    sides = rows.plots.groupby("group")["held_out"].nunique()
    return _buffer_splits(rows, replace(plan, shared_groups=tuple(sides.index[sides > 1])))
