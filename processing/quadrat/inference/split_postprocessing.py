"""Test predictions after the map's post-processing, which each split's model gets by mapping around its test plots.

A smoothed pixel depends on its neighbors, and some of those can be the model's training data. A wider spatial buffer
would cost the map's models that data. Each split is therefore post-processed with and without such neighbors, and a
prediction is correct only if it is correct in both: training data can lower a score, and never raise it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox
from scipy import ndimage

from quadrat.evaluation.experiment.fitting import CandidateFitter, FitResult
from quadrat.evaluation.experiment.run import SplitPostprocessor
from quadrat.evaluation.experiment.shared_samples import SharedSamples
from quadrat.evaluation.splits import SplitPlan
from quadrat.evaluation.splits.chips import find_chip_overlaps
from quadrat.evaluation.splits.distance import find_within_distance
from quadrat.execution.keys import compute_digest
from quadrat.execution.runner import Workspace
from quadrat.inference.ensemble import Ensemble, build_ensemble
from quadrat.inference.gaps import NO_GAP
from quadrat.inference.neighborhoods import NeighborhoodAtlas, pack_neighborhoods
from quadrat.inference.smoothing import PostProcessor
from quadrat.raster.layer import TILE_BYTES, Layer
from quadrat.raster.tiles import MAP_NODATA, MapTiles
from quadrat.recipe.mapping import MapSettings
from quadrat.recipe.recipe import Recipe
from quadrat.sampling.pixel_spans import Integers, PixelSpans, split_into_batches
from quadrat.sampling.polygon_tiles import rasterize_predictions
from quadrat.sampling.rasterize import rasterize
from quadrat.sampling.reading import MAX_JOBS, read_spans, split_by_layer
from quadrat.sampling.subsampling import compute_first_draw_sizes, draw_stratified_pixels
from quadrat.sampling.table import SampleIndex
from quadrat.storage.prefetch import map_ordered
from quadrat.storage.store import Arrays
from quadrat.targets.metrics import cross_tabulate

MAX_ATLAS_SIZE = 2**17


@dataclass(frozen=True)
class _Context:
    """What every job needs. Large arrays go through the store."""

    shared: SharedSamples
    processor: PostProcessor
    ensemble: Ensemble
    """One model for each split."""
    columns: list[int]
    """The indices in the samples of the ensemble's columns."""
    layers: list[Layer]
    """The bands of those columns. Empty for the polygon unit."""
    mask: Layer | None
    plot_tiles: MapTiles
    splits_path: str
    buffer_pixels: int | None
    """The distance within which a pixel depends on a training row. None for `validation.split: pixel`."""


def create_split_postprocessor(
    recipe: Recipe, grid: GeoBox, layers: Mapping[str, Layer], mask: Layer | None, workspace: Workspace
) -> SplitPostprocessor | None:
    """Return the `postprocess` argument of `run_experiment`, or None if the recipe's map is not post-processed.

    `layers` and `mask` are those that the samples came from.
    """
    processor = PostProcessor.from_settings(recipe.map or MapSettings(), grid)
    return partial(_postprocess_predictions, recipe, processor, layers, mask, workspace) if processor.radius else None


