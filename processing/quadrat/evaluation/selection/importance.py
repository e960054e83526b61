"""Selection by permutation importance, which must be positive in enough inner splits and exceed that of noise."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from quadrat.core.formatting import format_count
from quadrat.evaluation.selection.context import (
    FeatureMatrix,
    SelectionContext,
    SelectionResult,
    summarize_inner_scores,
)
from quadrat.evaluation.selection.permutation import Indices
from quadrat.runs.selection_documents import ImportanceRanking, SelectionEvidence
from quadrat.sampling.table import FeatureColumn
from quadrat.statistics.arrays import Floats

MIN_CONTROLS, MAX_CONTROLS = 10, 100
"""A band of noise beats every one of n controls once in n + 1 times."""

GROUP_NAMES: dict[str, Callable[[FeatureColumn], str]] = {
    "band": lambda column: column.name,
    "family": lambda column: column.family or column.statistic or column.layer,
    "layer": lambda column: column.layer,
}


@dataclass(frozen=True, eq=False)
class _ColumnGrouping:
    """Columns that are shuffled together. The controls are grouped like their originals, after the real groups."""

    names: list[str]
    group: Indices

    @classmethod
    def from_labels(cls, labels: list[str], originals: Indices) -> _ColumnGrouping:
        group, names = pd.factorize(np.array(labels, object))
        controls = pd.factorize(group[originals])[0] if len(names) < len(labels) else np.arange(len(originals))
        return cls(list(names), np.concatenate([group, len(names) + controls]))


def select_by_importance(context: SelectionContext) -> SelectionResult:
    settings, rng = context.settings, np.random.default_rng(context.seed)
    columns = [*context.selectable_columns, *context.fixed_columns]
    originals = (
        _sample_control_columns(len(context.selectable_columns), rng) if settings.control else np.empty(0, np.intp)
    )
    table = context.get_values(columns, context.subsampled_rows)
    table = np.concatenate(
        [table, _shuffle_by_plot(table[originals], context.samples.rows.plot[context.subsampled_rows], rng)]
    )
    groupings = {
        by: _ColumnGrouping.from_labels([name(context.columns[column]) for column in columns], originals)
        for by, name in GROUP_NAMES.items()
    }
    drops = _compute_split_drops(context, table, groupings, rng)

    min_hits = settings.at_least or math.ceil(len(context.splits) / 2)
    rankings = {by: _rank_groups(groupings[by].names, drops[by], min_hits) for by in groupings}
    group = groupings[settings.by].group[: len(context.selectable_columns)]
    passed = np.array([entry["passed"] for entry in rankings[settings.by]["ranking"]])[group]
    notes: list[str] = []
    if not passed.any() and not context.fixed_columns:
        passed, notes = _select_top_groups(drops[settings.by].mean(axis=0), group, settings.by)
    for ranking in rankings.values():
        ranking["ranking"].sort(key=lambda entry: -entry["mean"])
    evidence: SelectionEvidence = {
        "by": settings.by,
        "splits": len(context.splits),
        "at_least": min_hits,
        "importance": rankings,
        "notes": notes,
    }
    return context.build_result(np.compress(passed, context.selectable_columns).tolist(), evidence)


def _sample_control_columns(n_columns: int, rng: np.random.Generator) -> Indices:
    """Return the indices of the columns that get a shuffled copy as a control."""
    return np.resize(rng.permutation(n_columns), np.clip(n_columns, MIN_CONTROLS, MAX_CONTROLS))


def _shuffle_by_plot(table: FeatureMatrix, plot: NDArray[np.int32], rng: np.random.Generator) -> FeatureMatrix:
    """Give each plot the pixels of another. Models overfit more to noise that, like bands, is correlated by plot."""
    _, starts, plot_index, sizes = np.unique(plot, return_index=True, return_inverse=True, return_counts=True)
    offset, shuffled = np.arange(len(plot)) - starts[plot_index], np.empty_like(table)
    for column, values in enumerate(table):
        donor = rng.permutation(len(sizes))[plot_index]
        shuffled[column] = values[starts[donor] + offset % sizes[donor]]
    return shuffled


def _compute_split_drops(
    context: SelectionContext, table: FeatureMatrix, groupings: dict[str, _ColumnGrouping], rng: np.random.Generator
) -> dict[str, Floats]:
    """Return each grouping's score drops, shaped (split, group)."""
    drops: dict[str, list[Floats]] = {by: [] for by in groupings}
    for split in context.splits:
        train, test = (
            table.take(np.searchsorted(context.subsampled_rows, rows), axis=1) for rows in (split.train, split.test)
        )
        evaluator = context.create_permutation_evaluator(context.fit(train, split.train), test, split.test)
        shuffles = [rng.permutation(len(split.test)) for _ in range(context.settings.shuffles)]
        for by, grouping in groupings.items():
            drops[by].append(evaluator.compute_score_drops(context.settings.metric, grouping.group, shuffles))
    return {by: np.array(values) for by, values in drops.items()}


def _rank_groups(names: list[str], drops: Floats, min_hits: int) -> ImportanceRanking:
    hits, means = (drops > 0).sum(axis=0), drops.mean(axis=0)
    control = float(means[len(names) :].max()) if len(means) > len(names) else None
    passed = (hits >= min_hits) & (control is None or means > max(control, 0))
    return {
        "control": control,
        "ranking": [
            {
                "name": name,
                **summarize_inner_scores(drops[:, group]),
                "hits": int(hits[group]),
                "passed": bool(passed[group]),
            }
            for group, name in enumerate(names)
        ],
    }


def _select_top_groups(means: Floats, group: Indices, by: str) -> tuple[NDArray[np.bool_], list[str]]:
    """Return a fallback column mask and its notes, for when no group passes, as with redundant bands."""
    groups = np.unique(group)
    best = groups[np.argsort(-means[groups], kind="stable")][: math.ceil(math.sqrt(len(groups)))]
    description = format_count(len(best), by, "families" if by == "family" else None)
    return np.isin(group, best), [
        f"No {by} was clearly important on its own, so the {description} that ranked highest stayed."
    ]
