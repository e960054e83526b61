"""Format versions: where a document stores its version, and how an older document becomes a current one."""

from collections.abc import Callable
from typing import Any

from quadrat.core.errors import StoreError
from quadrat.runs import layout

type Document = dict[str, Any]

FORMAT_VERSION = 2
ITEM_VERSION_KEY = "quadrat:format"
"""The property that holds the version in the STAC Item of a run or of an ingested file."""


def _remove_settings_hashes(document: Document) -> Document:
    """Format 2 compares the settings in recipe.yaml instead."""
    return {key: value for key, value in document.items() if key not in ("method", "features")}


def _add_prediction_rules(document: Document) -> Document:
    """Add the rules under which format 1 models were published, so that they still give their stored map."""
    rules = {"tie_break": "first_class", "permitted_gaps": None, "polygon_voters": "all"}
    return document | {"rules": rules} if "models" in document else document


MIGRATIONS: dict[tuple[int, str], Callable[[Document], Document]] = {
    (1, layout.MONITORING_METADATA): _remove_settings_hashes,
    (1, layout.MODEL_INDEX): _add_prediction_rules,
}
"""By (version, file name), the conversion to the next version. A document without an entry needs none."""


def migrate_document(name: str, document: Document, href: str) -> Document:
    """Return the stored `document` of the file `name` in the current format. `href` is for the error message."""
    key, containers = _get_version_containers(name, document)
    # Format 1 wrote no version into most documents.
    version = max((container.get(key, 1) for container in containers), default=FORMAT_VERSION)
    validate_version(version, href)
    for source_version in range(version, FORMAT_VERSION):
        if migration := MIGRATIONS.get((source_version, name)):
            document = migration(document)
    return set_format_version(name, document)


def validate_version(version: object, href: str) -> None:
    if version not in range(1, FORMAT_VERSION + 1):
        raise StoreError(
            f"{href} has format version {version}, which a newer release wrote. "
            f"This release reads versions 1 to {FORMAT_VERSION}: upgrade Quadrat."
        )


def set_format_version(name: str, document: Document) -> Document:
    """Set the current version in `document`, in place, and return it."""
    key, containers = _get_version_containers(name, document)
    for container in containers:
        container[key] = FORMAT_VERSION
    return document


def _get_version_containers(name: str, document: Document) -> tuple[str, list[Document]]:
    if name == layout.ITEM:
        return ITEM_VERSION_KEY, [document["properties"]]
    if name == layout.SELECTION:
        # The top-level keys are the user's names, so each selection has its own version.
        return "format", [selection for by_classifier in document.values() for selection in by_classifier.values()]
    return "format", [document]
