"""A robust Whittaker smoother (Eilers, 2003) for observations at irregular dates."""

import math

import numpy as np

from quadrat.features.temporal.layer import Days, Observations
from quadrat.raster.kernels import kernel
from quadrat.raster.percentiles import compute_percentiles

MAX_NODE_SPACING = 16
"""In days. Longer steps are subdivided, so that `smoothing` means the same at any step."""
MAX_NEIGHBOUR_DAYS = 64
OUTLIER_CUTOFF = 4.0
"""The residual at which the weight reaches its minimum, in median absolute differences of consecutive observations."""
MIN_WEIGHT = 1e-6
RESIDUAL_RANGES = {"low": (-np.inf, 0), "high": (0, np.inf), "both": (-np.inf, np.inf)}


def compute_outlier_weights(days: Days, values: Observations, direction: str) -> np.ndarray:
    """Return Tukey's biweight of each observation's difference from a running median of five. 0 if it is missing.

    A running median follows a step, such as a harvest or a fire, but not a spike of one or two observations.
    `direction` is `low`, `high`, `both` or `none`.
    """
    if direction == "none":
        return (values == values).astype(np.float32)
    windows, differences = np.empty((4, *values.shape), np.float32), np.empty_like(values)
    _gather_neighbours(days, values, np.empty((4, values.shape[1]), np.float32), windows, differences)
    cutoffs, weights = OUTLIER_CUTOFF * compute_percentiles(differences, [50])[0], np.empty_like(values)
    min_residual, max_residual = RESIDUAL_RANGES[direction]
    _compute_weights(values, windows, cutoffs, np.float32(min_residual), np.float32(max_residual), weights)
    return weights


