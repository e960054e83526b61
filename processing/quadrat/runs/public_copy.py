"""The public copy of a complete run: the files on the allow list, without plot ids, plot hashes or input paths."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import PurePosixPath
from typing import Any

from quadrat.recipe.loading import parse_yaml
from quadrat.runs import layout
from quadrat.runs.migrations import Document
from quadrat.runs.reader import RunReader
from quadrat.runs.writer import RunWriter
from quadrat.storage.urls import is_url

PLACEHOLDER = "[private]"
LOCATION_PATTERN = re.compile(r"(?:\b[a-z][a-z0-9]*://|(?<![^\s('\"])/(?=[^\s/]+/))[^\s'\"()]*[^\s'\"().,;:]")
"""A URI, or an absolute path of at least two components."""
PATH_SUFFIX_PATTERN = r"(?:/[^'\",;:\n]*?\.[A-Za-z]\w+(?![\w/]|\.\w)|/[^\s'\"()]*[^\s'\"().,;:])?"
"""The rest of a path below a known directory. It can contain spaces if it ends in a file extension."""
EXCLUDED_FILES_PATTERN = re.compile(r"(left out [\d,]+ files? [^(]*\().*(?=\))")
"""A list of files that a source excluded, which are therefore not in its provenance."""
REPAIRED_PLOTS_PATTERN = re.compile(r"(^Repaired [\d,]+ invalid shapes? in .*?: ).*(?=\.$)", re.DOTALL)
"""A list of plots that is made before `classes` filters them, so it can hold ids that the run does not know."""
INGESTED_ITEM_PATTERN = re.compile(r"(?<![\w.-])[\w.-]+-[0-9a-f]{12}(?![\w-])")
"""The id of an ingested Item, which starts with the name of its file."""


def write_public_copy(
    complete: RunReader, writer: RunWriter, plot_ids: Iterable[str], categories: Collection[str]
) -> None:
    """Write the public files of a run in a local directory, apart from its report and Item.

    `categories` is the recipe's `publish`.
    """
    documents = {
        name: complete.read_document(name)
        for name in complete.store.list_names()
        if name.endswith(".json") and name in layout.PUBLIC_FILES and name != layout.ITEM
    }
    recipe = parse_yaml(complete.store.read(layout.RECIPE), layout.RECIPE)
    locations = [] if "recipe" in categories else list(_find_locations([recipe, documents[layout.PROVENANCE]]))
    labels = {entry["label"] for entry in complete.accuracy["classes"]}
    redactor = Redactor(locations, [] if "plots" in categories else set(plot_ids) - labels)
    for name in complete.store.list_names():
        if name in documents:
            writer.write_document(name, redactor.redact(_remove_private_keys(name, documents[name], categories)))
        elif layout.is_public(name, categories) and name not in (layout.REPORT, layout.ITEM):
            os.link(complete.store.get_href(name), writer.get_path(name))


def filter_assets(item: Document, categories: Collection[str]) -> Document:
    """Return the STAC `item` with only its public assets."""
    assets = item["assets"].items()
    return item | {
        "assets": {
            key: asset for key, asset in assets if layout.is_public(asset["href"].removeprefix("./"), categories)
        }
    }


class Redactor:
    """Replaces locations in every string of a document, and plot ids in its messages."""

    MESSAGE_KEYS = ("notes", "reason", "verdicts", "verdict", "caveats", "warning")

    def __init__(self, locations: Collection[str], plot_ids: Collection[str]) -> None:
        directories = {location.rpartition("/")[0] for location in locations if location.count("/") > 2}
        file_names = {path.name for path in map(PurePosixPath, locations) if path.suffix} - layout.PUBLIC_FILES
        self._redacts_locations = bool(locations)
        # Known locations come first because they may contain spaces, at which LOCATION_PATTERN stops.
        self._locations = sorted({*locations, *directories}, key=len, reverse=True)
        self._file_names = sorted(file_names, key=len, reverse=True)
        self._plot_ids = sorted(filter(None, plot_ids), key=len, reverse=True)

    def redact(self, value: Any, is_message: bool = False) -> Any:
        if isinstance(value, dict):
            # A WKT string can hold URIs that are not input locations.
            return {
                key: item if key == "crs" else self.redact(item, key in self.MESSAGE_KEYS)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self.redact(item, is_message) for item in value]
        if not isinstance(value, str):
            return value
        if self._redacts_locations and "/" in value:
            for location in filter(value.__contains__, self._locations):
                value = re.sub(re.escape(location) + PATH_SUFFIX_PATTERN, PLACEHOLDER, value)
            value = LOCATION_PATTERN.sub(PLACEHOLDER, value)
        if self._redacts_locations:
            value = INGESTED_ITEM_PATTERN.sub(PLACEHOLDER, value)
        return self._redact_message(value) if is_message else value

    def _redact_message(self, message: str) -> str:
        if self._redacts_locations:
            message = EXCLUDED_FILES_PATTERN.sub(rf"\1{PLACEHOLDER}", message)
        if self._plot_ids:
            message = REPAIRED_PLOTS_PATTERN.sub(rf"\1{PLACEHOLDER}", message)
        for name in filter(message.__contains__, self._file_names):
            message = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", PLACEHOLDER, message)
        for plot_id in filter(message.__contains__, self._plot_ids):
            # An id can equal a count, a year or a word ("F1"), so it must follow "plot" or be an element of a list.
            token = rf"{re.escape(plot_id)}(?!\w|[.,]\d)"
            pattern = rf"(?<=\b[Pp]lot ){token}|(?:(?<=\()|(?<=[,:] )){token}(?=[,.)]| and [\d,]+ more)"
            message = re.sub(pattern, PLACEHOLDER, message)
        return re.sub(rf"{re.escape(PLACEHOLDER)}(, {re.escape(PLACEHOLDER)})+", PLACEHOLDER, message)


def _remove_private_keys(name: str, document: Document, categories: Collection[str]) -> Document:
    private_key, containers = "", []
    if name == layout.ACCURACY and "plots" not in categories:
        private_key, containers = "id", document["left_out"]
    elif name == layout.SELECTION and "plots" not in categories:
        # These are hashes of rounded coordinates, which a search over the mapped area would invert.
        private_key, containers = "plot_marks", [entry for entries in document.values() for entry in entries.values()]
    elif name == layout.PROVENANCE and "recipe" not in categories:
        private_key, containers = "files", [layer["details"] for layer in document["layers"].values()]
    for container in containers:
        container.pop(private_key, None)
    return document


def _find_locations(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _find_locations(item)
    elif isinstance(value, str) and (value.startswith("/") or is_url(value)):
        yield value
