"""The labelled plots of a run."""

from dataclasses import dataclass
from functools import cached_property

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from odc.geo.geom import Geometry

from quadrat.core.errors import LimitError, ReferenceDataError
from quadrat.core.formatting import format_count, format_list
from quadrat.core.limits import MAX_CLASSES
from quadrat.execution.keys import compute_digest
from quadrat.raster.longitudes import align_geometries
from quadrat.recipe.reference import ReferenceSettings
from quadrat.sampling.reference.classes import make_legend, sort_naturally
from quadrat.sampling.reference.geometries import compute_geometry_key
from quadrat.sampling.reference.plots import NO_LABEL_REASON, ExcludedPlot, format_no_usable_plots_message, read_plots
from quadrat.sampling.reference.review import apply_review
from quadrat.sampling.reference.target_values import MISSING_TARGET_REASON, validate_target_varies
from quadrat.targets.classification import ClassificationTarget
from quadrat.targets.protocol import Target
from quadrat.targets.regression import RegressionTarget


@dataclass(frozen=True, eq=False)
class Reference:
    name: str
    """The file, for messages."""
    features: gpd.GeoDataFrame
    """The usable plots in the file's order and CRS, indexed from 0: `id`, `label`, `group`, `held_out`, `geometry`."""
    classes: tuple[str, ...]
    colors: dict[str, str]
    """Only the colors from the recipe or a built-in legend."""
    excluded_plots: list[ExcludedPlot]
    notes: tuple[str, ...]
    attributes: pd.DataFrame
    """The columns of the reference file, indexed by plot id."""
    reviewed_plots: gpd.GeoDataFrame
    """The plots with a decision in `reference.review`: `id`, `label`, `original_label`, `verdict`, `geometry`."""
    weighting: str = "centre"
    target_name: str | None = None
    """Set for a regression. Each `label` is then a number as text, and there are no `classes`."""

    @cached_property
    def key(self) -> str:
        texts = [self.features[column].to_json(orient="values") for column in ("id", "label", "group", "held_out")]
        return compute_digest(texts, compute_geometry_key(self.features.geometry), self.weighting, self.target_name)

    @cached_property
    def extent(self) -> Geometry:
        """The convex hull of the plots. It has an area even where they are points in a line."""
        plots = shapely.GeometryCollection(self.features.geometry.to_list())
        hull = (align_geometries(plots, 0.0) if self.features.crs.is_geographic else plots).convex_hull
        return Geometry(hull if hull.area else hull.buffer(1e-6), self.features.crs)

    @property
    def class_indices(self) -> np.ndarray:
        """Each feature's index in `classes`. All are 0 in a regression, whose plots never conflict."""
        if self.target_name:
            return np.zeros(len(self.features), np.intp)
        return pd.Index(self.classes).get_indexer(self.features["label"])

    def encode_target(self, labels: pd.Series) -> Target:
        """Return a target with one row for each of `labels`. Its classes are those that occur."""
        if self.target_name:
            return RegressionTarget.from_plot_values(self.target_name, labels.mask(labels == "").to_numpy(float))
        present = set(labels)
        return ClassificationTarget.encode_labels(tuple(label for label in self.classes if label in present), labels)


def read_reference(settings: ReferenceSettings, validation: ReferenceSettings | None = None) -> Reference:
    """Read the plots of `settings`, and those of a separate `validation` file, which are `held_out`."""
    plots, attributes, notes = read_plots(settings)
    plots["held_out"] = False
    legend_scopes = [(settings, slice(None))]
    if validation:
        rules = validation if validation.classes or validation.legend else settings
        inherited = {
            "target": validation.target or settings.target,
            "label": validation.label or settings.label,
            "classes": rules.classes,
            "legend": rules.legend,
        }
        validation_plots, _, validation_notes = read_plots(validation.model_copy(update=inherited))
        validation_plots = validation_plots.to_crs(plots.crs).assign(
            held_out=True, id="validation " + validation_plots["id"]
        )
        if rules is validation:
            legend_scopes = [(settings, slice(len(plots))), (validation, slice(len(plots), None))]
        plots, notes = pd.concat([plots, validation_plots], ignore_index=True), notes + validation_notes

    colors: dict[str, str] = {}
    if settings.target:
        legend_scopes = []
        notes += _exclude_missing_targets(plots, settings.target)
    for rules, rows in legend_scopes:
        labels = plots["label"].iloc[rows]
        legend = make_legend(labels[labels != ""], rules)
        _apply_legend(plots, labels, legend.class_by_label)
        colors, notes = legend.colors | colors, notes + legend.notes
    valid_classes = set() if settings.target else {*plots["label"][plots["problem"] == ""], *colors}
    plots = plots.assign(original_label=plots["label"], verdict="")
    notes += [
        apply_review(plots, file, valid_classes) for file in settings.review + (validation.review if validation else ())
    ]
    return _build_reference(plots, attributes, settings, colors, notes)


def _exclude_missing_targets(plots: gpd.GeoDataFrame, column: str) -> list[str]:
    """Set the `problem` of the plots without a value, and return a note if there are any."""
    is_missing = plots["label"] == ""
    plots.loc[is_missing, "problem"] = MISSING_TARGET_REASON
    count = format_count(int(is_missing.sum()), "plot")
    ids = format_list(plots["id"][is_missing])
    return [f"Left out {count} whose '{column}' is empty or a nodata value: {ids}."] if is_missing.any() else []


def _apply_legend(plots: gpd.GeoDataFrame, labels: pd.Series, class_by_label: dict[str, str | None]) -> None:
    classes = labels.map(class_by_label)
    plots.loc[labels.index[classes.isna()], "problem"] = "is of a dropped class"
    plots.loc[labels.index[labels == ""], "problem"] = NO_LABEL_REASON
    plots.loc[labels.index, "label"] = classes.astype(object).where(classes.notna(), labels)


def _build_reference(
    plots: gpd.GeoDataFrame,
    attributes: pd.DataFrame,
    settings: ReferenceSettings,
    colors: dict[str, str],
    notes: list[str],
) -> Reference:
    name, excluded = settings.display_name, plots[plots["problem"] != ""]
    features = plots.drop(index=excluded.index, columns="problem").reset_index(drop=True)
    for file, problems in plots["problem"].groupby(np.where(plots["held_out"], "the validation file", name)):
        if (problems != "").all():
            raise ReferenceDataError(
                f"{format_no_usable_plots_message(file, problems)} Check the file, and the settings for it."
            )
    # A plot without a group forms a group alone, under a name that no declared group has.
    default_groups = "plot " + features["id"] if (features["group"] != "").any() else features["id"]
    features["group"] = features["group"].str.casefold().where(features["group"] != "", default_groups)
    if settings.target:
        validate_target_varies(features["label"], settings.target, name)
    classes = () if settings.target else sort_naturally(set(features["label"]))
    if len(classes) > MAX_CLASSES:
        raise LimitError(
            f"Column '{settings.label}' of {name} gives {len(classes):,} classes; the limit is {MAX_CLASSES}. "
            "Choose the column of classes, or merge some under `classes`."
        )
    return Reference(
        name=name,
        features=features[["id", "label", "group", "held_out", "geometry"]],
        classes=classes,
        colors={label: colors[label] for label in classes if label in colors},
        excluded_plots=list(map(ExcludedPlot, excluded["id"], excluded["label"], excluded["problem"], strict=True)),
        notes=tuple(notes),
        attributes=attributes,
        reviewed_plots=plots.loc[plots["verdict"] != "", ["id", "label", "original_label", "verdict", "geometry"]],
        weighting=settings.weighting,
        target_name=settings.target,
    )
