"""Tukey's test of every pair of groups, and the letters that summarise it."""

from collections.abc import Iterable, Mapping
from itertools import combinations
from string import ascii_lowercase
from typing import Any

import numpy as np

from quadrat.statistics.arrays import Floats


def run_tukey_test(groups: Mapping[str, Floats]) -> dict[str, Any]:
    """Return each group's distribution and letters, and each pair's difference (b minus a).

    Groups that share a letter do not differ significantly. If the test is undefined, all share one.
    """
    groups = {name: values[np.isfinite(values)] for name, values in groups.items() if np.isfinite(values).any()}
    pairs = _compare_pairs(groups) if len(groups) > 1 and any(np.ptp(values) for values in groups.values()) else []
    ranked = sorted(groups, key=lambda name: -groups[name].mean())
    letters = _assign_letters(ranked, [{pair["a"], pair["b"]} for pair in pairs if pair["significant"]])
    return {
        "groups": [
            {"name": name, **summarize_distribution(values), "letters": letters[name]}
            for name, values in groups.items()
        ],
        "pairs": pairs,
    }


def summarize_distribution(values: Floats) -> dict[str, float]:
    """Return the mean, range and quartiles of the finite `values`."""
    finite_values = values[np.isfinite(values)] if np.isfinite(values).any() else np.array([np.nan])
    return {
        "mean": float(finite_values.mean()),
        **dict(
            zip(
                ("min", "lower_quartile", "median", "upper_quartile", "max"),
                np.quantile(finite_values, np.arange(5) / 4).tolist(),
                strict=True,
            )
        ),
    }


def _compare_pairs(groups: Mapping[str, Floats]) -> list[dict[str, Any]]:
    from statsmodels.stats.multicomp import pairwise_tukeyhsd

    group_indices = np.repeat(np.arange(len(groups)), [len(values) for values in groups.values()])
    test = pairwise_tukeyhsd(np.concatenate(list(groups.values())), group_indices)
    columns = zip(combinations(groups, 2), test.meandiffs, test.confint, test.pvalues, test.reject, strict=True)
    return [
        {"a": a, "b": b, "difference": difference, "ci95": bounds.tolist(), "p_value": p, "significant": bool(reject)}
        for (a, b), difference, bounds, p, reject in columns
    ]


def _assign_letters(ranked: list[str], significant_pairs: Iterable[set[str]]) -> dict[str, list[str]]:
    """Apply Piepho's method: split each set that contains a significant pair, and drop subsets of other sets."""
    sets = {frozenset(ranked)}
    for pair in significant_pairs:
        sets = {
            subset
            for members in sets
            for subset in ([members - {name} for name in pair] if pair <= members else [members])
        }
        sets = {members for members in sets if not any(members < other for other in sets)}
    ordered = sorted(sets, key=lambda members: sorted(map(ranked.index, members)))
    return {name: [_format_letter(i) for i, members in enumerate(ordered) if name in members] for name in ranked}


def _format_letter(index: int) -> str:
    return ascii_lowercase[index % 26] + str(index // 26 or "")
