"""Validation of a feature selection against the names of its candidate bands."""

from collections.abc import Callable, Mapping, Sequence

from quadrat.evaluation.auto.features import AUTO_PREFIX
from quadrat.evaluation.selection import CandidateFeatures, read_published_selection, validate_selection
from quadrat.graph.layers import LayerGraph
from quadrat.graph.scenarios import resolve_band_names
from quadrat.raster.layer import Layer
from quadrat.recipe.band_reference import BandReference
from quadrat.recipe.recipe import Recipe
from quadrat.recipe.selection import SelectionSettings
from quadrat.sampling.table import FeatureColumn


def validate_selection_inputs(
    graph: LayerGraph,
    settings: SelectionSettings,
    layers: Mapping[str, Layer],
    has_data_dependent_bands: Callable[[str], bool],
) -> None:
    """Raise if `settings` names a missing band. Band names that depend on pixel values are not validated."""
    recipe = graph.recipe
    titles = [classifier.title for classifier in recipe.classifiers]
    reused = [band for title in titles if settings.run for band in read_published_selection(settings, title).bands]
    references = (
        [reference for scenario in settings.of for reference in recipe.scenarios[scenario]]
        if isinstance(recipe.scenarios, dict)
        else [name for name in recipe.layer_names if not graph.is_point_cloud(name)]
    )
    names = {BandReference.parse(reference).layer for reference in references}
    # A layer that could not be built has a recorded error, or depends on pixel values.
    if not names <= layers.keys():
        return

    def is_unverifiable(layer: str, band: str) -> bool:
        if layer not in names:
            return recipe.scenarios == "auto" and layer.startswith(AUTO_PREFIX)
        return has_data_dependent_bands(layer) or ("shares" in recipe.statistics and ".share_" in band)

    columns = [
        column
        for name in layers
        if name in names
        for column in infer_columns(
            recipe, name, layers[name], [name] if has_data_dependent_bands(name) else references
        )
    ]
    # The wildcard stands for the layers that `auto` will add, so that `keep` never seems to hold every band.
    requested = [*settings.keep, *reused, *([f"{AUTO_PREFIX}*"] if recipe.scenarios == "auto" else [])]
    columns += [
        FeatureColumn(layer, band)
        for layer, band in map(BandReference.parse, requested)
        if is_unverifiable(layer, band)
    ]
    candidates = CandidateFeatures(settings, columns, dict.fromkeys(settings.of, range(len(columns))))
    for title in titles:
        validate_selection(candidates, title)


def infer_columns(recipe: Recipe, name: str, layer: Layer, references: Sequence[str]) -> list[FeatureColumn]:
    layer_references = [reference for reference in references if BandReference.parse(reference).layer == name]
    band_names = {band for reference in layer_references for band in resolve_band_names(layer, reference)}
    # `shares` makes a column for each value that the pixels have.
    names = ["share_<value>" if statistic == "shares" else statistic for statistic in recipe.statistics]
    statistics = names if recipe.unit_settings.is_zonal else (None,)
    return [
        FeatureColumn(name, band.name, statistic, band.family)
        for band in [band for band in layer.bands if band.name in band_names]
        for statistic in statistics
    ]
