"""Terminal output: the summary of a run, and the list of published runs."""

import shlex
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Column, Table

from quadrat.core.formatting import format_number
from quadrat.report.scores import build_score_table
from quadrat.report.unmapped import format_unmapped_area
from quadrat.runs import layout

if TYPE_CHECKING:
    from quadrat.runs.history import RunHistory
    from quadrat.workflows.run import Run

LOG_WIDTH = 160


def create_console() -> Console:
    """Return a console that prints users' labels and names literally, never as markup."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = LOG_WIDTH
    return console


def print_table(headings: Iterable[str], rows: Iterable[Iterable[str]]) -> None:
    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row)
    create_console().print(table)


def print_summary(run: Run) -> None:
    console = create_console()
    # Redirected output is a log, which must not name plots or input files.
    accuracy = run.accuracy if console.is_terminal else run.public_accuracy
    rows = build_score_table(accuracy)
    if accuracy["map_accuracy"].get("post_processed"):
        console.print("Scores before smoothing:")
    if rows:
        print_table(rows[0], (row.values() for row in rows))
    for verdict in accuracy["verdicts"]:
        console.print(verdict)
    maps = run.reader.read_optional_document(layout.MAPS).get("maps")
    if maps and (area := format_unmapped_area(maps[0])):
        console.print(area)
    for note in accuracy["notes"]:
        console.print(f"Note: {note}", style="yellow")
    if not run.is_new:
        console.print("No new scene and no other change since this run, so no run was added.", style="bold")
    if run.latest_message:
        console.print(run.latest_message, style="bold")
    console.print()


def print_runs(histories: Sequence[RunHistory]) -> None:
    rows, example_uri = [], None
    for history in histories:
        latest = history.read_latest()
        for run in history.list_runs():
            label = f"{run.id} (latest)" if latest and latest.run_id == run.id else run.id
            label += " (prediction)" if run.predicted_from else ""
            score = "" if run.macro_f1 is None else f"{run.macro_f1:.3f}"
            score = score if run.rmse is None else f"RMSE {format_number(run.rmse, 3)}"
            rows.append([run.name, label, run.created[:16].replace("T", " "), run.period or "", run.scenario, score])
            example_uri = run.uri
    score_heading = "Macro F1 or RMSE" if any(row[-1].startswith("RMSE") for row in rows) else "Macro F1"
    print_table(("Name", "Run", "Made (UTC)", "Period", "Scenario", score_heading), rows)
    if example_uri:
        hint = f"Other commands take a run's directory, such as {shlex.quote(example_uri)}"
        create_console().print(hint, soft_wrap=True)
