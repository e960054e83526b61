"""Which missing values the models may impute: only those that their training rows had too."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from quadrat.sampling.table import SampleIndex

NO_GAP = -1
MAX_RARE_GAP_FRACTION = 0.02
"""Gaps that together affect no more than this fraction of each class's pixels are too rare to learn from."""


class PermittedGaps(NamedTuple):
    columns: tuple[int, ...]
    """The indices of the ensemble's columns that may be missing."""
    max_count: int
    """How many of them may be missing in one row."""

    def find_violations(self, values: NDArray[np.float32]) -> NDArray[np.int32]:
        """For each row of (column, row) `values`, the index of a missing column that rules it out, or NO_GAP."""
        forbidden, permitted = np.full((2, values.shape[1]), NO_GAP, np.int32)
        missing_count, permitted_columns = np.zeros(values.shape[1], np.int32), set(self.columns)
        for index in reversed(range(len(values))):
            finite = np.isfinite(values[index])
            if not finite.all():
                (permitted if index in permitted_columns else forbidden)[~finite] = index
                missing_count += ~finite
        return np.where((forbidden == NO_GAP) & (missing_count > self.max_count), permitted, forbidden)


def fit_permitted_gaps(
    values: NDArray[np.float32], rows: SampleIndex, training_mask: NDArray[np.bool_], spread_columns: Sequence[int] = ()
) -> PermittedGaps:
    """Learn the gaps of (column, row) `values`. For the pixel unit, a few stray missing pixels permit nothing.

    `spread_columns` may always be missing together, since an object of one pixel has no standard deviation.
    """
    missing = ~np.isfinite(values)[:, training_mask]
    labels, weights = rows.target.strata[training_mask], rows.weight[training_mask]
    stray_limits = np.bincount(labels, weights) * (0 if rows.is_zonal else MAX_RARE_GAP_FRACTION)
    stray_mask, permitted_columns = np.zeros(len(labels), bool), []
    missing_counts = missing.sum(axis=1)
    for index in sorted(np.flatnonzero(missing_counts).tolist(), key=missing_counts.__getitem__):
        extended_mask = stray_mask | missing[index]
        if (np.bincount(labels, weights * extended_mask) <= stray_limits).all():
            stray_mask = extended_mask
        else:
            permitted_columns.append(index)
    max_count = max(int(missing[permitted_columns].sum(axis=0).max()), len(spread_columns))
    return PermittedGaps(tuple(sorted({*permitted_columns, *spread_columns})), max_count)
