"""The label audit as a step."""

from functools import partial

import geopandas as gpd

from quadrat.core.errors import ExperimentError
from quadrat.evaluation.audit import make_audit_splits, predict_out_of_fold_probabilities, rank_plots
from quadrat.evaluation.experiment.fitting import Candidate, CandidateFitter
from quadrat.evaluation.experiment.shared_samples import SharedSamples
from quadrat.evaluation.splits import Split
from quadrat.execution.keys import compute_digest
from quadrat.storage.prefetch import map_ordered


def audit_labels(selected: Candidate, fitter: CandidateFitter) -> gpd.GeoDataFrame | None:
    """Rank the polygons on the columns of `selected`. Return None if no class has two polygons."""
    rows = fitter.samples.rows
    try:
        splits = make_audit_splits(rows, fitter.support_radius, fitter.seed)
    except ExperimentError:
        return None
    paths = fitter.runner.map(
        "Audit the labels", partial(_predict_audit_split, fitter.shared_samples, selected.columns, fitter.seed), splits
    )
    return rank_plots(
        rows,
        splits,
        [arrays["probabilities"] for arrays in map_ordered(fitter.shared_samples.store.read_arrays, paths)],
    )


def _predict_audit_split(shared: SharedSamples, columns: list[int], seed: int, split: Split) -> str:
    samples = shared.load()
    key = compute_digest(samples.rows.key, [samples.column_keys[column] for column in columns], split, seed)
    path = f"audits/{key}.npz"
    if not shared.store.exists(path):
        probabilities = predict_out_of_fold_probabilities(samples, columns, split, seed + split.repeat)
        shared.store.write_arrays(path, {"probabilities": probabilities})
    return path
