"""The root settings model, and validation across its sections."""

import graphlib
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, StringConstraints, Tag, model_validator

from quadrat.core.formatting import format_list, format_suggestion
from quadrat.core.limits import MAX_CLASSIFIERS, MAX_FEATURE_CHAIN, MAX_LAYERS, MAX_SCENARIOS
from quadrat.recipe.band_reference import BandReference
from quadrat.recipe.base import Keyword, LayerName, Location, OneOrMany, Settings
from quadrat.recipe.catalogs import CatalogSettings
from quadrat.recipe.classifiers import DEFAULT_CLASSIFIER, ClassifierSettings
from quadrat.recipe.extent import Bounds, GridSettings
from quadrat.recipe.feature_registry import Feature
from quadrat.recipe.mapping import MapSettings
from quadrat.recipe.monitor import MonitorSettings
from quadrat.recipe.notification import NotificationSettings
from quadrat.recipe.objects import SEGMENT_STATISTICS, Objects, choose_object_unit, validate_object_settings
from quadrat.recipe.rasters import FileSettings
from quadrat.recipe.reference import DEFAULT_STATISTICS, ReferenceSettings, Statistic
from quadrat.recipe.regression import apply_selection_defaults, list_class_map_keys, validate_task_settings
from quadrat.recipe.schedule import ScheduleSettings
from quadrat.recipe.selection import SelectionSettings
from quadrat.recipe.spectral import build_mask_settings
from quadrat.recipe.terrain import TERRAIN_MODEL_PATTERN
from quadrat.recipe.units import DEFAULT_UNIT, UNITS, UnitName, UnitSettings
from quadrat.recipe.validation import AnalysisSettings, ValidationSettings

CANDIDATE_ONLY = "auto: "
"""The prefix of the scenario names that `scenarios: auto` generates."""


def _get_source_tag(value: Any) -> str:
    has_catalog = "catalog" in value if isinstance(value, dict) else isinstance(value, CatalogSettings)
    return "<catalog>" if has_catalog else "<files>"


def _expand_path_shorthand(value: Any) -> Any:
    return value if isinstance(value, dict | Settings) else {"path": value}


def _expand_true_to_defaults(value: Any) -> Any:
    return {} if value is True else value


Source = Annotated[
    Annotated[CatalogSettings, Tag("<catalog>")] | Annotated[FileSettings, Tag("<files>")],
    Discriminator(_get_source_tag),
    BeforeValidator(_expand_path_shorthand),
]


def _validate_name(name: str) -> str:
    """Validate `name`, which becomes a directory beside catalog.json in the output."""
    # Windows ignores case and trailing dots.
    if name.lower().rstrip(". ") in ("catalog.json", "collection.json", "item.json", "latest.json"):
        raise ValueError(f"'{name}' is reserved for a file in the output. Choose another name")
    if len(name.encode()) > 255:
        raise ValueError("is over 255 bytes in UTF-8, the limit for a directory name. Shorten it")
    return name


