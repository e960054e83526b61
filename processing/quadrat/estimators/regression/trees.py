"""Tree regressors. They share the classifiers' arrays and kernels: a pixel's leaves add up to its value."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from quadrat.estimators.boosting import BoostedTrees, build_catboost_options, export_trees, fit_catboost
from quadrat.estimators.forest import Forest, fit_trees, link_trees
from quadrat.estimators.protocol import TrainingData
from quadrat.estimators.tree_permutation import NODE_DTYPE
from quadrat.recipe.classifiers import CatBoostParameters, ForestParameters

DEFAULT_FEATURE_FRACTION = 1 / 3
"""Breiman's default for regression."""
LEAF_LEVELS_PER_STD = 1024
"""Leaves are rounded to this resolution and then shared, because a kernel needs 64 bytes for each distinct one."""


class ForestRegressor(Forest):
    stored_type = "ForestRegressor"

    @classmethod
    def fit(cls, parameters: ForestParameters, training: TrainingData) -> tuple[Self, NDArray[np.intp]]:
        # Imported here, since workers that only predict need not wait for it.
        from sklearn.tree import DecisionTreeRegressor, ExtraTreeRegressor

        overrides: dict[str, Any] = {"criterion": "squared_error"}
        if "max_features" not in parameters.model_fields_set:
            overrides["max_features"] = int(np.ceil(DEFAULT_FEATURE_FRACTION * len(training.values)))
        tree_class = ExtraTreeRegressor if parameters.extra_trees else DecisionTreeRegressor
        return cls.export(fit_trees(tree_class, parameters, training, **overrides))

    @classmethod
    def export(cls, trees: Sequence[Any]) -> tuple[Self, NDArray[np.intp]]:
        """Convert fitted scikit-learn `trees` to arrays. Also return the columns that they split on."""
        root = trees[0].tree_
        mean, step = root.value[0, 0, 0], np.sqrt(max(root.impurity[0], 0)) / LEAF_LEVELS_PER_STD
        node_values = np.concatenate([tree.tree_.value[:, 0, 0] for tree in trees])
        rounded = mean + np.rint((node_values - mean) / step) * step if step else node_values
        levels, leaf_rows = np.unique(rounded, return_inverse=True)
        bounds = np.cumsum([tree.tree_.node_count for tree in trees])[:-1]
        return link_trees(cls, trees, np.split(leaf_rows, bounds), (levels[:, None] / len(trees)).astype(np.float32))

    @classmethod
    def from_constant(cls, value: float) -> Self:
        """Return one tree without a split."""
        leaves = np.full((1, 1), value, np.float32)
        return cls(
            np.array([~0], np.int32), np.empty(0, NODE_DTYPE), leaves, np.empty(0, np.int32), np.zeros(1, np.int64)
        )

    @classmethod
    def estimate_fit_seconds(
        cls, parameters: ForestParameters, row_count: float, column_count: int, class_count: int
    ) -> float:
        return parameters.n_estimators * (1e-3 + 7e-7 * row_count * DEFAULT_FEATURE_FRACTION * column_count)


class BoostedRegressor(BoostedTrees):
    stored_type = "BoostedRegressor"
    predicts_log_odds = False

    @classmethod
    def fit(cls, parameters: CatBoostParameters, training: TrainingData) -> tuple[Self, NDArray[np.intp]]:
        options = build_catboost_options(parameters, *training.values.shape)
        if parameters.quick:
            # A measured quantity is noisier than a class, and the classifier's rate would fit the noise.
            rate = float(np.clip(0.04 * (len(training.labels) / 200) ** 0.25, 0.04, 0.15))
            options |= {"learning_rate": rate, "l2_leaf_reg": 3} | parameters.model_dump(
                include={"learning_rate", "l2_leaf_reg"}, exclude_none=True
            )
        fitted = fit_catboost(options, "RMSE", training)
        trees, used = export_trees(fitted)
        scale, bias = fitted.get_scale_and_bias()
        leaves = trees.leaves * np.float32(scale)
        leaves[0] += bias
        return cls(trees.columns, trees.thresholds, leaves), used
