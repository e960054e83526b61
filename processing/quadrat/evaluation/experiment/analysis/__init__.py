"""The recipe's `analysis`: sample size, analyses of variance, separability and representativeness."""

from collections.abc import Mapping
from typing import Any

from quadrat.evaluation.experiment.analysis.representativeness import analyse_draws, create_balanced_draws
from quadrat.evaluation.experiment.analysis.scores import analyse_scores
from quadrat.evaluation.experiment.analysis.separability import analyse_separability
from quadrat.evaluation.experiment.fitting import Candidate, CandidateFitter
from quadrat.evaluation.scores import EvaluationScores
from quadrat.recipe.validation import AnalysisSettings
from quadrat.runs.accuracy import ValidationSummary
from quadrat.statistics.sample_size import compute_foody_sample_size


class StatisticalAnalysis:
    """The constructor runs the analyses that need no model, so that unsatisfiable settings fail before any fit."""

    def __init__(self, settings: AnalysisSettings, fitter: CandidateFitter) -> None:
        self._settings, self._fitter = settings, fitter
        self._draws = create_balanced_draws(settings, fitter.samples.rows, fitter.support_radius, fitter.seed)
        self._separability = settings.separability and analyse_separability(settings.separability, fitter.samples)

    def build_document(
        self, scores: Mapping[Candidate, EvaluationScores], selected: Candidate, validation: ValidationSummary
    ) -> dict[str, Any]:
        settings = self._settings
        return {
            "sample_size": {
                "expected_accuracy": settings.expected_accuracy,
                "margin": settings.margin,
                "needed": compute_foody_sample_size(settings.expected_accuracy, settings.margin),
                "polygons": validation["polygons"],
                "effective_polygons": validation["effective_polygons"],
            },
            "scores": analyse_scores(settings, scores),
            "separability": self._separability,
            "representativeness": self._draws and analyse_draws(self._draws, list(scores), selected, self._fitter),
        }
