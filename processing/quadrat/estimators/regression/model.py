"""A fitted regressor with its imputation."""

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from quadrat.estimators.model import FittedModel, find_estimator_class
from quadrat.estimators.protocol import Estimator
from quadrat.recipe.regression import REGRESSOR_PATHS


@dataclass(frozen=True, eq=False)
class FittedRegressor(FittedModel):
    n_columns: int
    used_columns: NDArray[np.int64]
    fill_values: NDArray[np.float32]
    estimator: Estimator

    @property
    def score_count(self) -> int:
        return 1

    def predict(self, values: NDArray[np.float32]) -> NDArray[np.float32]:
        predicted = np.empty(values.shape[1], np.float32)
        for chunk, scores in self._iterate_scores(values):
            predicted[chunk] = scores[:, 0]
        return predicted

    def to_arrays(self) -> dict[str, np.ndarray]:
        return dict(
            n_columns=np.asarray(self.n_columns),
            used=self.used_columns,
            fill=self.fill_values,
            **self.estimator.save(),
            kind=np.array(self.estimator.stored_type),
        )

    @classmethod
    def load(cls, arrays: Mapping[str, np.ndarray]) -> FittedRegressor:
        estimator_class = find_estimator_class(map(load_regressor_class, REGRESSOR_PATHS), arrays)
        return cls(int(arrays["n_columns"]), arrays["used"], arrays["fill"], estimator_class.load(arrays))


def load_regressor_class(classifier_name: str) -> type[Estimator]:
    return pkgutil.resolve_name(REGRESSOR_PATHS[classifier_name])
