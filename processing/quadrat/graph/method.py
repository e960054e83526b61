"""The settings that decide a map, in a form that compares equal across releases."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from quadrat.graph.dependencies import resolve_dependencies
from quadrat.recipe.recipe import Recipe


class MappingMethod(NamedTuple):
    band_references: list[str]
    features: dict[str, Any]
    selection: Any
    classifier: Any
    statistics: Any
    postprocessing: Any
    validation: Any
    segmentation: Any


def describe_method(recipe: Recipe, scenario: str, classifier_title: str) -> MappingMethod:
    assert recipe.map
    classifier = next(candidate for candidate in recipe.classifiers if candidate.title == classifier_title)
    selection = recipe.selection.get(scenario)
    return MappingMethod(
        band_references=get_band_references(recipe, scenario),
        features=describe_features(recipe, scenario),
        selection=selection and selection.model_dump(),
        classifier=(classifier.name, classifier.class_weights, classifier.voters, classifier.parameters.model_dump()),
        statistics=recipe.statistics if recipe.unit_settings.is_zonal else None,
        postprocessing=recipe.map.model_dump(
            include={"method", "probability_smoothing", "preserve_edges", "majority_filter", "minimum_mapping_unit"}
        ),
        validation=recipe.validation.model_dump(exclude={"reference", "audit"}),
        segmentation=(recipe.objects.segment, recipe.objects.size)
        if recipe.unit == "segment" and recipe.objects
        else None,
    )


def describe_features(recipe: Recipe, scenario: str, *, include_locations: bool = True) -> dict[str, Any]:
    """Return the settings of each feature that `scenario` depends on, apart from the origin of its fitted state."""
    names = resolve_dependencies(recipe, get_band_references(recipe, scenario))
    return {
        name: settings.model_dump(exclude={"fit_from", *(() if include_locations else settings.location_fields)})
        for name in names
        if (settings := recipe.features.get(name))
    }


def get_band_references(recipe: Recipe, scenario: str) -> list[str]:
    """Return the `layer` and `layer.band` references of a scenario or selection, or those of all for `best`."""
    scenarios: dict[str, Sequence[str]] = (
        dict(recipe.scenarios) if isinstance(recipe.scenarios, dict) else {"all": recipe.layer_names}
    )
    if scenario in recipe.selection:
        names = list(recipe.selection[scenario].of)
    else:
        names = [scenario] if scenario in scenarios else list(scenarios)
    return [reference for name in names for reference in scenarios[name]]
