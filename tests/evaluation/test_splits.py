from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from quadrat.core.errors import ExperimentError
from quadrat.evaluation.splits import make_inner_splits, make_splits
from quadrat.evaluation.splits.distance import cluster_by_distance
from quadrat.recipe.validation import ValidationSettings
from testkit.synthetic_plots import make_rows

seeds = st.integers(0, 10_000)


def make_plan(rows, support_radius=0, **settings):
    return make_splits(rows, ValidationSettings(**{"repeats": 5} | settings), support_radius)


def make_scattered_rows(seed, extent=150, **options):
    rng = np.random.default_rng(seed)
    return make_rows(np.arange(45) % 3, rng.integers(1, 20, 45), rng.integers(0, extent, (45, 2)), **options)


def compute_min_distance(rows, split):
    return cdist(rows.pixel[split.train], rows.pixel[split.test], "chebyshev").min()


def count_plots_per_class(rows, indices):
    return [len(np.unique(rows.plot[indices][rows.target.y[indices] == i])) for i in range(len(rows.classes))]


@given(
    seeds, st.sampled_from([{}, {"folds": 4}, {"train": 0.8}, {"blocks": 40}]), st.sampled_from(["pixel", "polygon"])
)
def test_no_group_is_on_both_sides(seed, settings, unit):
    groups = np.random.default_rng(seed).integers(0, 25, 45)
    rows = make_scattered_rows(seed, extent=400, groups=groups, unit=unit)
    for split in make_plan(rows, seed=seed, **settings).splits:
        assert len(split.test)
        assert set(groups[rows.plot[split.train]]).isdisjoint(groups[rows.plot[split.test]])


@pytest.mark.parametrize(
    ("train", "expected"), [(0.5, [10, 5, 1]), (0.7, [14, 7, 1]), (0.99, [19, 9, 1]), (0.01, [1, 1, 1])]
)
def test_classes_are_stratified_by_train_fraction(train, expected):
    rows = make_rows(np.repeat([0, 1, 2], [20, 10, 2]), 3)
    plan = make_plan(rows, train=train)
    assert [count_plots_per_class(rows, split.train) for split in plan.splits] == [expected] * 5
    assert plan.test_to_train == pytest.approx(32 / sum(expected) - 1)


def test_groups_with_several_labels_still_put_every_class_on_both_sides():
    rows = make_rows([0, 1, 0, 1, 0, 2, 0, 2, 0, 0], groups=[0, 0, 1, 1, 2, 2, 3, 3, 4, 5])
    for split in make_plan(rows, repeats=20).splits:
        assert count_plots_per_class(rows, split.train) == count_plots_per_class(rows, split.test) == [3, 1, 1]


def test_each_repeat_of_folds_tests_every_row_once():
    rows = make_rows(np.repeat([0, 1, 2], [13, 9, 3]), 2)
    plan = make_splits(rows, ValidationSettings(folds=5), 0)
    assert len(plan.splits) == 50
    for repeat in range(10):
        tests = [split.test for split in plan.splits if split.repeat == repeat]
        assert sorted(np.concatenate(tests)) == list(range(50))
        assert [len(test) for test in tests] == [10] * 5


def test_the_seed_fixes_the_splits_and_more_repeats_keep_the_first():
    rows = make_scattered_rows(0)
    few, more, other = (make_plan(rows, repeats=n, seed=seed).splits for n, seed in [(2, 1), (4, 1), (2, 2)])
    assert [split.test.tolist() for split in few] == [split.test.tolist() for split in more[:2]]
    assert few[0].test.tolist() not in (few[1].test.tolist(), other[0].test.tolist())


def test_a_class_of_one_polygon_always_trains_and_is_never_tested():
    rows = make_rows([0, 0, 1, 1, 2], 4)
    plan = make_plan(rows)
    assert plan.scored.tolist() == [True, True, False]
    assert all(2 in rows.target.y[split.train] and 2 not in rows.target.y[split.test] for split in plan.splits)


