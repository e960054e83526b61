"""Train/test splits that keep polygons intact, with a spatial buffer between training and test rows."""

from quadrat.evaluation.splits.designs import make_inner_folds, make_inner_splits, make_splits
from quadrat.evaluation.splits.plan import Split, SplitPlan

__all__ = ["Split", "SplitPlan", "make_inner_folds", "make_inner_splits", "make_splits"]
