"""The choice of the run that a monitored run is compared with."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from quadrat.change.record import create_imagery_snapshot, hash_plots
from quadrat.core.errors import RecipeError
from quadrat.graph.identity import RunInputs, compute_period
from quadrat.graph.layers import LayerGraph
from quadrat.inference.published_map import PublishedMap, open_map
from quadrat.inference.resolution import pin_map_candidate
from quadrat.raster.grid import Window
from quadrat.raster.tiles import MapTiles
from quadrat.recipe.dates import Period
from quadrat.recipe.monitor import MonitorSettings
from quadrat.recipe.recipe import Recipe
from quadrat.runs.history import MIN_COVERAGE, RunHistory, compute_coverage, compute_footprint
from quadrat.runs.reader import DEPLOYMENT_KEYS, RunReader, validate_versions


class BaselineSelection(NamedTuple):
    baseline: PublishedMap | None = None
    equivalent_run: RunReader | None = None
    """A published run with the same data and settings, which makes a new run unnecessary."""


def get_monitor_settings(recipe: Recipe) -> MonitorSettings | None:
    """Return the recipe's `monitor`, or the defaults for a scheduled class map."""
    if recipe.monitor is None and recipe.schedule and recipe.map and not recipe.target:
        return MonitorSettings()
    if recipe.monitor and not recipe.map:
        raise RecipeError("`monitor` compares maps, so it cannot go with `map: false`. Remove one of them.")
    return recipe.monitor or None


def select_baseline(
    graph: LayerGraph, settings: MonitorSettings, history: RunHistory, inputs: RunInputs
) -> BaselineSelection:
    """Return `monitor.run`, or else the newest run in `history` that covers the area and precedes this one."""
    if settings.run:
        baseline = open_map(settings.run, history.private_output)
        if baseline.run.input_key == inputs.input_key and history.has_run(baseline.id):
            return BaselineSelection(equivalent_run=history.get_run(baseline.id))
        return BaselineSelection(baseline)
    for run in map(validate_versions, list_baseline_candidates(graph, history, inputs.period)):
        if run.input_key == inputs.input_key:
            if run.is_complete and run.monitoring_metadata.detection_settings in (
                None,
                settings.dump_detection_settings(),
            ):
                return BaselineSelection(equivalent_run=run)
            continue
        baseline = PublishedMap(run)
        if not (run.imagery_key == inputs.imagery_key or _has_same_snapshot(graph, baseline)):
            return BaselineSelection(baseline)
        if run.input_key is None and _has_same_settings(graph, baseline):
            return BaselineSelection(equivalent_run=run)
        # Comparing equal imagery would publish "no change" instead of the change that this candidate shows.
        if not run.has_change:
            return BaselineSelection(baseline)
    return BaselineSelection()


def find_probable_baseline(graph: LayerGraph, settings: MonitorSettings, history: RunHistory) -> RunReader | None:
    """Return `monitor.run` or the best candidate in `history`, before any layer is built."""
    if settings.run:
        return open_map(settings.run, history.private_output).run
    return next(map(validate_versions, list_baseline_candidates(graph, history, compute_period(graph.recipe))), None)


def explain_missing_baseline(history: RunHistory, run_id: str, period: Period | None) -> str:
    """Say why a monitored run has no baseline although `history` has other maps. Empty if it has none."""
    if not period or not any(run.has_map and run.id != run_id for run in history.list_runs()):
        return ""
    return (
        f"No change is reported, because no other run's period ends before this one's ({period.end}). "
        "Fixed dates map one period again: use moving dates such as `last 30 days`, or name a baseline in monitor.run."
    )


def list_baseline_candidates(graph: LayerGraph, history: RunHistory, period: Period | None) -> list[RunReader]:
    """Return the runs that could be the baseline, best first."""
    footprint = compute_footprint(graph.grid)
    candidates = rank_baseline_candidates(history.list_runs(), period)
    # The sort is stable, so a trial on part of the area counts only if no run covers the area.
    return sorted(candidates, key=lambda run: -min(compute_coverage(footprint, run.footprint), MIN_COVERAGE))


def rank_baseline_candidates(runs: Sequence[RunReader], period: Period | None) -> list[RunReader]:
    """Return the maps among `runs` (in order of publication) that end before `period`, newest first.

    A prediction or a regression is never a candidate.
    """

    def get_end_date(run: RunReader) -> str:
        return run.period.partition("/")[2] if period and run.period else ""

    maps = [run for run in runs if run.has_map and not (run.predicted_from or run.target)]
    preceding = [run for run in maps if not period or get_end_date(run) < period.end.isoformat()]
    return sorted(preceding, key=lambda run: (get_end_date(run), run.created))[::-1]


def _has_same_settings(graph: LayerGraph, baseline: PublishedMap) -> bool:
    """Compare the settings and plots with those of a format 1 run, which has no input key."""
    excluded_keys = {*DEPLOYMENT_KEYS, "area", "sources", "reference"}
    current, stored = (
        pin_map_candidate(recipe, baseline.run).model_dump(exclude=excluded_keys)
        for recipe in (graph.recipe, baseline.run.recipe)
    )
    return current == stored and sorted(hash_plots(graph.reference)) == baseline.metadata.plot_hashes


def _has_same_snapshot(graph: LayerGraph, baseline: PublishedMap) -> bool:
    mapping = pin_map_candidate(graph.recipe, baseline.run).map
    assert mapping
    snapshot = create_imagery_snapshot(graph, mapping.scenario)
    if not snapshot or baseline.grid != graph.grid or snapshot.quartiles != baseline.metadata.band_quartiles:
        return False
    stored = baseline.load(graph.grid, graph.workspace, snapshot.tiles).tiles
    is_tile_equal = partial(_is_tile_equal, stored, snapshot.tiles)
    return all(graph.workspace.runner.map("Compare the imagery", is_tile_equal, snapshot.tiles.windows))


def _is_tile_equal(first: MapTiles, second: MapTiles, window: Window) -> bool:
    return np.array_equal(first.read("appearance", window), second.read("appearance", window))
