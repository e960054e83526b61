"""The ensemble's linear and kernel members, compiled for one strip of `LANES` pixels, which stays in the L1 cache.

A strip's rows are the scaled columns, the principal axes, the discriminant axes and the class totals, which are the
members' weighted probabilities. The members run in the order linear, kernel, trees. A pixel is decided once the weight
of the remaining members cannot change its argmax.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from quadrat.estimators.affine import AffineMatrix, Block, apply_affine_map, compute_exp
from quadrat.estimators.axes import scale_value
from quadrat.estimators.blocks import BLOCK_WIDTH, PixelBatch, allocate_aligned_rows
from quadrat.estimators.radial_basis import RadialBasisModel, predict_strip
from quadrat.raster.kernels import helper_kernel, kernel
from quadrat.raster.simd import (
    LANES,
    broadcast_scalar,
    compute_abs,
    find_greater_lanes,
    load_vector,
    multiply_add,
    prefetch_line,
    select_if_greater,
    select_max,
    store_vector,
)

_ALL_LANES = 2**LANES - 1


class EnsembleLayout(NamedTuple):
    """A `StackedClassifier` as `write_dense_scores` reads it."""

    centre: NDArray[np.float32]
    gain: NDArray[np.float32]
    principal_axes: AffineMatrix
    discriminant_axes: AffineMatrix
    linear_member: AffineMatrix
    kernel_member: RadialBasisModel
    tree_inputs: NDArray[np.int64]
    member_weights: NDArray[np.float32]
    class_factors: NDArray[np.float32]


class Buffers(NamedTuple):
    strip: Block
    pending_strip: Block
    """Collects the pixels that the linear member leaves undecided."""
    lane_pixels: NDArray[np.int64]
    """The pixel index of each lane of `strip`, and then of `pending_strip`."""
    log_odds: Block
    kernel_scratch: Block
    selected_lanes: NDArray[np.uint8]
    tree_block: Block
    """Collects the tree inputs of the pixels that the kernel member leaves undecided."""
    tree_pixels: NDArray[np.int64]
    """The pixel index of each column of `tree_block`."""


def allocate_buffers(model: EnsembleLayout) -> Buffers:
    class_count = len(model.class_factors)
    row_count = len(model.centre) + len(model.principal_axes) + len(model.discriminant_axes) + class_count
    return Buffers(
        strip=allocate_aligned_rows(row_count, LANES),
        pending_strip=allocate_aligned_rows(row_count, LANES),
        lane_pixels=np.empty((2, LANES), np.int64),
        log_odds=allocate_aligned_rows(class_count, LANES),
        kernel_scratch=model.kernel_member.allocate_scratch(),
        selected_lanes=np.empty(LANES, np.uint8),
        tree_block=np.empty((len(model.tree_inputs), BLOCK_WIDTH), np.float32),
        tree_pixels=np.empty(BLOCK_WIDTH, np.int64),
    )


@kernel
def write_dense_scores(
    model: EnsembleLayout,
    pixels: PixelBatch,
    start: int,
    buffers: Buffers,
    tolerance: float,
    scores: NDArray[np.float32],
) -> tuple[int, int]:
    """Write the `scores` of the linear and kernel members from pixel `start`, until `buffers.tree_block` is full.

    Return the index of the next pixel, and the pixel count of `buffers.tree_block`. `tolerance` is added to the weight
    of the remaining members, so infinity leaves every pixel undecided.
    """
    strip, pending_strip, factors = buffers.strip, buffers.pending_strip, model.class_factors
    lane_pixels, pending_pixels = buffers.lane_pixels[0], buffers.lane_pixels[1]
    discriminants, totals = strip[len(model.centre) + len(model.principal_axes) :], strip[len(strip) - len(factors) :]
    linear_weight, pending_count, tree_pixel_count = model.member_weights[0], 0, 0
    while start < pixels.stop and tree_pixel_count + pending_count + LANES <= BLOCK_WIDTH:
        size = _read_scaled_strip(pixels, start, model.centre, model.gain, strip)
        for lane in range(LANES):
            lane_pixels[lane] = start - pixels.start + lane
        start += size
        for offset in range(0, totals.size, LANES):
            store_vector(totals, offset, broadcast_scalar(0))
        apply_affine_map(model.discriminant_axes, strip, discriminants)
        if linear_weight:
            apply_affine_map(model.linear_member, discriminants, buffers.log_odds)
            _add_softmax(buffers.log_odds, linear_weight, totals)
        undecided_lanes = _find_undecided_lanes(totals, factors, 1 - linear_weight + tolerance)
        if undecided_lanes == _ALL_LANES:
            tree_pixel_count = _add_kernel_member(
                model, strip, lane_pixels[:size], buffers, tree_pixel_count, tolerance, scores
            )
            continue
        _store_scores(totals, factors, lane_pixels[:size], scores)
        for lane in range(size):
            if undecided_lanes >> lane & 1:
                for row in range(len(strip)):
                    pending_strip[row, pending_count] = strip[row, lane]
                pending_pixels[pending_count] = lane_pixels[lane]
                pending_count = (pending_count + 1) % LANES
                if not pending_count:
                    tree_pixel_count = _add_kernel_member(
                        model, pending_strip, pending_pixels, buffers, tree_pixel_count, tolerance, scores
                    )
    if pending_count:
        tree_pixel_count = _add_kernel_member(
            model, pending_strip, pending_pixels[:pending_count], buffers, tree_pixel_count, tolerance, scores
        )
    return start, tree_pixel_count


@helper_kernel
def _read_scaled_strip(
    pixels: PixelBatch, start: int, centre: NDArray[np.float32], gain: NDArray[np.float32], strip: Block
) -> int:
    """Act as `read_block`, and scale the columns."""
    size, source, bands, fill = min(LANES, pixels.stop - start), pixels.values, pixels.bands, pixels.fill
    for column in range(len(bands) if size < LANES else 0):
        for lane in range(size):
            strip[column, lane] = source[bands[column], start + lane]
    for column in range(len(bands)):
        offset = bands[column] * source.shape[1] + start
        values = load_vector(strip, column * LANES) if size < LANES else load_vector(source, offset)
        prefetch_line(source, offset + 2 * LANES - 1)
        values = select_if_greater(np.inf, compute_abs(values), values, fill[column])
        store_vector(strip, column * LANES, scale_value(values, centre[column], gain[column]))
    return size


@helper_kernel
def _add_kernel_member(
    model: EnsembleLayout,
    strip: Block,
    lane_pixels: NDArray[np.int64],
    buffers: Buffers,
    tree_pixel_count: int,
    tolerance: float,
    scores: NDArray[np.float32],
) -> int:
    """Write the strip's `scores`, append its undecided pixels to `buffers.tree_block`, and return its pixel count."""
    factors, tree_inputs, tree_block = model.class_factors, model.tree_inputs, buffers.tree_block
    axes, totals = strip[len(model.centre) :], strip[len(strip) - len(factors) :]
    kernel_weight, tree_weight = model.member_weights[1], model.member_weights[2]
    apply_affine_map(model.principal_axes, strip, axes)
    if kernel_weight:
        predict_strip(model.kernel_member, axes, 0, buffers.kernel_scratch, buffers.log_odds)
        _add_softmax(buffers.log_odds, kernel_weight, totals)
    _store_scores(totals, factors, lane_pixels, scores)
    undecided_lanes = _find_undecided_lanes(totals, factors, tree_weight + tolerance) if tree_weight else 0
    lanes, count = buffers.selected_lanes, 0
    for lane in range(len(lane_pixels)):
        lanes[count], buffers.tree_pixels[tree_pixel_count + count] = lane, lane_pixels[lane]
        count += undecided_lanes >> lane & 1
    for row in range(len(tree_inputs) if count else 0):
        if count == LANES:
            store_vector(tree_block, row * BLOCK_WIDTH + tree_pixel_count, load_vector(strip, tree_inputs[row] * LANES))
        else:
            source_row = np.uint64(tree_inputs[row])
            for index in range(count):
                tree_block[row, np.uint64(tree_pixel_count + index)] = strip[source_row, lanes[index]]
    return tree_pixel_count + count


