"""Pixels that several plots share."""

from typing import NamedTuple

import numpy as np
import scipy

from quadrat.sampling.pixel_spans import Integers, PixelSpans, expand_ranges


class PlotOverlaps(NamedTuple):
    """The plots' spans, split so that any two are either identical or disjoint."""

    spans: PixelSpans
    segment_ids: Integers
    """Equal for spans that cover the same pixels."""

    def compute_min_over_plots(self, plot_values: np.ndarray) -> np.ndarray:
        """Return, for each span, the minimum of `plot_values` over the plots that contain its pixels."""
        minima = np.full(self.segment_ids.max(initial=0) + 1, plot_values.max())
        np.minimum.at(minima, self.segment_ids, plot_values[self.spans.plot])
        return minima[self.segment_ids]

    def find_label_conflicts(self, labels: Integers) -> np.ndarray:
        """Return whether each span also lies in a plot of another class."""
        return self.compute_min_over_plots(labels) != -self.compute_min_over_plots(-labels)

    def take(self, indices: np.ndarray) -> PlotOverlaps:
        return PlotOverlaps(self.spans.take(indices), self.segment_ids[indices])

    def select_shared(self) -> PlotOverlaps:
        """Return only the spans that lie in several plots."""
        return self.take(np.bincount(self.segment_ids)[self.segment_ids] > 1)

    def split_by_class(self, labels: Integers) -> PlotOverlaps:
        """Return overlaps in which only plots of the same class share a segment."""
        pairs = self.segment_ids * (labels.max() + 1) + labels[self.spans.plot]
        return PlotOverlaps(self.spans, np.unique(pairs, return_inverse=True)[1])

    def merge_linked_groups(self, groups: Integers) -> Integers:
        """Return, for each plot, the lowest group that shared pixels connect to its group, directly or indirectly."""
        ends = groups[self.spans.plot], self.compute_min_over_plots(groups)
        links = scipy.sparse.coo_array((np.ones(len(self.segment_ids)), ends), shape=(len(groups),) * 2)
        component = scipy.sparse.csgraph.connected_components(links, directed=False)[1]
        return np.unique(component, return_index=True)[1][component[groups]]


def find_overlaps(spans: PixelSpans) -> PlotOverlaps:
    start = (spans.row << 32) + spans.col
    borders, border_indices = np.unique(np.concatenate([start, start + spans.length]), return_inverse=True)
    span_index, segment_ids = expand_ranges(border_indices[: len(start)], border_indices[len(start) :])
    col = borders[segment_ids] - (spans.row[span_index] << 32)
    return PlotOverlaps(spans.take(span_index)._replace(col=col, length=np.diff(borders)[segment_ids]), segment_ids)
