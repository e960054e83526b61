from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

from quadrat.core.errors import ExperimentError
from quadrat.evaluation.selection.context import SelectionContext
from quadrat.evaluation.selection.semivariogram import compute_class_semivariograms, fit_exponential
from quadrat.evaluation.selection.window import find_knee_points
from quadrat.sampling.table import FeatureColumn
from tests.estimators.sample_tables import (
    build_samples_from_rows,
    make_selection_settings,
    make_square_plots,
    run_selection,
)

# Overall accuracy of each measure alone, at windows 21 and 27: Table 3 of the tree-nursery study.
NURSERY = {
    "mean": (21.76, 21.70),
    "variance": (15.98, 16.64),
    "correlation": (19.98, 19.50),
    "homogeneity": (19.44, 21.97),
    "contrast": (20.43, 19.35),
    "dissimilarity": (20.46, 20.31),
    "entropy": (19.29, 17.00),
    "second_moment": (18.48, 18.00),
}
RED = FeatureColumn("rgb", "red")


def make_texture_column(measure, window):
    return FeatureColumn("ti", f"rgb_red_{measure}_{window}", family=measure)


def make_separable_values(rows, strengths):
    noise = np.random.default_rng(0).normal(size=len(rows.plot))
    return [noise + strength * rows.target.y for strength in strengths]


def test_the_nursery_accuracies_select_the_nursery_measures(monkeypatch):
    accuracy = {make_texture_column(m, w): scores[i] for i, w in enumerate((21, 27)) for m, scores in NURSERY.items()}
    samples = build_samples_from_rows(make_square_plots(6), np.zeros((17, 6)), [RED, *accuracy])
    monkeypatch.setattr(
        SelectionContext, "score_all_splits", lambda _, columns: np.array([accuracy[samples.columns[columns[0]]]])
    )
    selected_columns = {
        samples.columns[column] for column in run_selection(make_selection_settings("best_measure"), samples).columns
    }
    at_21 = {make_texture_column(measure, 21) for measure in ("mean", "dissimilarity", "entropy")}
    assert selected_columns == {RED} | at_21 | {
        make_texture_column(measure, 27) for measure in ("mean", "homogeneity", "second_moment")
    }


def test_most_separable_measure_of_each_group_is_selected():
    rows = make_square_plots(90, 2)
    samples = build_samples_from_rows(
        rows, make_separable_values(rows, [0, 2, 0, 0, 0, 1, 0, 3]), [make_texture_column(name, 5) for name in NURSERY]
    )
    assert run_selection(make_selection_settings("best_measure"), samples).columns == [1, 5, 7]


def test_knee_points_match_the_nursery_study():
    windows = np.arange(3, 50, 2)
    curve = np.interp(windows, [3, 21, 27, 49], [0.2, 0.47, 0.51, 0.55])
    assert find_knee_points(windows.tolist(), curve, 1) == [21]
    assert find_knee_points(windows.tolist(), curve, 2) == find_knee_points(windows.tolist(), curve, 3) == [21, 27]


@pytest.mark.parametrize(
    ("curve", "window"),
    [([0.9, 0.8, 0.7, 0.6], 3), ([0.5, 0.52, 0.6, 0.8], 9), ([0.5, 0.66, 0.8, 0.3], 7), ([0.5] * 4, 3)],
)
def test_curves_without_a_plateau_give_their_highest_point(curve, window):
    assert find_knee_points([3, 5, 7, 9], np.array(curve), 1) == [window]


def test_the_bend_comes_before_the_highest_score():
    rows, windows = make_square_plots(120, 3), (3, 7, 11, 21)
    columns = [RED, *(make_texture_column("mean", window) for window in windows)]
    samples = build_samples_from_rows(
        rows, [np.ones(len(rows.plot)), *make_separable_values(rows, [0.2, 3, 3.4, 4.5])], columns
    )
    bend, best = (run_selection(make_selection_settings("window", rule=rule), samples) for rule in ("bend", "best"))
    assert (bend.columns, best.columns) == ([0, 2], [0, 4])
    assert [point["window"] for point in bend.evidence["curve"]] == list(windows)


def make_exponential_fields(rows, side, ranges):
    """Return fields whose correlation along a plot's rows and columns is exp(-4 lag / its class's range)."""
    rng, fields = np.random.default_rng(0), []
    for label in rows.target.y[:: side * side]:
        field, correlation = rng.normal(size=(side + 40, side + 40)), np.exp(-4 / ranges[label])
        for axis in (0, 1):
            field = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], field, axis=axis)
        fields.append(field[40:, 40:].ravel() + 5 * rng.normal())
    return np.concatenate(fields)


def test_semivariograms_recover_the_ranges_of_simulated_classes():
    rows, windows = make_square_plots(24, 50, n_classes=2), (3, 7, 13, 21, 31)
    field = make_exponential_fields(rows, 50, ranges=(7, 21))
    field[::17] = np.nan
    samples = build_samples_from_rows(
        rows, [field] * 6, [RED, *(make_texture_column("mean", window) for window in windows)]
    )
    subsampled_rows = np.flatnonzero(np.random.default_rng(1).random(len(field)) < 0.5)
    selected = run_selection(make_selection_settings("window", rule="semivariogram", count=2), samples, subsampled_rows)
    assert [entry["range"] for entry in selected.evidence["semivariograms"]] == pytest.approx([7, 21], rel=0.2)
    assert selected.evidence["windows"] == [7, 21]


def test_semivariance_matches_brute_force():
    rows = make_square_plots(2, 6, n_classes=1)
    values = np.random.default_rng(0).normal(size=(1, 72)).astype(np.float32)
    (fitted,) = compute_class_semivariograms(rows, np.arange(72), values, 4)
    squares = values.reshape(2, 6, 6) / values.std()
    for lag, actual in zip(fitted["lags"], fitted["semivariance"], strict=True):
        steps = [(squares[:, lag:] - squares[:, :-lag]).ravel(), (squares[..., lag:] - squares[..., :-lag]).ravel()]
        assert actual == pytest.approx(np.mean(np.square(steps)) / 2, rel=1e-5)


def test_the_exponential_fit_has_a_range_of_four_constants():
    lags, pairs = np.arange(1, 50), np.full(49, 100.0)
    fitted = fit_exponential(lags, 0.2 + 0.7 * (1 - np.exp(-lags / 7)), pairs)
    assert fitted == pytest.approx({"range": 28, "nugget": 0.2, "sill": 0.7}, rel=0.03)
    assert fit_exponential(lags, 1 + 0.001 * lags, pairs)["range"] == 1


def test_invalid_window_search_raises_with_the_cause():
    rows, columns = make_square_plots(12), [RED, make_texture_column("mean", 3), make_texture_column("mean", 5)]
    samples, settings = (
        build_samples_from_rows(rows, make_separable_values(rows, [1, 1, 1]), columns),
        make_selection_settings("window", rule="semivariogram"),
    )
    for table, message in [
        (samples.take_columns([0, 1]), "has only 3"),
        (samples.take_columns([1, 2]), r"\(rgb_red\), which scenario all lacks"),
        (replace(samples, columns=[column._replace(statistic="mean") for column in columns]), "need unit: pixel"),
        (samples, "too small"),
    ]:
        with pytest.raises(ExperimentError, match=message):
            run_selection(settings, table)