def smooth_whittaker(
    days: Days, values: Observations, weights: np.ndarray, span: int, step: int, smoothing: float
) -> np.ndarray:
    """Return the (step, pixel) smoothed values at every `step` days from 0 to `span`.

    The curve is linear between nodes h days apart. It minimises the weighted squared residuals, plus (smoothing / h)^3
    times its squared second differences, plus smoothing / h times its squared first differences. The last term stops
    overshoot in gaps and at the ends. Results are clipped to the range of the pixel's observations.
    """
    nodes_per_step = math.ceil(step / MAX_NODE_SPACING)
    spacing = step / nodes_per_step
    positions, step_nodes = days.astype(float) / spacing, np.arange(span // step + 1) * nodes_per_step
    first_node = min(math.floor(positions[0]), 0)
    node_count = math.ceil(max(positions[-1], span / spacing)) - first_node + 1
    # Two extra rows let the recurrences run without special cases.
    system = np.zeros((3, node_count + 2, values.shape[1]))
    _solve_system(positions - first_node, values, weights, _build_penalty(node_count, smoothing / spacing), *system)
    return np.clip(system[2, step_nodes - first_node], np.fmin.reduce(values), np.fmax.reduce(values))


def _build_penalty(node_count: int, ratio: float) -> np.ndarray:
    """Return the penalty matrix's diagonal and first two superdiagonals, shaped (3, node)."""
    diagonals = np.zeros((3, node_count))
    for factor, stencil in ((ratio, (-1, 1)), (ratio**3, (1, -2, 1))):
        row_count = max(node_count - len(stencil) + 1, 0)
        for left, left_coefficient in enumerate(stencil):
            for offset, right_coefficient in enumerate(stencil[left:]):
                diagonals[offset, left : left + row_count] += factor * left_coefficient * right_coefficient
    return diagonals


@kernel
def _gather_neighbours(
    days: np.ndarray, values: np.ndarray, state: np.ndarray, windows: np.ndarray, differences: np.ndarray
) -> None:
    """Fill `windows` with each observation's two neighbours on either side, within MAX_NEIGHBOUR_DAYS.

    `differences` gets each observation's absolute difference from the next.
    """
    day_count, pixel_count = values.shape
    near, near_days, far, far_days, missing = state[0], state[1], state[2], state[3], np.float32(np.nan)
    for side in range(2):
        for pixel in range(pixel_count):
            near[pixel], near_days[pixel], far[pixel], far_days[pixel] = missing, 0, missing, 0
        for position in range(day_count):
            index = day_count - 1 - position if side else position
            day, row = days[index], values[index]
            near_window, far_window, difference = windows[side, index], windows[2 + side, index], differences[index]
            for pixel in range(pixel_count):
                near_value, far_value = near[pixel], far[pixel]
                near_window[pixel] = near_value if abs(near_days[pixel] - day) <= MAX_NEIGHBOUR_DAYS else missing
                far_window[pixel] = far_value if abs(far_days[pixel] - day) <= MAX_NEIGHBOUR_DAYS else missing
            for pixel in range(pixel_count):
                value, near_value, far_value = row[pixel], near[pixel], far[pixel]
                difference[pixel] = abs(value - near_value)
                far[pixel] = near_value if value == value else far_value
                near[pixel] = value if value == value else near_value
            for pixel in range(pixel_count):
                value, near_day, far_day = row[pixel], near_days[pixel], far_days[pixel]
                far_days[pixel] = near_day if value == value else far_day
                near_days[pixel] = day if value == value else near_day


@kernel
def _sort_pair(first: np.float32, second: np.float32) -> tuple[np.float32, np.float32]:
    """Return the values in ascending order, with NaN last."""
    is_swapped = (second < first) | (first != first)
    return second if is_swapped else first, first if is_swapped else second


@kernel
def _compute_weights(
    values: np.ndarray,
    windows: np.ndarray,
    cutoffs: np.ndarray,
    min_residual: np.float32,
    max_residual: np.float32,
    weights: np.ndarray,
) -> None:
    zero, half, one = np.float32(0), np.float32(0.5), np.float32(1)
    for index in range(len(values)):
        for pixel in range(values.shape[1]):
            value = values[index, pixel]
            # A sorting network of five values.
            a, b = _sort_pair(windows[0, index, pixel], windows[1, index, pixel])
            d, e = _sort_pair(windows[2, index, pixel], windows[3, index, pixel])
            c, e = _sort_pair(value, e)
            c, d = _sort_pair(c, d)
            a, d = _sort_pair(a, d)
            a, c = _sort_pair(a, c)
            b, e = _sort_pair(b, e)
            b, d = _sort_pair(b, d)
            b, c = _sort_pair(b, c)
            lower, upper = c if e == e else b if c == c else a, c if d == d else b if b == b else a
            scaled = min(max(value - half * (lower + upper), min_residual), max_residual) / cutoffs[pixel]
            # NaN comes from 0 / 0, or from a pixel with one observation.
            root = one - min(scaled * scaled, one) if scaled == scaled else one
            weights[index, pixel] = max(root * root, np.float32(MIN_WEIGHT)) if value == value else zero


@kernel
def _solve_system(
    positions: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    penalty: np.ndarray,
    diagonal: np.ndarray,
    first_off: np.ndarray,
    solution: np.ndarray,
) -> None:
    """Build each pixel's pentadiagonal normal equations, and solve them in place by LDL' factorisation."""
    pixel_count, node_count = values.shape[1], len(solution) - 2
    for index in range(len(positions)):
        node = int(positions[index])
        right = positions[index] - node
        left = 1 - right
        for pixel in range(pixel_count):
            weight = np.float64(weights[index, pixel])
            diagonal[node, pixel] += weight * left * left
            diagonal[node + 1, pixel] += weight * right * right
            first_off[node, pixel] += weight * left * right
        for pixel in range(pixel_count):
            product = np.float64(weights[index, pixel]) * values[index, pixel]
            product = product if product == product else 0.0
            solution[node, pixel] += product * left
            solution[node + 1, pixel] += product * right
    # Eliminate each node from the next two rows. `diagonal` becomes its reciprocal.
    for node in range(node_count):
        centre, near, far = penalty[0, node], penalty[1, node], penalty[2, node]
        for pixel in range(pixel_count):
            diagonal[node, pixel] = 1 / (diagonal[node, pixel] + centre)
            first_off[node, pixel] += near
        for pixel in range(pixel_count):
            inverse, coupling = diagonal[node, pixel], first_off[node, pixel]
            diagonal[node + 1, pixel] -= coupling * coupling * inverse
            diagonal[node + 2, pixel] -= far * far * inverse
            first_off[node + 1, pixel] -= coupling * far * inverse
        for pixel in range(pixel_count):
            scaled = solution[node, pixel] * diagonal[node, pixel]
            solution[node + 1, pixel] -= first_off[node, pixel] * scaled
            solution[node + 2, pixel] -= far * scaled
    for node in range(node_count - 1, -1, -1):
        far = penalty[2, node]
        for pixel in range(pixel_count):
            solved_terms = first_off[node, pixel] * solution[node + 1, pixel] + far * solution[node + 2, pixel]
            solution[node, pixel] = (solution[node, pixel] - solved_terms) * diagonal[node, pixel]
