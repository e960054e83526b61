import pickle

import numpy as np
import pandas as pd
import pytest
import shapely
from scipy import ndimage
from skimage.measure import label as label_components

from quadrat.core.errors import LimitError, RecipeError, SourceError
from quadrat.execution.runner import ThreadRunner, Workspace
from quadrat.raster.grid import Window
from quadrat.sampling.rasterize import rasterize
from quadrat.sampling.segmentation import fit_segmentation, merging, resolve_segment_pixels, segment_layer
from quadrat.sampling.segmentation.outlines import iterate_segment_polygons
from quadrat.storage.store import open_store
from testkit.rasters import make_grid, make_layer, read_tiled

MEAN_PIXELS = 12


def make_texture(height, width, seed=0):
    noise = np.random.default_rng(seed).normal(size=(2, height, width))
    return ndimage.gaussian_filter(noise, (0, 1.5, 1.5)).astype(np.float32)


def segment_values(values, workspace, mean_pixels=MEAN_PIXELS):
    layer = make_layer(values)
    model = fit_segmentation(layer, mean_pixels, workspace.runner)
    return segment_layer(layer, model, workspace), model


def read_labels(segments):
    """Return labels from 1, and 0 where there is no segment."""
    block, index = segments.read()
    return (pd.factorize((block.astype(float) * 2**24 + index).ravel(), sort=True)[0] + 1).reshape(block.shape)


def merge_plainly(values, threshold):
    """Merge mutually cheapest neighbors in rounds, with every cost computed from the regions' pixels."""
    labels = np.arange(values[0].size).reshape(values.shape[1:])
    points = np.dstack([*values, *np.indices(labels.shape) * merging.COMPACTNESS / np.sqrt(MEAN_PIXELS)])

    def sum_squares(*regions):
        members = points[np.isin(labels, regions)]
        return ((members - members.mean(axis=0)) ** 2).sum()

    while True:
        ends = np.hstack([[labels[1:].ravel(), labels[:-1].ravel()], [labels[:, 1:].ravel(), labels[:, :-1].ravel()]])
        best, sizes = {}, np.bincount(labels.ravel())
        for a, b in {(min(pair), max(pair)) for pair in ends.T.tolist() if pair[0] != pair[1]}:
            cost = sum_squares(a, b) - sum_squares(a) - sum_squares(b)
            if cost < threshold or min(sizes[a], sizes[b]) < MEAN_PIXELS * merging.MIN_SIZE_FRACTION:
                best |= {end: min(best.get(end, (np.inf,)), (cost, a, b)) for end in (a, b)}
        if not best:
            return labels
        for _, a, b in {edge for edge in best.values() if best[edge[1]] == best[edge[2]]}:
            labels[labels == b] = a


def test_merging_equals_a_plain_implementation():
    values = make_texture(10, 12)
    row, col = np.indices(values.shape[1:], np.int32).reshape(2, -1)
    pixels = merging.SparsePixels(row, col, values.reshape(2, -1).T)
    regions = merging.merge_pixels(pixels, Window(0, 0, 10, 12), MEAN_PIXELS, 0.3, cost_jitter=0).regions
    assert 4 < len(set(regions)) < 20
    np.testing.assert_array_equal(regions, merge_plainly(values.astype(float), 0.3).ravel())


def test_segments_follow_edges_at_the_requested_size(workspace):
    row, col = np.indices((90, 90))
    truth = ((row + col // 3) // 17 + col // 23) % 2
    labels = read_labels(segment_values(make_texture(90, 90) + 4 * truth, workspace)[0])
    assert (pd.Series(truth.ravel()).groupby(labels.ravel()).transform("std") > 0).mean() < 0.01
    assert labels.size / labels.max() == pytest.approx(MEAN_PIXELS, rel=0.1)


@pytest.mark.parametrize("is_constant", [False, True])
def test_blocks_leave_no_seam_at_any_worker_count(tmp_path, monkeypatch, is_constant):
    monkeypatch.setattr(merging, "MIN_EXTENT", 1)
    monkeypatch.setattr(merging, "EXTENT_FACTOR", 3)
    values = make_texture(200, 200) * (not is_constant)
    values[:, 30:45, 60:70] = np.nan
    values[0, 100:120] = np.nan
    segments, model = segment_values(values, Workspace(open_store(tmp_path / "1"), ThreadRunner(1)))
    labels = read_labels(segments)
    assert {block.pass_index for block in segments.counts} == {0, 1, 2}
    np.testing.assert_array_equal(labels > 0, np.isfinite(values).any(axis=0))
    assert label_components(labels, connectivity=1).max() == labels.max() == sum(segments.counts.values())

    # A seam would be a boundary along the whole of a block's border.
    for image in (labels, labels.T):
        boundary_fractions = (image[1:] != image[:-1]).mean(axis=1)
        at_borders = boundary_fractions[segments.block_size // 3 - 1 :: segments.block_size // 3][:-1]
        assert at_borders.mean() < 1.25 * boundary_fractions.mean()

    other = segment_layer(make_layer(values), model, Workspace(open_store(tmp_path / "3"), ThreadRunner(3)))
    np.testing.assert_array_equal(read_tiled(pickle.loads(pickle.dumps(other)), 64), segments.read())


def test_polygons_cover_exactly_the_pixels_of_their_segments(workspace):
    values = make_texture(40, 50)
    values[:, 20, 20] = np.nan
    segments, _ = segment_values(values, workspace, mean_pixels=60)
    polygons, labels = pd.concat(iterate_segment_polygons(segments)), read_labels(segments)
    spans = rasterize(polygons.geometry, segments.grid).spans
    assert shapely.is_valid(polygons.geometry).all()
    np.testing.assert_array_equal(labels[spans.row, spans.col], polygons["id"].to_numpy()[spans.plot])
    np.testing.assert_array_equal(polygons.area / 100, np.bincount(labels.ravel())[1:])
    np.testing.assert_allclose(polygons["hectares"], polygons.area / 10_000, rtol=0.001)


def test_impossible_sizes_and_empty_layers_are_rejected(workspace):
    with pytest.raises(RecipeError, match=r"objects.size is 150 square metres, but one pixel has 100"):
        resolve_segment_pixels(150, make_grid(9, 9))
    with pytest.raises(LimitError, match=r"30,000 pixels.*grid.resolution"):
        resolve_segment_pixels(3e6, make_grid(9, 9))
    with pytest.raises(SourceError, match=r"objects.segment has no data"):
        segment_values(np.full((1, 9, 9), np.nan, np.float32), workspace)
