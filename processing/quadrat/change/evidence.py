"""The evidence for change: the current imagery against the baseline run, and against the runs before it."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
from numpy.typing import NDArray

from quadrat.change.detection import ChangeDetection, detect_change
from quadrat.change.radiometry import BACKGROUND_OUTLIER_FRACTION
from quadrat.change.snapshot import BandScale, ImagerySnapshot
from quadrat.change.transitions import (
    BASELINE_CLOUD,
    CHANGED,
    CURRENT_CLOUD,
    add_cumulative_change,
    count_pixels,
    fill_baseline_gaps,
)
from quadrat.core.errors import ExperimentError, NoClearScenes
from quadrat.execution.runner import Runner, Workspace
from quadrat.inference.published_map import PublishedMap
from quadrat.raster.grid import Window
from quadrat.raster.tiles import MAP_NODATA, ClassMap, MapTiles
from quadrat.runs.reader import DamagedRunError
from quadrat.sources.catalog.day_selection import DEFAULT_MIN_CLEAR

MAX_MISSED_FRACTION = 0.1
"""Of the changed area: how much may match another class's signature without being reported as changed."""
MISSED_TOLERANCE = 0.02
"""Of the compared area. Signatures in a few bands misjudge this much of real imagery."""
MAX_UNSUPPORTED_FRACTION = 0.25
"""Of the unchanged imagery: how much may be mapped as another class by reused models."""


class EvidenceBuilder:
    """Compares one imagery snapshot with stored runs, once each."""

    def __init__(self, current: ImagerySnapshot, mask_clouds: bool, workspace: Workspace) -> None:
        self._current = current
        self._mask_clouds = mask_clouds
        self._workspace = workspace
        self._detections: dict[str, ChangeDetection | None] = {}
        self.has_cloud = False
        """Whether `build_evidence` found cloud in the current imagery."""

    def detect_change_since(self, run: PublishedMap) -> ChangeDetection | None:
        if run.id not in self._detections and run.metadata.band_quartiles:
            baseline = load_snapshot(run, self._current.tiles, self._workspace)
            self._detections[run.id] = detect_change(baseline, self._current, self._mask_clouds, self._workspace.runner)
        return self._detections.get(run.id)

    def build_evidence(
        self, baseline: PublishedMap, older_runs: Iterable[PublishedMap] = (), last_full_run: PublishedMap | None = None
    ) -> ClassMap | None:
        """Return the baseline map with the EVIDENCE_LAYERS, or None if the imagery cannot be compared.

        `older_runs`, newest first, fill the baseline's gaps. `last_full_run` reveals gradual change.
        """
        if not (detection := self.detect_change_since(baseline)):
            return None
        evidence, runner = ClassMap(detection.tiles, baseline.labels), self._workspace.runner
        for run in older_runs:
            if not self._count_states(evidence)[0]:
                break
            if older := self._compare_older_run(run):
                evidence = fill_baseline_gaps(evidence, older, runner)
        _, cloud_count, observed_count = self._count_states(evidence)
        self.has_cloud = cloud_count > 0
        if 100 * (observed_count - cloud_count) < DEFAULT_MIN_CLEAR * observed_count:
            raise NoClearScenes(
                f"{cloud_count / observed_count:.0%} of the area looks like cloud or cloud shadow, and "
                f"{DEFAULT_MIN_CLEAR}% must be clear. Use a clearer scene. If this is new snow, salt or roofs, set "
                "monitor.mask_clouds: false (--no-mask-clouds for `quadrat change`)."
            )
        if last_full_run and (cumulative := self._compare_older_run(last_full_run)):
            evidence = add_cumulative_change(evidence, cumulative, runner)
        return evidence

    def _compare_older_run(self, run: PublishedMap) -> ClassMap | None:
        # The current imagery matched the baseline, so a mismatch here is the older run's.
        with suppress(NoClearScenes, DamagedRunError):
            if detection := self.detect_change_since(run):
                return ClassMap(detection.tiles, run.labels)
        return None

    def _count_states(self, evidence: ClassMap) -> list[int]:
        return count_pixels(
            partial(_select_states, evidence.tiles, self._current.tiles), evidence.tiles, self._workspace.runner
        )


