"""Paired comparisons between candidates."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from quadrat.core.tasks import Metric
from quadrat.evaluation.experiment.fitting import Candidate
from quadrat.evaluation.scores import EvaluationScores
from quadrat.runs.accuracy import Comparison
from quadrat.statistics.resampling import ALPHA, ResampledScore, adjust_p_values_holm, run_paired_test

CandidatePair = tuple[Candidate, Candidate]

MAX_RESULTS_FOR_ALL_PAIRS = 16


class PairwiseComparisons:
    """Tests on each of `metrics`, and on the F1 of each of `labels`. Each is one family for Holm's adjustment.

    Above `MAX_RESULTS_FOR_ALL_PAIRS` candidates, only the pairs that include one of `baselines` are tested.
    """

    def __init__(
        self,
        scores: Mapping[Candidate, EvaluationScores],
        metrics: Sequence[Metric],
        labels: Sequence[str],
        baselines: Sequence[Candidate],
    ) -> None:
        index = {candidate: i for i, candidate in enumerate(scores)}
        pairs = list(combinations(scores, 2))
        if len(scores) > MAX_RESULTS_FOR_ALL_PAIRS:
            pairs = list(
                dict.fromkeys(
                    (a, b) if index[a] < index[b] else (b, a) for a in baselines for b in scores if a is not b
                )
            )
        families = [
            _test_pairs({candidate: score.overall[metric] for candidate, score in scores.items()}, pairs, metric, None)
            for metric in (metric.name for metric in metrics)
        ] + [
            _test_pairs(
                {candidate: score.per_class[label]["f1"] for candidate, score in scores.items()}, pairs, "f1", label
            )
            for label in labels
        ]
        self.entries = [comparison for family in families for comparison in family]
        """The "comparisons" of accuracy.json."""
        self._by_pair = dict(zip(pairs, families[0], strict=True))

    def get_comparison(self, first: Candidate, second: Candidate) -> Comparison:
        """Return the comparison in the first metric whose difference is `first` minus `second`."""
        if (second, first) in self._by_pair:
            return self._by_pair[second, first]
        comparison = self._by_pair[first, second]
        low, high = comparison["ci95"]
        return comparison | {"difference": -comparison["difference"], "ci95": [-high, -low]}


def _test_pairs(
    scores: Mapping[Candidate, ResampledScore], pairs: Sequence[CandidatePair], metric: str, label: str | None
) -> list[Comparison]:
    tests = [run_paired_test(scores[b] - scores[a]) for a, b in pairs]
    # The baselines depend on the scores, so the adjustment counts the untested pairs too.
    untested_count = math.comb(len(scores), 2) - len(pairs)
    adjusted = adjust_p_values_holm(np.array([test["p_value"] for test in tests]), untested_count)
    return [
        {
            "a": a.to_json(),
            "b": b.to_json(),
            "metric": metric,
            "class": label,
            "exploratory": label is not None,
            **test,
            "p_value_holm": p_value,
            "significant": p_value < ALPHA,
        }
        for (a, b), test, p_value in zip(pairs, tests, adjusted.tolist(), strict=True)
    ]
