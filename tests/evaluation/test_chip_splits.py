from dataclasses import replace

import numpy as np
import pytest

from quadrat.core.errors import ExperimentError
from quadrat.evaluation.splits import make_inner_folds, make_inner_splits, make_splits
from quadrat.evaluation.splits.chips import find_chip_overlaps
from quadrat.raster.chips import ChipGrid
from quadrat.recipe.validation import ValidationSettings
from quadrat.sampling.chip_supports import add_chip_supports
from testkit.rasters import make_layer
from testkit.synthetic_plots import GRID, make_rows

CHIP_SIZE, STRIDE = 16, 12
LAYER = replace(make_layer(np.zeros((1, 1)), grid=GRID), chip_grids=(ChipGrid(CHIP_SIZE, STRIDE, (0, 0)),))


def make_site(extent, plot_count=300, seed=0, **options):
    """Scatter plots of 3 x 3 pixels, of three common classes and one with three plots."""
    labels = np.where(np.arange(plot_count) < 3, 3, np.arange(plot_count) % 3)
    corners = np.random.default_rng(seed).integers(STRIDE, extent, (plot_count, 2))
    return add_chip_supports(make_rows(labels, 9, corners, **options), [LAYER])


def compute_seen_mask(rows, indices):
    """Return the pixels of every chip that contains a pixel of the rows `indices`."""
    size = int(rows.chip_supports.max()) + 2 * CHIP_SIZE
    sampled_mask, seen_mask = np.zeros((2, size, size), bool)
    if rows.is_zonal:
        for west, _, _, north in rows.plots.geometry.iloc[rows.plot[indices]].bounds.to_numpy():
            column, row = map(round, ~GRID.transform * (west, north))
            sampled_mask[row : row + 3, column : column + 3] = True
    else:
        sampled_mask[*rows.pixel[indices].T] = True
    for row, column in np.ndindex(size // STRIDE, size // STRIDE):
        chip = np.s_[row * STRIDE : row * STRIDE + CHIP_SIZE, column * STRIDE : column * STRIDE + CHIP_SIZE]
        seen_mask[chip] |= sampled_mask[chip].any()
    return seen_mask


def assert_sides_share_no_pixel(rows, splits):
    assert splits
    for train, test, _ in splits:
        assert len(train)
        assert len(test)
        assert not (compute_seen_mask(rows, train) & compute_seen_mask(rows, test)).any()
        assert set(rows.groups[train]).isdisjoint(rows.groups[test])


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({}, {}),
        ({}, {"unit": "polygon"}),
        ({"folds": 3, "repeats": 1}, {}),
        ({"blocks": 30}, {}),
        ({"train": 0.8, "buffer": 20}, {}),
    ],
)
def test_sides_share_no_pixel_and_most_training_rows_remain(settings, options):
    rows = make_site(200, **options)
    plan = make_splits(rows, ValidationSettings(**{"repeats": 3} | settings), 0)
    assert_sides_share_no_pixel(rows, plan.splits)
    assert 0 < plan.dropped_fraction < 0.5
    assert plan.scored[:3].all()
    assert not plan.violates_buffer.any()


def test_inner_splits_share_no_pixel_and_stay_in_the_training_rows():
    rows = make_site(200)
    [(train, _, _)] = make_splits(rows, ValidationSettings(repeats=1), 0).splits
    splits = make_inner_splits(rows, train, 0, count=3, train_fraction=2 / 3, seed=1)
    assert len(splits) == 3
    splits += make_inner_folds(rows, train, 0, folds=3, repeats=1, seed=1)
    assert_sides_share_no_pixel(rows, splits)
    assert all(np.isin([*split.train, *split.test], train).all() for split in splits)


def test_smoothing_neighbors_in_training_chips_are_found():
    rows = make_site(100, plot_count=4)
    pixels = np.argwhere(np.ones((80, 80))) + STRIDE
    seen_mask = compute_seen_mask(rows, np.flatnonzero(rows.plot < 2))
    starts, stops = (pixels - CHIP_SIZE) // STRIDE * STRIDE + STRIDE, pixels // STRIDE * STRIDE + CHIP_SIZE
    expected = [seen_mask[top:bottom, left:right].any() for top, left, bottom, right in np.hstack([starts, stops])]
    assert 0 < sum(expected) < len(expected)
    assert find_chip_overlaps(rows, rows.plot < 2, LAYER.chip_grids[0], pixels).tolist() == expected


def test_group_that_spans_the_site_does_not_remove_most_training_rows():
    rows = make_site(200, groups=np.where(np.arange(300) % 4 == 3, -1, np.arange(300)))
    plan = make_splits(rows, ValidationSettings(repeats=4), 0)
    assert_sides_share_no_pixel(rows, plan.splits)
    assert plan.dropped_fraction < 0.5


def test_distant_plots_lose_no_training_row():
    rows = make_site(500, plot_count=40)
    plan = make_splits(rows, ValidationSettings(repeats=2), 0)
    assert_sides_share_no_pixel(rows, plan.splits)
    assert plan.dropped_fraction == 0
    assert 30 < len(np.unique(plan.unit)) < 40


def test_validation_file_keeps_every_test_row_or_is_refused():
    settings = ValidationSettings(reference={"path": "plots.gpkg", "label": "class"})
    is_west = np.random.default_rng(0).integers(STRIDE, 200, (300, 2))[:, 1] < 60
    rows = make_site(200, held_out=is_west)
    plan = make_splits(rows, settings, 0)
    assert_sides_share_no_pixel(rows, plan.splits)
    assert len(plan.splits[0].test) == 9 * is_west.sum()
    with pytest.raises(ExperimentError, match=r"chips of validation\.reference overlap those of \d+% of the training"):
        make_splits(make_site(200, held_out=np.arange(300) % 2 == 0), settings, 0)


def test_small_site_and_pixel_split_are_refused():
    with pytest.raises(ExperimentError, match=r"too small for embeddings.* span 40 x 40 pixels.*smaller `chip`"):
        make_splits(make_site(50), ValidationSettings(), 0)
    with pytest.raises(ExperimentError, match=r"split: pixel would put every chip"):
        make_splits(make_site(200), ValidationSettings(split="pixel"), 0)
