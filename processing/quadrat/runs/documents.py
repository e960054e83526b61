"""Typed JSON documents. Each alias is the stored key, so Python names can change without changing the format."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class StoredDocument(BaseModel):
    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True, defer_build=True)


class StoredColumn(StoredDocument):
    layer: str = Field(alias="layer")
    band: str = Field(alias="band")
    statistic: str | None = Field(alias="statistic")
    family: str | None = Field(alias="family")


class StoredModelEntry(StoredDocument):
    file_name: str = Field(alias="file", pattern=r"^[\w-]+\.npz$")
    column_indices: tuple[int, ...] = Field(alias="columns")
    """Indices into `ModelIndex.columns`, in the order of the model's inputs."""


class StoredPermittedGaps(StoredDocument):
    column_indices: tuple[int, ...] = Field(alias="columns")
    """Indices into `ModelIndex.columns` of those that may be missing."""
    max_count: int = Field(alias="max_count")


class StoredPredictionRules(StoredDocument):
    """What decides a prediction, apart from the models."""

    tie_break: Literal["mean_probability", "first_class"] = Field(alias="tie_break")
    permitted_gaps: StoredPermittedGaps | None = Field(alias="permitted_gaps")
    """None permits every gap."""
    polygon_voters: Literal["held_out", "all"] = Field(alias="polygon_voters")
    """With `held_out`, `models/holdout.npz` says which models held each labelled polygon out."""


class StoredIntervals(StoredDocument):
    """The fields of `statistics.prediction_intervals.IntervalModel`."""

    observed_range: tuple[float, float] = Field(alias="observed_range")
    knots: tuple[float, float] = Field(alias="knots")
    scales: tuple[float, float] = Field(alias="scales")
    std_factor: float = Field(alias="std_factor")
    quantiles: tuple[float, float] = Field(alias="quantiles")


class ModelIndex(StoredDocument):
    """The meaning of the arrays in `models/`. A run without a map has only `fitted_state_files`."""

    classes: tuple[str, ...] = Field(default=(), alias="classes")
    columns: tuple[StoredColumn, ...] = Field(default=(), alias="columns")
    models: tuple[StoredModelEntry, ...] = Field(default=(), alias="models")
    prediction_rules: StoredPredictionRules | None = Field(default=None, alias="rules")
    intervals: StoredIntervals | None = Field(default=None, alias="intervals", exclude_if=lambda value: value is None)
    """Only in a regression, whose one class is the name of its target."""
    fitted_state_files: dict[str, dict[str, str]] = Field(alias="features")
    """File names by feature name and state label."""


class MonitoringMetadata(StoredDocument):
    """What a later run needs to distinguish land-cover change from a change of reference data."""

    plot_hashes: list[str] = Field(alias="plots")
    """A hash of each reference plot's label and geometry, sorted."""
    band_quartiles: dict[str, list[float]] = Field(alias="bands")
    """The quartiles of each band of the imagery snapshot. Empty if the run has no snapshot."""
    training_band_quartiles: dict[str, list[float]] = Field(alias="trained_on")
    """The same for the imagery that the models were trained on."""
    band_scales: dict[str, tuple[float, float, str | None]] = Field(default={}, alias="scales")
    """The offset, step and spectral region of each band's levels in the snapshot. Empty in format 1."""
    outdated_plot_hashes: list[str] = Field(default=[], alias="outdated")
    """The plots that were excluded because their land cover had changed."""
    detection_settings: str | None = Field(default=None, alias="detection")
    """The non-default `monitor` settings of change detection, as JSON. None if the run has no baseline."""
    last_full_run_id: str | None = Field(default=None, alias="anchor")
    """The run since which only the imagery has changed, and against which gradual change is measured."""
    default_area: tuple[float, float, float, float, str] | None = Field(default=None, alias="area")
    """The bounds and CRS of the area, if the recipe has none. A prediction cannot derive them from the plots."""


class LatestPointer(StoredDocument):
    """The entry point of web maps. Paths are relative to the file."""

    run_id: str = Field(alias="run")
    period: str | None = Field(alias="period")
    map_path: str | None = Field(alias="map")
    """None only in format 1."""
    accuracy_path: str = Field(alias="accuracy")
    report_path: str = Field(alias="report")


class LegendEntry(StoredDocument):
    code: int = Field(alias="code")
    label: str = Field(alias="label")
    color: str = Field(alias="color")


class StoredLegend(StoredDocument):
    """Every class that the runs of one name have had."""

    entries: tuple[LegendEntry, ...] = Field(default=(), alias="classes")
