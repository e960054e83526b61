"""Identification of texture columns, and selection of the best measure of each group."""

import re
from collections import defaultdict
from typing import NamedTuple

from quadrat.core.errors import ExperimentError
from quadrat.evaluation.selection.candidates import CandidateFeatures
from quadrat.evaluation.selection.context import SelectionContext, SelectionResult, summarize_inner_scores
from quadrat.runs.selection_documents import MeasureScores

MEASURE_GROUPS = {
    **dict.fromkeys(["mean", "variance", "correlation"], "statistical"),
    **dict.fromkeys(["homogeneity", "contrast", "dissimilarity"], "contrast"),
    **dict.fromkeys(["entropy", "second_moment"], "orderliness"),
}
"""Hall-Beyer's groups. The measures within one are strongly correlated."""


class TextureColumn(NamedTuple):
    of: str
    """`<input>_<band>`."""
    measure: str
    window: int


def find_selectable_textures(features: CandidateFeatures) -> dict[int, TextureColumn]:
    """Return the selectable texture columns, by index."""
    textures = {}
    for index in features.selectable_columns:
        column = features.columns[index]
        if column.family in MEASURE_GROUPS and (match := re.fullmatch(rf"(.+)_{column.family}_(\d+)", column.band)):
            textures[index] = TextureColumn(match[1], column.family, int(match[2]))
    if not textures:
        raise ExperimentError(
            f"Selection by {features.settings.method} chooses among texture bands, but {features.origin} "
            "has none to choose from. Add a feature with op: texture to it."
        )
    return textures


def select_best_measures(context: SelectionContext) -> SelectionResult:
    """Score each texture band alone. Retain the best per measure group, input band and window, and all other bands."""
    textures = find_selectable_textures(context)
    columns_by_group = defaultdict(list)
    for index, texture in textures.items():
        columns_by_group[
            texture.of, texture.window, MEASURE_GROUPS[texture.measure], context.columns[index].statistic
        ].append(index)
    scores = {index: summarize_inner_scores(context.score_all_splits([index])) for index in textures}
    best = {max(indices, key=lambda index: scores[index]["mean"]) for indices in columns_by_group.values()}
    measures: list[MeasureScores] = [
        {
            "name": name,
            "of": texture.of,
            "measure": texture.measure,
            "window": texture.window,
            "kind": MEASURE_GROUPS[texture.measure],
            **scores[index],
            "kept": index in best,
        }
        for name, (index, texture) in zip(context.get_column_names(list(textures)), textures.items(), strict=True)
    ]
    retained_columns = [index for index in context.selectable_columns if index in best or index not in textures]
    return context.build_result(retained_columns, {"measures": measures})
