"""A run's files, as the report's sections read them."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from quadrat.core.tasks import RMSE, Metric, get_task
from quadrat.recipe.units import UNITS
from quadrat.report.blocks import TableCell, format_number_cell
from quadrat.report.ramp import sample_colors
from quadrat.report.raster_previews import RasterPreviews, create_raster_preview, list_previewed_rasters
from quadrat.report.scores import choose_score_format
from quadrat.runs import layout
from quadrat.runs.accuracy import CandidateName, CandidateResult, get_score, select_name_pattern
from quadrat.runs.reader import RunReader
from quadrat.storage.store import open_store

Document = Mapping[str, Any]


class ReportData:
    def __init__(self, path: Path, previews: RasterPreviews | None = None) -> None:
        self.path = path
        self.reader = RunReader(open_store(path))
        self.read = self.reader.read_optional_document
        self.accuracy = self.reader.accuracy
        self.provenance = self.read(layout.PROVENANCE)
        self.maps: list[Document] = self.read(layout.MAPS).get("maps", [])
        self.previews = previews or {
            name: create_raster_preview(path / name, name, size_fraction)
            for name, size_fraction in list_previewed_rasters(path, self.maps).items()
        }
        self.change = self.read(layout.CHANGE)
        self.results = self.accuracy["results"]
        self._name_pattern = select_name_pattern(self.results)
        self.colors: dict[str, str] = {entry["label"]: entry["color"] for entry in self.accuracy["classes"]}
        """By label, in the order of the confusion matrix. A regression has one for each range of its target."""
        self.task = get_task(self.accuracy)
        self.target = self.accuracy.get("target")
        if self.target:
            ranges = self.accuracy["validation"]["per_class"]
            self.colors = dict(zip(ranges, sample_colors(len(ranges)), strict=True))
        self.scored_run_id: str | None = self.accuracy["map_accuracy"].get("measured_in")
        """The earlier run whose scores these are, when its models were applied to new scenes."""

    @cached_property
    def selected_result(self) -> CandidateResult:
        """The result whose models made the map."""
        return next(result for result in self.results if is_same_candidate(result, self.accuracy["map_accuracy"]))

    @cached_property
    def ranked_results(self) -> list[CandidateResult]:
        """The results, best first."""
        metric = self.task.ranking_metric
        return sorted(self.results, key=lambda result: -metric.sign * (get_score(result, metric)["mean"] or 0))

    @property
    def unit_label(self) -> str:
        """The plural of what is scored."""
        return "polygons" if UNITS[self.accuracy["validation"]["unit"]].classifies_polygons else "pixels"

    def format_candidate_name(self, candidate: CandidateName) -> str:
        """Return the candidate's scenario, classifier or both, whichever distinguish it from the others."""
        return self._name_pattern.format_map(candidate)

    def format_value_cell(self, value: float | None, metric: Metric = RMSE) -> TableCell:
        """Format a score. Values in the unit of a regression's target all have the same decimals."""
        return format_number_cell(value, choose_score_format(self.accuracy, metric))

    def format_class_cell(self, label: str) -> TableCell:
        return TableCell(label, label, swatch=self.colors.get(label))


def is_same_candidate(first: CandidateName, second: CandidateName) -> bool:
    return (first["scenario"], first["classifier"]) == (second["scenario"], second["classifier"])
