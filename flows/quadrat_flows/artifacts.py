"""The artifacts of a flow run's page in the Prefect UI: summary, scores, map preview and report link."""

import re
from collections.abc import Iterable
from urllib.parse import quote

from prefect.artifacts import (
    create_image_artifact,
    create_link_artifact,
    create_markdown_artifact,
    create_table_artifact,
)

from quadrat.report.scores import build_score_table
from quadrat.runs import layout
from quadrat.storage.store import open_parent_store, open_store
from quadrat.workflows.run import Run
from quadrat_flows.report_links import register_output

SERVER_HINT = ". It needs `quadrat serve` or `quadrat reports` on this machine."


def create_run_artifacts(run: Run, name: str, public_url: str | None) -> None:
    key = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-") or "run"
    accuracy = run.public_accuracy
    create_summary_artifact([*accuracy["verdicts"], *accuracy["notes"], f"Published in {run.folder}"], f"{key}-verdict")
    if rows := build_score_table(accuracy):
        create_table_artifact(rows, key=f"{key}-accuracy", description="Accuracy")
    run_path = f"{quote(name)}/{quote(run.id)}"
    # A signed URL would be a secret, so a private bucket is reached through the report server.
    output_url = public_url.rstrip("/") if public_url else register_output(_get_output_location(run.folder))
    private_url = register_output(_get_output_location(run.private_directory))
    if open_store(run.folder).exists(layout.PREVIEW):
        create_image_artifact(f"{output_url}/{run_path}/{layout.PREVIEW}", key=f"{key}-map", description="Map")
    public_hint, report_path = "" if public_url else SERVER_HINT, f"{run_path}/{layout.REPORT}"
    for suffix, text, url, description in (
        ("report", "Open the report", f"{output_url}/{report_path}", f"Report and web map{public_hint}"),
        ("private-report", "Open the private report", f"{private_url}/{report_path}", f"Label review{SERVER_HINT}"),
        (
            "history",
            "Open the latest map",
            f"{output_url}/{quote(name)}/{layout.HISTORY_PAGE}",
            f"All runs{public_hint}",
        ),
    ):
        create_link_artifact(url, text, f"{key}-{suffix}", description)


def create_summary_artifact(paragraphs: Iterable[str], key: str | None = None) -> None:
    create_markdown_artifact("\n\n".join(map(escape_markdown, paragraphs)), key=key, description="Summary")


def _get_output_location(run_directory: str) -> str:
    return open_parent_store(open_parent_store(run_directory)[0].uri)[0].uri


def escape_markdown(text: str) -> str:
    """Escape `text`, so that nothing in a user's labels or scenario names is rendered as markup."""
    return re.sub(r"[\\`*_\[\]<>#|~&!]", lambda match: f"&#{ord(match[0])};", " ".join(text.split()))
