"""The dependencies between a recipe's layers."""

from collections.abc import Sequence

from quadrat.recipe.band_reference import BandReference
from quadrat.recipe.recipe import Recipe
from quadrat.recipe.spectral import build_mask_settings


def resolve_dependencies(recipe: Recipe, references: Sequence[str]) -> list[str]:
    """Return the layers in `references` and their transitive inputs, in the recipe's order."""
    visited, pending = set(), list(references)
    while pending:
        if (name := BandReference.parse(pending.pop()).layer) not in visited:
            visited.add(name)
            pending.extend(recipe.features[name].get_input_references() if name in recipe.features else ())
    return [name for name in recipe.layer_names if name in visited]


def list_mask_inputs(recipe: Recipe) -> list[str]:
    return resolve_dependencies(recipe, build_mask_settings(recipe.mask).get_input_references()) if recipe.mask else []


def list_segment_inputs(recipe: Recipe) -> list[str]:
    return resolve_dependencies(recipe, recipe.objects.segment) if recipe.objects else []


def list_required_layers(recipe: Recipe) -> list[str]:
    """Return the names of the layers that a run builds."""
    if not isinstance(recipe.scenarios, dict):
        return recipe.layer_names
    references = [reference for scenario_references in recipe.scenarios.values() for reference in scenario_references]
    return resolve_dependencies(recipe, [*references, *list_mask_inputs(recipe), *list_segment_inputs(recipe)])


def list_required_sources(recipe: Recipe) -> list[str]:
    return [name for name in list_required_layers(recipe) if name in recipe.sources]
