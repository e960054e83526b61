"""Affine maps and exponentials of pixel blocks in a fixed order, so that a pixel has one value in any batch.

A block is float32, shaped (row, pixel), and its width is a multiple of `LANES`. A strip is a block of width `LANES`.
"""

import math

import numpy as np
from numpy.typing import NDArray

from quadrat.raster.kernels import helper_kernel, kernel
from quadrat.raster.simd import (
    LANES,
    Vector,
    add_to_exponent,
    broadcast_scalar,
    load_vector,
    multiply_add,
    select_max,
    select_min,
    store_vector,
)

Block = NDArray[np.float32]
AffineMatrix = NDArray[np.float32]
"""Shaped (output, input + 1). The last column is the intercept."""

_LOG2_E = math.log2(math.e)
_ROUNDING_OFFSET = np.float32(1.5 * 2**23)
"""A float32 sum with this is rounded to an integer, whose low mantissa bits hold the other addend."""
_EXP2_COEFFICIENTS = (1.00000008, 0.693147188, 0.240221075, 0.0555035711, 0.00967603192, 0.00133908634)
"""Of the polynomial that interpolates 2**x at the Chebyshev nodes of [-0.5, 0.5]. Its relative error is 1e-7."""


def build_affine_matrix(slopes: np.ndarray, intercepts: np.ndarray) -> AffineMatrix:
    """Join `slopes`, shaped (output, input), and `intercepts`."""
    return np.ascontiguousarray(np.column_stack([slopes, intercepts]), np.float32)


@kernel
def apply_affine_map(matrix: AffineMatrix, inputs: Block, outputs: Block) -> None:
    """Map the first rows of `inputs` to the first rows of `outputs`. Both have the same width."""
    width, last_row, input_count = inputs.shape[1], len(matrix) - 1, matrix.shape[1] - 1
    for pixel in range(0, width, LANES):
        # Six outputs are accumulated in registers during one pass over the inputs.
        for row0 in range(0, len(matrix), 6):
            # An incomplete batch repeats the last output.
            row1, row2, row3 = min(row0 + 1, last_row), min(row0 + 2, last_row), min(row0 + 3, last_row)
            row4, row5 = min(row0 + 4, last_row), min(row0 + 5, last_row)
            sum0, sum1 = broadcast_scalar(matrix[row0, input_count]), broadcast_scalar(matrix[row1, input_count])
            sum2, sum3 = broadcast_scalar(matrix[row2, input_count]), broadcast_scalar(matrix[row3, input_count])
            sum4, sum5 = broadcast_scalar(matrix[row4, input_count]), broadcast_scalar(matrix[row5, input_count])
            for column in range(input_count):
                values = load_vector(inputs, column * width + pixel)
                sum0 = multiply_add(matrix[row0, column], values, sum0)
                sum1 = multiply_add(matrix[row1, column], values, sum1)
                sum2 = multiply_add(matrix[row2, column], values, sum2)
                sum3 = multiply_add(matrix[row3, column], values, sum3)
                sum4 = multiply_add(matrix[row4, column], values, sum4)
                sum5 = multiply_add(matrix[row5, column], values, sum5)
            store_vector(outputs, row0 * width + pixel, sum0)
            store_vector(outputs, row1 * width + pixel, sum1)
            store_vector(outputs, row2 * width + pixel, sum2)
            store_vector(outputs, row3 * width + pixel, sum3)
            store_vector(outputs, row4 * width + pixel, sum4)
            store_vector(outputs, row5 * width + pixel, sum5)


@kernel
def exponentiate_block(block: Block) -> None:
    """Replace each value x by exp(x), for x clipped to [-40, 0]. Unlike `math.exp`, the loop is vectorised."""
    values = block.reshape(-1)
    for index in range(len(values)):
        values[index] = compute_exp(values[index])


@helper_kernel
def compute_exp(value: Vector) -> Vector:
    """Return exp(`value`) of a scalar or a SIMD vector, clipped to [-40, 0]."""
    # The lower limit keeps later products out of the subnormal range, where they are slow.
    exponent = select_min(select_max(value, -40), 0)
    rounded = multiply_add(exponent, _LOG2_E, _ROUNDING_OFFSET)
    x = multiply_add(exponent, _LOG2_E, _ROUNDING_OFFSET - rounded)
    # Estrin's scheme has half the latency of Horner's.
    c0, c1, c2, c3, c4, c5 = _EXP2_COEFFICIENTS
    high_terms = multiply_add(multiply_add(c5, x, c4), x * x, multiply_add(c3, x, c2))
    return add_to_exponent(multiply_add(high_terms, x * x, multiply_add(c1, x, c0)), rounded)


def apply_softmax(block: Block) -> Block:
    """Convert the log-odds in `block`, shaped (class, pixel), to probabilities in place, and return it."""
    block -= block.max(axis=0)
    exponentiate_block(block)
    block /= block.sum(axis=0)
    return block
