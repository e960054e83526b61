"""What differs in a recipe with `reference.target`: the registry of regressors, defaults, and unsupported settings."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from quadrat.core.formatting import format_list
from quadrat.recipe.base import normalize_keyword
from quadrat.recipe.classifiers import ESTIMATOR_OBJECT, ClassifierSettings
from quadrat.recipe.mapping import MapSettings
from quadrat.recipe.reference import ReferenceSettings
from quadrat.recipe.selection import SelectionSettings

REGRESSOR_PATHS = {
    "ensemble": "quadrat.estimators.regression.ensemble:StackedRegressor",
    "catboost": "quadrat.estimators.regression.trees:BoostedRegressor",
    "random_forest": "quadrat.estimators.regression.trees:ForestRegressor",
    "extra_trees": "quadrat.estimators.regression.trees:ForestRegressor",
    ESTIMATOR_OBJECT: "quadrat.estimators.scikit_learn.adapter:ScikitLearnEstimator",
}
"""The `Estimator`, as "module:Class", that each registered classifier's name and parameters stand for."""
SELECTION_METRIC = "r2"
SINGLE_BAND_REGRESSOR = {"name": "random_forest", "params": {"n_estimators": 10, "max_depth": 3}}
CLASS_MAP_SETTINGS = ("probabilities", "probability_smoothing", "majority_filter", "minimum_mapping_unit", "patches")


def apply_selection_defaults(selection: Any) -> Any:
    """Return the raw settings of one `selection` with a regression's default metric and classifier."""
    if not isinstance(selection, Mapping) or "run" in selection:
        return selection
    is_single_band = normalize_keyword(selection.get("method")) == "best_measure"
    return {
        "metric": SELECTION_METRIC,
        **({"classifier": SINGLE_BAND_REGRESSOR} if is_single_band else {}),
        **selection,
    }


def format_classes_required(subject: str, target: str) -> str:
    """Return the start of the message for a command or setting that a regression does not support."""
    return f"{subject} needs classes, but reference.target={target} is a quantity"


def list_class_map_keys(settings: MapSettings | Literal[False]) -> list[str]:
    """Return the keys that are set under `map` and apply only to classes."""
    return [f"map.{key}" for key in CLASS_MAP_SETTINGS if settings and getattr(settings, key)]


def validate_task_settings(
    reference: ReferenceSettings,
    validation: ReferenceSettings | None,
    selections: Mapping[str, SelectionSettings],
    classifiers: Sequence[ClassifierSettings],
    class_keys: Sequence[str],
) -> None:
    """Raise ValueError for settings that do not suit the task. `class_keys` are further set keys that need classes."""
    metrics = {name: entry.metric for name, entry in selections.items() if entry.method != "reuse"}
    if not reference.target:
        if validation and validation.target:
            raise ValueError("validation.reference has a target, but reference has none. Use target or label in both")
        if names := [name for name, metric in metrics.items() if metric == SELECTION_METRIC]:
            raise ValueError(f"selection.{names[0]}.metric={SELECTION_METRIC} needs reference.target. Remove it")
        return
    keys = [*class_keys]
    keys += [f"selection.{name}.metric={metric}" for name, metric in metrics.items() if metric != SELECTION_METRIC]
    keys += [f"validation.reference.{key}" for key in ("label", "classes", "legend") if getattr(validation, key, None)]
    classifiers = [*classifiers, *(entry.classifier for entry in selections.values() if entry.classifier)]
    keys += [key for classifier in classifiers for key in _list_class_options(classifier)]
    if keys:
        first, *others = dict.fromkeys(keys)
        hint = f"Remove it{f', and {format_list(others)}' if others else ''}"
        if any(classifier.name not in REGRESSOR_PATHS for classifier in classifiers):
            hint += (
                f". A regression's classifiers are {format_list(sorted(REGRESSOR_PATHS.keys() - {ESTIMATOR_OBJECT}))}"
            )
        raise ValueError(f"{format_classes_required(first, reference.target)}. {hint}")


def _list_class_options(classifier: ClassifierSettings) -> Iterator[str]:
    if classifier.name not in REGRESSOR_PATHS:
        yield f"the classifier {classifier.name}"
    if classifier.class_weights != "none":
        yield f"class_weights of {classifier.title}"
    if "criterion" in classifier.params:
        yield f"params.criterion of {classifier.title}"
