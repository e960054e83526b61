"""Selection of one scenario by nested validation."""

import numpy as np

from quadrat.core.errors import ExperimentError
from quadrat.evaluation.selection.context import SelectionContext, SelectionResult, summarize_inner_scores
from quadrat.runs.selection_documents import ScenarioScores
from quadrat.statistics.resampling import ResampledScore


def select_best_scenario(context: SelectionContext) -> SelectionResult:
    """Select the first scenario, or the best of those that exceed it by `margin` corrected standard errors."""
    names = list(context.candidates)
    try:
        test_to_train = _compute_test_to_train(context)
    except ExperimentError:
        note = f"There were too few polygons to compare the scenarios, so the first ({names[0]}) was used."
        return context.build_result(
            context.candidates[names[0]], {"chosen": names[0], "scenarios": [], "notes": [note]}
        )
    scores = {name: context.score_all_splits(columns) for name, columns in context.candidates.items()}
    gains = {
        name: ResampledScore(scenario_scores - scores[names[0]], np.nan, np.empty(0), 0, test_to_train)
        for name, scenario_scores in scores.items()
    }
    better_names = [name for name, gain in gains.items() if gain.mean > context.settings.margin * gain.corrected_error]
    selected = max(better_names, key=lambda name: gains[name].mean, default=names[0])
    scenarios: list[ScenarioScores] = [
        {
            "name": name,
            "bands": len(context.candidates[name]),
            **summarize_inner_scores(scores[name]),
            "gain": gain.mean,
            "error": float(gain.corrected_error),
        }
        for name, gain in gains.items()
    ]
    return SelectionResult(
        [int(column) for column in context.candidates[selected]], {"chosen": selected, "scenarios": scenarios}
    )


def _compute_test_to_train(context: SelectionContext) -> float:
    """Return the ratio of test to training polygons. With few polygons it differs from the requested ratio."""
    plot = context.samples.rows.plot
    tested = sum(len(np.unique(plot[split.test])) for split in context.splits)
    return tested / sum(len(np.unique(plot[split.train])) for split in context.splits)