class Recipe(Settings):
    name: Annotated[
        str,
        StringConstraints(pattern=r"^\w[\w. -]*$", max_length=100, strip_whitespace=True),
        AfterValidator(_validate_name),
    ]
    """The name of the directory and the STAC collection of this recipe's runs."""
    area: Location | Bounds | None = None
    """A polygon file, or a box. Default: the first file source, else the reference."""
    grid: GridSettings = GridSettings()
    """The CRS and resolution of the map. Default: those of the first source."""
    sources: dict[LayerName, Source] = Field(min_length=1)
    """Imagery, terrain models and point clouds, by layer name."""
    reference: ReferenceSettings | None = None
    """The field data."""
    features: dict[LayerName, Feature] = {}
    """Layers computed from others, by layer name."""
    mask: str | None = None
    """An expression over layers. Pixels where it is false are neither sampled nor mapped."""
    scenarios: Keyword[Literal["auto"]] | dict[str, OneOrMany[str]] | None = None
    """The feature sets to compare, as lists of `layer` or `layer.band`. Default: one named `all`, of every layer."""
    selection: dict[str, SelectionSettings] = {}
    """Further scenarios, whose bands are selected from other scenarios inside each training split."""
    unit: Keyword[UnitName] = DEFAULT_UNIT
    """The unit of classification. `objects` sets it."""
    objects: Objects = None
    """The polygons or segments to classify. Default for `unit: polygon`: the reference's, labelled or not."""
    statistics: OneOrMany[Statistic] = DEFAULT_STATISTICS
    """The zonal statistics of each polygon or segment, also for `quadrat stats`. Segments default to `mean`."""
    classifiers: OneOrMany[ClassifierSettings] = Field((DEFAULT_CLASSIFIER,), validate_default=True, min_length=1)
    """Each is trained on every scenario and split. A monitored run's default is its baseline's classifier."""
    validation: ValidationSettings = ValidationSettings()
    """How accuracy is measured."""
    analysis: AnalysisSettings | None = None
    """Further statistics on the scores, for statistics.json."""
    map: Annotated[MapSettings | Literal[False], BeforeValidator(_expand_true_to_defaults)] = MapSettings()
    """The map to make, or `false` for none."""
    monitor: Annotated[MonitorSettings | Literal[False] | None, BeforeValidator(_expand_true_to_defaults)] = None
    """Change detection against a baseline run. `true` uses the defaults, as a `schedule` does."""
    schedule: ScheduleSettings | None = None
    """When `quadrat serve` runs this recipe."""
    notify: NotificationSettings | None = None
    """Prefect notifications on failure, on a period with no clear scene, or on change."""
    output: Location = Field("out", validate_default=True)
    """The directory or `s3://` prefix that web maps read. It holds no plots, imagery, models or input paths."""
    private_output: Location | None = None
    """Where the complete runs go. Default: `<output>-private`, or `$QUADRAT_PRIVATE_OUTPUT` for an S3 `output`."""
    publish: OneOrMany[Keyword[Literal["plots", "imagery", "models", "recipe"]]] = ()
    """Private content to put in `output` too. `recipe` includes the input paths."""
    public_url: Annotated[str, StringConstraints(pattern=r"^https?://")] | None = None
    """Where browsers reach `output`, for the links on a run's page in Prefect."""
    cache: Location | None = None
    """The private step cache. Default: `.quadrat` beside a local output, else in the working directory."""

    @property
    def unit_settings(self) -> UnitSettings:
        return UNITS[self.unit]

    @property
    def trains_segments_on_pixels(self) -> bool:
        """Whether models are fitted on pixels and applied to segment means.

        No other statistic describes a pixel, and pixel noise would shrink a regression's predictions towards the mean.
        """
        return self.unit == "segment" and self.statistics == ("mean",) and not self.target

    @property
    def target(self) -> str | None:
        """The quantity that a regression predicts. None for a classification."""
        return self.reference.target if self.reference else None

    @property
    def layer_names(self) -> list[str]:
        return [*self.sources, *self.features]

    @property
    def unscored_scenarios(self) -> list[str]:
        """The candidates of an expanded `scenarios: auto`, as in a run's recipe.yaml. Their selection is scored."""
        selection = self.selection.get("auto")
        candidates = selection.of if selection and selection.method == "best_scenario" else ()
        return [name for name in candidates if name.startswith(CANDIDATE_ONLY)]

    @property
    def scored_scenarios(self) -> list[str]:
        """The scenarios and selections that have results, and that `map` and `analysis` can name."""
        names = self.scenarios if isinstance(self.scenarios, dict) else [self.scenarios or "all"]
        return [name for name in (*names, *self.selection) if name not in self.unscored_scenarios]

    @model_validator(mode="before")
    @classmethod
    def _set_object_unit(cls, values: Any) -> Any:
        if isinstance(values, dict) and (objects := values.get("objects")):
            unit = choose_object_unit(objects, values.get("unit"))
            defaults = {"statistics": SEGMENT_STATISTICS} if unit == "segment" else {}
            return defaults | values | {"unit": unit}
        return values

    @model_validator(mode="after")
    def _validate_objects(self) -> Self:
        if self.objects:
            validate_object_settings(self.unit_settings, self.validation, self.map or MapSettings())
            self._resolve_layer_names("objects.segment", self.objects.segment)
        elif self.unit == "segment":
            raise ValueError("unit: segment needs the layer to segment, such as objects: {segment: ortho, size: 200}")
        return self

    @model_validator(mode="before")
    @classmethod
    def _apply_regression_defaults(cls, values: Any) -> Any:
        match values:
            case {"reference": {"target": str()} | ReferenceSettings(target=str()), "selection": {**selections}}:
                return {**values, "selection": {key: apply_selection_defaults(raw) for key, raw in selections.items()}}
        return values

    @model_validator(mode="after")
    def _validate_task(self) -> Self:
        if self.reference:
            keys = [key for key in ("analysis", "monitor") if getattr(self, key)] + list_class_map_keys(self.map)
            validate_task_settings(self.reference, self.validation.reference, self.selection, self.classifiers, keys)
        return self

    @model_validator(mode="after")
    def _validate_limits(self) -> Self:
        scenario_count = len(self.scenarios) if isinstance(self.scenarios, dict) else 1
        _validate_count("sources and features", len(self.layer_names), MAX_LAYERS)
        _validate_count("scenarios and selections", scenario_count + len(self.selection), MAX_SCENARIOS)
        _validate_count("classifiers", len(self.classifiers), MAX_CLASSIFIERS)
        return self

    @model_validator(mode="after")
    def _validate_feature_inputs(self) -> Self:
        if duplicates := self.sources.keys() & self.features.keys():
            raise ValueError(f"{format_list(duplicates)} names both a source and a feature. Rename one")
        inputs = {
            name: self._resolve_layer_names(f"features.{name}", feature.get_input_references())
            for name, feature in self.features.items()
        }
        try:
            order = list(graphlib.TopologicalSorter(inputs).static_order())
        except graphlib.CycleError as error:
            raise ValueError(f"features has a dependency cycle: {' -> '.join(error.args[1])}") from None
        chain_lengths = dict.fromkeys(self.sources, 0)
        for name in filter(inputs.__contains__, order):
            chain_lengths[name] = 1 + max((chain_lengths[input_name] for input_name in inputs[name]), default=0)
        _validate_count("features in one dependency chain", max(chain_lengths.values()), MAX_FEATURE_CHAIN)
        if self.mask:
            self._resolve_layer_names("mask", build_mask_settings(self.mask).get_input_references())
        return self

    @model_validator(mode="after")
    def _set_terrain_resampling(self) -> Self:
        """Default terrain models to bilinear resampling, because nearest neighbour makes a constant slope stepped."""
        names = [
            BandReference.parse(feature.of[0]).layer for feature in self.features.values() if feature.interpolates_input
        ]
        if self.scenarios == "auto":
            names += filter(TERRAIN_MODEL_PATTERN.search, self.sources)
        for name in names:
            if name in self.sources and "resampling" not in self.sources[name].model_fields_set:
                self.sources[name] = self.sources[name].model_copy(update={"resampling": "bilinear"})
        return self

    @model_validator(mode="after")
    def _validate_scenarios(self) -> Self:
        scenarios = (
            self.scenarios if isinstance(self.scenarios, dict) else {self.scenarios or "all": tuple(self.sources)}
        )
        if reserved := {"best", "every"} & {*scenarios, *self.selection}:
            raise ValueError(f"{format_list(sorted(reserved))} is a reserved value of `map`. Rename the scenario")
        if not scenarios:
            raise ValueError("scenarios is empty. List some, or leave the key out to use every layer")
        for name, references in scenarios.items():
            if not self._resolve_layer_names(f"scenarios.{name}", references):
                raise ValueError(f"scenarios.{name} has no layer")
        for name, selection in self.selection.items():
            if name in scenarios:
                raise ValueError(f"'{name}' names both a scenario and a selection. Rename one")
            _validate_references(f"selection.{name}.of", "scenario", selection.of, list(scenarios))
        titles = [classifier.title for classifier in self.classifiers]
        if len(set(titles)) < len(titles):
            raise ValueError(f"classifiers repeats a name ({format_list(titles)}). Give each its own title")
        if self.map:
            _validate_references("map.scenario", "scenario", [self.map.scenario], ["best", *self.scored_scenarios])
            _validate_references("map.classifier", "classifier", [self.map.classifier], ["best", *titles])
            _validate_references("map.also", "scenario", self.map.also, ["every", *self.scored_scenarios])
        return self

    @model_validator(mode="after")
    def _validate_analysis(self) -> Self:
        if not self.analysis:
            return self
        _validate_references("analysis", "scenario", self.analysis.list_referenced_scenarios(), self.scored_scenarios)
        if (draws := self.analysis.representativeness) and draws.classifier:
            _validate_references(
                "analysis", "classifier", [draws.classifier], [classifier.title for classifier in self.classifiers]
            )
        if separability := self.analysis.separability:
            if not self.unit_settings.is_zonal:
                raise ValueError("analysis.separability compares polygon statistics. Set unit: polygon")
            sensor_layers = [name for layers in separability.sensors.values() for name in layers]
            _validate_references("analysis.separability.sensors", "layer", sensor_layers, self.layer_names)
            _validate_references(
                "analysis.separability.statistics", "measured statistic", separability.statistics, list(self.statistics)
            )
        return self

    def _resolve_layer_names(self, key_path: str, references: tuple[str, ...]) -> list[str]:
        names = [BandReference.parse(reference).layer for reference in references]
        _validate_references(key_path, "layer", names, self.layer_names)
        return names


def _validate_count(description: str, count: int, max_count: int) -> None:
    if count > max_count:
        raise ValueError(f"there are {count:,} {description}, and the limit is {max_count:,}. Split the recipe")


def _validate_references(key_path: str, target_type: str, names: Iterable[str], valid_names: list[str]) -> None:
    for name in names:
        if name not in valid_names:
            raise ValueError(f"{key_path}: there is no {target_type} '{name}'. {format_suggestion(name, valid_names)}")
