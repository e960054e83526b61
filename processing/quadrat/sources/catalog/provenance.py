"""The provenance details and notes that a run records about a catalogue source."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np

from quadrat.core.formatting import format_count, format_list
from quadrat.recipe.catalogs import CatalogSettings
from quadrat.recipe.dates import MIN_DATE, Period
from quadrat.sources.catalog.cloud_cover import (
    AcquisitionDay,
    ScannedScene,
    compute_cover_percentages,
    count_clear_days,
)
from quadrat.sources.catalog.composite_bands import format_interval_label
from quadrat.sources.catalog.day_selection import compute_clear_percent
from quadrat.sources.catalog.scenes import IDENTITY_SCALING, CalibratedScene
from quadrat.sources.sensors import SensorProduct
from quadrat.storage.redaction import redact_url

MIN_CLEAR_PERCENT_WITHOUT_WARNING = 95


@dataclass(frozen=True)
class CatalogProvenance:
    name: str
    settings: CatalogSettings
    sensor: SensorProduct | None
    calibrated_scenes: Mapping[str, CalibratedScene]
    scanned_scenes: Sequence[ScannedScene]
    days_by_interval: Mapping[str, Sequence[AcquisitionDay]]
    skipped_reasons: Mapping[str, str]
    unreadable_reasons: Mapping[str, str]
    incomplete_reasons: Mapping[str, str]

    def build_details(self) -> dict[str, Any]:
        days = [day for days in self.days_by_interval.values() for day in days]
        reasons = sorted({**self.skipped_reasons, **self.unreadable_reasons, **self.incomplete_reasons}.items())
        return {
            "catalog": redact_url(self.settings.catalog),
            "collection": self.settings.collection,
            "sensor": self.sensor.title if self.sensor else None,
            "dates": self.settings.dates,
            "composite": self.settings.methods,
            "scenes": [
                self._describe_scene(scanned)
                for scanned in sorted(self.scanned_scenes, key=lambda scanned: scanned.scene.day)
            ],
            "left_out": [{"id": scene, "reason": reason} for scene, reason in reasons],
            "observations": self._summarize_observations(days),
            "observations_per_part": {
                interval: self._summarize_observations(interval_days)
                for interval, interval_days in self.days_by_interval.items()
                if interval
            },
        }

    def generate_notes(self) -> Iterator[str]:
        scalings = {scene: calibrated.scalings.values() for scene, calibrated in self.calibrated_scenes.items()}
        if self.unreadable_reasons:
            yield (
                f"'{self.name}': left out {format_count(len(self.unreadable_reasons), 'scene')} that cannot be read: "
                f"{format_list(sorted(self.unreadable_reasons), 5)}."
            )
        if self.incomplete_reasons:
            examples = [f"{item_id} ({reason})" for item_id, reason in sorted(self.incomplete_reasons.items())]
            yield (
                f"'{self.name}': left out {format_count(len(examples), 'incomplete Item')}: "
                f"{format_list(examples, 5)}. To use them, give `bands` that every Item has."
            )
        if uncertain_scenes := sorted(
            scene
            for scene, band_scalings in scalings.items()
            if not all(scaling.is_certain for scaling in band_scalings)
        ):
            yield (
                f"'{self.name}': neither metadata nor pixels settle the Sentinel-2 offset of "
                f"{format_list(uncertain_scenes, 5)}. ESA's -0.1 was applied; give `offset` if you know better."
            )
        if any(IDENTITY_SCALING in band_scalings for band_scalings in scalings.values()):
            yield f"'{self.name}': no scale is stated, so values are as stored. Give `scale` if they need one."
        if self.sensor is None and sum(map(len, self.days_by_interval.values())) > 1:
            yield f"'{self.name}': clouds are not masked, because the sensor is not Sentinel-2 L2A, Landsat L2 or HLS."
        if empty_intervals := self._find_empty_intervals():
            yield f"'{self.name}' has no bands for {format_list(empty_intervals, 6)}, for want of a clear scene."
        clear_percents = {
            interval: 100 * np.mean(count_clear_days(days) > 0) for interval, days in self.days_by_interval.items()
        }
        if low_coverage := [
            f"{clear:.0f}% {interval}".strip()
            for interval, clear in clear_percents.items()
            if clear < MIN_CLEAR_PERCENT_WITHOUT_WARNING
        ]:
            yield (
                f"'{self.name}': only part of the area was seen clear ({format_list(low_coverage, 6)}). "
                "The rest has no value."
            )

    def _find_empty_intervals(self) -> list[str]:
        if self.settings.per in (None, "date"):
            return []
        days = [scanned.scene.day for scanned in self.scanned_scenes]
        start, end = Period.parse(self.settings.dates) if self.settings.dates else (MIN_DATE, max(days))
        start = min(days) if start == MIN_DATE else start
        intervals = (
            format_interval_label(start + timedelta(offset), self.settings.per)
            for offset in range((end - start).days + 1)
        )
        return [interval for interval in dict.fromkeys(intervals) if interval not in self.days_by_interval]

    def _describe_scene(self, scanned: ScannedScene) -> dict[str, Any]:
        scene = scanned.scene
        first = next(iter(self.calibrated_scenes[scene.id].scalings.values()))
        return {
            "id": scene.id,
            "date": scene.day.isoformat(),
            "used": scene.id not in self.skipped_reasons,
            **compute_cover_percentages(scanned.states),
            "scale": first.scale,
            "offset": first.offset,
            "scaling_reason": first.reason,
            "mask": redact_url(scene.quality_file.href) if scene.mask_type else None,
            "assets": {
                band: {"href": redact_url(file.href), "scale": file.scale, "offset": file.offset}
                for band, file in scene.bands.items()
            },
        }

    def _summarize_observations(self, days: Sequence[AcquisitionDay]) -> dict[str, float]:
        counts = count_clear_days(days)
        return {
            "days": len(days),
            "clear_percent": round(compute_clear_percent(days, self.settings), 2),
            "fewest": int(counts.min()),
            "median": float(np.median(counts)),
            "most": int(counts.max()),
        }
