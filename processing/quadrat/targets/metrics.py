"""Classification metrics. All follow from a confusion matrix's diagonal and totals, so they are vectorised."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from quadrat.statistics.arrays import Floats, divide_or_nan

AccuracyMetrics = Mapping[str, Floats]

Margins = Floats
"""Shaped (..., 3, class): a confusion matrix's diagonal, map totals and reference totals."""


def compute_margins(confusion: NDArray[np.number]) -> Margins:
    """Return the margins of `confusion`, shaped (..., map, reference)."""
    correct = np.diagonal(confusion, axis1=-2, axis2=-1)
    return np.stack([correct, confusion.sum(axis=-1), confusion.sum(axis=-2)], axis=-2).astype(float)


def cross_tabulate(
    first: NDArray[np.integer], second: NDArray[np.integer], weight: Floats | None, shape: tuple[int, int]
) -> Floats:
    """Sum `weight` for each pair of indices. For mapped and reference classes, this is a confusion matrix."""
    cells = first.astype(np.intp) * shape[1] + second
    return np.bincount(cells, weight, minlength=shape[0] * shape[1]).reshape(shape).astype(float)


def compute_overall_metrics(margins: Margins) -> AccuracyMetrics:
    """Return metrics shaped (...). Macro F1 averages over the classes that occur in the reference."""
    correct, mapped, reference = _normalize_margins(margins)
    accuracy, chance = correct.sum(axis=-1), (mapped * reference).sum(axis=-1)
    quantity = np.abs(mapped - reference).sum(axis=-1) / 2
    return {
        "overall_accuracy": accuracy.clip(0, 1),
        "macro_f1": divide_or_nan(
            np.nansum(_compute_f1(correct, mapped, reference), axis=-1), (reference > 0).sum(axis=-1)
        ),
        "kappa": divide_or_nan(accuracy - chance, 1 - chance),
        "quantity_disagreement": quantity,
        "allocation_disagreement": (np.minimum(mapped, reference) - correct).sum(axis=-1).clip(0, 1),
    }


def compute_class_metrics(margins: Margins) -> AccuracyMetrics:
    """Return metrics shaped (..., class), NaN where undefined. The disagreements sum to twice the overall ones."""
    correct, mapped, reference = _normalize_margins(margins)
    return {
        "f1": _compute_f1(correct, mapped, reference),
        "users_accuracy": divide_or_nan(correct, mapped),
        "producers_accuracy": divide_or_nan(correct, reference),
        "quantity_disagreement": np.abs(mapped - reference),
        "allocation_disagreement": (2 * (np.minimum(mapped, reference) - correct)).clip(0, 1),
    }


def _compute_f1(correct: Floats, mapped: Floats, reference: Floats) -> Floats:
    return np.where(reference > 0, divide_or_nan(2 * correct, mapped + reference), np.nan)


def _normalize_margins(margins: Margins) -> Floats:
    return np.moveaxis(divide_or_nan(margins, margins[..., 2:, :].sum(axis=-1, keepdims=True)), -2, 0)