def load_snapshot(run: PublishedMap, layout: MapTiles, workspace: Workspace) -> ImagerySnapshot:
    """Return the imagery snapshot of `run` on the tiles of `layout`, with its `classes` and `agreement` layers."""
    scales = {name: BandScale(*scale) for name, scale in run.metadata.band_scales.items()}
    return ImagerySnapshot(run.load(layout.grid, workspace, layout).tiles, run.metadata.band_quartiles, scales)


def validate_change(
    evidence: ClassMap, current: ClassMap, status: MapTiles, seasonal_classes: Sequence[str], hint: str, runner: Runner
) -> None:
    """Raise ExperimentError if the maps miss much of the change that the imagery shows."""
    is_checked = np.zeros(MAP_NODATA + 1, bool)
    is_checked[: len(evidence.labels)] = [label not in seasonal_classes for label in evidence.labels]
    counts = count_pixels(partial(_select_missed, evidence, current, status, is_checked), status, runner)
    missed_count, unexplained_count, baseline_cloud_count, changed_count, compared_count = counts
    if baseline_cloud_count:
        # A map trained on cloudy plots may merge classes, and then their signatures cannot show a conversion.
        missed_count = max(missed_count, unexplained_count - round(BACKGROUND_OUTLIER_FRACTION * compared_count))
    if missed_count > max(MAX_MISSED_FRACTION * (changed_count + missed_count), MISSED_TOLERANCE * compared_count):
        raise ExperimentError(
            f"On {missed_count / compared_count:.0%} of the area the imagery shows a new land cover, but the later "
            f"map does not support a change, so the changed area would be too small. {hint}"
        )


def validate_reused_models(evidence: ClassMap, current: ClassMap, runner: Runner) -> None:
    """Raise ExperimentError if the baseline's models no longer reproduce its map on unchanged imagery."""
    unsupported_count, unchanged_count = count_pixels(
        partial(_select_unsupported, evidence, current), current.tiles, runner
    )
    if unsupported_count > MAX_UNSUPPORTED_FRACTION * unchanged_count:
        raise ExperimentError(
            f"The baseline run's models give another class to {unsupported_count / unchanged_count:.0%} of the "
            "unchanged area, so they do not transfer to this imagery. Use monitor.method: retrain, with plots of every "
            "class that are still valid."
        )


def _select_states(evidence: MapTiles, snapshot: MapTiles, window: Window) -> NDArray[np.bool_]:
    """Return the baseline's gaps, the current cloud, and the pixels that the current imagery covers."""
    is_observed = (snapshot.read("appearance", window) != MAP_NODATA).all(axis=0, keepdims=True)
    is_cloud = evidence.read("cloud", window) == CURRENT_CLOUD
    return np.concatenate(
        [is_observed & ~is_cloud & (evidence.read("classes", window) == MAP_NODATA), is_cloud, is_observed]
    )


def _select_missed(
    evidence: ClassMap, current: ClassMap, status: MapTiles, is_checked: NDArray[np.bool_], window: Window
) -> NDArray[np.bool_]:
    statuses, classes = status.read("change", window), evidence.tiles.read("classes", window)
    is_compared = (statuses != MAP_NODATA) & (
        current.build_index_lookup(evidence)[current.tiles.read("classes", window)] != MAP_NODATA
    )
    is_unreported = is_compared & is_checked[classes] & (statuses != CHANGED)
    return np.concatenate(
        [
            is_unreported & (evidence.tiles.read("converted", window) == 1),
            is_unreported & (evidence.tiles.read("altered", window) == 1),
            evidence.tiles.read("cloud", window) == BASELINE_CLOUD,
            statuses == CHANGED,
            is_compared,
        ]
    )


def _select_unsupported(evidence: ClassMap, current: ClassMap, window: Window) -> NDArray[np.bool_]:
    classes = current.tiles.read("classes", window)
    is_unchanged = (evidence.tiles.read("altered", window) == 0) & (classes != MAP_NODATA)
    differs = evidence.build_index_lookup(current)[evidence.tiles.read("classes", window)] != classes
    return np.concatenate([is_unchanged & differs, is_unchanged])
