"""`scenarios: auto`: features that suit the sources, as candidate sets among which each training split selects."""

from quadrat.evaluation.auto.candidates import expand_auto_scenarios

__all__ = ["expand_auto_scenarios"]
