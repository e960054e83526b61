"""Simulate the coverage of the confidence intervals of `quadrat estimate`."""

from typing import NamedTuple

import numpy as np

from quadrat.statistics.areas import Z_95, estimate_areas

OLOFSSON_COUNTS = np.array([[66, 0, 5, 4], [0, 55, 8, 12], [1, 0, 153, 11], [2, 1, 9, 313]])
OLOFSSON_HECTARES = np.array([200_000, 150_000, 3_200_000, 6_450_000]) * 0.09


class Coverage(NamedTuple):
    published: np.ndarray
    """The coverage of the published interval for each class's area."""
    wald: np.ndarray
    """The coverage of 1.96 standard errors around each class's area."""
    accuracies: np.ndarray
    """The coverage of the published intervals for overall, user's and producer's accuracy."""


def simulate_coverage(
    proportions: np.ndarray, mapped: np.ndarray, sizes: np.ndarray, samples: int, draws: int
) -> Coverage:
    """Simulate `samples` stratified samples, with `sizes` points per stratum.

    `proportions` is the true fraction of each map class's area in each reference class.
    """
    rng, correct_areas, areas = np.random.default_rng(1), mapped * proportions.diagonal(), mapped @ proportions
    truth = np.hstack([correct_areas.sum() / mapped.sum(), proportions.diagonal(), correct_areas / areas, areas])
    estimates = [estimate_areas(rng.multinomial(sizes, proportions), mapped, draws) for _ in range(samples)]
    value, error, low, high = np.moveaxis(
        [[np.hstack(part) for part in zip(*estimate, strict=True)] for estimate in estimates], 1, 0
    )
    published, wald = ((low <= truth) & (truth <= high)).mean(axis=0), (abs(value - truth) <= Z_95 * error).mean(axis=0)
    return Coverage(published[-len(areas) :], wald[-len(areas) :], published[: -len(areas)])


def simulate_olofsson_coverage(per_stratum: int | None, samples: int, draws: int) -> Coverage:
    """Simulate with the paper's example as the truth, and its sample sizes unless `per_stratum` is set."""
    sizes = OLOFSSON_COUNTS.sum(axis=1)
    design = np.full(len(sizes), per_stratum) if per_stratum else sizes
    return simulate_coverage(OLOFSSON_COUNTS / sizes[:, None], OLOFSSON_HECTARES, design, samples, draws)


def simulate_random_map_coverage(classes: int, seed: int, samples: int, draws: int) -> Coverage:
    """Simulate 50 points per stratum, on a map with very unequal classes and user's accuracies from 60 to 99%."""
    rng = np.random.default_rng(seed)
    error_weights = rng.gamma(0.5, size=(classes, classes)) * (1 - np.eye(classes))
    user_accuracies = rng.uniform(0.6, 0.99, (classes, 1))
    proportions = user_accuracies * np.eye(classes) + (1 - user_accuracies) * error_weights / error_weights.sum(
        axis=1, keepdims=True
    )
    return simulate_coverage(proportions, rng.lognormal(0, 1.5, classes), np.full(classes, 50), samples, draws)
