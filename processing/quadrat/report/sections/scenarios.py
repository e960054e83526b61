"""The comparison of scenarios and classifiers."""

from collections.abc import Iterator, Sequence

from quadrat.core.formatting import format_count
from quadrat.core.tasks import BIAS, MACRO_F1, MAE, METRICS, R2, RMSE, Metric
from quadrat.report.blocks import (
    INTERVAL_HEADINGS,
    METRIC_TITLES,
    Figure,
    Fold,
    Paragraph,
    ReportBlock,
    Table,
    TableCell,
    format_count_cell,
    format_number_cell,
    format_p_value_cell,
)
from quadrat.report.charts import BoxSeries, draw_box_plot
from quadrat.report.report_data import Document, ReportData
from quadrat.runs.accuracy import Comparison, ValidationSummary, choose_difference_format, get_score

SCORE_NOTES = {
    "classification": "Macro F1 weighs every class the same, so it shows trouble with rare classes that overall "
    "accuracy hides.",
    "regression": "RMSE is the root mean squared error, in the target's unit. R² is 1 for exact predictions, and 0 "
    "for predicting the mean.",
}


def build_scenario_blocks(run: ReportData) -> Iterator[ReportBlock]:
    yield from build_reused_scores_warning(run)
    yield Paragraph(_describe_validation(run.accuracy["validation"]))
    yield from _build_box_plot(run, run.task.ranking_metric)
    metrics = run.task.compared_metrics if run.task.is_categorical else (RMSE, R2)
    yield _build_score_table(run, "Scores", metrics, SCORE_NOTES[run.task.name])
    if run.accuracy["map_accuracy"]["nested"] and not run.scored_run_id:
        yield Paragraph(
            "The best of several close scores is partly luck. The verdict's figures allow for that.", "note"
        )
    if run.accuracy["map_accuracy"].get("post_processed"):
        yield Paragraph(
            "Approaches are compared before smoothing. The verdict's figures are measured after it.", "note"
        )
    detail_blocks = [
        *_build_box_plot(run, run.task.compared_metrics[1]),
        _build_secondary_score_table(run)
        if run.task.is_categorical
        else _build_score_table(run, "Further scores", (MAE, BIAS), "Bias is the mean of predicted minus observed."),
    ]
    if pairs := [pair for pair in run.accuracy["comparisons"] if pair["class"] is None]:
        detail_blocks.append(build_comparison_table(run, "Pairs compared", pairs))
    yield Fold("More scores and tests", detail_blocks)


def build_reused_scores_warning(run: ReportData) -> Iterator[ReportBlock]:
    if run.scored_run_id:
        yield Paragraph(
            f"These scores are for the imagery of the run {run.scored_run_id}, not for this map.", "warning"
        )


def get_mean_and_interval(score: Document) -> list[float | None]:
    return [score["mean"], *score["ci95"]]


def build_comparison_table(run: ReportData, title: str, pairs: list[Comparison]) -> Table:
    rows: list[list[TableCell | str]] = [
        [
            METRIC_TITLES[pair["metric"]] if pair["class"] is None else f"F1 of {pair['class']}",
            run.format_candidate_name(pair["a"]),
            run.format_candidate_name(pair["b"]),
            *(
                format_number_cell(value, choose_difference_format(pair))
                for value in (pair["difference"], *pair["ci95"])
            ),
            format_p_value_cell(pair["p_value_holm"]),
            _format_outcome(pair),
        ]
        for pair in pairs
    ]
    note = "The corrected resampled t-test, with Holm's adjustment over all the pairs of each score."
    return Table(
        title, ["Score", "A", "B", "B minus A", *INTERVAL_HEADINGS, "p", "Verdict"], rows, note, max_displayed_rows=100
    )


def _format_outcome(pair: Comparison) -> str:
    if not pair["significant"]:
        return "cannot tell"
    return "B is better" if METRICS.get(pair["metric"], MACRO_F1).sign * pair["difference"] > 0 else "A is better"


def _build_score_table(run: ReportData, title: str, metrics: Sequence[Metric], note: str) -> Table:
    headings = [heading for metric in metrics for heading in (metric.heading, *INTERVAL_HEADINGS)]
    rows: list[list[TableCell | str]] = [
        [
            result["scenario"],
            result["classifier"],
            format_count_cell(result["bands"]),
            *(
                run.format_value_cell(value, metric)
                for metric in metrics
                for value in get_mean_and_interval(get_score(result, metric))
            ),
        ]
        for result in run.ranked_results
    ]
    return Table(title, ["Scenario", "Classifier", "Bands", *headings], rows, note)


def _describe_validation(validation: ValidationSummary) -> str:
    if validation["method"] == "validation_file":
        return "The models were trained on the reference file and tested on a separate validation file."
    split_unit = "the plots" if validation["split"] == "polygon" else "the pixels"
    design = f"{validation['folds']} folds" if validation["folds"] else f"{validation['train']:.0%} for training"
    return (
        f"Each approach was trained on one part of {split_unit} and tested on the rest, "
        f"in the same {format_count(validation['splits'], 'split')} ({design})."
    )


def _build_box_plot(run: ReportData, metric: Metric) -> Iterator[Figure]:
    boxes = [
        BoxSeries(run.format_candidate_name(result), values, result is run.selected_result)
        for result in run.ranked_results
        if len(values := [value for value in get_score(result, metric)["values"] if value is not None]) > 1
    ]
    if boxes:
        note = "A box holds the middle half of the splits, and its line spans them all. Green is the chosen approach."
        yield Figure(f"{metric.heading} in each split", draw_box_plot(boxes, metric.heading), note)


def _build_secondary_score_table(run: ReportData) -> Table:
    return Table(
        "Further scores",
        [
            *("Scenario", "Classifier", "Kappa", "Quantity disagreement", "Allocation disagreement"),
            *("Macro F1 by polygon", "Overall accuracy by polygon"),
        ],
        [
            [result["scenario"], result["classifier"]]
            + [
                format_number_cell(result[metric]["mean"])
                for metric in ("kappa", "quantity_disagreement", "allocation_disagreement")
            ]
            + [format_number_cell(result["by_polygon"][metric]["mean"]) for metric in ("macro_f1", "overall_accuracy")]
            for result in run.ranked_results
        ],
        "By polygon, every plot has the same weight, whatever its size.",
    )
