"""Settings of feature selection. Each entry of a recipe's `selection` is a further scenario."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from quadrat.core.formatting import format_list
from quadrat.core.limits import MAX_INNER_SPLITS, MAX_SHUFFLES
from quadrat.recipe.base import Keyword, Location, OneOrMany, Settings, normalize_keyword
from quadrat.recipe.classifiers import ClassifierSettings

Method = Literal["importance", "elimination", "best_measure", "window", "best_scenario", "reuse"]
Metric = Literal["macro_f1", "overall_accuracy", "r2"]

_SCORING_OPTIONS = ("classifier", "metric", "splits", "train", "max_pixels")
_OPTIONS_BY_METHOD: dict[str, tuple[str, ...]] = {
    "importance": (*_SCORING_OPTIONS, "keep", "by", "at_least", "control", "shuffles"),
    "elimination": (*_SCORING_OPTIONS, "keep", "sizes", "tolerance", "shuffles"),
    "best_measure": (*_SCORING_OPTIONS, "keep"),
    "window": (*_SCORING_OPTIONS, "keep", "rule", "count"),
    "best_scenario": (*_SCORING_OPTIONS, "margin"),
    "reuse": ("keep", "run", "name", "classifier_title"),
}
_DEFAULTS_BY_METHOD: dict[str, dict[str, Any]] = {
    "importance": {"splits": 10, "train": 0.9},
    "elimination": {"metric": "overall_accuracy"},
    "best_measure": {"metric": "overall_accuracy", "classifier": "minimum_distance"},
    "window": {"metric": "overall_accuracy"},
}


class SelectionSettings(Settings):
    of: OneOrMany[str] = Field(min_length=1)
    """The scenarios to select from. `best_scenario` selects one of them; the other methods pool their bands."""
    method: Keyword[Method] = "importance"
    """How to select."""
    keep: OneOrMany[str] = ()
    """Layers, or `layer.band`, that are always selected."""
    classifier: ClassifierSettings | None = None
    """Scores the bands. Default: the classifier that will use them; `minimum_distance` for `best_measure`."""
    metric: Keyword[Metric] = "macro_f1"
    """The score. Default: `overall_accuracy` for `elimination`, `best_measure` and `window`, else `macro_f1`.
    A regression has only `r2`."""
    splits: int = Field(5, ge=2, le=MAX_INNER_SPLITS)
    """The number of inner splits of each training set. Default: 10 for `importance`, else 5."""
    train: float = Field(0.7, gt=0, lt=1)
    """The training fraction of each inner split's polygons. Default: 0.9 for `importance`, else 0.7."""
    max_pixels: int = Field(5000, ge=100)
    """During selection, the largest polygons are subsampled and reweighted until about this many pixels remain."""
    by: Keyword[Literal["band", "family", "layer"]] = "band"
    """`importance`: the group of bands that is selected or dropped together, such as a texture measure's family."""
    at_least: int | None = Field(None, ge=1)
    """`importance`: in how many splits shuffling must lower the score. Default: half of them."""
    control: bool = True
    """`importance`: whether a band must also be more important than every shuffled copy of a band."""
    shuffles: int = Field(3, ge=1, le=MAX_SHUFFLES)
    """`importance`, `elimination`: how many times each band is shuffled in each split."""
    sizes: OneOrMany[Annotated[int, Field(ge=1)]] = ()
    """`elimination`: the numbers of bands to try, besides all. Default: 2, 4, 8 and so on."""
    tolerance: float = Field(0, ge=0, lt=100)
    """`elimination`: take the fewest bands whose score is within this percentage of the best."""
    rule: Keyword[Literal["bend", "best", "semivariogram"]] = "bend"
    """`window`: where the accuracy curve bends, where it is highest, or from the classes' semivariogram ranges."""
    count: int = Field(1, ge=1, le=20)
    """`window`: the maximum number of windows to select."""
    margin: float = Field(1, ge=0)
    """`best_scenario`: by how many corrected standard errors a scenario must beat the first."""
    run: Location | None = None
    """`reuse`: a published run's directory, or the directory of a recipe's runs for its latest."""
    name: str | None = None
    """`reuse`: which of that run's selections, if it has several."""
    classifier_title: str | None = None
    """`reuse`: whose selection, if that run had several classifiers. Default: the one of the same title."""

    @model_validator(mode="before")
    @classmethod
    def _apply_method_defaults(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        method = normalize_keyword(str(values.get("method", "reuse" if "run" in values else "importance")))
        if method not in _OPTIONS_BY_METHOD:
            return values
        if unsupported_keys := [
            key for key in values if key in cls.model_fields and key not in _get_method_keys(method)
        ]:
            raise ValueError(
                f"method {method} does not take {format_list(unsupported_keys)}. "
                f"It takes {format_list(_OPTIONS_BY_METHOD[method])}"
            )
        return _DEFAULTS_BY_METHOD.get(method, {}) | values | {"method": method}

    @model_validator(mode="after")
    def _validate_options(self) -> Self:
        if self.method == "reuse" and not self.run:
            raise ValueError("method reuse needs `run`, the directory of a published run")
        if self.method == "best_scenario" and len(set(self.of)) < len(self.of):
            raise ValueError(f"`of` repeats a scenario ({format_list(self.of)}). List each once")
        if (self.at_least or 0) > self.splits:
            raise ValueError(f"at_least is {self.at_least}, but there are only {self.splits} splits. Lower it")
        return self

    @model_serializer(mode="wrap")
    def _serialize_method_options(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in serialize(self).items() if key in _get_method_keys(self.method)}


def _get_method_keys(method: str) -> tuple[str, ...]:
    return "of", "method", *_OPTIONS_BY_METHOD[method]