@given(seeds, st.integers(0, 12))
def test_clusters_are_those_of_all_close_pairs(seed, buffer_pixels):
    coordinates = np.random.default_rng(seed).integers(-30, 60, (80, 2))
    actual, expected = (
        cluster_by_distance(coordinates, buffer_pixels),
        connected_components(cdist(coordinates, coordinates, "chebyshev") <= buffer_pixels)[1],
    )
    assert np.array_equal(actual[:, None] == actual, expected[:, None] == expected)


@given(seeds, st.integers(0, 25))
def test_windows_overlap_only_with_violates_buffer(seed, support_radius):
    rows = make_scattered_rows(seed)
    plan = make_plan(rows, support_radius)
    assert (
        min(compute_min_distance(rows, split) for split in plan.splits) <= 2 * support_radius
    ) == plan.violates_buffer.any()
    assert all(set(rows.target.y[split.train]) >= set(np.flatnonzero(plan.scored)) for split in plan.splits)


def test_buffer_drops_edge_rows_and_flags_violations():
    rows = make_rows(np.arange(16) % 2, 400, np.column_stack(np.divmod(np.arange(16), 4)) * 20)
    narrow, wide = make_plan(rows, 1), make_plan(rows, 30)
    assert 0.05 < narrow.dropped_fraction < 0.3
    assert not narrow.violates_buffer.any()
    assert wide.violates_buffer.all()


def test_close_plots_stay_together_for_the_polygon_unit_too():
    pair, side = np.divmod(np.arange(40), 2)
    rows = make_rows(pair % 2, 4, np.column_stack([pair * 100, side * 6]), unit="polygon")
    assert all(set(pair[split.train]).isdisjoint(pair[split.test]) for split in make_plan(rows, 3).splits)


def test_blocks_are_not_split_and_are_buffered():
    corners = np.column_stack(np.divmod(np.arange(400), 20)) * 10
    rows = make_rows(np.arange(400) % 3, 1, corners)
    block = corners // 50 @ [4, 1]
    for split in make_plan(rows, blocks=50, buffer=10).splits:
        assert set(block[split.train]).isdisjoint(block[split.test])
        assert compute_min_distance(rows, split) > 10


def test_validation_file_is_the_buffered_test_set():
    held_out = np.arange(45) >= 39
    rows = make_scattered_rows(1, held_out=held_out)
    (only,) = make_plan(rows, 8, reference={"path": "check.gpkg"}).splits
    assert only.test.tolist() == np.flatnonzero(held_out[rows.plot]).tolist()
    assert compute_min_distance(rows, only) > 16


def test_pixel_split_divides_polygons():
    rows = make_rows([0, 1], 50)
    assert count_plots_per_class(rows, make_plan(rows, 5, split="pixel").splits[0].test) == [1, 1]


@given(seeds)
def test_inner_splits_use_only_training_rows(seed):
    rows = make_scattered_rows(seed, extent=400)
    train = make_plan(rows, 2).splits[0].train
    inner = make_inner_splits(rows, train, 2, count=3, train_fraction=0.7, seed=seed)
    assert len(inner) == 3
    assert all({*split.train, *split.test} <= set(train) and compute_min_distance(rows, split) > 4 for split in inner)


@pytest.mark.parametrize(
    ("options", "settings", "message"),
    [
        ({"labels": [0, 0, 1]}, {}, "class 0: 2, class 1: 1. Add polygons"),
        ({"labels": [0, 0, 1, 1]}, {"blocks": 1e6}, "smaller validation.blocks"),
        ({"labels": [0, 0, 1, 1], "groups": [0, 0, 1, 1]}, {}, "reference.group"),
        ({"labels": [0, 0, 1, 1]}, {"folds": 5}, "only 4 polygons"),
        ({"labels": [0, 0, 1, 1], "unit": "polygon"}, {"split": "pixel"}, "needs unit: pixel"),
        ({"labels": [0, 0, 1, 1]}, {"reference": {"path": "check.gpkg"}}, "validation.reference has usable"),
    ],
)
def test_unsplittable_samples_raise_with_the_cause(options, settings, message):
    with pytest.raises(ExperimentError, match=message):
        make_plan(make_rows(**options), **settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"folds": 5, "train": 0.7}, "not both"),
        ({"folds": 200, "repeats": 200}, "40,000 splits"),
        ({"train": 70}, "less than 1"),
        ({"split": "pixel", "buffer": 30}, "leave out blocks and buffer"),
        ({"reference": {"path": "check.gpkg"}, "folds": 5}, "is the test set"),
    ],
)
def test_contradictory_settings_raise(settings, message):
    with pytest.raises(ValidationError, match=message):
        ValidationSettings(**settings)