@helper_kernel
def _add_softmax(log_odds: Block, weight: np.float32, totals: Block) -> None:
    """Add `weight` times the softmax of the strip `log_odds` to `totals`. Overwrites `log_odds`."""
    max_log_odds, odds_sum = load_vector(log_odds, 0), broadcast_scalar(0)
    for offset in range(LANES, log_odds.size, LANES):
        max_log_odds = select_max(load_vector(log_odds, offset), max_log_odds)
    for offset in range(0, log_odds.size, LANES):
        odds = compute_exp(load_vector(log_odds, offset) - max_log_odds)
        store_vector(log_odds, offset, odds)
        odds_sum += odds
    scale = weight / odds_sum
    for offset in range(0, log_odds.size, LANES):
        store_vector(totals, offset, multiply_add(load_vector(log_odds, offset), scale, load_vector(totals, offset)))


@helper_kernel
def _find_undecided_lanes(totals: Block, factors: NDArray[np.float32], remaining_weight: float) -> int:
    """Return a bit mask of the lanes where adding `remaining_weight` to a class's total could change the argmax."""
    max_score, candidate_count = broadcast_scalar(0), broadcast_scalar(0)
    for label in range(len(factors)):
        max_score = select_max(load_vector(totals, label * LANES) * factors[label], max_score)
    for label in range(len(factors)):
        upper_bound = (load_vector(totals, label * LANES) + remaining_weight) * factors[label]
        candidate_count += select_if_greater(max_score, upper_bound, 0, 1)
    return find_greater_lanes(candidate_count, 1)


@helper_kernel
def _store_scores(
    totals: Block, factors: NDArray[np.float32], lane_pixels: NDArray[np.int64], scores: NDArray[np.float32]
) -> None:
    for lane in range(len(lane_pixels)):
        row = np.uint64(lane_pixels[lane])
        for label in range(len(factors)):
            scores[row, label] = totals[label, lane] * factors[label]
