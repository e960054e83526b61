"""The recipe of a prediction: a stored run's settings without its reference, and with the user's changes."""

from collections.abc import Mapping
from typing import Any

from quadrat.core.errors import RecipeError, StoreError
from quadrat.core.formatting import format_list
from quadrat.recipe.base import normalize_keyword
from quadrat.recipe.loading import load_recipe, parse_yaml
from quadrat.recipe.recipe import Recipe
from quadrat.recipe.regression import format_classes_required, list_class_map_keys
from quadrat.runs import layout
from quadrat.runs.history import RunHistory, get_history
from quadrat.runs.locations import PRIVATE_SUFFIX
from quadrat.runs.reader import RunReader, report_damage
from quadrat.storage.store import open_store

TRAINING_KEYS = (
    *("reference", "scenarios", "selection", "unit", "statistics", "classifiers", "validation", "analysis"),
    *("monitor", "schedule"),
)
"""The recipe keys that a prediction cannot change."""


def load_prediction_recipe(run: RunReader, changes: Mapping[str, Any] | None = None, **overrides: Any) -> Recipe:
    """Return the recipe that maps with the models of `run`. The other arguments are those of `load_recipe`.

    Relative paths start from the working directory.
    """
    if not run.has_map:
        raise StoreError(f"The run {run.uri} has no models. Give a run that was made without `map: false`.")
    changes = changes or {}
    if refused_keys := [key for key in changes if normalize_keyword(key.partition(".")[0]) in TRAINING_KEYS]:
        raise RecipeError(
            f"{format_list(refused_keys)} cannot be set in a prediction, which reads no reference and trains no "
            "model. Use `quadrat run` to train or monitor."
        )
    stored = run.recipe.model_dump(exclude_unset=True, by_alias=True)
    values = {key: value for key, value in stored.items() if key not in ("reference", "analysis")}
    values["validation"] = values.get("validation", {}) | {"reference": None}
    values["map"] = values.get("map", {}) | {"scenario": run.scenario, "classifier": run.classifier, "also": ()}
    is_relocated = bool(overrides.get("output") or "output" in changes)
    recipe = load_recipe(values | {"name": run.name} | _get_locations(run, is_relocated), changes, **overrides)
    if not recipe.map or (run.recipe.map and recipe.map.method != run.recipe.map.method):
        raise RecipeError("A prediction maps with stored models, so `map: false` and map.method cannot be set.")
    if run.target and (keys := list_class_map_keys(recipe.map)):
        raise RecipeError(f"{format_classes_required(format_list(keys), run.target)}. Remove it.")
    return recipe


def _get_locations(run: RunReader, is_relocated: bool) -> dict[str, str]:
    """Return the recipe keys that publish beside `run`, wherever it is now. Return none for a directory on its own."""
    history, complete_history = get_history(run), get_history(RunReader(run.store))
    if not history.directory.exists(layout.COLLECTION):
        return {}
    with report_damage(href := run.get_href(layout.RECIPE)):
        stored = parse_yaml(run.store.read(layout.RECIPE), href)
    output, private_output = history.output.uri, complete_history.output.uri
    if output == private_output:
        output = _find_public_output(run, private_output, stored["output"])
    locations = {"output": output}
    if private_output not in (output, output + PRIVATE_SUFFIX):
        locations["private_output"] = private_output
    if output == open_store(stored["output"]).uri:
        locations |= {key: stored[key] for key in ("cache", "public_url") if key in stored}
    return {key: value for key, value in locations.items() if not (is_relocated and key == "public_url")}


def _find_public_output(run: RunReader, location: str, stored_output: str) -> str:
    """Return the public output of a run that is complete in `location`, which for format 1 is `location` itself."""
    is_format_1 = run.input_key is None
    candidates = [location.removesuffix(PRIVATE_SUFFIX), *([] if is_format_1 else [stored_output])]
    return next(
        (
            open_store(candidate).uri
            for candidate in candidates
            if candidate != location and RunHistory(open_store(candidate), run.name).has_run(run.id)
        ),
        location.removesuffix(PRIVATE_SUFFIX),
    )
