"""The result of splitting."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

RowIndices = NDArray[np.int32]


class Split(NamedTuple):
    train: RowIndices
    test: RowIndices
    repeat: int


@dataclass(frozen=True, eq=False)
class SplitPlan:
    method: Literal["repeated_splits", "k_fold", "validation_file"]
    splits: list[Split]
    unit: NDArray[np.intp]
    """Each row's independent unit, indexed from 0: its polygon, group, cluster of close plots or block."""
    scored: NDArray[np.bool_]
    """Which classes can be tested. The others only train."""
    testable: NDArray[np.bool_]
    """Which rows can be tested: those of scored classes, outside the units that train in every split."""
    buffer_pixels: int
    """Training and test pixels are more than this many pixels apart, along rows or columns."""
    violates_buffer: NDArray[np.bool_]
    """The classes that retain training pixels inside the buffer, because too few lie outside it."""
    dropped_fraction: float
    """The fraction of the training rows that the buffer removes."""
    shared_groups: tuple[str, ...] = ()
    """The groups that the user put in both the training and the validation file."""

    @property
    def test_to_train(self) -> float:
        """Test units for each training unit, which measures how much the splits overlap."""
        sides = [(split.test, split.train) for split in self.splits]
        tested, trained = np.sum([[np.count_nonzero(np.bincount(self.unit[rows])) for rows in s] for s in sides], 0)
        return float(tested / trained)

    def restrict_training_rows(self, trains: list[RowIndices]) -> SplitPlan:
        """Return the plan with `trains`, a subset of each split's training rows, and its `dropped_fraction` updated."""
        retained_fraction = sum(map(len, trains)) / sum(len(split.train) for split in self.splits)
        return replace(
            self,
            splits=[split._replace(train=train) for split, train in zip(self.splits, trains, strict=True)],
            dropped_fraction=1 - retained_fraction * (1 - self.dropped_fraction),
        )
