"""Accuracy and area from a sample stratified by map class (Olofsson et al. 2014, doi:10.1016/j.rse.2014.02.015).

Counts are shaped (map class, reference class), with the map's classes first among the reference's.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from quadrat.statistics.arrays import Floats, divide_or_nan

Z_95 = 1.96
DRAW_COUNT = 20_000
PSEUDOCOUNT = 0.5
"""The count that the bounds allow for an unobserved class, in the stratum with the largest area per point."""


class Estimate(NamedTuple):
    value: Floats
    standard_error: Floats
    """Olofsson's. An interval of 1.96 standard errors has too little coverage for a rare class."""
    low: Floats
    high: Floats
    """The 95% interval to quote."""


class AreaEstimates(NamedTuple):
    overall_accuracy: Estimate
    users_accuracy: Estimate
    """By map class."""
    producers_accuracy: Estimate
    """By map class."""
    area: Estimate
    """By reference class, in the units of the mapped areas."""


def estimate_areas(counts: NDArray[np.int64], mapped: Floats, draws: int = DRAW_COUNT) -> AreaEstimates:
    """Estimate accuracy and area from `counts` and the `mapped` area of each stratum.

    Every stratum needs one point, and two for its standard errors.
    """
    strata, sizes, total = len(counts), counts.sum(axis=1, keepdims=True), mapped.sum()
    proportions, weights = counts / sizes, mapped[:, None] / total
    cells = weights * proportions
    cover, users = cells.sum(axis=0), proportions.diagonal()
    producers = divide_or_nan(cells.diagonal(), cover[:strata])

    proportion_variances = divide_or_nan(
        proportions * (1 - proportions), np.broadcast_to(sizes - 1.0, proportions.shape)
    )
    variances = weights**2 * proportion_variances
    diagonal_variances, column_variances = variances.diagonal(), variances.sum(axis=0)
    producers_variance = (1 - producers) ** 2 * diagonal_variances + producers**2 * (
        column_variances[:strata] - diagonal_variances
    )
    values = cells.trace(), users, producers, total * cover
    estimate_variances = (
        diagonal_variances.sum(),
        proportion_variances.diagonal(),
        divide_or_nan(producers_variance, cover[:strata] ** 2),
        total**2 * column_variances,
    )
    return AreaEstimates(
        *(
            Estimate(value, np.sqrt(np.asarray(variance)), np.minimum(low, value), np.maximum(high, value))
            for value, variance, (low, high) in zip(
                values, estimate_variances, _compute_bounds(counts, mapped, draws), strict=True
            )
        )
    )


def _compute_bounds(counts: NDArray[np.int64], mapped: Floats, draws: int) -> list[tuple[Floats, Floats]]:
    """Return percentiles of a Dirichlet posterior in each stratum, whose prior has the weight of one point.

    Summed over strata, a prior would bias an interval. So each bound takes only the part of the prior that widens it:
    that of the class for the upper bound, and that of the other classes for the lower.
    """
    (strata, classes), rng = counts.shape, np.random.default_rng(0)
    by_weight = np.argsort(-mapped / counts.sum(axis=1))
    # Any class can be unobserved in the stratum of largest weight, and the class of that stratum in the next.
    pseudocounts = np.zeros(counts.shape)
    pseudocounts[by_weight[0]] = pseudocounts[by_weight[1:2], by_weight[0]] = PSEUDOCOUNT
    # Each holds draws for the lower bound, and for the upper.
    correct, areas = np.empty((2, draws, strata)), np.zeros((2, draws, classes))
    for stratum, row in enumerate(counts):
        observed, prior, unobserved = (
            rng.standard_gamma(shape, (draws, classes)) for shape in (row, 1 / classes, pseudocounts[stratum])
        )
        size, others = observed.sum(axis=1, keepdims=True) + unobserved, prior.sum(axis=1, keepdims=True) - prior
        cells = mapped[stratum] * np.array(
            [observed / (size + others), (observed + unobserved + prior) / (size + prior)]
        ).clip(0, 1)
        correct[:, :, stratum] = cells[:, :, stratum]
        areas += cells
    omitted = (areas[:, :, :strata] - correct).clip(0)
    producers = correct / (correct + omitted[::-1]).clip(np.finfo(float).tiny)
    metrics = correct.sum(axis=2) / mapped.sum(), correct / mapped, producers, areas
    return [(np.quantile(low, 0.025, axis=0), np.quantile(high, 0.975, axis=0)) for low, high in metrics]


def compute_stratified_sample_size(mapped: Floats, expected_users: Floats, precision: float) -> int:
    """Return the point count that gives overall accuracy a 95% interval of +- `precision`, with allocation by area."""
    std = mapped @ np.sqrt(expected_users * (1 - expected_users)) / mapped.sum()
    return math.ceil((Z_95 * std / precision) ** 2)


def allocate_sample(
    size: int, mapped: Floats, min_per_stratum: NDArray[np.int64], max_per_stratum: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Allocate `size` points by area, as far as `min_per_stratum` and `max_per_stratum` allow."""
    counts = np.minimum(min_per_stratum, max_per_stratum)
    for _ in range(min(size, max_per_stratum.sum()) - counts.sum()):
        counts[np.argmax(np.where(counts < max_per_stratum, mapped / (counts + 0.5), -1))] += 1
    return counts
