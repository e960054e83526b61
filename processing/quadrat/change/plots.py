"""Which reference plots still describe their land cover."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from quadrat.change.detection import ImagePairModel
from quadrat.change.record import hash_plots
from quadrat.change.transitions import CURRENT_CLOUD
from quadrat.core.formatting import format_count, format_list
from quadrat.execution.keys import compute_digest
from quadrat.graph.layers import LayerGraph
from quadrat.raster.grid import Window
from quadrat.raster.layer import Band, Layer, Pixels
from quadrat.raster.tiles import MAP_NODATA, ClassMap, MapTiles
from quadrat.runs.documents import MonitoringMetadata
from quadrat.sampling.pixels import sample_pixels
from quadrat.sampling.reference import ExcludedPlot, Reference

MIN_CHANGED_FRACTION = 0.5
"""Of a plot's pixels, from which its label is no longer trusted."""
MIN_CONVERTED_FRACTION = 0.2
"""The same for pixels that match another class, which mislead a classifier more."""
MIN_SEASONAL_FRACTION = 0.8
"""Of a class's plots, and of a plot's pixels: a season changes nearly all of them."""
EXCLUSION_REASON = "lies on ground that has changed since it was labelled"
INDICATOR_LAYERS = ("altered", "converted", "cloud", "classes")


class CurrentPlots(NamedTuple):
    reference: Reference
    outdated_hashes: list[str]
    seasonal_classes: list[str]
    """Classes whose plots look different and still train the models."""
    depleted_classes: list[str]
    """Classes of the baseline map that change and cloud have left with too few plots to train on."""


class ComparedImagery(NamedTuple):
    snapshot: MapTiles
    model: ImagePairModel


@dataclass(eq=False, kw_only=True)
class _EvidenceLayer(Layer):
    """The INDICATOR_LAYERS, then the snapshot's levels. No pixel is missing, so that sampling excludes no plot."""

    evidence: MapTiles
    snapshot: MapTiles | None

    def compute(self, window: Window, bands: Sequence[int], inputs: Sequence[Pixels]) -> Pixels:
        layers = [
            self.evidence.read(name, window) if name in self.evidence.output_layers else np.zeros((1, *window.shape))
            for name in INDICATOR_LAYERS
        ]
        if self.snapshot:
            layers.append(self.snapshot.read("appearance", window))
        return np.concatenate(layers)[list(bands)].astype(np.float32)


def select_current_plots(
    graph: LayerGraph,
    metadata: MonitoringMetadata,
    evidence: ClassMap,
    imagery: ComparedImagery | None,
    declared_seasonal: Sequence[str],
) -> CurrentPlots:
    """Exclude the baseline's plots whose cover has changed. New and relabelled plots count as surveyed now."""
    reference, plots = graph.reference, graph.reference.features
    means = _sample_plot_means(graph, evidence, imagery).reindex(plots["id"]).set_axis(plots.index)
    hashes, labels = pd.Series(hash_plots(reference)), plots["label"]
    is_visible = means["cloud"] < 0.5
    is_converted = means["converted"] >= MIN_CONVERTED_FRACTION
    is_altered = hashes.isin(metadata.plot_hashes) & (is_converted | (means["altered"] >= MIN_CHANGED_FRACTION))
    # A clearing is unchanged from its second year on, so its plot stays out until the map shows its label again.
    was_outdated = hashes.isin(metadata.outdated_plot_hashes) & ~(means["labelled"] > 1 - MIN_CONVERTED_FRACTION)
    is_uniform = is_altered & (means["altered"] >= MIN_SEASONAL_FRACTION)
    is_candidate = is_uniform & ~was_outdated & ~is_converted
    altered_fractions = is_altered[is_visible & ~was_outdated].groupby(labels).mean()
    is_seasonal = is_candidate & (labels.map(altered_fractions) >= MIN_SEASONAL_FRACTION)
    if imagery:
        levels = means[is_uniform].drop(columns=[*INDICATOR_LAYERS, "labelled"]).groupby(labels).median()
        is_seasonal &= ~labels.isin(_find_merged_classes(levels, evidence.labels, imagery.model))
    is_seasonal |= is_altered & labels.isin(declared_seasonal)
    is_outdated = ((is_altered & ~is_seasonal) | was_outdated) & ~labels.isin(declared_seasonal)

    excluded, notes = plots[is_outdated], reference.notes
    if len(excluded):
        notes += (
            f"Left out {format_count(len(excluded), 'plot')} whose ground has changed ({format_list(excluded['id'])}). "
            "Survey and relabel them to use them again.",
        )
    exclusions = [ExcludedPlot(*plot, EXCLUSION_REASON) for plot in zip(excluded["id"], excluded["label"], strict=True)]
    retained = replace(
        reference,
        features=plots[~is_outdated].reset_index(drop=True),
        excluded_plots=[*reference.excluded_plots, *exclusions],
        notes=notes,
    )
    is_training = means["cloud"].notna() & labels.isin(evidence.labels) & ~plots["held_out"]
    counts = (is_visible & ~is_outdated)[is_training].groupby(labels).agg(["sum", "size"])
    # One plot cannot be both trained on and tested, so it is enough only for a minority of the classes.
    is_depleted = counts["sum"] < counts["size"].clip(upper=2)
    if is_depleted.mean() < 0.5:
        is_depleted = counts["sum"] == 0
    seasonal_classes = sorted(set(labels[is_seasonal]))
    return CurrentPlots(retained, sorted(hashes[is_outdated]), seasonal_classes, list(counts.index[is_depleted]))


