"""The tables of statistics.json."""

from collections.abc import Iterator, Mapping, Sequence

from quadrat.core.formatting import format_list
from quadrat.report.blocks import (
    INTERVAL_HEADINGS,
    METRIC_TITLES,
    Fold,
    Paragraph,
    ReportBlock,
    Table,
    format_boolean,
    format_count_cell,
    format_number_cell,
    format_p_value_cell,
)
from quadrat.report.report_data import Document, ReportData
from quadrat.runs import layout

CLASS_METRICS = ("users_accuracy", "producers_accuracy")
DISTRIBUTION_HEADINGS = {
    "mean": "Mean",
    "min": "Lowest",
    "lower_quartile": "Lower quartile",
    "median": "Median",
    "upper_quartile": "Upper quartile",
    "max": "Highest",
}
MAX_BAND_TABLES = 15
"""The number of bands in a separability analysis that get their own tables."""


def build_statistics_blocks(run: ReportData) -> Iterator[ReportBlock]:
    if not (document := run.read(layout.STATISTICS)):
        return
    size, scores = document["sample_size"], document["scores"]
    yield Paragraph(
        f"To estimate an accuracy of {size['expected_accuracy']:.0%} within {size['margin']:.1%} takes "
        f"{size['needed']:,} independent plots. This run scored {size['polygons']:,}, which weigh like "
        f"{size['effective_polygons']:,.0f} of equal size."
    )
    yield Paragraph(scores["caution"], "note")
    overall = {METRIC_TITLES[metric]: scores[metric] for metric in ("macro_f1", "overall_accuracy")}
    yield _build_fold("Scores by scenario and classifier", overall)
    by_class = {
        f"{METRIC_TITLES[measure]} with {classifier}": analysis
        for measure in CLASS_METRICS
        for classifier, analysis in scores[measure].items()
    }
    yield _build_fold("Accuracy by class and scenario", by_class)
    for statistic, separability in (document["separability"] or {}).items():
        yield _build_separability_fold(statistic, separability)
    if draws := document["representativeness"]:
        analyses = {
            f"Overall accuracy of {name} by draw": analysis for name, analysis in draws["overall_accuracy"].items()
        }
        analyses |= {f"{METRIC_TITLES[measure]} over the draws": draws[measure] for measure in CLASS_METRICS}
        design = f"{draws['draws']} draws of {draws['per_class']} plots a class, with {draws['classifier']}."
        yield _build_fold("Representativeness of the plots", analyses, design, *_format_excluded_groups(draws))


def _build_separability_fold(statistic: str, document: Document) -> Fold:
    bands = list(document["bands"].items())
    analyses = {f"All bands ({statistic})": document["model"]} | {
        f"{band} ({statistic})": analysis for band, analysis in bands[:MAX_BAND_TABLES]
    }
    truncation_notes = (
        [f"The first {MAX_BAND_TABLES} of {len(bands):,} bands. statistics.json has all."]
        if len(bands) > MAX_BAND_TABLES
        else []
    )
    return _build_fold(
        f"Separability of the plots' {statistic}", analyses, *truncation_notes, *_format_excluded_groups(document)
    )


def _build_fold(title: str, analyses: Mapping[str, Document], *remarks: str) -> Fold:
    tables = [block for name, analysis in analyses.items() for block in _build_analysis_blocks(name, analysis)]
    return Fold(title, [*map(Paragraph, remarks), *tables])


def _format_excluded_groups(analysis: Document) -> list[str]:
    return [f"Left out for too few values: {format_list(analysis['left_out'])}."] if analysis.get("left_out") else []


def _build_analysis_blocks(name: str, analysis: Document) -> Iterator[ReportBlock]:
    if "skipped" in analysis:
        yield Paragraph(f"{name} has no analysis of variance. {analysis['skipped']}", "note")
    else:
        yield _build_anova_table(name, analysis)
    if ranges := analysis.get("ranges"):
        rows = [
            [row["class"], row["scenario"], *(format_number_cell(row[key]) for key in DISTRIBUTION_HEADINGS)]
            for row in ranges
        ]
        yield Table(
            f"{name}: ranges", ["Class", "Scenario", *DISTRIBUTION_HEADINGS.values()], rows, max_displayed_rows=40
        )
    tukey = analysis.get("tukey", {})
    # Separability has one test for each factor, and the others a single one.
    tests = {"": tukey} if "groups" in tukey else {f" by {factor}": test for factor, test in tukey.items()}
    for title_suffix, test in tests.items():
        if len(test["groups"]) > 1:
            yield from _build_tukey_tables(f"{name}: Tukey's test{title_suffix}", test["groups"], test["pairs"])


def _build_anova_table(name: str, analysis: Document) -> Table:
    trimmed = {row["effect"]: row for row in analysis["trimmed_anova"]}
    rows = [
        [
            *(
                row["effect"],
                format_count_cell(row["df"]),
                format_number_cell(row["sum_of_squares"], ".4g"),
                format_number_cell(row.get("f"), ",.2f"),
            ),
            *(format_p_value_cell(row.get("p_value")), format_number_cell(row.get("omega_squared"))),
            format_number_cell(trimmed.get(row["effect"], {}).get("q"), ",.2f"),
            format_p_value_cell(trimmed.get(row["effect"], {}).get("p_value")),
        ]
        for row in analysis["anova"]
    ]
    normality, equal_variances = (
        format_p_value_cell(value).text
        for value in (analysis["shapiro_wilk"]["p_value"], analysis["levene"]["p_value"])
    )
    note = f"{analysis['count']:,} values. Shapiro-Wilk's p: {normality}. Levene's p: {equal_variances}."
    headings = ["Effect", "df", "Sum of squares", "F", "p", "Omega squared", "Q of trimmed means", "p of trimmed means"]
    return Table(f"{name}: analysis of variance", headings, rows, " ".join([note, *_format_excluded_groups(analysis)]))


def _build_tukey_tables(title: str, groups: Sequence[Document], pairs: Sequence[Document]) -> Iterator[Table]:
    yield Table(
        title,
        ["Group", *DISTRIBUTION_HEADINGS.values(), "Letters"],
        [
            [
                row["name"],
                *(format_number_cell(row[key], "#.4g") for key in DISTRIBUTION_HEADINGS),
                " ".join(row["letters"]),
            ]
            for row in groups
        ],
        "The test cannot tell groups that share a letter apart.",
    )
    if pairs:
        rows = [
            [
                pair["a"],
                pair["b"],
                *(format_number_cell(value, "+.4g") for value in (pair["difference"], *pair["ci95"])),
                format_p_value_cell(pair["p_value"]),
                format_boolean(pair["significant"]),
            ]
            for pair in pairs
        ]
        yield Table(
            f"{title}, pairs",
            ["A", "B", "B minus A", *INTERVAL_HEADINGS, "p", "Significant"],
            rows,
            max_displayed_rows=0,
        )
