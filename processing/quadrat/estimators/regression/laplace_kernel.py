"""The compiled prediction of the regression ensemble's kernel member."""

from typing import NamedTuple

from quadrat.estimators.affine import AffineMatrix, Block, apply_affine_map, compute_exp
from quadrat.estimators.blocks import allocate_aligned_rows
from quadrat.raster.kernels import kernel
from quadrat.raster.simd import LANES, broadcast_scalar, compute_abs, compute_sqrt, load_vector, store_vector


class LaplaceKernelModel(NamedTuple):
    """Outputs are affine in exp(-|x - landmark|). Unlike a Gaussian kernel, it fits both trends and local detail."""

    axes: AffineMatrix
    exponents: AffineMatrix
    """Maps the axes and their squared norm to each landmark's negative squared distance."""
    coefficients: AffineMatrix

    def compute_features(self, block: Block) -> Block:
        """Return the kernel values, shaped (landmark, pixel)."""
        features = allocate_aligned_rows(len(self.exponents), block.shape[1])
        self._apply_kernel(block, self.coefficients[:0], features)
        return features

    def predict(self, block: Block) -> Block:
        outputs = allocate_aligned_rows(len(self.coefficients), block.shape[1])
        self._apply_kernel(block, self.coefficients, outputs)
        return outputs

    def _apply_kernel(self, block: Block, coefficients: AffineMatrix, outputs: Block) -> None:
        inputs, features, strip = (
            allocate_aligned_rows(count, LANES) for count in (len(self.axes) + 1, len(self.exponents), len(outputs))
        )
        _apply_laplace_kernel(
            apply_matrix(self.axes, block), self.exponents, coefficients, inputs, features, strip, outputs
        )


@kernel
def _apply_laplace_kernel(
    axes: Block,
    exponents: AffineMatrix,
    coefficients: AffineMatrix,
    inputs: Block,
    features: Block,
    strip: Block,
    outputs: Block,
) -> None:
    """Write `coefficients` applied to the kernel values, or without rows the values themselves, to `outputs`.

    `inputs`, `features` and `strip` are scratch for `LANES` pixels, which stays in the CPU cache.
    """
    width = axes.shape[1]
    for pixel in range(0, width, LANES):
        squared_norms = broadcast_scalar(0)
        for row in range(len(axes)):
            values = load_vector(axes, row * width + pixel)
            store_vector(inputs, row * LANES, values)
            squared_norms += values * values
        store_vector(inputs, len(axes) * LANES, squared_norms)
        apply_affine_map(exponents, inputs, features)
        for offset in range(0, features.size, LANES):
            store_vector(features, offset, compute_exp(0 - compute_sqrt(compute_abs(load_vector(features, offset)))))
        apply_affine_map(coefficients, features, strip)
        results = strip if len(coefficients) else features
        for row in range(len(outputs)):
            store_vector(outputs, row * width + pixel, load_vector(results, row * LANES))


def apply_matrix(matrix: AffineMatrix, block: Block) -> Block:
    outputs = allocate_aligned_rows(len(matrix), block.shape[1])
    apply_affine_map(matrix, block, outputs)
    return outputs
