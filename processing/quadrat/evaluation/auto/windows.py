"""The window sizes whose spatial buffer leaves enough training data.

The buffer follows the largest candidate window, so it removes training data from every candidate, selected or not.
Only the plots' locations are used here, never the imagery's values.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from odc.geo.geobox import GeoBox

from quadrat.evaluation.splits import SplitPlan, make_splits
from quadrat.execution.keys import compute_digest
from quadrat.execution.runner import Workspace
from quadrat.graph.layers import LayerGraph
from quadrat.graph.scenarios import compute_max_support_radius
from quadrat.raster.grid import Window
from quadrat.raster.layer import Band, Layer, Pixels, inherit_layer_fields
from quadrat.sampling.pixels import sample_pixels
from quadrat.sampling.reference import Reference
from quadrat.sampling.table import SampleIndex


class ContextWindow(NamedTuple):
    size: int
    is_adaptive: bool = True

    @property
    def support_radius(self) -> int:
        return self.size // 2 * (2 if self.is_adaptive else 1)


CANDIDATE_WINDOWS = (ContextWindow(3, is_adaptive=False), *map(ContextWindow, (3, 5, 9, 15)))
"""By support radius. Plots that leave room only for the first are dense enough to teach a model the boundaries."""
MIN_RETAINED_FRACTION = 0.85
"""The fraction of the independent units, and of the average class's training pixels, that a window must retain."""
MAX_TRIAL_PIXELS = 20_000
TRIAL_REPEATS = 4


@dataclass(eq=False, kw_only=True)
class _BlankLayer(Layer):
    def compute(self, window: Window, bands: Sequence[int], inputs: Sequence[Pixels]) -> Pixels:
        return np.zeros((1, *window.shape), np.float32)


def select_context_windows(graph: LayerGraph, layers: Sequence[Layer]) -> list[ContextWindow]:
    """Return the smallest window, the largest that removes little more data than `layers`, and one between."""
    if graph.recipe.unit_settings.is_zonal:
        return []
    windows = list(CANDIDATE_WINDOWS)
    if graph.recipe.reference and graph.recipe.reference.column:
        support_radius = compute_max_support_radius(layers, graph.grid)
        rows = build_sample_index(
            graph.reference, graph.grid, graph.workspace, inherit_layer_fields(layers)["coarse_grids"]
        )
        trial_settings = graph.recipe.validation.model_copy(update={"repeats": TRIAL_REPEATS, "seed": 0})
        baseline_plan = make_splits(rows, trial_settings, support_radius)

        def is_acceptable(window: ContextWindow) -> bool:
            return window.support_radius <= support_radius or _retains_enough_data(
                rows, baseline_plan, make_splits(rows, trial_settings, window.support_radius)
            )

        windows = list(takewhile(is_acceptable, CANDIDATE_WINDOWS))
    windows = [window for window in windows if window.is_adaptive] or windows
    return sorted({*windows[:1], *windows[::-2]})


def build_sample_index(
    reference: Reference, grid: GeoBox, workspace: Workspace, coarse_grids: tuple[GeoBox, ...] = ()
) -> SampleIndex:
    """Sample the plots without reading a source, so that clouds cannot change the windows between runs."""
    blank = _BlankLayer(
        name="grid", bands=(Band("blank"),), grid=grid, key=compute_digest("blank", grid), coarse_grids=coarse_grids
    )
    return sample_pixels(
        reference, [blank], None, grid, max_pixels=MAX_TRIAL_PIXELS, seed=0, workspace=workspace
    ).samples.rows


def _retains_enough_data(rows: SampleIndex, before: SplitPlan, after: SplitPlan) -> bool:
    loses_a_class = (before.scored & ~after.scored).any() or (after.violates_buffer & ~before.violates_buffer).any()
    unit_fraction = len(np.unique(after.unit)) / len(np.unique(before.unit))
    trained_before, trained_after = _count_training_pixels(rows, before), _count_training_pixels(rows, after)
    has_training_pixels = trained_before > 0
    pixel_fraction = float(np.mean(trained_after[has_training_pixels] / trained_before[has_training_pixels]))
    return not loses_a_class and min(unit_fraction, pixel_fraction) >= MIN_RETAINED_FRACTION


def _count_training_pixels(rows: SampleIndex, plan: SplitPlan) -> np.ndarray:
    """Return the mean number of training pixels per split, for each class."""
    return np.mean(
        [np.bincount(rows.target.strata[split.train], minlength=len(rows.classes)) for split in plan.splits], axis=0
    )
