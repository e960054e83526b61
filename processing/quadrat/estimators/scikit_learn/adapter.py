"""The `Estimator` that wraps a fitted scikit-learn object."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from quadrat.core.errors import ExperimentError
from quadrat.estimators.protocol import Estimator, FeatureMatrix, TrainingData
from quadrat.estimators.scikit_learn.templates import get_template
from quadrat.estimators.scikit_learn.trust import TRUSTED_TYPES_KEY, TYPES_KEY, validate_types
from quadrat.recipe.classifiers import EstimatorObjectParameters

PROBE_ROW_COUNT = 16
MAX_CONSISTENCY_ROWS = 2000


@dataclass(frozen=True, eq=False)
class ScikitLearnEstimator(Estimator):
    stored_type = "ScikitLearn"
    is_slow_to_fit = True
    keeps_constant_columns = True

    estimator: Any
    uses_probabilities: bool
    """False for a regressor, and where `predict` is not the argmax of `predict_proba`, which need not exist."""
    trusted_types: frozenset[str]
    probe: FeatureMatrix
    """A few training rows, whose stored scores show whether a loaded model still predicts as it did."""

    @classmethod
    def fit(cls, parameters: EstimatorObjectParameters, training: TrainingData) -> tuple[Self, NDArray[np.intp]]:
        template = get_template(parameters)
        rows = training.values.T.astype(np.float64, order="C")
        sample = rows[:: -(-len(rows) // MAX_CONSISTENCY_ROWS)]
        try:
            with _get_thread_pools().limit(limits=1):
                estimator = fit_clone(
                    template.estimator, rows, training.labels, training.unequal_weights, training.seed
                )
                uses_probabilities = hasattr(estimator, "predict_proba") and np.array_equal(
                    estimator.predict_proba(sample).argmax(axis=1), np.ravel(estimator.predict(sample))
                )
        except Exception as error:
            raise ExperimentError(
                f"{template.description} could not be fitted on {rows.shape[0]:,} rows of {rows.shape[1]:,} columns: "
                f"{error}. It receives an array without column names, and classes as numbers from 0."
            ) from error
        probe = training.values[:, :: -(-len(rows) // PROBE_ROW_COUNT)].copy()
        return cls(estimator, uses_probabilities, template.trusted_types, probe), np.arange(rows.shape[1])

    def predict(self, values: FeatureMatrix) -> NDArray[np.floating]:
        # In float64, the rounding that follows the shape of a batch is far below that of the float32 scores.
        rows = values.T.astype(np.float64, order="C")
        with _get_thread_pools().limit(limits=1):
            if self.uses_probabilities:
                return self.estimator.predict_proba(rows)
            predicted = np.reshape(self.estimator.predict(rows), (len(rows), 1))
        classes = getattr(self.estimator, "classes_", None)
        return predicted if classes is None else (predicted == classes).astype(np.float32)

    def save(self) -> dict[str, np.ndarray]:
        content, types = serialize_estimator(self.estimator)
        validate_types(types, self.trusted_types, f"The fitted {type(self.estimator).__name__}")
        return {
            "skops": np.frombuffer(content, np.uint8),
            TYPES_KEY: np.array(types, str),
            TRUSTED_TYPES_KEY: np.array(sorted(self.trusted_types), str),
            "uses_probabilities": np.asarray(self.uses_probabilities),
            "probe": self.probe,
            "probe_scores": self.predict(self.probe),
            "version": np.array(version("scikit-learn")),
        }

    @classmethod
    def load(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        types, trusted_types = arrays[TYPES_KEY].tolist(), frozenset(arrays[TRUSTED_TYPES_KEY].tolist())
        validate_types(types, trusted_types, "A stored model")
        try:
            estimator = deserialize_estimator(arrays["skops"].tobytes(), types)
            model = cls(estimator, bool(arrays["uses_probabilities"]), trusted_types, arrays["probe"])
            if not np.allclose(model.predict(model.probe), arrays["probe_scores"], atol=1e-5):
                raise ValueError("its predictions differ from those that it was stored with")
        except Exception as error:
            raise ExperimentError(
                f"A stored scikit-learn model cannot be used: {error}. It was trained with scikit-learn "
                f"{arrays['version']}. Install the versions that trained it, or train again."
            ) from error
        return model


def fit_clone(template: Any, rows: np.ndarray, y: np.ndarray, weights: np.ndarray | None, seed: int) -> Any:
    """Fit a clone in one thread, with `seed` for each `random_state` that is not set, and `weights` if it takes any."""
    from sklearn.base import clone

    estimator = clone(template)
    for path, value in estimator.get_params().items():
        name = path.rpartition("__")[2]
        if name == "random_state" and value is None:
            estimator.set_params(**{path: seed})
        elif name == "n_jobs" and value is not None:
            estimator.set_params(**{path: 1})
    weight_parameter = find_weight_parameter(estimator)
    estimator.fit(rows, y, **({weight_parameter: weights} if weight_parameter and weights is not None else {}))
    return estimator


def find_weight_parameter(estimator: Any) -> str | None:
    """Return the keyword by which `fit` takes row weights, which a pipeline passes to its last step."""
    from sklearn.pipeline import Pipeline
    from sklearn.utils.validation import has_fit_parameter

    if not isinstance(estimator, Pipeline):
        return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None
    step_name, step = estimator.steps[-1]
    parameter = find_weight_parameter(step)
    return parameter and f"{step_name}__{parameter}"


def serialize_estimator(estimator: Any) -> tuple[bytes, list[str]]:
    """Return the skops file of `estimator`, and the types in it that skops does not trust by default."""
    # Imported here, since it imports all of scikit-learn.
    import skops.io

    content = skops.io.dumps(estimator)
    return content, skops.io.get_untrusted_types(data=content)


def deserialize_estimator(content: bytes, types: list[str]) -> Any:
    import skops.io

    return skops.io.loads(content, trusted=types)


@cache
def _get_thread_pools() -> ThreadpoolController:
    """Return scikit-learn's OpenMP pool, whose limit holds only in the thread that sets it."""
    import sklearn.utils._openmp_helpers  # noqa: F401

    return ThreadpoolController().select(user_api="openmp")
