"""Settings of validation, and of the statistical analyses of its scores."""

from itertools import product
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from quadrat.core.limits import MAX_SPLITS
from quadrat.recipe.base import Keyword, OneOrMany, Settings
from quadrat.recipe.reference import ReferenceSettings

_DEFAULT_SPLITS = 50
_DEFAULT_TRAIN = 0.5


class ValidationSettings(Settings):
    repeats: int = Field(_DEFAULT_SPLITS, ge=1)
    """How many times the reference is split. With `folds`, the default is as many as make about 50 splits."""
    train: float = Field(_DEFAULT_TRAIN, gt=0, lt=1)
    """The fraction of each class's polygons used for training."""
    folds: int | None = Field(None, ge=2)
    """Use k-fold cross-validation instead: each repeat assigns the polygons to this many folds."""
    blocks: float | None = Field(None, gt=0)
    """The side in metres of square blocks whose polygons stay together, to measure accuracy away from the plots."""
    buffer: float = Field(0, ge=0, le=1_000_000)
    """The minimum distance in metres between training and test pixels. The spatial buffer of windows applies too."""
    split: Keyword[Literal["pixel", "polygon"]] = "polygon"
    """`pixel` puts pixels of one polygon on both sides, as many papers do. Its scores are labelled optimistic."""
    reference: ReferenceSettings | None = None
    """A separate validation file. All of `reference` then trains one model, which is scored on this file."""
    audit: bool = True
    """Rank the polygons by the evidence against their label, into review.gpkg."""
    seed: int = Field(0, ge=0, lt=2**32)
    """The seed of all random number generators in the run."""
    max_pixels: int = Field(50_000, ge=1)
    """The largest polygons are subsampled and reweighted until about this many pixels remain."""

    @model_validator(mode="before")
    @classmethod
    def _set_default_repeats(cls, value: Any) -> Any:
        if isinstance(value, dict) and str(value.get("folds")).isdecimal() and int(value["folds"]):
            return {"repeats": max(1, _DEFAULT_SPLITS // int(value["folds"]))} | value
        return value

    @model_validator(mode="after")
    def _validate_design(self) -> Self:
        if self.folds and self.train != _DEFAULT_TRAIN:
            raise ValueError("give train or folds, not both: the number of folds determines the training fraction")
        if self.reference and (self.folds or self.blocks or self.split == "pixel" or self.train != _DEFAULT_TRAIN):
            raise ValueError("a validation reference is the test set, so leave out train, folds, blocks and split")
        if self.split == "pixel" and (self.blocks or self.buffer):
            raise ValueError("split: pixel ignores pixel locations, so leave out blocks and buffer")
        _validate_split_count("repeats x folds" if self.folds else "repeats", self.repeats * (self.folds or 1))
        return self


class RepresentativenessSettings(Settings):
    """Whether accuracy depends on which polygons were surveyed: balanced draws are each cross-validated."""

    draws: int = Field(10, ge=2, le=50)
    """How many balanced sets of polygons are drawn."""
    per_class: int | None = Field(None, ge=2)
    """Polygons per class in a draw. Classes with fewer are excluded. Default: Foody's sample size, divided equally."""
    folds: int = Field(2, ge=2)
    """The folds of each draw's cross-validation."""
    repeats: int = Field(25, ge=1)
    """How many times each draw is cross-validated."""
    scenarios: OneOrMany[str] = ()
    """The scenarios to test. Default: all that are not selections."""
    classifier: str | None = None
    """The classifier to test with. Default: the map's."""

    @model_validator(mode="after")
    def _validate_size(self) -> Self:
        _validate_split_count("draws x repeats x folds", self.draws * self.repeats * self.folds)
        return self


class SeparabilitySettings(Settings):
    """How the polygons' zonal statistics differ by class, sensor and band."""

    sensors: dict[str, OneOrMany[str]] = Field(min_length=1)
    """Each sensor's layers. Bands are matched by name, and those that every sensor has are analysed."""
    statistics: OneOrMany[Keyword[str]] = Field(("median",), min_length=1)
    """The polygon statistics to analyse, each in turn. They must be among the recipe's `statistics`."""
    trim: float = Field(0.2, ge=0, lt=0.5)
    """The fraction removed from each tail in the trimmed ANOVA."""


class AnalysisSettings(Settings):
    """The statistics that go into statistics.json."""

    factors: dict[str, dict[str, OneOrMany[str]]] = Field({}, max_length=3)
    """Factors for the ANOVA of scores, as `{factor: {level: [scenarios]}}`. Default: the scenario is the factor.
    The classifier is a further factor when there are several."""
    separability: SeparabilitySettings | None = None
    """ANOVA of polygon statistics by class, sensor and band. Needs `unit: polygon`."""
    representativeness: RepresentativenessSettings | None = None
    """The test with balanced draws. `{}` runs it with its defaults."""
    expected_accuracy: float = Field(0.85, gt=0, lt=1)
    """The accuracy planned for, in Foody's sample size."""
    margin: float = Field(0.05, ge=0.001, lt=1)
    """The half-width of the 95% interval planned for, in Foody's sample size."""

    def get_factor_levels(self, scenario: str) -> tuple[str, ...]:
        """Return the level of each factor for `scenario`, or () if some factor omits it."""
        scenario_levels = [
            level for levels in self.factors.values() for level, names in levels.items() if scenario in names
        ]
        return () if len(scenario_levels) < len(self.factors) else tuple(scenario_levels) or (scenario,)

    def list_referenced_scenarios(self) -> list[str]:
        factor_scenarios = [name for levels in self.factors.values() for names in levels.values() for name in names]
        return [*factor_scenarios, *(self.representativeness.scenarios if self.representativeness else ())]

    @model_validator(mode="after")
    def _validate_crossed_factors(self) -> Self:
        for factor, levels in self.factors.items():
            names = [name for names in levels.values() for name in names]
            if factor == "classifier":
                raise ValueError("factors: the classifier is a factor already, so leave it out")
            if len(levels) < 2 or len(set(names)) < len(names):
                raise ValueError(f"factors.{factor} needs at least two levels, and each scenario in only one")
        covered_cells = {self.get_factor_levels(name) for name in self.list_referenced_scenarios()}
        if empty_cell := next(
            (levels for levels in product(*self.factors.values()) if levels not in covered_cells), None
        ):
            raise ValueError(f"factors: no scenario is {' and '.join(empty_cell)}. Add one, or leave a level out")
        return self


def _validate_split_count(description: str, count: int) -> None:
    if count > MAX_SPLITS:
        raise ValueError(f"{description} makes {count:,} splits, and the limit is {MAX_SPLITS:,}. About 50 are enough")