def _find_merged_classes(levels: pd.DataFrame, labels: Sequence[str], model: ImagePairModel) -> set[str]:
    """Return the classes whose changed plots now have the `levels` of another class's, as under one flood or burn."""
    whitening = model.relation.residuals.weights[:, -levels.shape[1] :]
    expected = {labels[index]: mean for index, mean in model.signatures.means.items()}

    def is_distinct(difference: np.ndarray) -> bool:
        return np.square(whitening @ difference).sum() > model.relation.threshold

    return {
        first
        for first, second in itertools.permutations(levels.index.intersection(list(expected)), 2)
        if is_distinct(expected[first] - expected[second])
        and not is_distinct((levels.loc[first] - levels.loc[second]).to_numpy())
    }


def _sample_plot_means(graph: LayerGraph, evidence: ClassMap, imagery: ComparedImagery | None) -> pd.DataFrame:
    """Return each band's mean by plot id, and in `labelled` the fraction that the baseline maps as the plot's label."""
    snapshot = imagery.snapshot if imagery else None
    names = [*INDICATOR_LAYERS, *map(str, range(snapshot.output_layers["appearance"] if snapshot else 0))]
    layer = _EvidenceLayer(
        name="change",
        bands=tuple(map(Band, names)),
        grid=graph.grid,
        key=compute_digest(evidence.tiles.key, snapshot and snapshot.key),
        evidence=evidence.tiles,
        snapshot=snapshot,
    )
    limits = {"max_pixels": graph.recipe.validation.max_pixels, "seed": graph.recipe.validation.seed}
    samples = sample_pixels(graph.reference, [layer], None, graph.grid, **limits, workspace=graph.workspace).samples
    rows, pixels = samples.rows, pd.DataFrame(samples.values.T, columns=names)
    label_indices = pd.Index(evidence.labels).get_indexer(list(rows.classes))[rows.target.y]
    is_cloud, is_mismatch = pixels["cloud"] == CURRENT_CLOUD, np.zeros(len(pixels), bool)
    if imagery:
        # Where the baseline was obscured, the label itself is tested against the signatures.
        levels = samples.values[len(INDICATOR_LAYERS) :]
        is_uncompared = ((pixels["altered"] == MAP_NODATA) & ~is_cloud).to_numpy() & (levels != MAP_NODATA).all(axis=0)
        is_mismatch = is_uncompared & imagery.model.signatures.find_converted(levels, label_indices)
    pixels = pixels.assign(
        altered=(pixels["altered"] == 1) | is_mismatch,
        converted=(pixels["converted"] == 1) | is_mismatch,
        cloud=is_cloud,
        labelled=pixels["classes"] == label_indices,
    )
    return pixels.groupby(rows.plots["id"].to_numpy()[rows.plot]).mean()
