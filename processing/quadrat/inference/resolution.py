"""Resolution of the settings that a recipe leaves to the data or to a stored run."""

import math

from odc.geo.geobox import GeoBox

from quadrat.core.errors import RecipeError
from quadrat.core.formatting import format_list
from quadrat.evaluation.auto import expand_auto_scenarios
from quadrat.graph.dependencies import list_mask_inputs, list_segment_inputs
from quadrat.graph.extent import format_pixel_size
from quadrat.graph.layers import LayerGraph
from quadrat.graph.method import describe_features
from quadrat.raster.grid import compute_pixel_size_metres
from quadrat.recipe.objects import ObjectSettings
from quadrat.recipe.recipe import Recipe
from quadrat.runs.reader import RunReader

PIXEL_SIZE_TOLERANCE = 0.01
PROJECTION_SCALE_TOLERANCE = 0.2


def resolve_recipe(graph: LayerGraph, run: RunReader | None = None, *, reuse_fits: bool = False) -> Recipe:
    """Return the recipe of `graph` with `scenarios: auto` expanded, and `best` pinned to what `run` mapped with.

    With `reuse_fits`, the map's features also take their fitted state from `run`. `graph.recipe` is not modified.
    """
    recipe = expand_auto_scenarios(graph)
    if run:
        recipe = pin_map_candidate(recipe, run)
    if not (run and reuse_fits):
        return recipe
    recipe = reuse_fitted_features(recipe, run)
    if describe_features(recipe, run.scenario) and not has_same_pixel_size(run.grid, graph.grid):
        raise create_mismatch_error(
            run, f"read features that have {format_pixel_size(run.grid)} pixels, not {format_pixel_size(graph.grid)}"
        )
    return recipe


def pin_map_candidate(recipe: Recipe, run: RunReader) -> Recipe:
    """Return `recipe` with the scenario and classifier of `run` instead of `best`, if it still has them.

    A recipe without `classifiers` takes the one of `run`, so that a new default does not appear as a change on the map.
    """
    map_settings = recipe.map
    assert map_settings
    if "classifiers" not in recipe.model_fields_set and map_settings.classifier == "best":
        inherited = tuple(classifier for classifier in run.recipe.classifiers if classifier.title == run.classifier)
        recipe = recipe.model_copy(update={"classifiers": inherited})
    scenarios = recipe.scenarios if isinstance(recipe.scenarios, dict) else [recipe.scenarios or "all"]
    updates = {}
    if map_settings.scenario == "best" and run.scenario in (*scenarios, *recipe.selection):
        updates["scenario"] = run.scenario
    if map_settings.classifier == "best" and run.classifier in (classifier.title for classifier in recipe.classifiers):
        updates["classifier"] = run.classifier
    return recipe.model_copy(update={"map": map_settings.model_copy(update=updates)})


def reuse_fitted_features(recipe: Recipe, run: RunReader) -> Recipe:
    """Return `recipe` with `fit_from: run` on the features of the map and the mask. Raise if `run` has another map."""
    assert recipe.map
    for key in ("scenario", "classifier"):
        if getattr(recipe.map, key) != (name := getattr(run, key)):
            raise create_mismatch_error(run, f"map with the {key} '{name}', and this recipe does not")
    if recipe.map.also:
        raise create_mismatch_error(run, "include none for the scenarios of map.also")
    stored, current = (
        describe_features(source, recipe.map.scenario, include_locations=False) for source in (run.recipe, recipe)
    )
    if edited := [name for name in stored | current if stored.get(name) != current.get(name)]:
        raise create_mismatch_error(run, f"read the feature {format_list(edited)}, which was defined differently there")
    if run.recipe.unit != recipe.unit:
        raise create_mismatch_error(run, f"are for rows whose unit is {run.recipe.unit}")
    mask_features = [
        name
        for name in (*list_mask_inputs(recipe), *list_segment_inputs(recipe))
        if name in run.model_index.fitted_state_files and recipe.features.get(name) == run.recipe.features.get(name)
    ]
    fitted = {
        name: recipe.features[name].model_copy(update={"fit_from": run.store.uri})
        for name in (*current, *mask_features)
    }
    return recipe.model_copy(update={"features": recipe.features | fitted, "objects": _reuse_objects(recipe, run)})


def _reuse_objects(recipe: Recipe, run: RunReader) -> ObjectSettings | None:
    """Return the `objects` of `recipe`, set to be segmented or measured as the training data of `run` were."""
    objects, trained = recipe.objects, run.recipe.objects
    if objects and objects.segment:
        if not trained or (objects.segment, objects.size) != (trained.segment, trained.size):
            raise create_mismatch_error(run, "are for segments of another objects.segment or objects.size")
        return objects.model_copy(update={"fit_from": run.store.uri})
    if objects and (settings := trained.build_file_settings(run.recipe.reference) if trained else run.recipe.reference):
        inherited = settings.model_dump(include={"buffer", "weighting"})
        return objects.model_copy(update={key: inherited[key] for key in inherited if getattr(objects, key) is None})
    return objects


def has_same_pixel_size(first: GeoBox, second: GeoBox) -> bool:
    """Compare sizes on the ground. Equal steps in one CRS may differ more there, as degrees do between latitudes."""
    has_same_steps = first.crs == second.crs and math.isclose(first.transform.determinant, second.transform.determinant)
    tolerance = PROJECTION_SCALE_TOLERANCE if has_same_steps else PIXEL_SIZE_TOLERANCE
    sizes = zip(compute_pixel_size_metres(first), compute_pixel_size_metres(second), strict=True)
    return all(math.isclose(*pair, rel_tol=tolerance) for pair in sizes)


def create_mismatch_error(run: RunReader, reason: str) -> RecipeError:
    return RecipeError(
        f"The models of the run {run.id} {reason}. Match that run's recipe.yaml, or train again "
        "(in monitoring, with method: retrain)."
    )
