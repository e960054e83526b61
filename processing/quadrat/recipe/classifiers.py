"""The classifier registry, and the settings and parameters of the built-in classifiers."""

import re
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from quadrat.core.formatting import format_suggestion
from quadrat.core.limits import MAX_BOOSTED_LEAVES, MAX_TREES
from quadrat.recipe.base import Keyword, Settings, normalize_keyword

PositiveFraction = Annotated[float, Field(gt=0, le=1)]
Count = Annotated[int, Field(ge=1, lt=2**31)]
TreeCount = Annotated[int, Field(ge=1, le=MAX_TREES)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Regularization = Annotated[float, Field(ge=0, le=1)] | Keyword[Literal["auto"]]

DEFAULT_CLASSIFIER = {"name": "ensemble", "voters": 10}

_THREAD_HINT = "each fit has one thread, and fits run side by side. Use --workers"
_CLASS_WEIGHTS_HINT = "write `class_weights: balanced` beside `name`"
_UNSUPPORTED_PARAMETERS = {
    "thread_count": _THREAD_HINT,
    "n_jobs": _THREAD_HINT,
    "task_type": "models are fitted on the CPU, so that a run can be repeated exactly. Remove it",
    "class_weight": _CLASS_WEIGHTS_HINT,
    "class_weights": _CLASS_WEIGHTS_HINT,
    "auto_class_weights": _CLASS_WEIGHTS_HINT,
    "priors": f"priors are the classes' shares of the training data. For equal ones, {_CLASS_WEIGHTS_HINT}",
    "nan_mode": "every classifier replaces a missing value by the band's training median. Remove it",
    "grow_policy": "maps are predicted from symmetric trees only. Remove it",
    "loss_function": "the loss is always MultiClass. Remove it",
    "early_stopping_rounds": "no data is set aside to stop on. Set `iterations`",
}


class ClassifierParameters(Settings):
    """The base of each classifier's `params`."""

    synonyms: ClassVar[dict[str, str]] = {}
    supports_class_weights: ClassVar[bool] = True

    @model_validator(mode="before")
    @classmethod
    def _resolve_parameter_names(cls, raw_params: dict[str, Any]) -> dict[str, Any]:
        params: dict[str, Any] = {}
        for raw_name, value in raw_params.items():
            name = cls.synonyms.get(normalize_keyword(raw_name), normalize_keyword(raw_name))
            if name in _UNSUPPORTED_PARAMETERS:
                raise ValueError(f"'{raw_name}' cannot be set: {_UNSUPPORTED_PARAMETERS[name]}")
            if name not in cls.model_fields:
                raise ValueError(
                    f"this classifier has no parameter '{raw_name}'. {format_suggestion(name, cls.model_fields)}"
                )
            if name in params:
                raise ValueError(f"'{raw_name}' sets {name} a second time. Keep one")
            params[name] = value
        return params


class CatBoostParameters(ClassifierParameters):
    synonyms = {
        **dict.fromkeys(["trees", "n_estimators", "num_trees", "num_boost_round"], "iterations"),
        "max_depth": "depth",
        "eta": "learning_rate",
        "reg_lambda": "l2_leaf_reg",
        "max_bin": "border_count",
        "colsample_bylevel": "rsm",
        "random_state": "random_seed",
    }

    quick: bool = True
    """Whether parameters that are not given take Quadrat's quick values. `false` leaves them to CatBoost."""
    iterations: TreeCount | None = None
    """The number of trees."""
    learning_rate: PositiveFraction | None = None
    """How much of each tree's correction is applied."""
    depth: Annotated[int, Field(ge=1, le=12)] | None = None
    """The levels of each tree."""
    l2_leaf_reg: Annotated[float, Field(ge=0)] | None = None
    """The penalty on large leaf values."""
    border_count: Annotated[int, Field(ge=1, le=65_535)] | None = None
    """How many thresholds are tried in each band."""
    feature_border_type: Literal["GreedyLogSum", "Median", "Uniform", "UniformAndQuantiles", "MinEntropy"] | None = None
    """How those thresholds are placed."""
    rsm: PositiveFraction | None = None
    """The fraction of the bands that is tried at each level."""
    bootstrap_type: Literal["Bayesian", "Bernoulli", "MVS", "No"] | None = None
    """How rows are drawn for each tree."""
    subsample: PositiveFraction | None = None
    """The fraction of the rows that each tree sees, with the Bernoulli or MVS bootstrap."""
    bagging_temperature: Annotated[float, Field(ge=0)] | None = None
    """The spread of the Bayesian bootstrap's weights."""
    random_strength: Annotated[float, Field(ge=0)] | None = None
    """The noise added to the scores of splits."""
    leaf_estimation_method: Literal["Newton", "Gradient"] | None = None
    """How leaf values are found."""
    leaf_estimation_iterations: Annotated[int, Field(ge=1, le=100)] | None = None
    """The steps taken to find them."""
    boosting_type: Literal["Plain", "Ordered"] | None = None
    """The boosting scheme."""
    random_seed: Seed | None = None
    """One seed for every fit. Default: drawn from `validation.seed`."""

    @model_validator(mode="after")
    def _validate_combinations(self) -> Self:
        if self.iterations and self.depth and self.iterations * 2**self.depth > MAX_BOOSTED_LEAVES:
            raise ValueError(f"the model would have over {MAX_BOOSTED_LEAVES:,} leaves. Lower iterations or depth")
        if self.subsample is not None and self.bootstrap_type in ("Bayesian", "No"):
            raise ValueError(f"subsample needs bootstrap_type Bernoulli or MVS, not {self.bootstrap_type}")
        if self.bagging_temperature is not None and (self.subsample or self.bootstrap_type not in (None, "Bayesian")):
            raise ValueError("bagging_temperature needs bootstrap_type Bayesian, and no subsample")
        return self


class ForestParameters(ClassifierParameters):
    synonyms = {
        **dict.fromkeys(["trees", "ntree", "num_trees"], "n_estimators"),
        "depth": "max_depth",
        "mtry": "max_features",
        "random_seed": "random_state",
    }

    n_estimators: TreeCount = 100
    """The number of trees."""
    max_features: Keyword[Literal["sqrt", "log2"]] | Count | PositiveFraction | None = "sqrt"
    """The bands tried at each split: a rule, a count, a fraction, or null for all."""
    max_depth: Count | None = None
    """The maximum depth of a tree."""
    max_leaf_nodes: Annotated[int, Field(ge=2, le=10**7)] | None = None
    """The maximum number of leaves of a tree."""
    min_samples_leaf: Count = 1
    """The minimum number of rows in a leaf."""
    min_samples_split: Annotated[Count, Field(ge=2)] = 2
    """The minimum number of rows in a node that is split."""
    min_impurity_decrease: Annotated[float, Field(ge=0)] = 0
    """The minimum decrease in impurity for which a node is split."""
    ccp_alpha: Annotated[float, Field(ge=0)] = 0
    """The strength of cost-complexity pruning."""
    criterion: Keyword[Literal["gini", "entropy", "log_loss"]] = "gini"
    """The measure of impurity."""
    extra_trees: bool = False
    """Whether each band's threshold is drawn at random instead of searched for, which is quicker with many bands."""
    bootstrap: bool = True
    """Whether each tree sees a random draw of the rows."""
    max_samples: PositiveFraction | None = None
    """The size of that draw, as a fraction of the rows."""
    random_state: Seed | None = None
    """One seed for every fit. Default: drawn from `validation.seed`."""

    @model_validator(mode="after")
    def _validate_max_samples(self) -> Self:
        if self.max_samples and not self.bootstrap:
            raise ValueError("max_samples needs bootstrap: true")
        return self


class ExtraTreesParameters(ForestParameters):
    extra_trees: Literal[True] = True
    """Each band's threshold is drawn at random."""
    bootstrap: bool = False
    """Whether each tree sees a random draw of the rows."""


class SvmParameters(ClassifierParameters):
    synonyms = {"cost": "c"}

    c: Annotated[float, Field(gt=0, le=1e6)] = 10
    """The penalty on training rows inside the margin. Higher values fit them more closely."""
    gamma: Annotated[float, Field(gt=0, le=1e6)] | Keyword[Literal["scale", "auto"]] = "scale"
    """The kernel is exp(-gamma x the squared distance) on standardised bands. `scale` and `auto` are 1 / bands."""
    kernel: Keyword[Literal["rbf"]] = "rbf"
    """The Gaussian kernel, which is the only one."""


class EnsembleParameters(ClassifierParameters):
    synonyms = dict.fromkeys(["n_estimators", "num_trees"], "trees")

    trees: TreeCount = 32
    """The number of extra trees. A classification fits fewer where their weight is below 1/3."""
    landmarks: Annotated[int, Field(ge=1, le=4096)] | None = None
    """The training rows that the kernel model compares a pixel with. Default: 256 to 2,400, by groups and columns."""


class LdaParameters(ClassifierParameters):
    shrinkage: Regularization = "auto"
    """How far correlations between bands are shrunk towards 0, from 0 to 1. `auto` is near 0 unless rows are few."""


class LikelihoodParameters(LdaParameters):
    pooling: Regularization = "auto"
    """The fraction of the pooled covariance in each class's own, from 0 to 1. `auto` is bands / (bands + its rows)."""


class DistanceParameters(ClassifierParameters):
    synonyms = {"standardise": "standardize"}
    supports_class_weights = False

    standardize: bool = True
    """Whether each band is divided by its standard deviation, so that its unit does not matter."""


class EstimatorObjectParameters(ClassifierParameters):
    """Stands for a scikit-learn object that was given from Python. Nothing is imported or built from these."""

    description: str = ""
    """The object's `repr`."""
    digest: str = ""
    """The key under which this process holds the object."""


class ClassifierRegistration(NamedTuple):
    parameters_class: type[ClassifierParameters]
    estimator_path: str
    aliases: tuple[str, ...]


CLASSIFIER_REGISTRY: dict[str, ClassifierRegistration] = {}
ESTIMATOR_OBJECT = "scikit_learn"
"""The name of every estimator object. It is not registered, since recipe text cannot supply one."""
ESTIMATOR_OBJECT_REGISTRATION = ClassifierRegistration(
    EstimatorObjectParameters, "quadrat.estimators.scikit_learn.adapter:ScikitLearnEstimator", ()
)


def get_registration(name: str) -> ClassifierRegistration:
    return ESTIMATOR_OBJECT_REGISTRATION if name == ESTIMATOR_OBJECT else CLASSIFIER_REGISTRY[name]


def register_classifier(
    name: str, parameters_class: type[ClassifierParameters], estimator_path: str, aliases: tuple[str, ...] = ()
) -> None:
    """Make `name` and its `aliases` available in a recipe's `classifiers`.

    `estimator_path` names a `quadrat.estimators.Estimator` as "module:Class". It is imported on first use, so that
    loading a recipe imports neither numba nor scikit-learn.
    """
    CLASSIFIER_REGISTRY[name] = ClassifierRegistration(parameters_class, estimator_path, aliases)


register_classifier("ensemble", EnsembleParameters, "quadrat.estimators.ensemble.classifier:StackedClassifier")
register_classifier("catboost", CatBoostParameters, "quadrat.estimators.boosting:BoostedTrees")
register_classifier(
    "random_forest", ForestParameters, "quadrat.estimators.forest:Forest", ("rf", "forest", "random_forests")
)
register_classifier(
    "extra_trees", ExtraTreesParameters, "quadrat.estimators.forest:Forest", ("et", "extremely_randomized_trees")
)
register_classifier(
    "svm", SvmParameters, "quadrat.estimators.svm:SupportVectorMachine", ("svc", "support_vector_machine")
)
register_classifier(
    "lda",
    LdaParameters,
    "quadrat.estimators.gaussian:LinearDiscriminant",
    ("linear_discriminant", "linear_discriminant_analysis"),
)
register_classifier(
    "maximum_likelihood",
    LikelihoodParameters,
    "quadrat.estimators.gaussian:MaximumLikelihood",
    ("ml", "mlc", "max_like", "max_likelihood", "gaussian_maximum_likelihood"),
)
register_classifier(
    "minimum_distance",
    DistanceParameters,
    "quadrat.estimators.gaussian:MinimumDistance",
    ("md", "min_dist", "min_distance", "nearest_centroid"),
)


def _normalize_name(raw_name: Any) -> str:
    return re.sub(r"[\s_-]", "", str(raw_name).lower()).removesuffix("classifier")


def _resolve_name(raw_name: Any) -> str:
    if raw_name == ESTIMATOR_OBJECT:
        return ESTIMATOR_OBJECT
    for name, registration in CLASSIFIER_REGISTRY.items():
        if _normalize_name(raw_name) in map(_normalize_name, (name, *registration.aliases)):
            return name
    raise ValueError(f"there is no classifier '{raw_name}'. {format_suggestion(str(raw_name), CLASSIFIER_REGISTRY)}")


def _normalize_class_weights(value: Any) -> Any:
    return "balanced" if value is True else "none" if value is False or value is None else normalize_keyword(value)


class ClassifierSettings(Settings):
    name: Annotated[str, BeforeValidator(_resolve_name)]
    """`ensemble`, `catboost`, `random_forest`, `extra_trees`, `svm`, `lda`, `maximum_likelihood` or
    `minimum_distance`."""
    params: Annotated[dict[str, Any], BeforeValidator(lambda raw_params: {} if raw_params is None else raw_params)] = {}
    """The classifier's parameters."""
    title: str = Field("", max_length=100, validate_default=True)
    """What results call it, unique in a recipe. Default: its name."""
    class_weights: Annotated[Literal["none", "balanced"], BeforeValidator(_normalize_class_weights)] = "none"
    """`balanced` gives every class the same total weight. It finds more of rare classes, and overstates their area."""
    voters: Count | None = None
    """How many of the splits' models vote on a pixel, or are averaged for it. Default: all."""

    @property
    def parameters(self) -> Any:
        """`params` with defaults, as an instance of the registered parameters class."""
        return get_registration(self.name).parameters_class.model_validate(self.params)

    @model_validator(mode="before")
    @classmethod
    def _expand_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @field_validator("params")
    @classmethod
    def _validate_params(cls, params: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        if "name" not in info.data:
            return params
        return (
            get_registration(info.data["name"]).parameters_class.model_validate(params).model_dump(exclude_unset=True)
        )

    @field_validator("title")
    @classmethod
    def _fill_default_title(cls, title: str, info: ValidationInfo) -> str:
        return title.strip() or info.data.get("name", "")

    @model_validator(mode="after")
    def _validate_class_weights(self) -> Self:
        if self.class_weights != "none" and not self.parameters.supports_class_weights:
            raise ValueError(f"{self.name} treats all classes alike already. Remove class_weights")
        return self
