"""Every scenario with every classifier on the same splits: scores, comparisons, and the models for the map."""

from quadrat.evaluation.experiment.run import Experiment, StoredModel, run_experiment

__all__ = ["Experiment", "StoredModel", "run_experiment"]
