"""Candidate scenarios from the proposed features, and the selection among them."""

from collections.abc import Sequence
from itertools import chain
from typing import Literal

import numpy as np
import shapely

from quadrat.estimators import load_estimator_class
from quadrat.evaluation.auto.features import AutoFeatureBuilder
from quadrat.evaluation.auto.inheritance import inherit_expansion
from quadrat.evaluation.auto.windows import select_context_windows
from quadrat.graph.layers import LayerGraph
from quadrat.raster.grid import Window, to_pixels
from quadrat.recipe.mapping import MapSettings
from quadrat.recipe.recipe import CANDIDATE_ONLY, Recipe
from quadrat.recipe.regression import SELECTION_METRIC
from quadrat.recipe.selection import SelectionSettings

PROXY_FOREST = {"name": "random_forest", "params": {"n_estimators": 20}}
PROXY_ENSEMBLE = {"name": "ensemble", "params": {"trees": 8, "landmarks": 96}}
"""These compare the candidates instead of classifiers that are much slower to fit."""
INNER_SPLIT_COUNT = 4
MAX_INNER_PIXELS = 1500
MIN_PLOT_COUNT = 100
MIN_ROW_COUNT = 1000
"""With fewer of either, further features often lower the accuracy, so they must show a gain over the plain bands."""
FEW_PLOTS_MARGIN = 2
"""That gain, in corrected standard errors."""
DEFAULT_SMOOTHING = {"probability_smoothing": 5, "preserve_edges": True}
SMOOTHING_KEYS = {*DEFAULT_SMOOTHING, "majority_filter", "minimum_mapping_unit"}


def expand_auto_scenarios(graph: LayerGraph, baseline: Recipe | None = None) -> Recipe:
    """Return the recipe with `scenarios: auto` expanded into features, candidate scenarios and a selection `auto`.

    A monitored run keeps the expansion in its `baseline` recipe where that applies, whichever release made it.
    """
    if graph.recipe.scenarios != "auto":
        return graph.recipe
    inherited = baseline and inherit_expansion(graph, baseline)
    recipe = inherited or _propose_expansion(graph)
    selection = recipe.selection["auto"]
    # Other selections can only be of `auto`, and so choose from all its candidates.
    others = {name: other.model_copy(update={"of": selection.of}) for name, other in graph.recipe.selection.items()}
    keeps_unsmoothed_map = inherited and baseline and baseline.map and not baseline.map.preserve_edges
    mapping = recipe.map if keeps_unsmoothed_map else _add_default_smoothing(recipe)
    return recipe.model_copy(update={"selection": {"auto": selection, **others}, "map": mapping})


def _propose_expansion(graph: LayerGraph) -> Recipe:
    builder, has_few_plots = AutoFeatureBuilder(graph), _has_few_plots(graph)
    candidates = {CANDIDATE_ONLY + name: layers for name, layers in _build_candidates(builder, has_few_plots).items()}
    recipe = builder.graph.recipe
    selection = _build_selection(recipe, tuple(candidates), has_few_plots)
    return recipe.model_copy(update={"scenarios": candidates, "selection": {"auto": selection}})


def _has_few_plots(graph: LayerGraph) -> bool:
    """Count the labelled plots that can train a model and that intersect the grid, and the rows that they give."""
    if not (graph.recipe.reference and graph.recipe.reference.column):
        return False
    plots = graph.reference.features
    outlines = to_pixels(plots.geometry.to_crs(graph.grid.crs.proj).to_numpy(), graph.grid)
    is_usable = shapely.intersects(outlines, Window.from_grid(graph.grid).box) & (plots["label"] != "")
    is_usable &= ~plots["held_out"]
    row_counts = np.maximum(shapely.area(outlines[is_usable]) * (not graph.recipe.unit_settings.is_zonal), 1)
    return bool(plots["group"][is_usable].nunique() < MIN_PLOT_COUNT or row_counts.sum() < MIN_ROW_COUNT)


def _build_candidates(builder: AutoFeatureBuilder, has_few_plots: bool) -> dict[str, tuple[str, ...]]:
    """Return the candidates with the default first: the plainest if `has_few_plots`, else the largest."""
    recipe = builder.graph.recipe
    rasters = [name for name in recipe.sources if not builder.graph.is_point_cloud(name)]
    embeddings = [name for name in recipe.features if builder.graph.get_sampled_layer(name).chip_grids]
    extras = [
        *(name for name in recipe.features if name not in embeddings),
        *chain.from_iterable(builder.add_lidar_features(name) for name in recipe.sources if name not in rasters),
    ]
    graph = builder.graph
    lidar = [name for name in extras if graph.is_point_cloud_feature(name)]
    windows = select_context_windows(graph, [graph.get_sampled_layer(name) for name in graph.list_raster_names()])
    # Slope has a window too.
    if windows or recipe.unit_settings.is_zonal:
        extras += chain.from_iterable(builder.add_terrain_features(name) for name in rasters)
    spectra = {name: builder.add_spectral_features(name) for name in rasters}
    bands = [features.filled or name for name, features in spectra.items()]
    reduced = [features.components or name for name, features in zip(bands, spectra.values(), strict=True)]
    spectral = [layer for features in spectra.values() for layer in features.layers]
    base = "spectra, other features" if extras else "spectra"

    nested_sets = [("bands", bands), ("spectra", spectral), (base, spectral + extras)]
    for window in windows:
        context = chain.from_iterable(
            builder.add_context_features(name, spectral_features, window) for name, spectral_features in spectra.items()
        )
        nested_sets.append((f"{base}, context to {window.size} px", [*nested_sets[-1][1], *context]))
    nested_sets.append(("all features, embeddings", [*nested_sets[-1][1], *embeddings]))
    if has_few_plots:
        plain_name = ("bands" if reduced == bands else "components") + (", LiDAR metrics" if lidar else "")
        nested_sets.insert(0, (plain_name if rasters else "LiDAR metrics", reduced + lidar))
    names: dict[tuple[str, ...], str] = {}
    for name, layers in nested_sets:
        names.setdefault(tuple(dict.fromkeys(layers)), name)
    candidates = [(name, layers) for layers, name in names.items() if layers]
    return dict(candidates if has_few_plots else reversed(candidates))


def _build_selection(recipe: Recipe, candidates: Sequence[str], has_few_plots: bool) -> SelectionSettings:
    is_slow = any(load_estimator_class(classifier.name).is_slow_to_fit for classifier in recipe.classifiers)
    has_ensemble = not recipe.target and any(classifier.name == "ensemble" for classifier in recipe.classifiers)
    return SelectionSettings.model_validate(
        {
            "of": candidates,
            "method": "best_scenario",
            "classifier": PROXY_ENSEMBLE if has_ensemble else PROXY_FOREST if is_slow else None,
            **({"metric": SELECTION_METRIC} if recipe.target else {}),
            **({"margin": FEW_PLOTS_MARGIN} if has_few_plots else {}),
            "splits": INNER_SPLIT_COUNT,
            "max_pixels": MAX_INNER_PIXELS,
        }
    )


def _add_default_smoothing(recipe: Recipe) -> MapSettings | Literal[False]:
    """Return `recipe.map`, with edge-preserving smoothing for a per-pixel class map that sets no smoothing itself."""
    if not recipe.map or recipe.target or recipe.unit_settings.is_zonal or SMOOTHING_KEYS & recipe.map.model_fields_set:
        return recipe.map
    return recipe.map.model_copy(update=DEFAULT_SMOOTHING)
