"""Which models vote on a labelled polygon: those that held it out, so that the map cannot repeat its label."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from quadrat.execution.keys import compute_digest
from quadrat.raster.tiles import MAP_NODATA


@dataclass(frozen=True, eq=False)
class Holdout:
    outline_digests: tuple[str, ...]
    """One for each distinct labelled outline."""
    held_out: NDArray[np.bool_]
    """Shaped (model, outline)."""
    main_model_count: int
    """The number of leading models that vote on any other polygon. The rest only hold polygons out."""

    def select_voters(self, outline_digests: Sequence[str]) -> NDArray[np.bool_]:
        """Return a (model, polygon) mask. The main models vote where no model held a polygon out."""
        indices = pd.Index(self.outline_digests).get_indexer(list(outline_digests))
        voter_mask = self.held_out[:, indices] & (indices >= 0)
        voter_mask[: self.main_model_count, ~voter_mask.any(axis=0)] = True
        return voter_mask

    def round_percentages(self, percentages: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Round to the vote percentages that the main models can give, since any other value would identify a plot."""
        vote_counts = np.rint(np.arange(101) * self.main_model_count / 100)
        vote_counts[1:] = vote_counts[1:].clip(min=1)
        lookup = np.full(MAP_NODATA + 1, MAP_NODATA, np.uint8)
        lookup[:101] = np.rint(vote_counts * 100.0 / self.main_model_count)
        return lookup[percentages]


def build_holdout(outline_digests: Sequence[str], test_rows: Sequence[np.ndarray], main_model_count: int) -> Holdout:
    """Build from each model's `test_rows` in `outline_digests`. An outline is held out only if all its rows are."""
    distinct_digests, indices = np.unique(outline_digests, return_inverse=True)
    row_counts = np.bincount(indices)
    held_out = [np.bincount(indices[rows], minlength=len(row_counts)) == row_counts for rows in test_rows]
    return Holdout(tuple(distinct_digests.tolist()), np.array(held_out), main_model_count)


def compute_outline_digests(geometries: np.ndarray) -> list[str]:
    """Identify polygons across runs, whatever their ids, order and labels."""
    return [compute_digest(outline) for outline in shapely.to_wkb(shapely.normalize(geometries))]