def _postprocess_predictions(
    recipe: Recipe,
    processor: PostProcessor,
    layers: Mapping[str, Layer],
    mask: Layer | None,
    workspace: Workspace,
    fits: Sequence[FitResult],
    plan: SplitPlan,
    fitter: CandidateFitter,
) -> list[NDArray[np.uint8]]:
    """Return each split's test classes after post-processing. A polygon takes the majority class of its pixels."""
    rows, store = fitter.samples.rows, workspace.store
    context = _build_context(recipe, processor, fits, plan, fitter, layers, mask, workspace)
    pixel_rows, pixels = _sample_test_pixels(rows, plan, recipe)
    max_size = min(MAX_ATLAS_SIZE, TILE_BYTES // (16 * len(context.columns)))
    atlases = pack_neighborhoods(pixels, processor.radius, processor.filter_radius + 1, rows.grid, max_size)
    jobs = split_into_batches([(atlas, pixel_rows[atlas.centers]) for atlas in atlases], MAX_JOBS)
    paths = workspace.runner.map("Score the smoothed map", partial(_save_predictions, context), jobs)
    if not jobs:
        return [fit.predicted for fit in fits]
    pixel_rows = np.concatenate([atlas_rows for job in jobs for _, atlas_rows in job])
    classes = np.hstack([arrays["classes"] for arrays in map_ordered(store.read_arrays, paths)])
    predictions = []
    for split, fit, split_classes in zip(plan.splits, fits, classes, strict=True):
        mapped = split_classes != MAP_NODATA
        test_index = np.searchsorted(split.test, pixel_rows[mapped])
        counts = cross_tabulate(test_index, split_classes[mapped], None, (len(split.test), len(rows.classes)))
        # The unsmoothed class breaks ties, and is used for a row that has no pixel in the map.
        counts[np.arange(len(counts)), fit.predicted] += 0.5
        predictions.append(counts.argmax(axis=1).astype(np.uint8))
    return predictions


def _build_context(
    recipe: Recipe,
    processor: PostProcessor,
    fits: Sequence[FitResult],
    plan: SplitPlan,
    fitter: CandidateFitter,
    layers: Mapping[str, Layer],
    mask: Layer | None,
    workspace: Workspace,
) -> _Context:
    samples, rows, store = fitter.samples, fitter.samples.rows, workspace.store
    ensemble, columns = build_ensemble(samples, [(fit.model_path, fit.columns) for fit in fits], store)
    selected_layers = [
        layers[name].select_bands([layers[name].get_band_index(column.band) for column in layer_columns])
        for name, layer_columns in groupby(ensemble.columns, key=lambda column: column.layer)
        if not rows.is_zonal
    ]
    # Tiles hold bytes, so a plot's index takes four bands. Four MAP_NODATA bytes read back as -1.
    index_bytes = np.arange(len(rows.plots), dtype=np.int32).view(np.uint8).reshape(-1, 4).T
    output_layers = {"classes": np.zeros((1, len(rows.plots)), np.uint8), "plot": index_bytes}
    bits = np.array([[fitter.pack_rows(split.train), fitter.pack_rows(split.test)] for split in plan.splits])
    splits_path = f"splits/{compute_digest(bits)}.npz"
    store.get_or_compute_arrays(splits_path, lambda: {"bits": bits})
    buffer_pixels = max([plan.buffer_pixels, *(2 * layer.support_radius for layer in selected_layers)])
    return _Context(
        fitter.shared_samples,
        processor,
        ensemble,
        columns,
        selected_layers,
        mask,
        rasterize_predictions(rows.plots.geometry, output_layers, rows.grid, workspace),
        splits_path,
        None if recipe.validation.split == "pixel" else buffer_pixels,
    )


def _sample_test_pixels(rows: SampleIndex, plan: SplitPlan, recipe: Recipe) -> tuple[Integers, Integers]:
    """Return the pixels to score: each one's row index in `rows`, and its (row, column) on the grid."""
    tested = np.flatnonzero(plan.testable)
    if rows.pixel is not None:
        return tested, rows.pixel[tested]
    spans, _ = rasterize(rows.plots.geometry.iloc[rows.plot[tested]], rows.grid)
    sizes = spans.count_pixels_per_plot(len(tested))
    sample = draw_stratified_pixels(
        spans, sizes, compute_first_draw_sizes(sizes, recipe.validation.max_pixels), recipe.validation.seed
    )
    return tested[sample.plot], np.column_stack([sample.row, sample.col])


def _save_predictions(context: _Context, job: list[tuple[NeighborhoodAtlas, Integers]]) -> str:
    store = context.shared.store
    layer_keys = [layer.key for layer in (*context.layers, context.mask) if layer]
    inputs = context.shared.prefix, context.ensemble.key, layer_keys, context.splits_path
    path = f"smoothed/{compute_digest(inputs, context.processor, context.buffer_pixels, job)}.npz"

    def predict() -> Arrays:
        bits = store.read_arrays(context.splits_path)["bits"]
        return {"classes": np.hstack([_predict_atlas(context, bits, *item) for item in job])}

    store.get_or_compute_arrays(path, predict)
    return path


def _predict_atlas(
    context: _Context, split_bits: NDArray[np.uint8], atlas: NeighborhoodAtlas, center_rows: Integers
) -> NDArray[np.uint8]:
    """Return the class of each center of `atlas`, shaped (split, center). MAP_NODATA where it is not tested."""
    samples, processor, ensemble = context.shared.load(), context.processor, context.ensemble
    rows, grid_pixels = samples.rows, atlas.compute_grid_pixels()
    plot_bytes = (np.moveaxis(context.plot_tiles.read("plot", window), 0, -1) for window in atlas.windows)
    plot = atlas.assemble([array.copy().view(np.int32)[None, ..., 0] for array in plot_bytes])[0]

    def dilate(centers: Integers) -> NDArray[np.bool_]:
        marked = np.zeros(atlas.shape, bool)
        marked[*centers] = True
        return ndimage.maximum_filter(marked, 2 * processor.radius + 1, mode="constant")

    # `table_index` is each cell's row in `values`, or -1 where the map is empty.
    if rows.is_zonal:
        values, table_index = samples.values[context.columns], plot
        is_visible = plot[*atlas.center_pixels] == center_rows
    else:
        values, table_index = _read_pixels(context, grid_pixels, dilate(atlas.center_pixels) & (grid_pixels[0] >= 0))
        is_visible = table_index[*atlas.center_pixels] >= 0

    result = np.full((len(split_bits), len(center_rows)), MAP_NODATA, np.uint8)
    for index, (model, columns) in enumerate(zip(ensemble.load_models(), ensemble.model_columns, strict=True)):
        is_train, is_test = np.unpackbits(split_bits[index], axis=1, count=len(rows.plot)).astype(bool)
        if not (tested := is_test[center_rows] & is_visible).any():
            continue
        centers = atlas.center_pixels[:, tested]
        cells = dilate(centers) & (table_index >= 0)
        table_rows, inverse = np.unique(table_index[cells], return_inverse=True)
        inputs = values[np.ix_(np.array(columns), table_rows)]
        classes = np.full(atlas.shape, MAP_NODATA, np.uint8)
        probabilities = None
        if processor.probability_width > 1:
            row_classes, row_probabilities = model.predict_with_probabilities(inputs)
            probabilities = np.full((len(rows.classes), *atlas.shape), MAP_NODATA, np.uint8)
            probabilities[:, cells] = np.rint(row_probabilities * 100)[:, inverse]
        else:
            row_classes = model.predict(inputs)
        classes[cells] = row_classes[inverse]
        predicted = processor.apply(classes, probabilities, len(rows.classes))[*centers]

        if context.buffer_pixels is not None:
            dependent = np.zeros(atlas.shape, bool)
            dependent[cells] = _find_dependent(
                rows, is_train, is_test, plot[cells], grid_pixels[:, cells].T, context.buffer_pixels
            )
            for chip_grid in {chip_grid for layer in context.layers for chip_grid in layer.chip_grids}:
                dependent[cells] |= find_chip_overlaps(rows, is_train, chip_grid, grid_pixels[:, cells].T)
            dependent[*centers] = False
            if dependent.any():
                classes[dependent] = MAP_NODATA
                independent = processor.apply(classes, probabilities, len(rows.classes))[*centers]
                predicted = np.where(predicted == rows.target.y[center_rows[tested]], independent, predicted)
        result[index, tested] = predicted
    return result


def _read_pixels(
    context: _Context, grid_pixels: Integers, cells: NDArray[np.bool_]
) -> tuple[NDArray[np.float32], Integers]:
    """Return the (column, row) values of `cells`, and each cell's row index, or -1 where the map is nodata."""
    row, column = grid_pixels[:, cells]
    spans = PixelSpans.from_full_pixels(np.zeros_like(row), row, column)
    values = read_spans(context.layers, spans)
    valid = np.all(
        [np.isfinite(layer_values).any(axis=0) for layer_values in split_by_layer(values, context.layers)], axis=0
    )
    if context.mask:
        valid &= read_spans([context.mask], spans)[0] == 1
    if gaps := context.ensemble.permitted_gaps:
        valid &= gaps.find_violations(values) == NO_GAP
    table_index = np.full(cells.shape, -1)
    table_index[cells] = np.where(valid, np.arange(len(valid)), -1)
    return values, table_index


def _find_dependent(
    rows: SampleIndex,
    is_train: NDArray[np.bool_],
    is_test: NDArray[np.bool_],
    plot: Integers,
    pixels: Integers,
    buffer_pixels: int,
) -> NDArray[np.bool_]:
    """Return which `pixels` depend on the training data. `plot` is each one's index in `rows.plots`, or -1."""
    if rows.pixel is None:
        return ~np.isin(plot, rows.plot[is_test])
    dependent = np.isin(plot, rows.plot[is_train])
    if buffer_pixels:
        dependent |= find_within_distance(rows.pixel[is_train], pixels, buffer_pixels)
    return dependent
