"""A support vector machine with a Gaussian kernel: fitted by scikit-learn, and predicted from its support vectors."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray

from quadrat.estimators.affine import build_affine_matrix
from quadrat.estimators.blocks import PixelBatch, iterate_blocks
from quadrat.estimators.protocol import CompiledEstimator, TrainingData
from quadrat.estimators.radial_basis import RadialBasisModel, build_exponent_matrix
from quadrat.recipe.classifiers import SvmParameters

SUPPORT_FRACTION = 0.5
"""The fraction of the training rows that the cost estimates take to be support vectors."""


@dataclass(frozen=True, eq=False)
class SupportVectorMachine(CompiledEstimator):
    """One machine for each pair of classes. A class's log-odds are its smallest decision value against another.

    A class that wins all its pairs thus has the highest score, as in scikit-learn's vote.
    """

    stored_type = "SupportVectorMachine"
    stored_arrays = {
        name: name for name in ("centre", "scale", "support_vectors", "support_counts", "coefficients", "intercepts")
    }
    predicts_log_odds = True
    is_slow_to_fit = True

    centre: NDArray[np.float32]
    scale: NDArray[np.float32]
    support_vectors: NDArray[np.float32]
    """Centred and scaled, in order of class, shaped (vector, column)."""
    support_counts: NDArray[np.int32]
    coefficients: NDArray[np.float32]
    """Shaped (class - 1, vector): each vector's weight against each other class, positive for the pair's first."""
    intercepts: NDArray[np.float32]
    """In the order of `np.triu_indices`."""

    @classmethod
    def fit(cls, parameters: SvmParameters, training: TrainingData) -> tuple[Self, NDArray[np.intp]]:
        # Imported here, since workers that only predict need not wait for it.
        from sklearn.svm import SVC

        values = training.values.astype(float)
        centre = values.mean(axis=1).astype(np.float32)
        gamma = 1 / len(values) if isinstance(parameters.gamma, str) else parameters.gamma
        scale = np.clip(np.sqrt(gamma) / values.std(axis=1), 1e-37, 1e37).astype(np.float32)
        machine = SVC(C=parameters.c, gamma=1, random_state=training.seed)
        machine.fit((values.T - centre) * scale, training.labels, training.unequal_weights)
        # scikit-learn negates the terms of a binary problem.
        sign = -1 if training.n_classes == 2 else 1
        return cls(
            centre=centre,
            scale=scale,
            support_vectors=machine.support_vectors_.astype(np.float32),
            support_counts=machine.n_support_,
            coefficients=(sign * machine.dual_coef_).astype(np.float32),
            intercepts=(sign * machine.intercept_).astype(np.float32),
        ), np.arange(len(values))

    @classmethod
    def estimate_fit_seconds(
        cls, parameters: SvmParameters, row_count: float, column_count: int, class_count: int
    ) -> float:
        return 2e-3 + row_count**2 * SUPPORT_FRACTION * (3e-8 + 3e-10 * column_count)

    @classmethod
    def estimate_predict_seconds(
        cls, parameters: SvmParameters, row_count: float, column_count: int, class_count: int
    ) -> float:
        return 1e-7 + row_count * SUPPORT_FRACTION * 4e-11 * (15 + column_count + class_count)

    @property
    def class_count(self) -> int:
        return len(self.support_counts)

    def add_scores(self, pixels: PixelBatch, scores: NDArray[np.float32]) -> None:
        first, second = np.triu_indices(self.class_count, 1)
        for rows, block in iterate_blocks(pixels):
            size = rows.stop - rows.start
            block -= self.centre[:, None]
            terms = np.stack([model.predict(block)[:, :size] for model in self._class_models])
            decisions = terms[first, second - 1] + terms[second, first] + self.intercepts[:, None]
            terms[first, second - 1], terms[second, first] = decisions, -decisions
            scores[rows, : self.class_count] += terms.min(axis=1).T

    @cached_property
    def _class_models(self) -> list[RadialBasisModel]:
        """For each class, the terms that its support vectors add to its pairs' decision values."""
        return [
            RadialBasisModel(
                self.scale,
                build_exponent_matrix(self.support_vectors[start:stop]),
                build_affine_matrix(self.coefficients[:, start:stop], np.zeros(self.class_count - 1)),
            )
            for start, stop in pairwise([0, *np.cumsum(self.support_counts)])
        ]
