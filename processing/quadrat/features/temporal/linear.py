"""Linear interpolation in time. The inner loops run over pixels without branches, so that they are vectorised."""

from collections.abc import Sequence

import numpy as np

from quadrat.features.temporal.layer import PIXEL_BATCH_SIZE, Days, Observations
from quadrat.raster.kernels import kernel
from quadrat.raster.layer import Pixels


def interpolate_linear(days: Days, values: Observations, steps: Days, span: int, max_gap: int | None) -> np.ndarray:
    """Return the (step, pixel) values at `steps`, and NaN inside gaps of more than `max_gap` days.

    Before a pixel's first observation and after its last, that value is held. Such a gap extends to day 0 or `span`.
    """
    results, previous_days = np.empty((2, len(steps), values.shape[1]), np.float32)
    nearest_values, nearest_days = np.empty((2, values.shape[1]), np.float32)
    limit = np.float32(np.inf if max_gap is None else max_gap)
    _interpolate_steps(
        days, values, steps, np.float32(span), limit, nearest_values, nearest_days, previous_days, results
    )
    return results


def interpolate_pixels(
    stack: Pixels, days: Sequence[int], steps: Sequence[int], period: tuple[int, int], max_gap: int | None
) -> Pixels:
    """Apply `interpolate_linear` to a (day, row, column) `stack`. All days are ordinals, and `days` ascend."""
    start, end = min(period[0], days[0]), max(period[1], days[-1])
    order = np.argsort(steps, kind="stable")
    day_offsets, step_offsets = (np.subtract(ordinals, start).astype(np.float32) for ordinals in (days, steps))
    pixels = np.empty((len(steps), *stack.shape[1:]), np.float32)
    row_count = max(PIXEL_BATCH_SIZE // stack.shape[2], 1)
    for row in range(0, stack.shape[1], row_count):
        batch = np.array(stack[:, row : row + row_count], order="C")
        results = interpolate_linear(
            day_offsets, batch.reshape(len(batch), -1), step_offsets[order], end - start, max_gap
        )
        pixels[order, row : row + row_count] = results.reshape(-1, *batch.shape[1:])
    return pixels


@kernel
def _interpolate_steps(
    days: np.ndarray,
    values: np.ndarray,
    steps: np.ndarray,
    span: np.float32,
    max_gap: np.float32,
    nearest_values: np.ndarray,
    nearest_days: np.ndarray,
    previous_days: np.ndarray,
    results: np.ndarray,
) -> None:
    pixel_count, missing = values.shape[1], np.float32(np.nan)
    for pixel in range(pixel_count):
        nearest_values[pixel], nearest_days[pixel] = missing, 0
    # The forward pass stores the last observation up to each step.
    index = 0
    for step in range(len(steps)):
        while index < len(days) and days[index] <= steps[step]:
            _update_nearest(days[index], values[index], nearest_values, nearest_days)
            index += 1
        for pixel in range(pixel_count):
            results[step, pixel], previous_days[step, pixel] = nearest_values[pixel], nearest_days[pixel]
    for pixel in range(pixel_count):
        nearest_values[pixel], nearest_days[pixel] = missing, span
    index = len(days) - 1
    for step in range(len(steps) - 1, -1, -1):
        day, step_results, step_previous_days = steps[step], results[step], previous_days[step]
        while index >= 0 and days[index] >= day:
            _update_nearest(days[index], values[index], nearest_values, nearest_days)
            index -= 1
        for pixel in range(pixel_count):
            before, after, previous_day = step_results[pixel], nearest_values[pixel], step_previous_days[pixel]
            before = before if before == before else after
            after = after if after == after else before
            gap = nearest_days[pixel] - previous_day
            value = before + (after - before) * ((day - previous_day) / max(gap, np.float32(1)))
            step_results[pixel] = value if gap <= max_gap else missing


@kernel
def _update_nearest(day: np.float32, values: np.ndarray, nearest_values: np.ndarray, nearest_days: np.ndarray) -> None:
    for pixel in range(len(values)):
        value, nearest_value, nearest_day = values[pixel], nearest_values[pixel], nearest_days[pixel]
        nearest_values[pixel] = value if value == value else nearest_value
        nearest_days[pixel] = day if value == value else nearest_day
