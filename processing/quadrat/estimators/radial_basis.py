"""Weighted sums of Gaussian kernels: their compiled prediction, and kernel ridge regression on Nyström landmarks."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from quadrat.estimators.affine import (
    AffineMatrix,
    Block,
    apply_affine_map,
    build_affine_matrix,
    compute_exp,
    exponentiate_block,
)
from quadrat.estimators.axes import project_values
from quadrat.estimators.blocks import allocate_aligned_rows
from quadrat.estimators.protocol import FeatureMatrix
from quadrat.raster.kernels import helper_kernel, kernel
from quadrat.raster.simd import LANES, broadcast_scalar, load_vector, multiply_add, select_max, select_min, store_vector
from quadrat.statistics.arrays import Floats

_STORED_NAMES = "kernel_scale", "kernel_exponents", "kernel_coefficients"


class RadialBasisModel(NamedTuple):
    """Outputs are affine in exp(-|x * scale - landmark|²), for the landmarks of `build_exponent_matrix`."""

    scale: NDArray[np.float32]
    """One for each input."""
    exponents: AffineMatrix
    """Maps the scaled inputs and their squared norm to each landmark's exponent."""
    coefficients: AffineMatrix
    """Maps the kernel values to the outputs."""

    def predict(self, inputs: Block) -> Block:
        """Return a block shaped (output, pixel)."""
        outputs = allocate_aligned_rows(len(self.coefficients), inputs.shape[1])
        strip = allocate_aligned_rows(len(outputs), LANES)
        _predict_block(self, np.ascontiguousarray(inputs), self.allocate_scratch(), strip, outputs)
        return outputs

    def allocate_scratch(self) -> Block:
        """Return the `scratch` argument of `predict_strip`."""
        return allocate_aligned_rows(len(self.scale) + 1 + len(self.exponents), LANES)

    def save(self) -> dict[str, np.ndarray]:
        return dict(zip(_STORED_NAMES, self, strict=True))

    @classmethod
    def load(cls, arrays: Mapping[str, np.ndarray]) -> RadialBasisModel:
        return cls(*(arrays[name] for name in _STORED_NAMES))


def build_exponent_matrix(landmarks: np.ndarray) -> AffineMatrix:
    """Return `RadialBasisModel.exponents` for scaled `landmarks`, shaped (landmark, input)."""
    slopes = np.column_stack([2 * landmarks, np.full(len(landmarks), -1)])
    return build_affine_matrix(slopes, -np.square(landmarks, dtype=float).sum(axis=1))


def fit_kernel_ridge(
    values: FeatureMatrix,
    scale: np.ndarray,
    landmark_rows: NDArray[np.intp],
    targets: np.ndarray,
    weights: Floats,
    penalty: float,
) -> RadialBasisModel:
    """Minimise the weighted mean squared error plus `penalty` times the squared norm of the function.

    `values` are shaped (input, row) and should be centred. `targets` are shaped (output, row). The intercept is free.
    """
    scale, weights = scale.astype(np.float32), weights / weights.sum()
    scaled = values * scale[:, None]
    exponents = build_exponent_matrix(scaled[:, landmark_rows].T)
    features = project_values(exponents, np.vstack([scaled, np.square(scaled).sum(axis=0)]))
    exponentiate_block(features)
    system = penalty * features[:, landmark_rows].astype(float)
    feature_means, target_means = features @ weights.astype(np.float32), targets @ weights
    features -= feature_means[:, None]
    features *= np.sqrt(weights).astype(np.float32)
    system += features @ features.T
    # Rounding in the float32 product lowers eigenvalues by up to a fifth of this. The system must stay positive
    # definite, or near-duplicate landmarks get huge coefficients.
    system[np.diag_indices_from(system)] += 1e-6 * np.trace(system) / np.sqrt(len(system)) + 1e-9
    covariances = features @ ((targets - target_means[:, None]) * np.sqrt(weights)).astype(np.float32).T
    slopes = linalg.lu_solve(linalg.lu_factor(system), covariances).T
    return RadialBasisModel(scale, exponents, build_affine_matrix(slopes, target_means - slopes @ feature_means))


@helper_kernel
def predict_strip(model: RadialBasisModel, inputs: Block, pixel: int, scratch: Block, outputs: Block) -> None:
    """Write the strip `outputs` for the `LANES` pixels of `inputs` that start at `pixel`."""
    input_count, squared_norms = len(model.scale), broadcast_scalar(0)
    for row in range(input_count):
        values = load_vector(inputs, row * inputs.shape[1] + pixel) * model.scale[row]
        values = select_min(select_max(values, -1e9), 1e9)
        store_vector(scratch, row * LANES, values)
        squared_norms = multiply_add(values, values, squared_norms)
    store_vector(scratch, input_count * LANES, squared_norms)
    kernel_values = scratch[input_count + 1 :]
    apply_affine_map(model.exponents, scratch, kernel_values)
    for offset in range(0, kernel_values.size, LANES):
        store_vector(kernel_values, offset, compute_exp(load_vector(kernel_values, offset)))
    apply_affine_map(model.coefficients, kernel_values, outputs)


@kernel
def _predict_block(model: RadialBasisModel, inputs: Block, scratch: Block, strip: Block, outputs: Block) -> None:
    for pixel in range(0, inputs.shape[1], LANES):
        predict_strip(model, inputs, pixel, scratch, strip)
        for row in range(len(outputs)):
            store_vector(outputs, row * outputs.shape[1] + pixel, load_vector(strip, row * LANES))
