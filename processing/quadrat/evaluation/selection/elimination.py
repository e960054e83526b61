"""Recursive feature elimination as caret does it: rank once in each split, then refit on the best few."""

from collections.abc import Callable

import numpy as np

from quadrat.core.errors import ExperimentError
from quadrat.evaluation.selection.context import RowIndices, SelectionContext, SelectionResult, summarize_inner_scores
from quadrat.evaluation.splits import Split
from quadrat.runs.selection_documents import NamedScores, SelectionEvidence
from quadrat.statistics.arrays import Floats

Ranker = Callable[[SelectionContext, RowIndices], Floats]
"""Returns the importance of each selectable column, using only the rows that it is passed."""

RANKING_SPLITS, RANKING_TRAIN_FRACTION = 2, 0.63
"""These splits replace a forest's out-of-bag rows, which would include pixels of its training polygons."""


def rank_by_permutation(context: SelectionContext, rows: RowIndices) -> Floats:
    try:
        splits = context.make_splits(rows, RANKING_SPLITS, RANKING_TRAIN_FRACTION)
    except ExperimentError:  # One polygon of each class is left.
        splits = [Split(rows.astype(np.int32), rows.astype(np.int32), 0)]
    columns, rng, drops = [*context.selectable_columns, *context.fixed_columns], np.random.default_rng(context.seed), []
    for train, test, _ in splits:
        model = context.fit(context.get_values(columns, train), train)
        evaluator = context.create_permutation_evaluator(model, context.get_values(columns, test), test)
        shuffles = [rng.permutation(len(test)) for _ in range(context.settings.shuffles)]
        drops.append(evaluator.compute_ranking_drops(np.arange(len(columns)), shuffles))
    return np.mean(drops, axis=0)[: len(context.selectable_columns)]


def select_by_elimination(context: SelectionContext, rank: Ranker = rank_by_permutation) -> SelectionResult:
    total = len(context.selectable_columns)
    requested_sizes = context.settings.sizes or [2**power for power in range(1, total.bit_length())]
    sizes = sorted({size for size in requested_sizes if size < total} | {total})
    importance = np.array([rank(context, split.train) for split in context.splits])
    scores = np.array(
        [
            [
                context.score_split(context.build_result(_get_top_columns(context, values, size), {}).columns, split)
                for size in sizes
            ]
            for split, values in zip(context.splits, importance, strict=True)
        ]
    )
    size = sizes[find_first_within_tolerance(scores.mean(axis=0), context.settings.tolerance)]
    ranking: list[NamedScores] = [
        {"name": name, **summarize_inner_scores(values)}
        for name, values in zip(context.get_column_names(context.selectable_columns), importance.T, strict=True)
    ]
    evidence: SelectionEvidence = {
        "size": size,
        "curve": [
            {"bands": bands, **summarize_inner_scores(values)} for bands, values in zip(sizes, scores.T, strict=True)
        ],
        "ranking": sorted(ranking, key=lambda entry: -entry["mean"]),
    }
    return context.build_result(_get_top_columns(context, importance.mean(axis=0), size), evidence)


def find_first_within_tolerance(scores: Floats, tolerance: float) -> int:
    """Return the first index whose score is within `tolerance` percent of the best."""
    return int(np.argmax(scores >= scores.max() - abs(scores.max()) * tolerance / 100 - 1e-12))


def _get_top_columns(context: SelectionContext, importance: Floats, size: int) -> list[int]:
    return [context.selectable_columns[index] for index in np.argsort(-importance, kind="stable")[:size]]
