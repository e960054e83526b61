"""Validation of the models that `monitor.method: apply` would reuse."""

from quadrat.change.baseline import get_monitor_settings, list_baseline_candidates
from quadrat.graph.dependencies import list_required_layers
from quadrat.graph.identity import compute_period
from quadrat.graph.scenarios import get_scenario_layers
from quadrat.inference.bundle import validate_input_columns
from quadrat.inference.published_map import PublishedMap, open_map
from quadrat.inference.resolution import resolve_recipe
from quadrat.preflight.dry_run import DryRunGraph
from quadrat.runs.history import RunHistory
from quadrat.storage.store import open_store


def validate_applied_models(dry_run: DryRunGraph) -> None:
    """Raise if the models do not fit the recipe. Skip `scenarios: auto`, whose features depend on the pixels."""
    recipe, settings = dry_run.recipe, get_monitor_settings(dry_run.recipe)
    if not settings or settings.method != "apply" or recipe.scenarios == "auto":
        return
    if settings.run:
        baseline = open_map(settings.run, recipe.private_output)
    else:
        history = RunHistory(open_store(recipe.output), recipe.name, recipe.private_output)
        if not (candidates := list_baseline_candidates(dry_run, history, compute_period(recipe))):
            return
        baseline = PublishedMap(candidates[0])
    resolve_recipe(dry_run, baseline.run, reuse_fits=True)
    if not any(map(dry_run.has_data_dependent_bands, list_required_layers(recipe))):
        matched = DryRunGraph(dry_run.graph.match_dates(baseline.run), dry_run.workspace)
        validate_input_columns(get_scenario_layers(matched), recipe, baseline.run)
