"""The extra cross-validation that gives every reference polygon a held-out prediction."""

from collections.abc import Callable, Sequence

import numpy as np

from quadrat.evaluation.experiment import StoredModel
from quadrat.evaluation.splits import Split, make_inner_folds
from quadrat.graph.layers import LayerGraph
from quadrat.inference.holdout import Holdout, build_holdout, compute_outline_digests
from quadrat.sampling.result import get_reference_geometries
from quadrat.sampling.table import SampleIndex

EXTRA_FOLD_COUNT = 5
EXTRA_REPEAT_COUNT = 5


def fit_holdout(
    graph: LayerGraph,
    rows: SampleIndex,
    support_radius: int,
    main_models: Sequence[StoredModel],
    fit_extra_models: Callable[[Sequence[Split]], list[StoredModel]],
) -> tuple[list[StoredModel], Holdout]:
    """Return the models and what each held out, after cross-validating any polygon that no main model held out."""
    models = list(main_models)
    untested_mask = ~np.isin(np.arange(len(rows.plot)), np.concatenate([model.test_rows for model in models]))
    plots = rows.plots.iloc[rows.plot]
    training_rows = np.flatnonzero(~plots["held_out"].to_numpy())
    # A model that held out the only group of a class could never predict that class.
    if rows.target.task.is_categorical:
        group_counts = plots.iloc[training_rows].groupby("label")["group"].nunique()
        untested_mask &= plots["label"].map(group_counts).to_numpy() > 1
    if untested_mask.any():
        splits = make_inner_folds(
            rows,
            training_rows,
            support_radius,
            folds=EXTRA_FOLD_COUNT,
            repeats=EXTRA_REPEAT_COUNT,
            seed=graph.recipe.validation.seed,
        )
        models += fit_extra_models([split for split in splits if untested_mask[split.test].any()])
    test_rows = [
        model.test_rows if index < len(main_models) else model.test_rows[untested_mask[model.test_rows]]
        for index, model in enumerate(models)
    ]
    outlines = get_reference_geometries(graph.reference, rows)
    if rows.objects is not None:
        outlines = np.where(rows.objects < 0, outlines, graph.polygon_objects.outlines.to_numpy()[rows.objects.clip(0)])
    return models, build_holdout(compute_outline_digests(outlines), test_rows, len(main_models))
