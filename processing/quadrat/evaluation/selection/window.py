"""The search for a texture window."""

from collections.abc import Sequence

import numpy as np

from quadrat.core.errors import ExperimentError
from quadrat.evaluation.selection.candidates import CandidateFeatures
from quadrat.evaluation.selection.context import SelectionContext, SelectionResult, summarize_inner_scores
from quadrat.evaluation.selection.semivariogram import compute_class_semivariograms
from quadrat.evaluation.selection.textures import TextureColumn, find_selectable_textures
from quadrat.runs.selection_documents import CurvePoint, SelectionEvidence
from quadrat.statistics.arrays import Floats


def select_windows(context: SelectionContext) -> SelectionResult:
    """Retain the texture bands of the selected windows, and all other bands."""
    textures, windows = find_selectable_textures(context), list_candidate_windows(context)
    search = _search_by_semivariograms if context.settings.rule == "semivariogram" else _search_by_accuracy
    selected_windows, evidence = search(context, textures, windows)
    return context.build_result(
        _filter_columns(context, textures, selected_windows),
        {"rule": context.settings.rule, "windows": selected_windows, **evidence},
    )


def list_candidate_windows(features: CandidateFeatures) -> list[int]:
    windows = sorted({texture.window for texture in find_selectable_textures(features).values()})
    if len(windows) < 2:
        raise ExperimentError(
            f"A window search needs several windows, but the texture of {features.origin} has only {windows[0]}. "
            "Give it more, such as window: [3, 7, 15]."
        )
    return windows


def find_texture_source_columns(features: CandidateFeatures) -> list[int]:
    """Return the textures' input columns, on which semivariograms are measured."""
    columns, inputs = features.columns, {texture.of for texture in find_selectable_textures(features).values()}
    if any(column.statistic for column in columns):
        raise ExperimentError("Semivariograms need unit: pixel. With polygons, search for a window with rule: bend.")
    bands = [band for band in features.candidate_columns if f"{columns[band].layer}_{columns[band].band}" in inputs]
    if not bands:
        raise ExperimentError(
            f"Semivariograms are measured on the texture's input band ({min(inputs)}), which {features.origin} "
            "lacks. Add its layer to the scenario."
        )
    return bands


def find_knee_points(windows: Sequence[int], scores: Floats, count: int) -> list[int]:
    """Return up to `count` windows where the running maximum of `scores` is furthest above its linear interpolation.

    The interpolation joins the ends and the earlier knees. A curve without a knee gives the window of its maximum.
    """
    best_so_far, knots = np.maximum.accumulate(scores), [0, len(windows) - 1]
    for _ in range(count):
        above = best_so_far - np.interp(windows, np.take(windows, knots), best_so_far[knots])
        if above.max() > 1e-9:
            knots = sorted([*knots, int(above.argmax())])
    return [windows[index] for index in knots[1:-1] or [int(scores.argmax())]]


def _filter_columns(context: SelectionContext, textures: dict[int, TextureColumn], windows: Sequence[int]) -> list[int]:
    return [
        column for column in context.candidate_columns if column not in textures or textures[column].window in windows
    ]


def _search_by_accuracy(
    context: SelectionContext, textures: dict[int, TextureColumn], windows: list[int]
) -> tuple[list[int], SelectionEvidence]:
    # Other bands flatten the curve and hide its knee, but the maximum score is meaningful only with them.
    is_texture_only = context.settings.rule == "bend"
    column_sets = (
        [column for column in _filter_columns(context, textures, [size]) if column in textures or not is_texture_only]
        for size in windows
    )
    curve: list[CurvePoint] = [
        {"window": window, **summarize_inner_scores(context.score_all_splits(columns))}
        for window, columns in zip(windows, column_sets, strict=True)
    ]
    scores, count = np.array([point["mean"] for point in curve]), context.settings.count
    highest = sorted(windows[index] for index in np.argsort(-scores, kind="stable")[:count])
    return find_knee_points(windows, scores, count) if is_texture_only else highest, {"curve": curve}


def _search_by_semivariograms(
    context: SelectionContext, textures: dict[int, TextureColumn], windows: list[int]
) -> tuple[list[int], SelectionEvidence]:
    bands = find_texture_source_columns(context)
    fitted = compute_class_semivariograms(
        context.samples.rows, context.train, context.get_values(bands, context.train), windows[-1]
    )
    if not fitted:
        raise ExperimentError(
            "The plots are too small for semivariograms: no class has pixel pairs at three distances. "
            "Use rule: bend or, if the plots were subsampled, raise validation.max_pixels."
        )
    count = context.settings.count
    ranges = np.quantile([entry["range"] for entry in fitted], (np.arange(count) + 0.5) / count, method="hazen")
    selected_windows = sorted({min(windows, key=lambda window: abs(window - range_pixels)) for range_pixels in ranges})
    return selected_windows, {"of": context.get_column_names(bands), "semivariograms": fitted}
