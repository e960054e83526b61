"""Solve a scene by blocks, exchanging their borders until convergence.

Every iteration writes new intermediate versions and overwrites none, and a block is saved only when it is final. A
repeated task, a concurrent run on the same store and a run after a crash therefore all give the same pixels.
"""

import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from quadrat.execution.runner import Workspace
from quadrat.raster.blocks import StoredLayer
from quadrat.raster.grid import Window, list_intersecting_blocks
from quadrat.raster.layer import Pixels, create_missing_pixels
from quadrat.storage.store import Store


class PropagationProblem(NamedTuple):
    """Bands in which each pixel is a non-decreasing function of its eight neighbours.

    Both functions work in place on a block padded by one pixel. The padding holds the current values of the adjacent
    blocks, or NaN.
    """

    layer: StoredLayer
    start: Callable[[Window, Pixels], None]
    """Solves the block in isolation."""
    resume: Callable[[Window, Pixels], None]
    """Propagates updated padding into a solved block."""


class _BlockVersion(NamedTuple):
    problem_index: int
    block: Window
    iteration: int
    """Iteration 0 stores the full block. Later iterations store only the pixels that differ from it."""

    def get_path(self, extension: str) -> str:
        return f"{self.problem_index}_{self.block.row}_{self.block.col}_{self.iteration}.{extension}"


class _BlockUpdate(NamedTuple):
    version: _BlockVersion
    """The version to write."""
    previous: _BlockVersion | None
    neighbours: Sequence[_BlockVersion]


def solve_until_converged(step_name: str, problems: Sequence[PropagationProblem], workspace: Workspace) -> None:
    """Compute and save every block of the layers of `problems`."""
    unsaved = [problem for problem in problems if problem.layer.list_unsaved_blocks()]
    scratch_store = workspace.store.get_child(f"scratch/{uuid.uuid4().hex}")
    try:
        final_versions = _iterate_blocks(step_name, unsaved, scratch_store, workspace)
        workspace.runner.map(f"{step_name}: save", partial(_save_block, unsaved, scratch_store), final_versions)
    finally:
        for name in scratch_store.list_names():
            scratch_store.delete(name)


def _iterate_blocks(
    step_name: str, problems: Sequence[PropagationProblem], scratch_store: Store, workspace: Workspace
) -> list[_BlockVersion]:
    """Return the final version of each block that has neighbours. Isolated blocks are saved immediately."""
    neighbours = [_find_neighbours(problem.layer) for problem in problems]
    latest: dict[tuple[int, Window], _BlockVersion] = {}
    pending = {(problem_index, block) for problem_index, blocks in enumerate(neighbours) for block in blocks}
    iteration = 0
    while pending:
        updates = [
            _BlockUpdate(
                _BlockVersion(problem_index, block, iteration),
                latest.get((problem_index, block)),
                [
                    latest.get((problem_index, other), _BlockVersion(problem_index, other, 0))
                    for other in neighbours[problem_index][block]
                ],
            )
            for problem_index, block in sorted(pending)
        ]
        outcomes = workspace.runner.map(
            f"{step_name}: join blocks" if iteration else step_name,
            partial(_update_block, problems, scratch_store),
            updates,
        )
        pending, iteration = set(), iteration + 1
        for (version, previous, _), affected in zip(updates, outcomes, strict=True):
            if affected is None:
                continue
            latest[version.problem_index, version.block] = version
            pending.update((version.problem_index, block) for block in affected)
            if previous and previous.iteration:
                scratch_store.delete(previous.get_path("patch"))
                scratch_store.delete(previous.get_path("border"))
    return list(latest.values())


def _find_neighbours(layer: StoredLayer) -> Mapping[Window, Collection[Window]]:
    blocks = set(layer.list_tiles(layer.block_size))
    return {
        block: blocks.intersection(list_intersecting_blocks(block.pad(1), layer.block_size, layer.grid)) - {block}
        for block in blocks
    }


def _update_block(
    problems: Sequence[PropagationProblem], scratch_store: Store, update: _BlockUpdate
) -> list[Window] | None:
    """Return the adjacent blocks that the new version affects, or None if no version was written."""
    problem, block = problems[update.version.problem_index], update.version.block
    padded = create_missing_pixels(len(problem.layer.bands), block.pad(1))
    interior = padded[:, 1:-1, 1:-1]
    neighbour_blocks = [neighbour.block for neighbour in update.neighbours]
    if update.previous is None:
        problem.start(block, padded)
        if not neighbour_blocks:
            problem.layer.save_block(block, interior)
            return None
        scratch_store.write(update.version.get_path("block"), interior.tobytes())
    else:
        previous_pixels, patched = _read_version(scratch_store, update.previous)
        interior[:] = previous_pixels
        for neighbour in update.neighbours:
            _fill_padding(padded, block, neighbour.block, scratch_store.read(neighbour.get_path("border")))
        problem.resume(block, padded)
        # Comparing bits makes NaN equal to itself.
        changed = interior.view(np.uint32) != previous_pixels.view(np.uint32)
        if not changed.any():
            return None
        neighbour_blocks = [
            other for other in neighbour_blocks if changed[:, *other.pad(1).intersect(block).get_slices_in(block)].any()
        ]
        changed.flat[patched] = True
        flat_indices = np.flatnonzero(changed).astype(np.uint32)
        scratch_store.write_arrays(
            update.version.get_path("patch"),
            {"indices": flat_indices, "values": interior[np.unravel_index(flat_indices, interior.shape)]},
        )
    scratch_store.write(update.version.get_path("border"), interior[:, *_get_border_indices(block)].tobytes())
    return neighbour_blocks


def _get_border_indices(block: Window) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and column indices, within `block`, of its outermost pixels."""
    row_indices, col_indices = np.arange(block.height), np.arange(block.width)
    rows = np.concatenate([row_indices, row_indices, np.repeat([0, block.height - 1], block.width)])
    cols = np.concatenate([np.repeat([0, block.width - 1], block.height), col_indices, col_indices])
    return rows, cols


def _fill_padding(padded: Pixels, block: Window, neighbour: Window, border: bytes) -> None:
    padded_window = block.pad(1)
    rows, cols = _get_border_indices(neighbour)
    rows, cols = rows + neighbour.row - padded_window.row, cols + neighbour.col - padded_window.col
    in_padding = (rows >= 0) & (rows < padded_window.height) & (cols >= 0) & (cols < padded_window.width)
    padded[:, rows[in_padding], cols[in_padding]] = np.frombuffer(border, np.float32).reshape(len(padded), -1)[
        :, in_padding
    ]


def _read_version(scratch_store: Store, version: _BlockVersion) -> tuple[Pixels, np.ndarray]:
    """Return the block's pixels, and the flat indices at which they differ from iteration 0."""
    pixels = np.frombuffer(scratch_store.read(version._replace(iteration=0).get_path("block")), np.float32)
    flat_indices = np.empty(0, np.uint32)
    if version.iteration:
        patch = scratch_store.read_arrays(version.get_path("patch"))
        pixels, flat_indices = pixels.copy(), patch["indices"]
        pixels[flat_indices] = patch["values"]
    return pixels.reshape(-1, *version.block.shape), flat_indices


def _save_block(problems: Sequence[PropagationProblem], scratch_store: Store, version: _BlockVersion) -> None:
    problems[version.problem_index].layer.save_block(version.block, _read_version(scratch_store, version)[0])
