"""Validation of a run's reference, baseline run and output locations."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from quadrat.change.baseline import get_monitor_settings
from quadrat.core.errors import StoreError
from quadrat.estimators.scikit_learn.templates import get_template
from quadrat.graph.layers import LayerGraph
from quadrat.inference.legend import validate_legend
from quadrat.inference.published_map import open_map
from quadrat.preflight.error_collector import ErrorCollector
from quadrat.recipe.classifiers import ESTIMATOR_OBJECT
from quadrat.runs import layout
from quadrat.runs.history import RunHistory
from quadrat.runs.locations import resolve_private_output
from quadrat.storage.store import Store, open_store

PROBE_FILE_NAME = ".writable"


def check_inputs_and_outputs(graph: LayerGraph, errors: ErrorCollector) -> None:
    labels: Sequence[str] = ()
    with errors.capture():
        labels = graph.reference.classes
    with errors.capture():
        if (monitor := get_monitor_settings(graph.recipe)) and monitor.run:
            open_map(monitor.run, graph.recipe.private_output)
    for classifier in graph.recipe.classifiers:
        # Monitoring can apply the models of an estimator object without the object.
        if classifier.name == ESTIMATOR_OBJECT and getattr(graph.recipe.monitor, "method", None) != "apply":
            with errors.capture():
                get_template(classifier.parameters)
    check_outputs(graph, errors, labels)


def check_outputs(graph: LayerGraph, errors: ErrorCollector, labels: Sequence[str] = ()) -> None:
    """Check that the outputs and the cache are writable, and that the legend has room for `labels`."""
    with errors.capture():
        _validate_writable(output := open_store(graph.recipe.output), "output")
        _validate_output_layout(output, graph.recipe.name)
        validate_legend(RunHistory(output, graph.recipe.name), labels)
        private_output = resolve_private_output(output, graph.recipe.private_output, graph.recipe.cache)
        _validate_writable(private_output, "private_output")
        _validate_output_layout(private_output, graph.recipe.name)
    with errors.capture():
        _validate_writable(graph.workspace.store, "cache")


def _validate_output_layout(output: Store, name: str) -> None:
    """Find, before any work, the files and directories that would block publishing."""
    if not output.is_local:
        return
    _validate_writable(output.get_child(name), "name")
    name_files = [f"{name}/{file_name}" for file_name in (layout.COLLECTION, layout.LATEST, layout.LEGEND)]
    for path in map(output.get_href, ("catalog.json", *name_files)):
        if os.path.isdir(path):
            raise StoreError(f"Cannot write the file {path}, because a directory has that name. Move the directory.")


def _validate_writable(store: Store, key: str) -> None:
    """Raise if `store`, which recipe key `key` names, is not writable. No file is left in it."""
    if store.is_local:
        nearest = next(path for path in (Path(store.uri), *Path(store.uri).parents) if os.path.exists(path))
        if not os.path.isdir(nearest) or not os.access(nearest, os.W_OK | os.X_OK):
            cause = "is not writable" if os.path.isdir(nearest) else "is a file"
            raise StoreError(f"Cannot write in {store.uri}, because {nearest} {cause}. Choose another `{key}`.")
        return
    # The read detects a missing bucket. S3 checks the write's permission before its precondition, which never holds.
    with suppress(FileNotFoundError):
        store.read(PROBE_FILE_NAME)
    if store.write_if(PROBE_FILE_NAME, b"", version=f'"{"0" * 32}"'):
        store.delete(PROBE_FILE_NAME)