def test_settings_round_trip():
    settings = ValidationSettings(folds=4)
    assert ValidationSettings.model_validate(settings.model_dump()) == settings


@given(seeds, st.sampled_from([{}, {"folds": 3}, {"train": 0.3}, {"blocks": 40}]), st.integers(0, 8))
def test_every_split_trains_on_every_class(seed, settings, support_radius):
    rng = np.random.default_rng(seed)
    labels = np.repeat(range(8), [20, 15, 2, 2, 2, 2, 1, 1])
    groups = rng.integers(0, 25, 45)
    rows = make_rows(labels, 4, rng.integers(0, 400, (45, 2)), groups)
    plan = make_plan(rows, support_radius, seed=seed, **settings)
    for train, test, _ in plan.splits:
        assert set(rows.target.y[train]) == set(range(8))
        assert set(groups[rows.plot[train]]).isdisjoint(groups[rows.plot[test]])
        assert plan.testable[test].all()


def test_a_class_whose_other_group_is_pinned_to_training_is_tested_in_every_split():
    rows = make_rows([0, 0, 0, 0, 1, 1, 2], groups=[0, 1, 2, 3, 4, 5, 5])
    plan = make_plan(rows, repeats=20)
    assert plan.testable.tolist() == [True] * 5 + [False] * 2
    assert all(4 in test and {5, 6} <= set(train) for train, test, _ in plan.splits)


def test_groups_that_are_all_pinned_to_training_are_an_error():
    with pytest.raises(ExperimentError, match="class 2, class 3 each lie in one group"):
        make_plan(make_rows([0, 1, 2, 0, 1, 3], groups=[0, 0, 0, 1, 1, 1]))


@pytest.mark.parametrize("support_radius", [0, 15])
def test_plots_in_one_coarse_pixel_stay_on_one_side(support_radius):
    cell, corner = np.divmod(np.arange(160), 4)
    corners = np.column_stack(np.divmod(cell, 8)) * 30 + np.column_stack(np.divmod(corner, 2)) * 18 + 3
    rows = make_rows(cell % 4, 16, corners)
    pixel_index = rows.pixel // 30 @ [8, 1]
    plan = make_plan(replace(rows, coarse_pixels=(pixel_index,)), support_radius)
    assert all(set(pixel_index[train]).isdisjoint(pixel_index[test]) for train, test, _ in plan.splits)
    assert support_radius or (plan.dropped_fraction == 0 and not plan.violates_buffer.any())


def test_adjacent_polygons_lose_only_the_training_rows_in_shared_coarse_pixels():
    rows = make_rows(np.arange(16) % 2, 400, np.column_stack(np.divmod(np.arange(16), 4)) * 20)
    pixel_index = rows.pixel // 3 @ [100, 1]
    plan = make_plan(replace(rows, coarse_pixels=(pixel_index,)))
    assert len(np.unique(plan.unit)) == 16
    for train, test, _ in plan.splits:
        assert train.tolist() == np.flatnonzero(~np.isin(pixel_index, pixel_index[test])).tolist()


def test_dropping_the_training_rows_in_test_objects_never_empties_a_split():
    # Each object holds one plot of each class, so a split that tests both objects has no training row outside them.
    rows = make_rows([0, 0, 1, 1], 4)
    rows = replace(rows, objects=rows.plot.astype(np.int64) % 2, trains_on_pixels=True)
    # With this seed, that is one split of four, which is within the fraction of rows that may be dropped.
    with pytest.raises(ExperimentError, match="shares its objects with test plots"):
        make_splits(rows, ValidationSettings(repeats=4, seed=1), 0)
