"""The evidence behind each feature selection."""

from collections.abc import Iterator, Sequence

from quadrat.core.formatting import format_count, format_list
from quadrat.report.blocks import (
    METRIC_TITLES,
    Figure,
    Fold,
    Paragraph,
    ReportBlock,
    Table,
    TableCell,
    format_boolean,
    format_number_cell,
    format_percent_cell,
)
from quadrat.report.charts import ChartBar, LineSeries, draw_bar_chart, draw_line_chart
from quadrat.report.report_data import Document, ReportData
from quadrat.report.svg_canvas import ACCENT_COLOR, MUTED_COLOR
from quadrat.runs.selection_documents import NamedScores, SelectionEvidence

MAX_BARS = 25
STD_NOTE = "The spread is one standard deviation over the inner splits."


def build_selection_blocks(run: ReportData) -> Iterator[ReportBlock]:
    for scenario, by_classifier in run.reader.selections.items():
        for classifier, summary in by_classifier.items():
            name = run.format_candidate_name({"scenario": scenario, "classifier": classifier})
            bands, sizes = summary["bands"], summary["bands_per_split"]
            yield Paragraph(f"{name} keeps {format_count(len(bands), 'band')}", "heading")
            yield Paragraph(format_list(bands, MAX_BARS), "note")
            evidence = list(_build_evidence_blocks(run, name, summary["evidence"], METRIC_TITLES[summary["metric"]]))
            yield from (block for block in evidence if isinstance(block, Figure))
            stability_table = Table(
                f"{name}: how often each band was kept",
                ["Band", "Share of the splits", "Kept from all the data"],
                [
                    [row["name"], format_percent_cell(row["share"]), format_boolean(row["name"] in bands)]
                    for row in summary["kept"]
                ],
                f"The selection was made afresh in each split, and kept {min(sizes)} to {max(sizes)} bands.",
                max_displayed_rows=MAX_BARS,
            )
            yield Fold(f"{name}: tables", [*(block for block in evidence if isinstance(block, Table)), stability_table])


def _build_evidence_blocks(
    run: ReportData, name: str, evidence: SelectionEvidence, metric: str
) -> Iterator[ReportBlock]:
    for grouping, importance in evidence.get("importance", {}).items():
        if grouping == evidence["by"] or len(importance["ranking"]) > 1:
            ranking = [(row, row["passed"]) for row in importance["ranking"]]
            note = "Green passed the test." + (
                "" if importance["control"] is None else " The dashed line is the most that a band of noise achieved."
            )
            title, axis_title = f"{name}: importance by {grouping}", f"{metric} lost when shuffled"
            yield from _build_ranking_blocks(title, ranking, axis_title, note, importance["control"])
    if "size" in evidence:
        yield from _build_curve_blocks(
            f"{name}: elimination", evidence["curve"], "bands", "Bands", metric, [evidence["size"]]
        )
        yield from _build_ranking_blocks(
            f"{name}: importance",
            [(row, rank < evidence["size"]) for rank, row in enumerate(evidence["ranking"])],
            "Importance",
            "Green was kept.",
        )
    elif "curve" in evidence:
        yield from _build_curve_blocks(
            f"{name}: accuracy by window", evidence["curve"], "window", "Window (pixels)", metric, evidence["windows"]
        )
    if "semivariograms" in evidence:
        yield from _build_semivariogram_blocks(run, name, evidence)
    if "measures" in evidence:
        measures = [(row, row["kept"]) for row in sorted(evidence["measures"], key=lambda row: -row["mean"])]
        yield from _build_ranking_blocks(
            f"{name}: each texture band alone", measures, metric, "Green is the best of its kind."
        )
    if evidence.get("scenarios"):
        scenarios = [(row, row["name"] == evidence["chosen"]) for row in evidence["scenarios"]]
        yield from _build_ranking_blocks(f"{name}: candidates", scenarios, metric, "Green was chosen.")


def _build_ranking_blocks(
    title: str, ranking: Sequence[tuple[NamedScores, bool]], axis_title: str, note: str, threshold: float | None = None
) -> Iterator[ReportBlock]:
    bars = [
        ChartBar(row["name"], row["mean"], "#5ba583" if is_selected else "#cdd4cf", row["sd"])
        for row, is_selected in ranking
    ]
    truncation_note = f" The first {MAX_BARS} of {len(bars):,} are drawn." if len(bars) > MAX_BARS else ""
    yield Figure(
        title,
        draw_bar_chart(bars[:MAX_BARS], axis_title, threshold, max_value=1),
        f"{note} {STD_NOTE}{truncation_note}",
    )
    rows: list[list[TableCell | str]] = [
        [
            row["name"],
            format_number_cell(row["mean"], ".4f"),
            format_number_cell(row["sd"], ".4f"),
            format_boolean(is_selected),
        ]
        for row, is_selected in ranking
    ]
    yield Table(title, ["Name", axis_title, "Standard deviation", "Passed"], rows, max_displayed_rows=MAX_BARS)


def _build_curve_blocks(
    title: str, curve: Sequence[Document], key: str, axis_title: str, metric: str, selected_values: Sequence[int]
) -> Iterator[ReportBlock]:
    steps, means, stds = ([point[column] for point in curve] for column in (key, "mean", "sd"))
    line = LineSeries("", ACCENT_COLOR, range(len(steps)), means, stds)
    if key == "window":
        # The elbow needs a linear axis, whereas band counts mostly double and get one tick each.
        chart = draw_line_chart(
            [line._replace(x=steps)], axis_title, metric, highlighted_x=selected_values, max_value=1
        )
    else:
        chart = draw_line_chart(
            [line],
            axis_title,
            metric,
            tick_labels=list(map(str, steps)),
            highlighted_x=list(map(steps.index, selected_values)),
            max_value=1,
        )
    yield Figure(title, chart, f"The dashed line marks what was chosen ({format_list(selected_values)}). {STD_NOTE}")
    rows = [
        [format_number_cell(point[key], "d"), format_number_cell(point["mean"]), format_number_cell(point["sd"])]
        for point in curve
    ]
    yield Table(title, [axis_title, metric, "Standard deviation"], rows)


def _build_semivariogram_blocks(run: ReportData, name: str, evidence: SelectionEvidence) -> Iterator[ReportBlock]:
    models, title = evidence["semivariograms"], f"{name}: semivariograms"
    lines = [
        LineSeries(model["class"], run.colors.get(model["class"], MUTED_COLOR), model["lags"], model["semivariance"])
        for model in models
    ]
    note = f"The dashed line marks the window that the classes' ranges suggest ({format_list(evidence['windows'])})."
    yield Figure(title, draw_line_chart(lines, "Lag (pixels)", "Semivariance", highlighted_x=evidence["windows"]), note)
    rows = [
        [
            run.format_class_cell(model["class"]),
            *(format_number_cell(model[key]) for key in ("range", "nugget", "sill")),
        ]
        for model in models
    ]
    yield Table(title, ["Class", "Range (pixels)", "Nugget", "Sill"], rows)
