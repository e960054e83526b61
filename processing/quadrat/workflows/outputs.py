"""The content of a run's files, computed before any is written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import geopandas as gpd

from quadrat.change.record import MapRecord, create_first_record
from quadrat.core.formatting import format_count
from quadrat.evaluation.grey_levels import check_grey_level_ranges
from quadrat.inference.legend import MapClass, update_legend
from quadrat.inference.maps import MapResult
from quadrat.recipe.recipe import Recipe
from quadrat.report.illustrations import ReportImagery, build_illustration_documents, render_imagery
from quadrat.report.review import build_review_document, build_review_table
from quadrat.report.scores import format_boundary_sentence, has_untested_boundaries
from quadrat.report.unmapped import format_gap_note
from quadrat.runs import layout
from quadrat.runs.accuracy import AccuracyDocument
from quadrat.runs.documents import StoredDocument
from quadrat.runs.history import RunHistory
from quadrat.runs.map_documents import MapEntry, MapSummary, RegressionMapEntry
from quadrat.storage.redaction import redact_document
from quadrat.storage.store import Arrays
from quadrat.workflows.provenance import describe_provenance
from quadrat.workflows.results import RunResults


@dataclass(frozen=True)
class RunOutputs:
    recipe: Recipe
    documents: Mapping[str, Mapping[str, Any] | StoredDocument]
    """The JSON files, by their names in `runs.layout`."""
    legend: Sequence[MapClass]
    """One entry for each class index."""
    maps: Sequence[MapResult]
    fitted_states: Mapping[str, Mapping[str, Arrays]]
    record: MapRecord | None
    review: gpd.GeoDataFrame | None
    imagery: ReportImagery | None
    target_name: str | None
    """Set for a regression, whose `legend` is empty."""


def compute_outputs(results: RunResults, history: RunHistory) -> RunOutputs:
    """Compute everything that `write_outputs` writes, and add any new class to the legend of `history`."""
    graph, maps, sampling, record = results.graph, results.maps, results.sampling, results.record
    if maps and not record:
        record = create_first_record(graph, maps[0].bundle.scenario)
    target = results.experiment.accuracy.get("target")
    if (legend := [] if target else results.legend) is None:
        assert sampling
        labels = maps[0].class_map.labels if maps else sampling.samples.rows.classes
        legend = update_legend(history, labels, graph.reference.colors)
    documents: dict[str, Mapping[str, Any] | StoredDocument] = {
        layout.PROVENANCE: redact_document(describe_provenance(graph)),
        layout.ACCURACY: _build_accuracy(results, legend),
    }
    analyses = {layout.SELECTION: results.experiment.selections, layout.STATISTICS: results.experiment.statistics}
    documents |= {name: document for name, document in analyses.items() if document}
    sources = [layer for name, layer in graph.built_layers.items() if name in graph.recipe.sources]
    if sampling:
        layers = list(graph.built_layers.values())
        documents |= build_illustration_documents(sampling.samples, sources, layers, include_plots=bool(maps))
    if (review := results.experiment.review) is not None:
        assert sampling
        review = build_review_table(review, graph.reference)
        # A regression's evidence is 1 at the bound of the prediction interval.
        min_evidence = 1 if target else 0
        documents[layout.REVIEW_LIST] = build_review_document(review, sampling.samples, sources + layers, min_evidence)
    if record:
        documents[layout.MAPS] = {
            "area_basis": "pixel count",
            "maps": [_describe_map(index, result, legend) for index, result in enumerate(maps)],
        }
        documents[layout.MONITORING_METADATA] = record.metadata
    imagery = render_imagery(graph, sources) if maps and sources else None
    return RunOutputs(
        graph.recipe,
        documents,
        legend,
        maps,
        graph.fitted_states,
        record,
        review,
        imagery,
        target["name"] if target else None,
    )


def _build_accuracy(results: RunResults, legend: Sequence[MapClass]) -> AccuracyDocument:
    sampling, input_notes = results.sampling, results.graph.list_notes()
    if sampling:
        input_notes += [*check_grey_level_ranges(results.graph, sampling.samples), *sampling.notes]
    accuracy = results.experiment.accuracy
    map_accuracy, verdicts, notes = accuracy["map_accuracy"], accuracy["verdicts"], [*results.experiment.notes]
    if results.maps:
        notes += filter(None, [format_gap_note(results.maps[0].unmapped)])
        if (objects := results.maps[0].polygons) and (
            results.graph.recipe.objects or results.graph.has_unlabeled_polygons
        ):
            total = format_count(objects.object_count, results.graph.recipe.unit)
            notes.append(f"The map covers {objects.mapped_count:,} of {total}.")
    if results.maps and legend:
        landscape = results.maps[0].landscape
        map_accuracy = {
            **map_accuracy,
            "near_boundary_fraction": landscape["near_boundary_fraction"],
            "boundary_distance_pixels": landscape["boundary_distance_pixels"],
        }
    if has_untested_boundaries(map_accuracy, accuracy["validation"]):
        verdicts = [*verdicts[:-1], f"{verdicts[-1]} {format_boundary_sentence(map_accuracy)}"]
    if (record := results.record) and record.change:
        change = record.change.document
        # The estimate of accuracy stays the last verdict.
        verdicts = [change["verdict"], *verdicts]
        notes = [*notes, *record.notes, *filter(None, [change["drift"]["warning"]])]
    return {
        "name": results.graph.recipe.name,
        "unit": results.graph.recipe.unit,
        "classes": [entry._asdict() for entry in legend],
        **accuracy,
        "map_accuracy": map_accuracy,
        "verdicts": verdicts,
        "left_out": [feature._asdict() for feature in sampling.excluded_plots] if sampling else [],
        "notes": list(dict.fromkeys([*input_notes, *notes])),
    }


def _describe_map(map_index: int, result: MapResult, legend: Sequence[MapClass]) -> MapEntry | RegressionMapEntry:
    bundle, landscape = result.bundle, result.landscape
    prefix = layout.get_map_prefix(map_index, bundle.scenario)
    common: MapSummary = {
        "scenario": bundle.scenario,
        "classifier": bundle.classifier,
        "map": prefix + layout.CLASS_MAP,
        "models": len(bundle.ensemble.paths),
        "dissimilarity_threshold": bundle.applicability.threshold if bundle.applicability else None,
        **result.unmapped,
    }
    if bundle.ensemble.intervals:
        areas = {key: value for key, value in landscape.items() if key.startswith(("pixels", "hectares"))}
        values = {"interval": prefix + layout.INTERVAL_MAP, "values": result.value_statistics}
        return cast(RegressionMapEntry, {**common, **areas, **values})
    rows = zip(legend, landscape["classes"], strict=True)
    return {
        **common,
        "agreement": prefix + layout.AGREEMENT_MAP,
        **landscape,
        "classes": [{"code": entry.code, "label": entry.label, **row} for entry, row in rows],
    }
