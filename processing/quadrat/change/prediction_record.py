"""What a prediction records about its imagery, and the drift of that imagery from the training run's."""

from contextlib import suppress
from itertools import groupby

from quadrat.change.comparison import has_spatial_overlap
from quadrat.change.drift import describe_drift
from quadrat.change.evidence import EvidenceBuilder
from quadrat.change.record import MapRecord, create_imagery_snapshot, create_metadata
from quadrat.change.series_normalization import has_series_samples, normalize_series
from quadrat.change.snapshot import SAMPLE_PIXEL_COUNT
from quadrat.core.errors import NoClearScenes
from quadrat.features.block_sample import compute_sorted_percentile, sample_values
from quadrat.graph.layers import LayerGraph
from quadrat.inference.published_map import PublishedMap
from quadrat.recipe.band_reference import BandReference
from quadrat.runs.documents import MonitoringMetadata
from quadrat.runs.map_documents import Drift

DRIFT_HINT = "The models were not trained on such imagery. Check its units, season and sensor."


def create_prediction_record(graph: LayerGraph, source: PublishedMap) -> MapRecord:
    """Return the record of a map of `graph` by the models of `source`, whose plots and training imagery it inherits."""
    snapshot = create_imagery_snapshot(graph, source.run.scenario)
    inherited = source.metadata.model_dump(include={"plot_hashes", "training_band_quartiles"}, by_alias=False)
    return MapRecord(create_metadata(graph, snapshot).model_copy(update=inherited), snapshot)


def normalize_prediction_series(graph: LayerGraph, source: PublishedMap) -> LayerGraph:
    """Return `graph` with its series normalised to the training period, if it overlaps the ground of `source`."""
    if not (has_series_samples(source.run) and has_spatial_overlap(source, graph.grid)):
        return graph
    snapshot = create_imagery_snapshot(graph, source.run.scenario)
    with suppress(NoClearScenes):
        if snapshot and (detection := EvidenceBuilder(snapshot, False, graph.workspace).detect_change_since(source)):
            return normalize_series(graph, source.run, detection.tiles, regress_dates=False)
    return graph


def measure_prediction_drift(graph: LayerGraph, metadata: MonitoringMetadata) -> Drift:
    """Compare the bands that the training run recorded. Those that the snapshot lacks are sampled from `graph`."""
    quartiles = dict(metadata.band_quartiles)
    references = [BandReference.parse(name) for name in metadata.training_band_quartiles if name not in quartiles]
    for name, layer_references in groupby(references, key=lambda reference: reference.layer):
        if name not in graph.recipe.layer_names:
            continue
        layer = graph.get_layer(name)
        if not (bands := [band for _, band in layer_references if band in layer.band_names]):
            continue
        subset = layer.select_bands([layer.get_band_index(band) for band in bands])
        samples = sample_values(f"Measure {name}", subset, graph.workspace.runner, pixels=SAMPLE_PIXEL_COUNT)
        quartiles |= {
            f"{name}.{band}": [compute_sorted_percentile(values, percent) for percent in (25, 50, 75)]
            for band, values in zip(bands, samples, strict=True)
            if len(values)
        }
    return describe_drift(metadata.training_band_quartiles, quartiles, [], DRIFT_HINT)
