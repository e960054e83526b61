"""Feature selection. Every method uses only the training rows of one split."""

from quadrat.evaluation.selection.candidates import CandidateFeatures
from quadrat.evaluation.selection.context import SelectionResult
from quadrat.evaluation.selection.methods import select_columns, validate_selection
from quadrat.evaluation.selection.reuse import pin_reused_run, read_published_selection
from quadrat.evaluation.selection.summary import summarize_selection

__all__ = [
    "CandidateFeatures",
    "SelectionResult",
    "pin_reused_run",
    "read_published_selection",
    "select_columns",
    "summarize_selection",
    "validate_selection",
]
