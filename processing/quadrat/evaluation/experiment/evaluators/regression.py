"""The errors and prediction intervals of a regression, as accuracy.json has them."""

from typing import Any, cast

import geopandas as gpd
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from quadrat.core.formatting import choose_number_format
from quadrat.evaluation.experiment.evaluators.base import TaskEvaluator
from quadrat.evaluation.experiment.fitting import Candidate, CandidateFitter
from quadrat.evaluation.experiment.summaries import format_score
from quadrat.evaluation.scores import EvaluationScores, Predictions, RegressionScorer
from quadrat.runs.accuracy import ErrorHistogram, MapAccuracy, TargetKeys
from quadrat.statistics.prediction_intervals import (
    LEVEL,
    HeldOutPredictions,
    IntervalModel,
    calibrate_intervals,
    cross_validate_intervals,
)
from quadrat.statistics.resampling import summarize_score
from quadrat.targets.regression import RegressionTarget

MIN_MODELS = 8
"""The number of models whose mean and standard deviation are stable."""
HISTOGRAM_BINS = 50
"""Coarse enough that a published count cannot be matched with the value of a map pixel."""


class RegressionEvaluator(TaskEvaluator):
    scorer_class = RegressionScorer

    @property
    def target(self) -> RegressionTarget:
        return cast("RegressionTarget", self.rows.target)

    @property
    def observed_range(self) -> tuple[float, float]:
        """Of the rows that train: a validation file must not influence predictions."""
        values = self.target.y[~self.rows.plots["held_out"].to_numpy(bool)[self.rows.plot]]
        return float(values.min()), float(values.max())

    def describe_target(self) -> TargetKeys:
        values = self.target.y[np.unique(self.rows.plot, return_index=True)[1]]
        low, high, mean, std = map(float, (values.min(), values.max(), values.mean(), values.std(ddof=1)))
        return {"target": {"name": self.target.name, "min": low, "max": high, "mean": mean, "sd": std}}

    def calibrate_intervals(self, predictions: Predictions, voter_count: int) -> IntervalModel:
        _, held_out = self._collect_held_out(_select_calibration_splits(predictions, voter_count))
        return calibrate_intervals(held_out, self.observed_range)

    def describe_scores(self, scores: EvaluationScores, predictions: Predictions) -> dict[str, Any]:
        by_pixel, by_polygon = (
            {name: summarize_score(score, is_proportion=False) for name, score in weighted.overall.items()}
            for weighted in (scores, self.by_polygon.score(predictions))
        )
        return {**by_pixel, "by_polygon": by_polygon}

    def describe_map(
        self, predictions: Predictions, postprocessed: Predictions | None, voter_count: int
    ) -> dict[str, Any]:
        plots = self._summarize_plots(_select_calibration_splits(predictions, voter_count))
        y, weight = self.target.y, self.rows.weight
        means = [np.full(len(test), np.average(y[train], weights=weight[train])) for train, test, _ in self.plan.splits]
        baseline = self.by_pixel.score(means).overall
        return {
            "mean_baseline": {name: baseline[name].mean for name in ("rmse", "mae")},
            "interval": {"level": LEVEL, **_describe_intervals(plots)},
            "by_range": [
                {
                    "range": self.rows.classes[stratum],
                    "polygons": len(members),
                    "rmse": np.sqrt(members["squared_error"].mean()),
                    "bias": (members["predicted"] - members["observed"]).mean(),
                    **_describe_intervals(members),
                }
                for stratum, members in plots.groupby(plots["stratum"].round().astype(int))
            ],
            "histogram": _count_plots(plots),
        }

    def format_scores(self, estimate: MapAccuracy) -> tuple[str, str]:
        baseline, interval = estimate["mean_baseline"]["rmse"], estimate["interval"]
        number_format = choose_number_format(estimate["rmse"]["mean"])
        text = f"Always predicting the mean has RMSE {baseline:{number_format}}."
        if np.isfinite(interval["coverage"]):
            text += (
                f" The {interval['level']:.0%} prediction intervals are {interval['mean_width']:{number_format}} wide "
                f"on average, and cover {interval['coverage']:.0%} of the plots that did not calibrate them."
            )
        return f"RMSE {format_score(estimate['rmse'], number_format)} and R² {format_score(estimate['r2'])}", text

    def audit_plots(self, selected: Candidate, predictions: Predictions, fitter: CandidateFitter) -> gpd.GeoDataFrame:
        """Rank the plots by `evidence`: their residual over the distance to the interval's bound on its side."""
        plots = self._summarize_plots(predictions)
        residual = plots["observed"] - plots["predicted"]
        margin = plots["upper"].where(residual >= 0, plots["lower"]) - plots["predicted"]
        evidence = (residual / margin).abs().mask(residual == 0, 0)
        columns = plots[["observed", "predicted", "lower", "upper"]].assign(residual=residual, evidence=evidence)
        review = self.rows.plots[["id", "label", "geometry"]].join(columns)
        review = review.sort_values("evidence", ascending=False, kind="stable", ignore_index=True)
        return review.assign(rank=review.index + 1, verdict="")

    def _collect_held_out(self, predictions: Predictions) -> tuple[NDArray[np.intp], HeldOutPredictions]:
        """Return the tested rows, and their mean predictions by the models that held them out. Plots weigh equally."""
        aggregates = self.aggregate(predictions)
        tested = np.flatnonzero(aggregates[:, 0])
        count, mean, std = aggregates[tested].T
        uses_std = self.map_settings.method == "vote" and np.median(count) >= MIN_MODELS
        return tested, HeldOutPredictions(
            self.target.y[tested], mean, std * uses_std, self.by_polygon.weight[tested], self.plan.unit[tested]
        )

    def _summarize_plots(self, predictions: Predictions) -> pd.DataFrame:
        """Return means over each tested plot's rows, indexed like `rows.plots`."""
        tested, held_out = self._collect_held_out(predictions)
        predicted, lower, upper = cross_validate_intervals(held_out, self.observed_range)
        observed = held_out.observed
        columns = {
            "observed": observed,
            "predicted": predicted,
            "lower": lower,
            "upper": upper,
            "squared_error": (predicted - observed) ** 2,
            "covered": np.where(np.isnan(lower), np.nan, (lower <= observed) & (observed <= upper)),
            "stratum": self.target.strata[tested],
        }
        return pd.DataFrame(columns).groupby(self.rows.plot[tested]).mean()


def _select_calibration_splits(predictions: Predictions, voter_count: int) -> Predictions:
    """Return the voters' predictions, or those of all splits if the mean of the voters is as stable as theirs."""
    return predictions if voter_count >= MIN_MODELS else predictions[:voter_count]


def _describe_intervals(plots: pd.DataFrame) -> dict[str, float]:
    return {"coverage": plots["covered"].mean(), "mean_width": (plots["upper"] - plots["lower"]).mean()}


def _count_plots(plots: pd.DataFrame) -> ErrorHistogram:
    edges = np.histogram_bin_edges(plots[["observed", "predicted"]], HISTOGRAM_BINS)
    counts = np.histogram2d(plots["observed"], plots["predicted"], (edges, edges))[0].astype(int)
    cells = np.column_stack([np.argwhere(counts), counts[counts > 0]])
    return {"start": float(edges[0]), "bin_width": float(edges[1] - edges[0]), "cells": cells.tolist()}
