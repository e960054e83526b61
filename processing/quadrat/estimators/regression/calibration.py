"""What the regression ensemble learns from held-out groups: its penalties, bias corrections and member weights."""

from functools import partial
from typing import NamedTuple

import numpy as np

from quadrat.estimators.affine import AffineMatrix, build_affine_matrix
from quadrat.estimators.axes import project_values
from quadrat.estimators.ensemble.calibration import FOLD_TREE_COUNT, subsample_fold_rows
from quadrat.estimators.protocol import FeatureMatrix
from quadrat.estimators.regression.log_link import LogLink, MemberLinks
from quadrat.estimators.regression.members import (
    KERNEL_PENALTIES,
    LINEAR_PENALTIES,
    RegressionTable,
    convert_to_block,
    fit_kernel_member,
    fit_linear_member,
    fit_tree_member,
)
from quadrat.estimators.stacking import learn_member_weights, make_group_folds
from quadrat.statistics.arrays import Floats
from quadrat.statistics.sample_size import compute_effective_sample_size

MAX_GROUPS_FOR_REPEAT = 120
"""With no more groups, the folds are drawn twice, since one draw gives noisy weights."""


class RegressionCalibration(NamedTuple):
    mixtures: tuple[AffineMatrix, ...]
    """For each of `MemberLinks`, the map from the member's outputs for all its penalties to one."""
    member_weights: Floats
    """Of those members, and then of the trees."""


def calibrate_members(
    table: RegressionTable, links: MemberLinks, landmark_count: int, rng: np.random.Generator
) -> RegressionCalibration:
    """Cross-validate the members by group. With a single group, all penalties and members weigh equally."""
    repeats = 2 if table.group_count <= MAX_GROUPS_FOR_REPEAT else 1
    masks = [mask for _ in range(repeats) for mask in make_group_folds(table.groups, table.y, rng)]
    if not masks:
        counts = map(len, (LINEAR_PENALTIES, LINEAR_PENALTIES, KERNEL_PENALTIES))
        mixtures = tuple(build_affine_matrix(np.full((1, count), 1 / count), np.zeros(1)) for count in counts)
        return RegressionCalibration(mixtures, np.full(len(links) + 1, 1 / (len(links) + 1)))
    fold_rows = [[subsample_fold_rows(np.flatnonzero(side), rng) for side in (~mask, mask)] for mask in masks]
    held_out = table.take_rows(np.concatenate([test_rows for _, test_rows in fold_rows]))
    fold_scores = [
        _predict_fold(table.take_rows(training_rows), table.values.take(test_rows, axis=1), links, landmark_count, rng)
        for training_rows, test_rows in fold_rows
    ]
    *linked_scores, tree_values = map(np.hstack, zip(*fold_scores, strict=True))
    mixtures, values = zip(*map(partial(_mix_penalties, held_out), linked_scores, links, strict=True), strict=True)
    errors = np.stack([*values, tree_values]) - held_out.y
    return RegressionCalibration(mixtures, learn_member_weights(errors, held_out.weights, held_out.groups))


def _predict_fold(
    training: RegressionTable, values: FeatureMatrix, links: MemberLinks, landmark_count: int, rng: np.random.Generator
) -> list[FeatureMatrix]:
    """Return each member's outputs for `values`, shaped (penalty, row)."""
    kernel_member = fit_kernel_member(training, links.kernel, landmark_count, rng)
    forest, input_indices = fit_tree_member(training, FOLD_TREE_COUNT, rng)
    return [
        *(project_values(fit_linear_member(training, link), values) for link in (links.logarithmic, links.linear)),
        kernel_member.predict(convert_to_block(values))[:, : values.shape[1]],
        forest.predict(values[input_indices]).T,
    ]


def _mix_penalties(
    held_out: RegressionTable, scores: FeatureMatrix, link: LogLink
) -> tuple[AffineMatrix, FeatureMatrix]:
    """Weight `scores`, shaped (penalty, row), by their likelihood. Return the mixture, and its values on the y scale.

    The intercept is Duan's smearing estimate, without which the inverse link would give a median instead of a mean.
    """
    losses = (link.invert(scores.copy()) - held_out.y) ** 2 @ held_out.fractions + 1e-30
    group_count = compute_effective_sample_size(np.bincount(held_out.groups, held_out.weights))
    likelihoods = (losses.min() / losses) ** (group_count / 2)
    slopes = likelihoods / likelihoods.sum()
    linked_y = link.transform(held_out.y)
    residuals = linked_y - (slopes @ scores).clip(linked_y.min(), 0)
    smearing = np.log(np.exp(residuals - residuals @ held_out.fractions) @ held_out.fractions)
    mixture = build_affine_matrix(slopes[None], np.array([smearing]))
    return mixture, link.invert(project_values(mixture, scores))
